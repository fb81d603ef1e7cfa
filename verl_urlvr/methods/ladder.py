"""LADDER (arXiv 2503.00735): the policy writes a tree of easier integrals once, and then trains on the tree."""

import math
import random
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Annotated, ClassVar

from pydantic import BaseModel, Field, PositiveInt

from verl_urlvr import answers
from verl_urlvr.data.templates import format_integral_question
from verl_urlvr.errors import DataError, EmptyStepError
from verl_urlvr.methods.question_generation import PromptTemplateOptions, check_generation_length
from verl_urlvr.methods.tagged_text import extract_reply, find_tagged
from verl_urlvr.methods.verifier import CheckerOptions, compute_checker_rewards
from verl_urlvr.rewards import Context, Group, Prompt, Result, RolloutClient, RunLimits, Sampling, batch_reward

COLUMN = "integrand"
_TRANSFORMATIONS_PLACEHOLDER, _COUNT_PLACEHOLDER = "{transformations}", "{count}"
_MIN_SUGGESTIONS, _MAX_SUGGESTIONS = 3, 5


class LadderOptions(PromptTemplateOptions, CheckerOptions):
    proposer_placeholder: ClassVar[str] = "{integrand}"

    proposer_prompt: str = (
        "Here is an integrand in x: {integrand}\n\nWrite {count} different integrands that resemble it but are easier "
        "to integrate. You might {transformations}. Put each between <integrand> and </integrand>, as a LaTeX formula "
        "in x with no integral sign and no dx. Do not integrate them."
    )
    """The request for variants, with {integrand}, and optionally {count} and {transformations}."""
    variant_transformations: Annotated[tuple[str, ...], Field(min_length=1)] = (
        "drop a term",
        "drop a factor",
        "lower an exponent",
        "use smaller coefficients",
        "simplify a denominator",
        "replace an inner function by x",
        "replace a function by a simpler one",
    )
    """The suggestions, of which each request shows three to five."""
    variant_count: PositiveInt = 10
    """The number of variants that one request asks for, and the most that it adds."""
    variant_depth: PositiveInt = 3
    """The depth of the tree below the data's problems."""
    max_variants: PositiveInt = 5000
    """The number of variants in all at which the tree, which grows breadth first, is complete."""
    variant_tokens: PositiveInt = 1024
    """The maximum number of tokens for one request's variants."""
    variant_temperatures: Annotated[tuple[Annotated[float, Field(gt=0, le=2)], ...], Field(min_length=1)] = (
        0.8,
        1.1,
        1.4,
    )
    """The temperatures that successive batches of requests use in turn."""

    def get_columns(self) -> set[str]:
        return {COLUMN}

    def check_limits(self, limits: RunLimits) -> None:
        check_generation_length("variant_tokens", self.variant_tokens, limits)

    def check_dataset(self, prompts: Sequence[Prompt]) -> None:
        for prompt in prompts:
            if prompt.columns.get(COLUMN) is None:
                raise DataError(f"The problem {prompt.question[:80]!r} has no {COLUMN}. Add it, or remove the problem.")

    def build_request(self, integrand: str, rng: random.Random) -> list[dict[str, str]]:
        """Return the messages that request easier variants of `integrand`."""
        count = min(rng.randint(_MIN_SUGGESTIONS, _MAX_SUGGESTIONS), len(self.variant_transformations))
        text = self.proposer_prompt.replace(_COUNT_PLACEHOLDER, str(self.variant_count))
        text = text.replace(_TRANSFORMATIONS_PLACEHOLDER, ", or ".join(rng.sample(self.variant_transformations, count)))
        return [{"role": "user", "content": text.replace(self.proposer_placeholder, integrand)}]

    def build_variant_prompt(self, integrand: str) -> Prompt:
        """Return the prompt that poses the integral of `integrand`."""
        question = format_integral_question(integrand)
        return Prompt(messages=self.build_solver_messages(question), question=question, columns={COLUMN: integrand})


class Variant(BaseModel):
    integrand: str
    parent: str
    depth: int


class VariantTree(BaseModel):
    """The variants, which the first step writes, and the number of prompts trained on since."""

    variants: list[Variant] = []
    position: int = 0
    _prompts: list[Prompt] | None = None

    def take_prompts(self, client: RolloutClient, options: LadderOptions, seed: int) -> list[Prompt]:
        """Return the next batch of the data's problems and their variants, which are shuffled for each epoch."""
        if self._prompts is None:
            roots = {prompt.problem_id: prompt for prompt in client.dataset}.values()
            self._prompts = [*roots, *(options.build_variant_prompt(variant.integrand) for variant in self.variants)]
        batch: list[Prompt] = []
        while missing_count := client.batch_size - len(batch):
            epoch, offset = divmod(self.position, len(self._prompts))
            order = random.Random(f"{seed} {epoch}").sample(self._prompts, len(self._prompts))
            batch += (taken := order[offset : offset + missing_count])
            self.position += len(taken)
        return batch


def generate_variants(client: RolloutClient, options: LadderOptions, context: Context) -> Iterator[Variant]:
    """Yield variants breadth first, except unparseable ones, duplicates and validation problems."""
    from verl_urlvr.checkers.integration import is_checkable_integrand  # Slow, and every command imports this module.

    policy, rng = context.policy, random.Random(f"variants {context.seed}")
    roots = list(dict.fromkeys(prompt.columns[COLUMN] for prompt in client.dataset))
    held_out = filter(None, (prompt.columns.get(COLUMN) for prompt in client.validation_dataset))
    seen = {answers.key(integrand).text for integrand in (*roots, *held_out)}
    queue, remaining_count = deque((root, 0) for root in rng.sample(roots, len(roots))), options.max_variants
    temperatures = cycle(options.variant_temperatures)
    # Bounds the requests of a policy that writes few new variants, on data with many problems.
    request_budget = options.max_variants
    while queue and remaining_count and request_budget > 0:
        needed_count = min(len(queue), math.ceil(remaining_count / options.variant_count))
        # In several batches, so that each depth has several temperatures.
        parents = [queue.popleft() for _ in range(math.ceil(needed_count / len(options.variant_temperatures)))]
        request_budget -= len(parents)
        requests = [policy.encode_messages(options.build_request(parent, rng)) for parent, _ in parents]
        sampling = Sampling(max_tokens=options.variant_tokens, temperature=next(temperatures))
        for (parent, depth), response in zip(parents, policy.generate(requests, sampling), strict=True):
            texts = find_tagged(extract_reply(response.text), COLUMN) if response else []
            for text in list(filter(None, texts))[: options.variant_count]:
                integrand = text.strip("$ ")
                if not (remaining_count and is_checkable_integrand(integrand)):
                    continue
                key = answers.key(integrand)
                if key.text not in seen and client.is_valid_prompt(options.build_variant_prompt(integrand)):
                    seen.add(key.text)
                    remaining_count -= 1
                    yield Variant(integrand=integrand, parent=parent, depth=depth + 1)
                    if depth + 1 < options.variant_depth:
                        queue.append((integrand, depth + 1))


def collect_variant_groups(client: RolloutClient, options: LadderOptions, context: Context) -> list[Group]:
    """Return a batch of groups from the tree, which the first call writes.

    Raises:
        EmptyStepError: The policy wrote no usable variant.
    """
    tree = context.state
    tree.variants = tree.variants or list(generate_variants(client, options, context))
    if not tree.variants:
        raise EmptyStepError(
            "The policy wrote no new formula in x between <integrand> and </integrand>. Change urlvr.proposer_prompt, "
            "increase urlvr.variant_tokens, or train on the data alone with --method verifier."
        )
    client.log_metrics({"variants": len(tree.variants)})
    return client.generate_groups(tree.take_prompts(client, options, context.seed))


@batch_reward(
    "easier_variants",
    options=LadderOptions,
    scope="rollout",
    family="External",
    state_cls=VariantTree,
    collect_fn=collect_variant_groups,
    input_type="seeds",
    default_steps=250,
)
def compute_variant_rewards(groups: Sequence[Group], options: LadderOptions, context: Context) -> Result:
    """The exact checker, on integrals and on easier variants of them that the policy writes."""
    return compute_checker_rewards(groups, options, context)
