"""End the run when one of its Ray actors dies.

verl does not notice: it polls forever for the rollouts of a dead agent loop worker, and drops every rollout that is
routed to a dead reward worker. Only death is detected, so slow generation is never interrupted.
"""

import threading
from collections.abc import Mapping
from typing import Any

import ray

from verl_urlvr.errors import abort_process

_POLL_SECONDS = 2.0


class ActorWatchdog:
    """A context manager that monitors `actors`, by description, on a thread."""

    def __init__(self, actors: Mapping[str, Any]) -> None:
        self._actors = actors
        self._pending_pings: dict[Any, str] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._monitor_actors, name="actor-watchdog", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, exception_type: type | None, *details: object) -> None:
        self._stopped.set()
        self._thread.join()
        if exception_type is not None and (cause := self._find_death(timeout=_POLL_SECONDS)):
            abort_process(cause)  # The exception is then only a consequence.

    def _monitor_actors(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            if cause := self._find_death(timeout=0.1):
                abort_process(cause)

    def _find_death(self, timeout: float) -> str | None:
        # A busy actor answers late. Its ping stays pending, and fails as soon as the actor dies.
        for name in self._actors.keys() - self._pending_pings.values():
            self._pending_pings[self._actors[name].__ray_ready__.remote()] = name
        completed, _ = ray.wait(list(self._pending_pings), num_returns=len(self._pending_pings), timeout=timeout)
        for ping in completed:
            name = self._pending_pings.pop(ping)
            try:
                ray.get(ping)
            except (ray.exceptions.ActorDiedError, ray.exceptions.OutOfMemoryError) as error:
                return f"verl's {name} died. Repeat the command to resume from the last checkpoint.\n{error}"
            except ray.exceptions.RayError:
                continue  # A transient error, such as a lost connection. The next ping decides.
        return None


def collect_actors(trainer: Any, agent_loop_manager: Any) -> dict[str, Any]:
    """Return the actors without which training cannot continue, by description."""
    from transfer_queue import interface

    storage_units = (interface._TQ_STORAGE or {}).get("SimpleStorage", {})
    server_managers = [trainer.llm_server_manager, getattr(trainer, "standalone_server_manager", None)]
    actors_by_role = {
        "rollout worker": getattr(agent_loop_manager, "agent_loop_workers", ()),
        "reward worker": trainer.reward_loop_manager.reward_loop_workers,
        "rollout server": [handle for manager in filter(None, server_managers) for handle in manager.server_handles],
        "load balancer": [manager.global_load_balancer for manager in filter(None, server_managers)],
        "training worker": trainer.actor_rollout_wg.workers,
        "TransferQueue controller": [interface._TQ_CONTROLLER],
        "TransferQueue storage unit": storage_units.values(),
    }
    return {
        f"{role} {index}": actor
        for role, actors in actors_by_role.items()
        for index, actor in enumerate(actors)
        if isinstance(actor, ray.actor.ActorHandle)
    }
