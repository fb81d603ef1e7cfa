"""Reject settings under which a reward would be bypassed or meaningless. Imports neither verl nor torch."""

from collections.abc import Iterator
from functools import partial

from omegaconf import DictConfig

from verl_urlvr.errors import ConfigError
from verl_urlvr.plugin.config import model_checks, shortcut_support
from verl_urlvr.plugin.config.settings import ACTOR, MODEL, ROLLOUT, SINGLE_TURN_AGENT, get_setting, has_logits, is_fsdp
from verl_urlvr.rewards import RunLimits
from verl_urlvr.rewards.method import Method

_COUNT_KEYS = (
    *("data.train_batch_size", "data.max_prompt_length", "data.max_response_length"),
    *("trainer.n_gpus_per_node", "trainer.nnodes", "trainer.total_epochs"),
    *(f"{ACTOR}.ppo_mini_batch_size", f"{ROLLOUT}.n"),
)
_TRAINER_MODE, _AGENT_LOOP = "trainer.v1.trainer_mode", f"{ROLLOUT}.agent.default_agent_loop"

# A setting, the value that it must have, and the reason.
type Requirement = tuple[str, object, str]

_REQUIREMENTS: list[Requirement] = [
    ("trainer.use_v1", True, "verl's older trainer would train on a placeholder reward"),
    ("reward.reward_model.enable", False, "verl would use the reward model's score instead"),
    ("reward.reward_manager.source", "register", "verl would look for the reward in your module"),
    ("skip.rollout_tq.enable", False, "cached rollouts do not come from the policy being trained"),
    ("data.custom_dataloader", None, "the data checks and the guard read verl's own data set"),
    (f"{ROLLOUT}.full_determinism", False, "it gives all of a prompt's rollouts one seed, so they are identical"),
    (f"{ROLLOUT}.ignore_eos", False, "no response would end, so none would have a final answer"),
    (f"{ROLLOUT}.multi_turn.enable", False, "a tool's output would be taken for the policy's answer"),
]


def validate_config(config: DictConfig, method: Method) -> None:
    """Raise one ConfigError that lists every setting under which `method` would not work."""
    for key in _COUNT_KEYS:
        if not isinstance(value := get_setting(config, key), int) or isinstance(value, bool) or value < 1:
            raise ConfigError(f"{key}={value} is not a count. Set it to an integer of 1 or more.")
    errors = [
        *_collect_requirement_errors(config, method),
        *_collect_bypass_errors(config, method),
        *_collect_group_errors(config, method),
        *_collect_statistic_errors(config, method),
        *_collect_filtering_errors(config, method),
        *model_checks.collect_teacher_errors(config, method),
        *model_checks.collect_loss_errors(config, method),
    ]
    for options in method.all_options:
        errors += options.collect_config_errors(partial(get_setting, config))
    if errors:
        raise ConfigError("\n".join(errors))


def get_run_limits(config: DictConfig, model_context: int) -> RunLimits:
    """Return the run's sizes, for a model with a context of `model_context` tokens."""
    rollout = config.actor_rollout_ref.rollout
    lengths = {name: rollout[name] for name in ("prompt_length", "response_length")}
    return RunLimits(rollouts=rollout.n, context_length=rollout.max_model_len or model_context, **lengths)


def validate_limits(config: DictConfig, method: Method, model_context: int) -> int:
    """Have the method check the run's sizes, and return the context length that the rollout engine will have."""
    limits = get_run_limits(config, model_context)
    for options in method.all_options:
        options.check_limits(limits)
    return limits.context_length


def has_group_baseline(config: DictConfig) -> bool:
    """Return whether the estimator subtracts a baseline that it takes from the rollout's own group."""
    estimators = {*shortcut_support.ZERO_VARIANCE_ESTIMATORS, "reinforce_plus_plus_baseline"}
    return get_setting(config, "algorithm.adv_estimator") in estimators


def _collect_requirement_errors(config: DictConfig, method: Method) -> Iterator[str]:
    requirements = list(_REQUIREMENTS)
    if method.collector:
        reason = "it chooses each step's prompts"
        requirements += [(_TRAINER_MODE, "sync", reason), ("algorithm.filter_groups.enable", False, reason)]
        requirements.append(("trainer.v1.sampler.sync_refill_failed_groups", False, reason))
    elif method.uses_policy or any(part.reward.on_train_begin or part.reward.on_train_end for part in method.parts):
        requirements.append((_TRAINER_MODE, "sync", "it queries the policy between a step's phases"))
    if method.sampler:
        requirements.append((_TRAINER_MODE, "sync", "its sampler needs the same weights for all of a group"))
        requirements.append((_AGENT_LOOP, SINGLE_TURN_AGENT, "its sampler replaces the agent loop"))
    if get_setting(config, "distillation.enabled"):
        requirements.append(("distillation.distillation_loss.use_task_rewards", True, "the loss would not use it"))
    if get_setting(config, "trainer.device") == "cpu":
        requirements.append((f"{MODEL}.use_liger", False, "this kernel requires a GPU"))
        if get_setting(config, f"{MODEL}.use_fused_kernels"):
            requirements.append((f"{MODEL}.fused_kernel_options.impl_backend", "torch", "this backend requires a GPU"))
    for key, required, reason in requirements:
        if (value := get_setting(config, key, required)) != required:
            spelling = "null" if required is None else str(required).lower()
            yield f"{key}={value} does not work with {method.name}: {reason}. Set it to {spelling}."


def _collect_bypass_errors(config: DictConfig, method: Method) -> Iterator[str]:
    preset = get_setting(config, "reward.preset")
    if preset and not get_setting(config, "reward.custom_reward_function.path"):
        yield (
            f"reward.preset={preset} would be ignored: {method.name} scores training, and its own grader validation. "
            "Remove it, or grade validation with reward.custom_reward_function."
        )
    if get_setting(config, _AGENT_LOOP) == "tool_agent":
        yield f"{_AGENT_LOOP}=tool_agent: a tool's output would be taken for an answer. Use {SINGLE_TURN_AGENT}."
    if (estimator := get_setting(config, "algorithm.adv_estimator")) in ("remax", "gdpo"):
        yield (
            f"algorithm.adv_estimator={estimator} reads scores from before {method.name} is computed. "
            "Use grpo, rloo, reinforce_plus_plus or gae."
        )
    if method.options.out and not is_fsdp(config):
        yield f"urlvr.out exports the model from FSDP only. Remove it, or set {ACTOR}.strategy=fsdp2."


def _collect_group_errors(config: DictConfig, method: Method) -> Iterator[str]:
    n, votes = get_setting(config, f"{ROLLOUT}.n"), method.options.votes
    if votes is not None and votes < n:
        yield f"urlvr.votes={votes} is below {ROLLOUT}.n={n}, and every trained rollout votes. Set it to {n} or more."
    reason = shortcut_support.get_adaptive_vote_unsupported_reason(config, method)
    if reason and method.options.is_vote_stopping_requested:
        yield f"urlvr.stop_votes and urlvr.stop_votes_at cannot stop this vote: {reason}. Remove them."
    # Extra rollouts serve only the rewards that count answers.
    comparing_scopes = ("group", "answers") if (votes or 1) == 1 else ("group",)
    if n == 1 and any(part.reward.scope in comparing_scopes for part in method.parts):
        yield f"{ROLLOUT}.n=1, but {method.name} compares a prompt's rollouts. Set it to 2 or more; the study uses 8."
    elif n == 1 and has_group_baseline(config):
        yield (
            f"{ROLLOUT}.n=1 leaves algorithm.adv_estimator={config.algorithm.adv_estimator} no group for its baseline. "
            "Set it to 2 or more, or use reinforce_plus_plus."
        )
    for key, greedy_value, hint in (("temperature", 0, "above 0"), ("top_k", 1, "to -1")):
        if get_setting(config, f"{ROLLOUT}.{key}") == greedy_value:
            yield f"{ROLLOUT}.{key}={greedy_value} makes all of a prompt's rollouts identical. Set it {hint}."


def _collect_statistic_errors(config: DictConfig, method: Method) -> Iterator[str]:
    if not method.statistics:
        return
    need = f"{method.name} needs the token statistic {' and '.join(method.statistics)}"
    if method.policy_statistics and get_setting(config, key := "algorithm.rollout_correction.bypass_mode"):
        yield f"{key}=True skips the actor's forward pass, and {need}. Set it to false."
    if has_logits(config) or method.statistics == ["log_prob"]:
        return
    if not is_fsdp(config):
        strategy = get_setting(config, f"{ACTOR}.strategy")
        yield f"{ACTOR}.strategy={strategy}: {need}, which is computed under FSDP only. Use fsdp2."
    elif "disparity" in method.statistics:
        yield f"{MODEL}.use_fused_kernels=True returns no logits, and {need}. Set it to false."


def _collect_filtering_errors(config: DictConfig, method: Method) -> Iterator[str]:
    if not get_setting(config, "algorithm.filter_groups.enable"):
        return
    if (metric := get_setting(config, "algorithm.filter_groups.metric")) != "reward":
        yield (
            f"algorithm.filter_groups.metric={metric} is not known in training, where labels must not choose the "
            "prompts. Set it to reward."
        )
    if not all(
        part.is_per_rollout or (part.reward.scope == "answers" and not part.needs and not part.reward.state_cls)
        for part in method.parts
    ):
        yield (
            f"algorithm.filter_groups.enable=True drops groups as they finish, and {method.name} is known only once "
            "the whole batch has. Set it to false."
        )
