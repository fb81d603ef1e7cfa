"""Rephrase the questions of a prepared file with a model, for `rephrased_vote`."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from verl_urlvr import data
from verl_urlvr.answers.reasoning import strip_reasoning
from verl_urlvr.errors import ConfigError, RunError, UrlvrError
from verl_urlvr.judges import JudgeOptions
from verl_urlvr.judges.policy_judge import PolicyJudge
from verl_urlvr.judges.verdicts import PromptSanitizer
from verl_urlvr.methods.rephrased_views import COLUMN, get_rephrasings
from verl_urlvr.rewards import Generation
from verl_urlvr.rewards.run_options import parse_options

if TYPE_CHECKING:
    from verl_urlvr.judges.endpoint import Endpoint

PROMPT = (
    "Rewrite the problem below in other words. Keep every number, condition and choice, so that its answer stays "
    "exactly the same, and keep any instruction on the form of the answer. Do not solve it, and add no hint. "
    "Reply with the rewritten problem alone.\n\n<problem>\n{question}\n</problem>"
)
MAX_TOKENS = 4096
_TEMPERATURE, _MAX_ATTEMPTS, _BATCH_SIZE = 0.7, 3, 256
_PROBLEM_TAG = re.compile(r"<problem>(.*?)(?:</problem>|\Z)", re.DOTALL)
_HEADING = re.compile(r"\A[^\n]{0,80}\b(?:rewritten|rephrased|reworded)\b[^\n:]{0,60}:\**", re.IGNORECASE)
_FLAG_BY_OPTION = {
    "urlvr.judge_url": "--rephrase-url",
    "urlvr.judge_model": "--rephrase-with",
    "urlvr.judge_rate_limit_timeout=": "",
}


class Rephraser:
    """Rephrase questions with `model`, in this process or at `url`, an OpenAI-compatible endpoint that serves it."""

    def __init__(self, model: str | None, url: str | None = None, seed: int = 0) -> None:
        with _replace_option_names():
            endpoint_options = {"judge_url": url, "judge_model": model} if url else {}
            options = parse_options(JudgeOptions, {**endpoint_options, "judge_temperature": _TEMPERATURE})
        self._backend: Endpoint | PolicyJudge
        if url:
            from verl_urlvr.judges import endpoint

            self._backend = endpoint.Endpoint(options)
        elif model:
            from verl_urlvr.local.policy import LocalPolicy

            self._backend = PolicyJudge(options, LocalPolicy(model, seed=seed))
        else:
            raise ConfigError("Name the rephrasing model with --rephrase-with, or its endpoint with --rephrase-url.")
        self._sanitizer = PromptSanitizer(self._backend.tokenizer)

    def rephrase_questions(self, questions: Sequence[str]) -> dict[str, str]:
        """Map each question to its rephrasing. Questions with no valid one after `_MAX_ATTEMPTS` are omitted.

        Raises:
            RunError: Every request failed.
        """
        rephrasings: dict[str, str] = {}
        prompts = {question: self._sanitizer.fill_prompt(PROMPT, {"question": question}) for question in questions}
        rejected_requests: set[tuple[str, int]] = set()
        has_response = False
        with _replace_option_names():
            for attempt in range(_MAX_ATTEMPTS):
                # A rejection can reveal the context length, and so lower the limit for the next attempt.
                max_tokens = self._get_max_tokens()
                pending = {
                    question: prompt
                    for question, prompt in prompts.items()
                    if question not in rephrasings and (prompt, max_tokens) not in rejected_requests
                }
                if not pending:
                    break
                replies = self._backend.complete_prompts(list(pending.values()), attempt, max_tokens)
                rejected_requests |= {(prompt, max_tokens) for prompt in self._backend.non_retryable_prompts}
                has_response = has_response or any(replies)
                for question, reply in zip(pending, replies, strict=True):
                    if text := _extract_rephrasing(reply, question):
                        rephrasings[question] = text
            if prompts and not has_response:
                raise RunError(f"The rephrasing model answered no request: {self._backend.last_error}.")
        return rephrasings

    def _get_max_tokens(self) -> int:
        """Leave half of a server's context to the prompt: it rejects a request whose prompt plus limit exceeds it."""
        context_length = None if isinstance(self._backend, PolicyJudge) else self._backend.get_context_length()
        return min(MAX_TOKENS, context_length // 2) if context_length else MAX_TOKENS

    def add_rephrasings(self, report: data.Report, print_progress: Callable[[str], object]) -> None:
        """Add a rephrasing to each problem of the file `report.out` that has none, and update `report`.

        The file is rewritten even after an error, so that finished rephrasings are not lost.
        """
        assert report.out is not None
        problems = data.load_problems(report.out, data.DataOptions(keep_duplicates=True))
        pending = [problem for problem in problems if not get_rephrasings(problem.extra, COLUMN)]
        # All values of a parquet column must have one type.
        is_list_column = any(isinstance(problem.extra.get(COLUMN), list) for problem in problems)
        rephrased_count = 0
        try:
            for start in range(0, len(pending), _BATCH_SIZE):
                batch = pending[start : start + _BATCH_SIZE]
                rephrasings = self.rephrase_questions([problem.question for problem in batch])
                for problem in batch:
                    if text := rephrasings.get(problem.question):
                        problem.extra[COLUMN] = [text] if is_list_column else text
                        rephrased_count += 1
                print_progress(f"Rephrased {rephrased_count:,} of {len(pending):,} questions")
        finally:
            report.content_hash = data.write_problems(problems, report.out)
            if rephrased_count < len(pending):
                print_progress(
                    f"{len(pending) - rephrased_count:,} questions of {report.out} have no rephrasing. "
                    "To retry them, prepare that file into another with the same --rephrase flags."
                )
        if rephrased_count:
            report.extra_columns = sorted({*report.extra_columns, COLUMN})


def _extract_rephrasing(reply: Generation | None, question: str) -> str | None:
    """Return the rephrased problem, or None if the reply is truncated, repeats the question or reveals an answer."""
    if reply is None or reply.truncated:
        return None
    text = reply.text[slice(*next(strip_reasoning(reply.text), (0, 0)))].strip()
    text = (matches[-1] if (matches := _PROBLEM_TAG.findall(text)) else _HEADING.sub("", text)).strip()
    has_answer = text.count("\\boxed") > question.count("\\boxed")
    return None if has_answer or text.casefold().split() == question.casefold().split() else text


@contextmanager
def _replace_option_names() -> Iterator[None]:
    """Replace the judge's option names with the flags of `urlvr prepare` in errors raised by the block."""
    try:
        yield
    except UrlvrError as error:
        message = str(error)
        for option, flag in _FLAG_BY_OPTION.items():
            message = message.replace(option, flag)
        raise type(error)(message) from None
