"""ETTRL's tree sampler (arXiv 2508.11356): branch rollouts resample a root rollout from its most uncertain tokens."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Iterator, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from verl_urlvr.rewards.contract import SettingGetter
from verl_urlvr.rewards.extensions import SAMPLER_COUNTS, Engine, EngineOutput, Sampler, register_sampler

type _Root = tuple[EngineOutput, Sequence[float] | np.ndarray]


@register_sampler
class ForkOptions(Sampler):
    fork_points: NonNegativeInt = 0
    """Fork each root rollout at this many of its most uncertain tokens. 0 samples independently."""
    fork_branches: PositiveInt = 2
    """The number of branch rollouts at each fork."""
    fork_by: Literal["entropy", "surprisal"] = "entropy"
    """The measure of a token's uncertainty. Entropy costs a second pass over the response; surprisal is free."""
    fork_top_k: int = Field(20, ge=2, le=20)
    """The number of likeliest tokens that the entropy is computed over. vLLM returns at most 20."""

    @model_validator(mode="after")
    def _require_fork_points(self) -> Self:
        if (names := sorted(self.model_fields_set)) and "fork_points" not in names:
            raise ValueError(f"urlvr.{names[0]} does nothing without forks. Set ++urlvr.fork_points=2, or remove it")
        return self

    def is_enabled(self) -> bool:
        return self.fork_points > 0

    def collect_config_errors(self, get_setting: SettingGetter) -> Iterator[str]:
        if count := get_setting(key := "actor_rollout_ref.rollout.topk_log_probs"):
            yield f"{key}={count} does not work with urlvr.fork_points, whose shared prefixes have none. Set it to 0."
        if get_setting("urlvr.votes", get_setting("actor_rollout_ref.rollout.n")) == 1:
            yield "actor_rollout_ref.rollout.n=1 leaves urlvr.fork_points no branch rollout. Increase it."

    def count_trees(self, rollout_count: int) -> int:
        return math.ceil(rollout_count / (1 + self.fork_points * self.fork_branches))

    def locate_rollout(self, index: int, rollout_count: int) -> tuple[int, int | None]:
        """Return a rollout's tree, and the uncertainty rank of its fork point, which is None for a root.

        Roots come first, then one branch of every tree at a time, since the first rollouts are those trained on.
        """
        layer, tree = divmod(index, self.count_trees(rollout_count))
        return tree, (layer - 1) % self.fork_points if layer else None

    def create_rollouts(self, prompt_ids: list[int], engine: Engine) -> list[Awaitable[EngineOutput]]:
        count = engine.limits.rollouts
        trees = range(self.count_trees(count))
        roots = [asyncio.create_task(self._generate_root(prompt_ids, engine, tree)) for tree in trees]

        async def generate_rollout(index: int) -> EngineOutput:
            tree, rank = self.locate_rollout(index, count)
            root, uncertainty = await roots[tree]
            if rank is None:
                return root
            length = find_fork_position(uncertainty, rank)
            prefix, max_tokens = root.token_ids[:length], engine.limits.response_length - length
            branch_ids = [*prompt_ids, *prefix]
            branch = await engine.generate_tokens(branch_ids, route=tree, seed_key=(index,), max_tokens=max_tokens)
            branch.extra_fields[SAMPLER_COUNTS] = {"generated": len(branch.token_ids), "shared": length}
            branch.token_ids = [*prefix, *branch.token_ids]
            branch.log_probs = branch.log_probs and [*root.log_probs[:length], *branch.log_probs]
            return branch

        return list(map(generate_rollout, range(count)))

    def compute_metrics(self, counts: Counter[str]) -> dict[str, float]:
        token_cost = counts["generated"] / (counts["generated"] + counts["shared"])
        counted = {f"fork/{name}": counts[name] for name in ("generated", "rescored")}
        return {**counted, "fork/token_cost": token_cost}

    async def _generate_root(self, prompt_ids: list[int], engine: Engine, tree: int) -> _Root:
        root = await engine.generate_tokens(prompt_ids, route=tree, seed_key=("root", tree), logprobs=True)
        counts = root.extra_fields[SAMPLER_COUNTS] = {"generated": len(root.token_ids)}
        if self.fork_by == "surprisal":
            return root, [-log_prob for log_prob in root.log_probs]
        # vLLM returns a token's alternatives only as part of a prompt, and must be able to generate one more token.
        token_ids = [*prompt_ids, *root.token_ids][: engine.limits.context_length - 1]
        rescored = await engine.generate_tokens(
            token_ids, route=tree, seed_key=("rescore", tree), max_tokens=1, prompt_logprobs=self.fork_top_k
        )
        counts["rescored"] = len(token_ids)
        # Entry i describes token i + 1.
        alternatives = rescored.extra_fields["prompt_logprobs"][len(prompt_ids) - 1 : -1]
        return root, compute_top_k_entropy(alternatives, engine.temperature)


def compute_top_k_entropy(log_probs: Sequence[Sequence[float]], temperature: float) -> np.ndarray:
    """Return each position's entropy at `temperature`, among the tokens whose untempered log-probs are given."""
    from scipy import special

    if not len(log_probs):
        return np.zeros(0)
    # A tie for the last rank leaves None in verl's list.
    values = np.nan_to_num(np.array(log_probs, np.float64), nan=-np.inf, neginf=-np.inf)
    return special.entr(special.softmax(values / temperature, axis=-1)).sum(-1)


def find_fork_position(uncertainty: Sequence[float] | np.ndarray, rank: int) -> int:
    """Return how many of the root's tokens a branch keeps. The uncertain token itself is sampled again."""
    order = np.argsort(-np.asarray(uncertainty), kind="stable")
    return int(order[rank % len(order)]) if len(order) else 0
