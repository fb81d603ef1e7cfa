"""Reduce verl's validation rollouts to one accuracy per problem."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from verl.utils import tensordict_utils

from verl_urlvr.analysis.validation_results import ProblemAccuracies
from verl_urlvr.data import problem_id


class ValidationRecorder:
    """Identifies validation problems across steps and runs. verl gives each a new random uid at every validation."""

    def __init__(self) -> None:
        self._problem_ids: dict[str, str] = {}

    def add_prompts(self, batch: Any) -> None:
        """Record the problems of a validation batch that is about to be submitted."""
        extra_infos = tensordict_utils.get(batch, "extra_info", [None] * len(batch))
        uids, prompts = (tensordict_utils.get(batch, name) for name in ("uid", "raw_prompt"))
        for uid, extra_info, prompt in zip(uids, extra_infos, prompts, strict=True):
            self._problem_ids[str(uid)] = str((extra_info or {}).get("id") or problem_id(str(list(prompt))))

    def pop_accuracies(
        self, uids: Sequence[str], accuracies: Sequence[Any], sample_counts: Mapping[tuple[str, str], int]
    ) -> ProblemAccuracies:
        """Return the accuracy on each recorded problem, and forget the problems.

        Args:
            uids: For each rollout, the uid of its problem.
            accuracies: For each rollout. Empty if the validation reward reports no accuracy.
            sample_counts: The rollouts requested, by source and uid. As in verl, a failed one counts as incorrect.
        """
        problem_ids, self._problem_ids = self._problem_ids, {}
        correct_counts = defaultdict[str, float](float)
        for uid, accuracy in zip(uids, accuracies, strict=False):
            correct_counts[str(uid)] += float(accuracy)
        results: ProblemAccuracies = {}
        occurrences = Counter[tuple[str, str]]()
        for (source, uid), sample_count in sample_counts.items() if correct_counts else ():
            name = problem_ids.get(uid, uid)
            occurrences[source, name] += 1
            suffix = f"#{count}" if (count := occurrences[source, name]) > 1 else ""
            results.setdefault(source, {})[name + suffix] = correct_counts[uid] / sample_count
        return results
