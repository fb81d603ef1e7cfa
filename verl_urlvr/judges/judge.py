"""Send cases to a judge, retry failures, and count the outcomes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from verl_urlvr.answers.reasoning import infer_prompt_opening
from verl_urlvr.errors import RunError
from verl_urlvr.judges.options import JudgeOptions
from verl_urlvr.judges.policy_judge import PolicyJudge
from verl_urlvr.judges.progress import report_waiting
from verl_urlvr.judges.verdicts import PromptSanitizer, Verdict, parse_verdict
from verl_urlvr.rewards import Context, Generation
from verl_urlvr.utils.logs import logger

if TYPE_CHECKING:
    from verl_urlvr.judges.endpoint import Endpoint


# A filled prompt, and an index that distinguishes equal prompts that must not share a verdict.
_Case = tuple[str, int]


class Judge:
    """Scores the cases of one step. With `judge_soft`, call `score_cases` only once, since scoring ends generation."""

    def __init__(self, options: JudgeOptions, context: Context) -> None:
        self.options = options
        self._backend: PolicyJudge | Endpoint
        if options.judge_url:
            from verl_urlvr.judges import endpoint

            self._backend = endpoint.Endpoint(options)
        else:
            model = context.teacher if options.get_teacher_kind() else context.policy
            self._backend = PolicyJudge(options, model, stop_at_verdict=options.judge_stops_at_verdict)
        self._max_tokens = options.get_max_tokens(context.sampling.max_tokens)
        self._sanitizer = PromptSanitizer(self._backend.tokenizer)
        self._should_deduplicate = context.shortcuts
        self._scores: dict[_Case, float | None] = {}
        self._counts: Counter[str] = Counter()

    def score_cases(self, prompt: str | Sequence[str], cases: Sequence[Mapping[str, str]]) -> list[float | None]:
        """Judge each case. Cases with equal filled prompts are judged once if `context.shortcuts` is set.

        Args:
            prompt: A template with placeholders such as `{question}`, or one template per case. It should end with
                `VERDICT_INSTRUCTION`.
            cases: For each case, the text of each placeholder.

        Returns:
            For each case, the fraction of positive verdicts (with `judge_soft`, their mean probability), or None if
            there is no verdict.

        Raises:
            RunError: Every request to the judge has failed.
        """
        prompts = [prompt] * len(cases) if isinstance(prompt, str) else prompt
        texts = [self._sanitizer.fill_prompt(template, case) for template, case in zip(prompts, cases, strict=True)]
        indexed_texts = enumerate(texts, self._counts["submitted"])
        case_keys = [(text, 0 if self._should_deduplicate else index) for index, text in indexed_texts]
        self._counts["submitted"] += len(case_keys)
        if new_cases := [case for case in dict.fromkeys(case_keys) if case not in self._scores]:
            verdicts = self._collect_verdicts(new_cases)
            if self.options.judge_soft and isinstance(self._backend, PolicyJudge):
                values = self._backend.compute_yes_probabilities(verdicts)
            else:
                values = [float(verdict.accepted) for _, _, verdict in verdicts]
            values_by_case = defaultdict(list)
            for (case, _, _), value in zip(verdicts, values, strict=True):
                values_by_case[case].append(value)
            self._scores |= dict.fromkeys(new_cases) | {case: fmean(scores) for case, scores in values_by_case.items()}
        return [self._scores[case] for case in case_keys]

    @property
    def metrics(self) -> dict[str, float]:
        """The metrics. Failure rates count every attempt, and `unjudged_rate` counts distinct cases after retries."""
        counts, cases = self._counts, self._scores
        return {
            "saved/verdicts": 1 - len(cases) / counts["submitted"] if cases else 0.0,
            "judge/cases": len(cases),
            "judge/requests": counts["requests"],
            "judge/failed_rate": counts["failed"] / max(1, counts["requests"]),
            "judge/unreadable_rate": counts["unreadable"] / max(1, counts["requests"]),
            "judge/truncation_rate": counts["truncated"] / max(1, counts["requests"]),
            "judge/unjudged_rate": sum(score is None for score in cases.values()) / max(1, len(cases)),
        }

    def _find_reasoning_opening(self, replies: list[Generation | None]) -> str:
        """Return the marker that the judge's chat template opens. Only its replies show that of an endpoint."""
        if isinstance(backend := self._backend, PolicyJudge) and backend.tokenizer is not None:
            return backend.find_reasoning_opening()
        return infer_prompt_opening(reply.text for reply in replies if reply)

    def _collect_verdicts(self, cases: list[_Case]) -> list[tuple[_Case, str, Verdict]]:
        options, counts = self.options, self._counts
        verdicts, pending, last_error = [], cases * options.judge_verdicts, ""
        for attempt in range(options.judge_retries + 1):
            batch, pending = pending, []
            description = (
                f"The judge is writing {len(batch)} verdicts of up to {self._max_tokens} tokens (urlvr.judge_tokens), "
                f"in attempt {attempt + 1} of {options.judge_retries + 1}"
            )
            with report_waiting(description):
                replies = self._backend.complete_prompts([text for text, _ in batch], attempt, self._max_tokens)
            opening = self._find_reasoning_opening(replies)
            for case, reply in zip(batch, replies, strict=True):
                counts.update(requests=1, failed=int(reply is None), truncated=int(bool(reply and reply.truncated)))
                if reply and (verdict := parse_verdict(reply.text, truncated=reply.truncated, opening=opening)):
                    verdicts.append((case, reply.text, verdict))
                    continue
                if reply is not None or case[0] not in self._backend.non_retryable_prompts:
                    pending.append(case)
                if reply is None:
                    last_error = self._backend.last_error
                else:
                    counts.update(unreadable=1)
                    problem = "reached urlvr.judge_tokens" if reply.truncated else "has no verdict"
                    last_error = f"a reply {problem}, and ends with {reply.text[-80:]!r}"
            if not pending:
                break
        if counts["failed"] == counts["requests"]:
            raise RunError(f"Every request to the judge failed ({last_error}). Fix the cause and rerun the command.")
        total = len(cases) * options.judge_verdicts
        if missing_count := total - len(verdicts):
            logger.warning("%d of %d verdicts are missing after all retries: %s", missing_count, total, last_error)
        return verdicts
