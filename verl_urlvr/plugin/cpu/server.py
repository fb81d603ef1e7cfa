"""The actor that verl's clients call. It batches their requests, and the model's process fetches the batches.

It imports neither torch nor verl, so it starts in a fraction of the time that verl's other actors take.
"""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from verl_urlvr.errors import ConfigError, UrlvrError
from verl_urlvr.local.request import Completion, Request
from verl_urlvr.plugin.cpu.protocol import ServerOptions, build_output, build_request

# A batch closes once no request has arrived for this long. A later request waits for the whole batch.
IDLE_SECONDS = 0.05
MAX_WAIT_SECONDS = 2.0


class ServerSleepingError(UrlvrError):
    """A request reached a server that has released its weights."""


@dataclass
class Reply:
    """Unpickles as verl's TokenOutput, in the caller's process."""

    fields: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_token_output, (self.fields,)


def _create_token_output(fields: dict[str, Any]) -> Any:
    from verl.workers.rollout.replica import TokenOutput

    return TokenOutput(**fields)


@dataclass
class _Job:
    request: Request
    result: asyncio.Future[Completion]


class TransformersServer:
    def __init__(self, options: ServerOptions) -> None:
        self._options = options
        self._global_steps: int | None = None
        self._is_sleeping = False
        self._is_paused = False
        self._is_rejecting = False
        self._waiting: list[_Job] = []
        self._running: list[_Job] = []
        self._request_counts: Counter[bytes] = Counter()
        self._state_changed = asyncio.Event()

    async def generate(
        self,
        prompt_ids: list[int],
        sampling_params: dict[str, Any],
        request_id: str,
        image_data: list[Any] | None = None,
        video_data: list[Any] | None = None,
        audio_data: list[Any] | None = None,
        mm_processor_kwargs: dict[str, Any] | None = None,
        priority: int = 0,
        session_id: str | None = None,
    ) -> Reply:
        if image_data or video_data or audio_data:
            raise ConfigError("rollout.name=transformers reads text only. Use vllm for images, video or audio.")
        request = build_request(prompt_ids, sampling_params, self._options)
        completion = await self._submit_request(request)
        return Reply(build_output(request, completion, bool(sampling_params.get("logprobs")), self._global_steps))

    async def generate_batch(self, requests: list[tuple[list[int], dict[str, Any]]]) -> list[Reply | BaseException]:
        """Return the result or the error of `generate` for each prompt and its sampling parameters."""
        replies = (self.generate(prompt_ids, sampling_params, "") for prompt_ids, sampling_params in requests)
        return await asyncio.gather(*replies, return_exceptions=True)

    async def _submit_request(self, request: Request) -> Completion:
        await self._wait_until(lambda: not self._is_paused or self._is_rejecting)
        if self._is_paused:
            return Completion([], [], "abort")
        if self._is_sleeping:
            raise ServerSleepingError(
                "The rollout server is sleeping: it has no weights from the end of sampling to the next weight "
                "update. Generate before the replicas sleep."
            )
        job = _Job(self._assign_seed(request), asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        self._notify_waiters()
        return await asyncio.shield(job.result)

    def _assign_seed(self, request: Request) -> Request:
        """Seed the n-th copy of a request in a step by n, so samples differ yet do not depend on arrival order."""
        if request.seed is not None:
            return request
        key = hashlib.sha256(repr((self._options.seed, self._global_steps, request)).encode()).digest()
        self._request_counts[key] += 1
        return replace(request, seed=int.from_bytes(key[:8], "big") + self._request_counts[key])

    # Called by the model's process.

    async def get_next_batch(self) -> list[Request]:
        """Wait for a batch of requests, mark it as running, and return it."""
        while not self._running:
            await self._wait_until(lambda: bool(self._waiting))
            for _ in range(round(MAX_WAIT_SECONDS / IDLE_SECONDS)):
                count = len(self._waiting)
                await asyncio.sleep(IDLE_SECONDS)
                if len(self._waiting) == count:
                    break
            self._running, self._waiting = self._waiting, []
        return [job.request for job in self._running]

    async def wait_for_interruption(self) -> None:
        """Return once the running batch is aborted or finished."""
        await self._wait_until(lambda: self._is_paused or not self._running)

    async def finish_batch(self, outcome: list[Completion] | str) -> None:
        """Resolve the running requests with their completions, or fail them with the error text `outcome`."""
        for index, job in enumerate(self._running):
            if isinstance(outcome, str):
                job.result.set_exception(RuntimeError(f"Generation failed:\n{outcome}"))
            else:
                job.result.set_result(outcome[index])
        self._running = []
        self._notify_waiters()

    async def set_global_steps(self, global_steps: int | None) -> None:
        if global_steps != self._global_steps:
            self._request_counts.clear()
        self._global_steps = global_steps

    # Called by verl's trainer, through the replica.

    async def drain_requests(self) -> None:
        await self._wait_until(lambda: not self._waiting and not self._running)

    async def sleep(self) -> None:
        await self.drain_requests()
        self._is_sleeping = True

    async def wake_up(self) -> None:
        self._is_sleeping = False

    async def abort_all_requests(self, reject_request: bool = False) -> None:
        """End every request with its partial output. Later ones wait for `resume_generation`, or are rejected."""
        self._is_paused, self._is_rejecting = True, reject_request
        for job in self._waiting:
            job.result.set_result(Completion([], [], "abort"))
        self._waiting = []
        self._notify_waiters()
        await self.drain_requests()

    async def resume_generation(self) -> None:
        self._is_paused = self._is_rejecting = False
        self._notify_waiters()

    def _notify_waiters(self) -> None:
        self._state_changed.set()
        self._state_changed = asyncio.Event()

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._state_changed.wait()
