"""The trainer's handle on one rank's `transformers` rollout."""

from collections.abc import Callable
from typing import Any

from verl.workers.rollout.replica import RolloutReplica

from verl_urlvr.errors import ConfigError
from verl_urlvr.plugin.cpu.rollout import TransformersRollout


class TransformersReplica(RolloutReplica):
    async def launch_servers(self) -> None:
        self._server_handle = await self._call_rollout(lambda rollout: rollout.server)
        self.servers = [self._server_handle]
        # There is no HTTP endpoint: the load balancer needs only a distinct name.
        self._server_address = f"transformers-{self.replica_rank}"

    async def init_standalone(self, *args: Any) -> None:
        raise ConfigError(
            "rollout.name=transformers runs only inside the actor's workers, so it cannot serve a reward model, a "
            "teacher or trainer_mode=separate_async. Use vllm for those."
        )

    init_colocated = init_standalone

    async def sleep(self) -> None:
        if self.config.free_cache_engine:
            await self._server_handle.sleep.remote()
            await self._call_rollout(lambda rollout: rollout.move_to_host())
        else:
            await self._server_handle.drain_requests.remote()

    async def wake_up(self) -> None:
        await self._call_rollout(lambda rollout: rollout.move_to_device())
        await self._server_handle.wake_up.remote()

    async def _ignore_call(self, **kwargs: Any) -> None:
        """No KV cache outlives its batch, and the actor's profiler already covers this process."""

    clear_kv_cache = release_kv_cache = resume_kv_cache = start_profile = stop_profile = _ignore_call

    async def _call_rollout(self, function: Callable[[TransformersRollout], Any]) -> Any:
        return await self.workers[0].__ray_call__.remote(lambda worker: function(TransformersRollout.instance))
