"""The settings with which stock `main_ppo` runs on the CPU. Imports neither torch, Ray nor verl."""

import os

from verl_urlvr.errors import ConfigError

PLATFORM = "cpu"
ROLLOUT = "transformers"


def overrides(ranks: int = 1) -> list[str]:
    """Return the Hydra overrides for `ranks` training processes. They set no algorithm, batch size or data.

    Raises:
        ConfigError: `ranks` is less than 1.
    """
    _check_rank_count(ranks)
    settings: dict[str, object] = {
        "trainer.device": "cpu",
        "trainer.nnodes": 1,
        "trainer.n_gpus_per_node": ranks,
        # verl schedules by GPUs and reserves three CPUs with each. Both are only counters in Ray.
        "ray_kwargs.ray_init.num_gpus": ranks,
        "ray_kwargs.ray_init.num_cpus": 3 * ranks + 3,
        "ray_kwargs.ray_init.include_dashboard": "false",
        "actor_rollout_ref.rollout.name": ROLLOUT,
        "actor_rollout_ref.rollout.dtype": "float32",
        "actor_rollout_ref.rollout.tensor_model_parallel_size": 1,
        # Each worker is one more process that imports torch.
        "actor_rollout_ref.rollout.agent.num_workers": 1,
        "reward.num_workers": 1,
        "transfer_queue.backend.SimpleStorage.num_data_storage_units": 1,
        "data.dataloader_num_workers": 0,
        "actor_rollout_ref.actor.use_torch_compile": "false",
        # The default of 2 s can be longer than a whole step.
        "trainer.v1.sampler.poll_interval": 0.05,
    }
    for model in ("actor_rollout_ref.model", "critic.model"):
        settings[f"{model}.override_config.attn_implementation"] = "sdpa"
        # sdpa attends over a whole pack, masked, so packing costs more than the padding that it saves.
        settings[f"{model}.use_remove_padding"] = "false"
        settings[f"{model}.enable_gradient_checkpointing"] = "false"
        settings[f"{model}.use_fused_kernels"] = "false"
        settings[f"{model}.fused_kernel_options.impl_backend"] = "torch"  # The other backends require CUDA.
    engines = {"actor_rollout_ref.actor": "fsdp_config", "actor_rollout_ref.ref": "fsdp_config", "critic": "fsdp"}
    for role, engine in engines.items():
        settings[f"{role}.strategy"] = "fsdp2"
        settings[f"{role}.{engine}.strategy"] = "fsdp2"
        settings[f"{role}.{engine}.mixed_precision.param_dtype"] = "fp32"
        settings[f"{role}.{engine}.use_torch_compile"] = "false"
    return [f"++{key}={value}" for key, value in settings.items()]


def environment(ranks: int = 1) -> dict[str, str]:
    """Return the environment variables that accompany `overrides(ranks)`.

    Raises:
        ConfigError: `ranks` is less than 1.
    """
    import joblib

    _check_rank_count(ranks)
    return {
        "VERL_PLATFORM": PLATFORM,
        "VERL_ENGINE_DEVICE": "cuda",  # The FSDP engine is registered under this name, and runs on any device.
        # Ray requires a name for each logical GPU. These are invalid for CUDA, so real GPUs stay unused.
        "CUDA_VISIBLE_DEVICES": ",".join(f"cpu{rank}" for rank in range(ranks)),
        # Unless this is set, Ray gives each worker one thread.
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, joblib.cpu_count() // ranks)),
        # Limit the spinning of idle threads, which would take cores from verl's other processes.
        "GOMP_SPINCOUNT": "10000",
        # Have glibc reuse the memory of large tensors. By default each is mapped anew, and faulted in page by page.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(8 << 30),
        "MALLOC_ARENA_MAX": "1",
        # TransferQueue warns at every transfer if it is given more threads than there are cores.
        "TQ_NUM_THREADS": "1",
        # Workers started in advance lack verl's runtime environment, so none would ever be used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        # Ray's workers yield to every other process by default, and here they do all the work.
        "RAY_worker_niceness": "0",
        # Each rollout is several of Ray's tasks, and there is no dashboard to show their records.
        "RAY_task_events_report_interval_ms": "0",
        "RAY_enable_metrics_collection": "false",
    }


def _check_rank_count(ranks: int) -> None:
    if ranks < 1:
        raise ConfigError(f"ranks={ranks} must be at least 1.")
