"""The agent loop that runs a method's sampler. verl runs all of a prompt's rollouts in one event loop."""

import dataclasses
import weakref
from collections.abc import Awaitable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from verl.experimental.agent_loop.agent_loop import register
from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop

from verl_urlvr.plugin.config import selection, validation
from verl_urlvr.plugin.config.seeding import PROMPT_SEED, derive_seed

SAMPLER_AGENT = "urlvr_sampler_agent"
# verl removes its own column for this before the agent loop runs.
ROLLOUT_COUNT_COLUMN = "urlvr_rollout_count"


class _GroupEngine:
    """The sampler's engine for one prompt, and the rollouts that the prompt's agent loops share."""

    def __init__(self, loop: Any, row: Mapping[str, Any], sampling_params: Mapping[str, Any]) -> None:
        limits = validation.get_run_limits(loop.config, loop.config[selection.RUN_LIMITS_KEY].context_length)
        self.limits = dataclasses.replace(limits, rollouts=int(row[ROLLOUT_COUNT_COLUMN]))
        self.temperature = sampling_params["temperature"]
        self._config, self._client, self._row, self._params = loop.config, loop.server_manager, row, sampling_params
        self._rollouts: Sequence[Awaitable[Any]] = ()

    async def generate_tokens(
        self, prompt_ids: Sequence[int], *, route: int, seed_key: tuple[object, ...], **sampling_params: Any
    ) -> Any:
        seed = {"seed": derive_seed(self._row[PROMPT_SEED], *seed_key)} if PROMPT_SEED in self._row else {}
        params = {**self._params, **seed, **sampling_params}
        return await self._client.generate(f"{self._row['uid']}-{route}", prompt_ids=prompt_ids, sampling_params=params)

    async def get_rollout(self, index: int, prompt_ids: list[int]) -> Any:
        if not self._rollouts:
            method = selection.build_method(self._config)
            assert method is not None and method.sampler is not None
            self._rollouts = method.sampler.create_rollouts(prompt_ids, self)
        output: Any = await self._rollouts[index]
        return output if self._params.get("logprobs") else output.model_copy(update={"log_probs": None})


# An engine lives as long as one of its rollouts runs. verl starts them all before any can end.
_engines: weakref.WeakValueDictionary[str, _GroupEngine] = weakref.WeakValueDictionary()


@register(SAMPLER_AGENT)
class SamplerAgentLoop(SingleTurnAgentLoop):
    server_manager: Any

    async def run(self, sampling_params: dict[str, Any], **kwargs: Any) -> Any:
        engine = _engines.get(kwargs["uid"]) or _GroupEngine(self, kwargs, sampling_params)
        _engines[kwargs["uid"]] = engine
        # In place of verl's client, so that verl's own loop still builds the prompt and the output.
        self.server_manager = SimpleNamespace(
            generate=lambda *_, prompt_ids, **request: engine.get_rollout(kwargs["session_id"], prompt_ids)
        )
        return await super().run(sampling_params, **kwargs)
