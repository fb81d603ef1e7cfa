"""Make torch's rendezvous store listen on loopback. It otherwise binds every interface, whatever its host name."""

import socket
from collections.abc import Callable
from types import ModuleType
from typing import Any

_LOOPBACK_HOSTS = {"127.0.0.1": socket.AF_INET, "localhost": socket.AF_INET, "::1": socket.AF_INET6}


def patch_rendezvous(rendezvous: ModuleType) -> None:
    """Patch `torch.distributed.rendezvous`, through which verl's ranks and vLLM's workers create their stores."""
    vars(rendezvous)["TCPStore"] = _bind_to_loopback(rendezvous.TCPStore)


def _bind_to_loopback(store_class: Callable[..., Any]) -> Callable[..., Any]:
    def create_store(*args: Any, **kwargs: Any) -> Any:
        family = _LOOPBACK_HOSTS.get(kwargs.get("host_name", ""))
        if family and kwargs.get("is_master") and kwargs.get("port") and "master_listen_fd" not in kwargs:
            address = ("::1" if family == socket.AF_INET6 else "127.0.0.1", kwargs["port"])
            try:
                kwargs["master_listen_fd"] = socket.create_server(address, family=family).detach()
            except OSError:
                # The port is in use. torch then shares this process's existing store, or raises its own error.
                return store_class(*args, **kwargs)
        return store_class(*args, **kwargs)

    return create_store
