"""The interface through which a method chooses a step's prompts and rollouts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from verl_urlvr.rewards.contract import SOLVER, Group, Prompt, SettingGetter
from verl_urlvr.rewards.policy import Sampling
from verl_urlvr.rewards.response_parser import ResponseParser

# The data_source of prompts that are not in the data.
GENERATED_SOURCE = "self-play"


class RolloutClient(Protocol):
    """The first argument of a method's `collect_fn`, `on_train_begin` and `on_train_end`.

    Attributes:
        batch_size: `data.train_batch_size`.
        group_size: `actor_rollout_ref.rollout.n`.
        max_prompt_length: The longest prompt that can be trained on, in tokens.
        sampling: How training rollouts are sampled, for use with `context.policy.generate`.
        parser: Extracts answers as training does.
        output_directory: `urlvr.out`, if it is set.
    """

    batch_size: int
    group_size: int
    max_prompt_length: int
    sampling: Sampling
    parser: ResponseParser
    output_directory: Path | None

    def __hash__(self) -> int: ...

    @property
    def dataset(self) -> Sequence[Prompt]:
        """The training prompts."""

    @property
    def validation_dataset(self) -> Sequence[Prompt]:
        """The validation prompts, to keep generated problems apart from them. Without any, the training prompts."""

    @property
    def total_steps(self) -> int:
        """The step at which this run ends."""

    def fetch_prompts(self, count: int) -> list[Prompt]:
        """Return the next `count` prompts of verl's data loader, each with a new `group_id`."""

    def is_valid_prompt(self, prompt: Prompt) -> bool:
        """Return whether the prompt is within `max_prompt_length`, and its question has no special token."""

    def generate_groups(
        self, prompts: Iterable[Prompt], role: str = SOLVER, n: int | None = None, trainable: bool = True
    ) -> list[Group]:
        """Sample a group for each prompt, in order. A group whose rollouts failed is omitted. For `collect_fn` only.

        Args:
            prompts: Valid prompts.
            role: The groups' role.
            n: Rollouts per group; by default `group_size`, and the extra rollouts of `urlvr.votes`.
            trainable: Whether the groups are trained on if `collect_fn` returns them.

        Raises:
            RunError: A `group_id` has been used already.
        """

    def load_weights(self, model: str) -> None:
        """Make `context.policy.generate` use another model of the same architecture, until the step's update."""

    def log_metrics(self, metrics: Mapping[str, float]) -> None:
        """Log values under `urlvr/` for the current step."""


def collect_weight_loading_errors(get_setting: SettingGetter) -> Iterator[str]:
    """Yield a message for each verl setting under which `RolloutClient.load_weights` would be wrong."""
    rollout, model = "actor_rollout_ref.rollout", "actor_rollout_ref.model"
    for field in ("linear", "moe", "config_file"):
        if value := get_setting(key := f"{rollout}.quantization.{field}"):
            yield f"{key}={value}: a saved model's weights would reach the engine unquantized. Remove it."
    if get_setting(key := f"{rollout}.external_kv_cache_invalidation") == "salt":
        yield f"{key}=salt: a saved model and the policy would share a salt, and so a KV cache. Set it to reset."
    if get_setting(key := f"{rollout}.checkpoint_engine.backend") == "vllm_ipc":
        yield f"{key}=vllm_ipc: this weight sync reads the policy's own weights. Set it to naive."
    if has_adapter(get_setting) and not get_setting(key := f"{model}.lora.merge"):
        yield f"{key}=False: the engine would apply the policy's adapter to a saved model. Set it to true."


def has_adapter(get_setting: SettingGetter) -> bool:
    """Return whether the policy is trained with LoRA."""
    return any(get_setting(f"actor_rollout_ref.model.{key}") for key in ("lora_rank", "lora.rank", "lora_adapter_path"))
