"""Python runs this first in each process of a private Ray, since the launcher puts its directory on PYTHONPATH."""

import gc
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType


def _disable_dashboard(node: ModuleType) -> None:
    """Skip Ray's dashboard process, which starts even when disabled and queries cloud metadata addresses."""
    wrapt.wrap_function_wrapper(node, "Node.start_api_server", lambda original, instance, args, kwargs: None)


def _run_shadowed_sitecustomize() -> None:
    directory = os.path.dirname(__file__)
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != directory])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    _run_shadowed_sitecustomize()
    if os.environ.get("VERL_PLATFORM") == "cpu":
        # At the default threshold, the collector scans torch's and transformers' objects repeatedly as they load.
        gc.set_threshold(100_000)
        if os.environ.get("URLVR_PRELOADED") and "".join(sys.orig_argv[1:2]).endswith("default_worker.py"):
            importlib.import_module("urlvr_preloading").delegate_to_fork()
    # Another Python that the run happens to start may lack wrapt.
    if importlib.util.find_spec("wrapt") is not None:
        import wrapt

        wrapt.register_post_import_hook(_disable_dashboard, "ray._private.node")
        wrapt.register_post_import_hook("urlvr_loopback_store:patch_rendezvous", "torch.distributed.rendezvous")
