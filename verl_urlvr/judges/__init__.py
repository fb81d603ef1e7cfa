"""Ask true-or-false questions of a judge: the policy, its teacher, or a model behind an OpenAI-compatible endpoint.

A reward derives its options from `JudgeOptions`, calls `Judge(options, context).score_cases(prompt, cases)`, and logs
the judge's `metrics`. `build_neutral_result` builds a `Result` in which a missing verdict has zero advantage.
"""

from verl_urlvr.judges.judge import Judge
from verl_urlvr.judges.missing_verdicts import build_neutral_result
from verl_urlvr.judges.options import JudgeOptions
from verl_urlvr.judges.verdicts import VERDICT_INSTRUCTION

__all__ = ["VERDICT_INSTRUCTION", "Judge", "JudgeOptions", "build_neutral_result"]
