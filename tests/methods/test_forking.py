"""The layout of ETTRL's trees, and the settings that do not go with trees or with two views."""

import math
from collections import Counter

import pytest

from verl_urlvr.errors import ConfigError
from verl_urlvr.methods import forking
from verl_urlvr.plugin.config import selection, validation
from verl_urlvr.plugin.config.compose import compose_config
from verl_urlvr.plugin.config.settings import set_setting
from verl_urlvr.rewards.method import Method


def test_paper_tree_layout():
    options = forking.ForkOptions(fork_points=2, fork_branches=2)
    positions = [options.locate_rollout(index, 60) for index in range(60)]
    assert Counter(positions) == {(tree, rank): 1 if rank is None else 2 for tree in range(12) for rank in (None, 0, 1)}
    assert Counter(rank for _, rank in positions[:32]) == {None: 12, 0: 12, 1: 8}


def test_every_branch_has_root_for_any_rollout_count():
    for points, branches, rollouts in ((p, b, n) for p in (1, 2, 3) for b in (1, 2, 3) for n in range(2, 25)):
        options = forking.ForkOptions(fork_points=points, fork_branches=branches)
        positions = Counter(options.locate_rollout(index, rollouts) for index in range(rollouts))
        assert all(positions[tree, None] == 1 and count <= branches for (tree, _), count in positions.items())


def test_forks_use_most_uncertain_tokens():
    assert [forking.find_fork_position([0.1, 0.9, 0.5, 0.9], rank) for rank in range(5)] == [1, 3, 2, 0, 1]
    assert forking.find_fork_position([], 1) == 0
    # At temperature 0.5, chances of 0.4 and 0.2 become 0.8 and 0.2.
    entropies = forking.compute_top_k_entropy([[math.log(0.4), math.log(0.2)], [-3, -3], [-0.1, None]], 0.5)
    assert entropies == pytest.approx([-0.8 * math.log(0.8) - 0.2 * math.log(0.2), math.log(2), 0])


def test_fork_option_without_forks_is_rejected():
    with pytest.raises(ConfigError, match=r"urlvr\.fork_by does nothing"):
        Method("majority_vote", {"fork_by": "surprisal"})


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        (
            "ettrl",
            {"trainer.v1.trainer_mode": "colocate_async", f"{validation.ROLLOUT}.agent.default_agent_loop": "mine"},
        ),
        (
            "co_reward",
            {"trainer.v1.trainer_mode": "colocate_async", "trainer.v1.sampler.sync_refill_failed_groups": True},
        ),
    ],
)
def test_settings_that_split_trees_or_views_are_rejected(preset, settings):
    config = compose_config([f"+urlvr={preset}"])
    method = selection.build_method(config)
    validation.validate_config(config, method)
    for key, value in settings.items():
        set_setting(config, key, value)
    with pytest.raises(ConfigError) as error_info:
        validation.validate_config(config, method)
    assert all(f"{key}={value} does not work" in str(error_info.value) for key, value in settings.items())
