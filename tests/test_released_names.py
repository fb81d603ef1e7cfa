"""The Python names that the docs promise. A refactoring may move their code, but must keep these imports."""

import pkgutil

import pytest

RELEASED_NAMES = {
    "": "score reward batch_reward checker Group Rollout Options Result",
    ":Group": "rollouts voters question prompt_ids column",
    ":Rollout": "text answer key truncated token_ids statistic",
    ":Options": "reads_only_the_winner",
    ".answers": "extract find equivalent key keys grade grades Key LimitError",
    ".answers.worker": "call",
    ".rewards": "Sampling",
    ".rewards.voting": "matches tally winner",
    ".data": "DataOptions Problem load_problems prepare problem_id read_records write_problems PLAIN_CHAT_TEMPLATE",
    ".analysis.theory": "optimal_policy rate majority_mass simulate",
    ".analysis.evaluated": "read_evaluation",
    ".analysis.sharpening": "count_outcomes observed_outcomes predict predicted_accuracy",
    ".local.generation": "generate Request Completion",
    ".plugin.launcher": "run",
    ".plugin.cpu.settings": "overrides environment",
}


@pytest.mark.parametrize("owner", RELEASED_NAMES)
def test_released_names_can_be_imported(owner):
    namespace = pkgutil.resolve_name(f"verl_urlvr{owner}" if ":" in owner else f"verl_urlvr{owner}:")
    fields = getattr(namespace, "__dataclass_fields__", ())
    assert [name for name in RELEASED_NAMES[owner].split() if name not in fields and not hasattr(namespace, name)] == []
