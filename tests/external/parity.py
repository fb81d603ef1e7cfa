"""A user-defined checker, for `urlvr.file`."""

from verl_urlvr import checker


@checker
def has_parity(answer, parity):
    return int(answer) % 2 == parity
