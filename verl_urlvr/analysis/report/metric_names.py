"""The metrics that a report plots, and their titles."""

import re

ACCURACY, ACCURACY_BY_TOKENS = "accuracy", "accuracy_by_tokens"

LABELLED_TITLES = {
    "urlvr/ground_truth_reward": "Accuracy on the training prompts",
    "urlvr/label_accuracy": "Label accuracy",
    "urlvr/reward_accuracy": "Reward accuracy",
    "urlvr/top_reward_accuracy": "Accuracy of the top-rewarded rollout",
}
LABEL_FREE_TITLES = {
    "urlvr/majority_ratio": "Majority ratio",
    "actor/entropy": "Entropy",
    "urlvr/anchor_agreement": "Agreement with the anchors' initial majorities",
    "urlvr/diversity_across": "Diversity of majorities across prompts",
    "urlvr/length": "Response length, in tokens",
    "urlvr/repetition": "Repetition",
    "urlvr/no_answer_rate": "Responses with no answer",
    "urlvr/kl_drift_per_token": "KL drift per token",
    "urlvr/kl_drift_per_sequence": "KL drift per sequence",
}
TITLES = {
    ACCURACY: "Validation accuracy",
    ACCURACY_BY_TOKENS: "Validation accuracy by sampled tokens",
    "urlvr/reward": "Proxy reward",
    **LABELLED_TITLES,
    **LABEL_FREE_TITLES,
}
FIGURE_METRICS = (ACCURACY, ACCURACY_BY_TOKENS, "urlvr/reward", "urlvr/majority_ratio")

# What the trainer logs for any method, apart from TITLES.
_TRAINER_METRIC = re.compile(
    r"(alarm|guard|saved)/.*|total_(response|sampled)_tokens|diversity_within|answer_entropy|same_answer_rate"
    r"|truncation_rate|no_signal_rate|groups_with_no_answer|answers_past_a_limit|short_groups|groups_of_one"
    r"|failed_groups|padding_rows|answered_reward_accuracy|pass_at_n|reward_correlation|vote_waves|round"
    r"|unlabelled_validation_problems|problems"
)


def is_reward_metric(name: str) -> bool:
    """Return whether `name` is a metric that a reward logged, and not the trainer."""
    return name.startswith("urlvr/") and name not in TITLES and not _TRAINER_METRIC.fullmatch(name.partition("/")[2])
