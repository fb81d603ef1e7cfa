"""Rewards with defects, loaded through `urlvr.file`."""

import math
import re
import time

from verl_urlvr import reward


@reward("hangs_per_rollout", scope="rollout")
def hang_on_one_rollout(group):
    if group.rollouts[0].index == 1:
        time.sleep(3600)
    return [0.0]


@reward("hangs_per_group")
def hang_on_group(group):
    time.sleep(3600)


@reward("holds_the_gil")
def backtrack_forever(group):
    re.fullmatch(r"(a+)+", "a" * 64 + "b")


@reward("overflows", scope="rollout")
def overflow_on_one_rollout(group):
    return [1e39 if group.rollouts[0].index == 1 else 0.0]


@reward("has_huge_variance", scope="rollout")
def grow_exponentially(group):
    return [math.exp(60 + group.rollouts[0].index)]


@reward("is_slow_but_progresses")
def sleep_per_group(group):
    time.sleep(2)
    return [float(rollout.index) for rollout in group.rollouts]
