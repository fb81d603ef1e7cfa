"""Agent loops that the fault tests load into verl's workers."""

import asyncio

from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop


class SlowAgentLoop(SingleTurnAgentLoop):
    async def run(self, sampling_params, **kwargs):
        await asyncio.sleep(10 if kwargs["global_steps"] == 1 else 0)
        return await super().run(sampling_params, **kwargs)


class BrokenAgentLoop(SingleTurnAgentLoop):
    async def run(self, sampling_params, **kwargs):
        raise KeyError("the root cause")
