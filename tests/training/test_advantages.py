import harness
import numpy as np
import paired_runs
import pytest

pytestmark = [pytest.mark.training, pytest.mark.extended]


def test_whitening_and_shift_reach_zero_variance_groups(tiny_model, tmp_path):
    settings = ("algorithm.adv_estimator=reinforce_plus_plus_baseline", "++urlvr.advantage=shift")
    run = paired_runs.run_scripted(tmp_path / "on", tiny_model, True, *settings)
    groups = harness.read_recorded_rows(run.directory, step=1).values()
    assert {np.ptp([harness.get_reward(row) for row in rows]) for rows in groups} == {0, 1}
    centred = [
        harness.get_reward(row) - np.mean([harness.get_reward(other) for other in rows])
        for rows in groups
        for row in rows
        for _ in row["responses"]
    ]
    assert abs(np.mean(centred)) > 1e-3, "otherwise whitening would leave those groups at zero"
    actual = [value for rows in groups for row in rows for value in row["advantages"]]
    assert actual == pytest.approx((centred - np.mean(centred)) / np.std(centred, ddof=1) + 0.1, abs=1e-4)
    assert [row["advantages"][0] for row in run.rows if row["step"] == 2] == pytest.approx([0.1] * 24)
