"""Call math-verify. Only the worker imports this module."""

import logging

from math_verify import parse, verify

logging.getLogger("math_verify").setLevel(logging.ERROR)  # It warns that its timeouts are disabled.


def verify_response(response: str, labels: list[str]) -> bool:
    """Return whether `response` matches one of `labels`. Each label is put in a box, as verl's scorer does."""
    answer = parse(response, parsing_timeout=None)
    parsed_labels = (parse(f"\\boxed{{{label}}}", parsing_timeout=None) for label in labels)
    return any(verify(label, answer, timeout_seconds=None) for label in parsed_labels)


# Each call runs in a fork of this process, so trigger the lazy loading of ANTLR and SymPy here, once.
verify_response(r"\boxed{\frac{x}{2} + \sqrt{2}}", ["x + 1"])
