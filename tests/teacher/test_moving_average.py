"""The moving average under FSDP1, verl's default, which its trainer cannot run on a CPU."""

import copy

import pytest
import torch
from torch.distributed.fsdp import CPUOffload, FullyShardedDataParallel, MixedPrecision
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

from verl_urlvr.errors import DataError
from verl_urlvr.plugin.worker import moving_average


def check_average_on_rank(rank, rank_count, directory, use_orig_params):
    torch.distributed.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=rank_count)
    torch.manual_seed(0)
    # The linear layers are FSDP units, and the root holds the normalization.
    teacher, policy = (torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.LayerNorm(5)) for _ in range(2))
    torch.nn.init.normal_(policy[1].weight)
    expected, inputs = copy.deepcopy(teacher), torch.randn(4, 3)
    for average, weight in zip(expected.parameters(), policy.parameters(), strict=True):
        average.data = 0.75 * average.data + 0.25 * weight.data

    def shard_model(model, **settings):
        settings |= {"auto_wrap_policy": ModuleWrapPolicy([torch.nn.Linear]), "use_orig_params": use_orig_params}
        precision = MixedPrecision(param_dtype=torch.float64)
        return FullyShardedDataParallel(
            copy.deepcopy(model), device_id=torch.device("cpu"), mixed_precision=precision, **settings
        )

    averaged, restored = (shard_model(teacher, cpu_offload=CPUOffload(True)) for _ in range(2))
    with torch.no_grad():
        averaged(inputs)  # The root keeps its gathered parameters.
        moving_average.update_average(averaged, shard_model(policy), 0.25)
        moving_average.save_shards(averaged, directory)
        moving_average.load_shards(restored, directory)
        for model in (averaged, restored):
            torch.testing.assert_close(model(inputs).float(), expected(inputs))
            torch.testing.assert_close(dict(model.state_dict()), dict(expected.state_dict()))
    with pytest.raises(DataError, match="is missing"):
        moving_average.load_shards(restored, directory / "other")
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize(("rank_count", "use_orig_params"), [(1, False), (2, False), (2, True)])
def test_forward_pass_and_state_dict_follow_update(rank_count, use_orig_params, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, **_: tensor.clone())  # Pinning requires a GPU.
    arguments = (rank_count, tmp_path, use_orig_params)
    torch.multiprocessing.start_processes(check_average_on_rank, arguments, rank_count, start_method="fork")
