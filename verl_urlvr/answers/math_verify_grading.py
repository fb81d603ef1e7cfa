"""Grade a whole response with math-verify's own extraction and comparison, as published evaluations do."""

from functools import lru_cache

from verl_urlvr.answers import worker
from verl_urlvr.answers.labels import parse_alternatives

# math-verify's own timeouts of 5 s use signals, which work only in a main thread. The worker's limit replaces them.
CPU_SECONDS = 10.0


@lru_cache(maxsize=256)
def grade_response(response: str, label: str) -> bool:
    """Return math-verify's verdict on `response`. One that exceeds the worker's limits is incorrect."""
    verify_response = worker.LazyFunction("verl_urlvr.answers._math_verify_grader:verify_response")
    try:
        return bool(worker.call(verify_response, response, parse_alternatives(label), seconds=CPU_SECONDS))
    except worker.LimitError:
        return False
