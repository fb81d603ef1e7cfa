"""RLCCF (arXiv 2508.12338): several models vote, each with the weight of its own consistency."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import PositiveInt

from verl_urlvr import answers
from verl_urlvr.checkers.correctness import label_to_text
from verl_urlvr.errors import DataError
from verl_urlvr.methods.peer_votes import PeerVoteStore
from verl_urlvr.methods.question_generation import sample_rollouts
from verl_urlvr.rewards import Context, Group, Options, Prompt, Result, RolloutClient, batch_reward
from verl_urlvr.rewards.contract import SettingGetter
from verl_urlvr.rewards.voting import matches, tally, winner
from verl_urlvr.utils.logs import logger

COLLECTIVE_VOTE = "collective_vote"
# Outside training: for each other model, the list of its final answers.
PEERS = "peer_votes"

type Keys = Sequence[str | None]


class RlccfOptions(Options):
    turn_steps: PositiveInt = 30
    """Steps that a model trains before the next one does. Its peers' votes are at most this old."""
    member: PositiveInt | None = None
    """Which of the models this run trains. `urlvr train` sets this."""
    out: str | None = None
    """As for every reward; the models' votes are stored beside this directory."""

    @property
    def vote_store(self) -> PeerVoteStore:
        return PeerVoteStore(Path(self.out or "").parent)

    def get_columns(self) -> set[str]:
        return set() if self.member else {PEERS}

    def collect_config_errors(self, get_setting: SettingGetter) -> Iterator[str]:
        if get_setting("urlvr.weights"):
            yield f"urlvr.weights: {COLLECTIVE_VOTE} cannot be part of a sum. Use it alone."
        elif not (self.member and self.out):
            yield (
                f"{COLLECTIVE_VOTE} trains several models alternately, which one verl run cannot do. "
                "Use: urlvr train --method rlccf --model A --model B --data FILE --out DIR"
            )

    def get_config_overrides(self, get_setting: SettingGetter) -> dict[str, Any]:
        # This launch ends with its phase, but the learning rate follows one schedule over all phases.
        roles = ("actor_rollout_ref.actor", "critic")
        return {f"{role}.optim.total_training_steps": self.vote_store.schedule.steps for role in roles}


@functools.lru_cache(maxsize=1)
def _index_prompts(client: RolloutClient) -> dict[str, Prompt]:
    return {prompt.problem_id: prompt for prompt in client.dataset}


def collect_scheduled_groups(client: RolloutClient, options: RlccfOptions, context: Context) -> list[Group]:
    """Return the groups of the problems that every model trains on at this step."""
    problem_ids = options.vote_store.schedule.get_problem_ids(context.step)
    return client.generate_groups(_index_prompts(client)[each] for each in problem_ids)


def cast_missing_votes(client: RolloutClient, options: RlccfOptions, context: Context) -> bool:
    """Vote on this phase's problems if the model has not yet, and return whether all of its peers have too."""
    store, member, steps = options.vote_store, options.member or 1, range(context.step + 1, client.total_steps + 1)
    _cast_votes(client, options, context, [step for step in steps if not store.has_votes(member, step)])
    if not (is_ready := all(store.has_votes(peer, step) for peer in store.list_peers(member) for step in steps)):
        logger.info(f"Model {member} has voted. It trains once the others have.")
    return is_ready


def cast_next_phase_votes(client: RolloutClient, options: RlccfOptions, context: Context) -> None:
    """Vote on the next phase's problems with the weights that this phase ended with."""
    last_step = min(context.step + options.turn_steps, options.vote_store.schedule.steps)
    _cast_votes(client, options, context, range(context.step + 1, last_step + 1))


def _cast_votes(client: RolloutClient, options: RlccfOptions, context: Context, steps: Sequence[int]) -> None:
    store, policy = options.vote_store, context.policy
    ids_by_step = {step: list(dict.fromkeys(store.schedule.get_problem_ids(step))) for step in steps}
    requests = [
        policy.encode_messages(_index_prompts(client)[each].messages) for ids in ids_by_step.values() for each in ids
    ]
    groups = iter(sample_rollouts(policy, client.parser, requests, client.group_size, client.sampling))
    for step, problem_ids in ids_by_step.items():
        store.write_votes(options.member or 1, step, {each: [r.key for r in next(groups)] for each in problem_ids})


def find_collective_winner(keys_by_model: Iterable[Keys]) -> str | None:
    """Return the winner when each vote has the weight of its model's majority count. A tie goes to the first seen."""
    totals: Counter[str] = Counter()
    for keys in keys_by_model:
        votes = Counter(key for key in keys if key is not None)
        weight = max(votes.values(), default=0)
        totals.update({key: weight * count for key, count in votes.items()})
    return winner(totals)


@batch_reward(
    COLLECTIVE_VOTE,
    options=RlccfOptions,
    family="Ensemble",
    collect_fn=collect_scheduled_groups,
    on_train_begin=cast_missing_votes,
    on_train_end=cast_next_phase_votes,
)
def compute_collective_rewards(groups: Sequence[Group], options: RlccfOptions, context: Context) -> Result:
    """1 if the answer wins a vote among several models, each weighted by how well it agrees with itself."""
    peer_votes = options.vote_store.read_peer_votes(options.member, context.step) if options.member else []
    targets = {}
    for group in groups:
        keys_by_model = [v[group.problem_id] for v in peer_votes] if options.member else _read_peer_column(group)
        # In the models' order, so that every model breaks a tie the same way.
        keys_by_model.insert((options.member or 1) - 1, [rollout.key for rollout in group.rollouts])
        targets[group.id] = find_collective_winner(keys_by_model)
    overruled_rate = fmean(targets[group.id] != winner(tally(group.rollouts)) for group in groups)
    scores = [matches(group.rollouts, targets[group.id]) for group in groups]
    return Result(scores, {"overruled_rate": overruled_rate}, targets=targets)


def _read_peer_column(group: Group) -> list[list[str | None]]:
    models = group.column(PEERS)
    if not isinstance(models, list | tuple) or not all(isinstance(model, list | tuple) for model in models):
        raise DataError(f"{PEERS} holds {models!r:.60}. Give a list of answers for each other model: [[7,7],[5]].")
    return [[key.text for key in answers.keys(filter(None, map(label_to_text, model)))] for model in models]
