"""The settings under which each optimization would not be exact. Imports neither verl nor torch."""

from collections.abc import Iterable
from functools import partial

from omegaconf import DictConfig

from verl_urlvr.plugin.config.settings import ACTOR, ROLLOUT, SINGLE_TURN_AGENT, get_setting
from verl_urlvr.rewards.client import collect_weight_loading_errors
from verl_urlvr.rewards.method import Method

# Sums over rows, each of which is proportional to its advantages.
_PROPORTIONAL_LOSSES = ("vanilla", "cispo", "dppo_kl", "dppo_tv", "gpg", "gspo", "sapo")
# Estimators that give a zero-variance group an advantage of zero.
ZERO_VARIANCE_ESTIMATORS = frozenset(
    {"gpg", "grpo", "grpo_passk", "grpo_vectorized", "opo", "rloo", "rloo_vectorized"}
    | {"optimal_token_baseline", "tir_optimal_token_baseline"}
)

# A setting, the values under which the optimization is exact, and the effect of other values.
type Rule = tuple[str, Iterable[object], str]


def get_deduplication_unsupported_reason(config: DictConfig) -> str | None:
    """Return the setting under which deduplicating rows would change the loss, or None."""
    rules: list[Rule] = [
        (f"{ACTOR}.strategy", ("fsdp", "fsdp2"), "is not FSDP"),
        (f"{ACTOR}.policy_loss.loss_mode", _PROPORTIONAL_LOSSES, "is not known to treat rows independently"),
        ("distillation.enabled", (False, None), "adds another loss"),
    ]
    if get_setting(config, f"{ACTOR}.loss_scale_factor") is None:
        modes = ("token-mean", "token-sum", "seq-mean-token-sum", "seq-mean-token-mean")
        rules.append((f"{ACTOR}.loss_agg_mode", modes, "divides by a micro-batch's longest row"))
    return _find_violated_rule(config, rules)


def get_row_skipping_unsupported_reason(config: DictConfig) -> str | None:
    """Return the setting under which rows with zero advantage must be run although deduplication works, or None."""
    rules: list[Rule] = [
        (f"{ACTOR}.use_kl_loss", (False,), "gives every row a gradient"),
        ("algorithm.use_kl_in_reward", (False,), "gives every row a different reward"),
        (f"{ACTOR}.entropy_coeff", (0,), "gives every row a gradient"),
        (f"{ACTOR}.calculate_entropy", (False, None), "logs the entropy of every row"),
        ("algorithm.adv_estimator", ZERO_VARIANCE_ESTIMATORS, "gives equal rewards an advantage"),
    ]
    return _find_violated_rule(config, rules)


def can_skip_old_log_probs(config: DictConfig, method: Method) -> bool:
    """Return whether a group that row skipping omits from the update is known, and needs no `old_log_probs` either."""
    keys = (f"algorithm.rollout_correction.{name}" for name in ("rollout_is", "rollout_rs", "bypass_mode"))
    has_correction = any(get_setting(config, key) for key in keys)
    return not (has_correction or method.statistics or method.transform or method.options.kl_drift)


def can_overlap_validation(config: DictConfig, method: Method) -> bool:
    """Return whether the next step's prompts may be submitted while validation runs.

    A `collect_fn` may replace the engine's weights. An asynchronous trainer overlaps the two by itself.
    """
    is_synchronous = get_setting(config, "trainer.v1.trainer_mode") == "sync"
    is_profiled = get_setting(config, "global_profiler.steps")
    return method.options.shortcuts and is_synchronous and not method.collector and not is_profiled


def get_adaptive_vote_unsupported_reason(config: DictConfig, method: Method) -> str | None:
    """Return the reason why a decided vote cannot stop sampling, or None."""
    if not all(part.options.reads_only_the_winner() for part in method.parts if part.reward.scope != "rollout"):
        return f"{method.name}, with these options, reads more of a vote than its winner"
    if method.uses_policy:
        return f"{method.name} queries the policy after the vote"
    if method.sampler:
        return "its sampler generates a prompt's votes together"
    rules: list[Rule] = [
        ("trainer.v1.trainer_mode", ("sync",), "could take votes from other weights"),
        ("algorithm.filter_groups.enable", (False, None), "reads all of the votes"),
        (f"{ROLLOUT}.agent.default_agent_loop", (SINGLE_TURN_AGENT,), "samples differently"),
    ]
    return _find_violated_rule(config, rules)


def get_weight_loading_unsupported_reason(config: DictConfig) -> str | None:
    """Return the setting under which the rollout engine cannot sample from a saved model between steps, or None."""
    rules: list[Rule] = [
        (f"{ACTOR}.strategy", ("fsdp", "fsdp2"), "is not FSDP"),
        ("trainer.v1.trainer_mode", ("sync",), "generates while the weights would be replaced"),
    ]
    errors = collect_weight_loading_errors(partial(get_setting, config))
    return _find_violated_rule(config, rules) or next(errors, None)


def _find_violated_rule(config: DictConfig, rules: Iterable[Rule]) -> str | None:
    for key, exact_values, effect in rules:
        if (value := get_setting(config, key)) not in exact_values:
            return f"{key}={value} {effect}"
    return None
