import numpy as np
import pytest

from verl_urlvr.plugin.trainer.callbacks.row_skipping import compute_balanced_order


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_rows_change_ranks_but_not_mini_batches(ranks):
    rng = np.random.default_rng(ranks)
    shape = (ranks, 3, 8)
    costs = rng.integers(50, 100, shape) * (rng.random(shape) < np.linspace(0, 1, ranks)[:, None, None])
    order = np.reshape(compute_balanced_order(costs.ravel().tolist(), ranks, ranks * 8), shape)
    before = np.arange(costs.size).reshape(shape)
    for index in range(3):
        assert sorted(order[:, index].ravel()) == sorted(before[:, index].ravel())
    assert np.ptp(costs.ravel()[order].sum(-1), axis=0).max() <= 100 < np.ptp(costs.sum(-1), axis=0).min()
