"""`urlvr score`."""

from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from verl_urlvr.cli import flags
from verl_urlvr.cli.jsonl_output import open_jsonl_writer
from verl_urlvr.errors import ConfigError
from verl_urlvr.utils.output_files import check_output_file, is_jsonl_output

_SCORE_KEY_ORDERS: list[tuple[str, ...]] = [("id", "rewards", "answers"), ("id", "rewards", "answers", "skipped")]
_PAIR_KEY_ORDERS: list[tuple[str, ...]] = [("prompt", "chosen", "rejected", "score_chosen", "score_rejected")]


def score_rollouts(
    rollouts: Annotated[Path, typer.Argument(help="A file of problems with their responses, or verl's rollout dumps.")],
    method: flags.Method,
    out: Annotated[Path, typer.Option(help="The JSONL file to write: a line per problem.")],
    options: Annotated[list[str] | None, typer.Argument(help="Reward options, as ++urlvr.NAME=VALUE.")] = None,
    model: Annotated[str | None, typer.Option(help="The model, for rewards that need one.")] = None,
    temperature: Annotated[float, typer.Option(help="The sampling temperature of the responses.")] = 1.0,
    pairs: Annotated[Path | None, typer.Option(help="A JSONL file to write preference pairs to, for TRL.")] = None,
    max_pairs: Annotated[int | None, typer.Option(min=1, help="Pairs per problem, largest margin first.")] = None,
    overwrite: flags.Overwrite = False,
) -> None:
    """Compute rewards for existing responses."""
    from verl_urlvr.scoring.preference_pairs import build_preference_pairs
    from verl_urlvr.scoring.rollout_files import list_rollout_files, read_rollouts
    from verl_urlvr.scoring.scorer import Scorer

    values = {}
    if options:
        from verl_urlvr.utils.hydra_overrides import parse_urlvr_options

        values = parse_urlvr_options(options)
    rollouts, out, pairs = rollouts.expanduser(), out.expanduser(), pairs and pairs.expanduser()
    if pairs and pairs.resolve() == out.resolve():
        raise ConfigError(f"--pairs and --out both name {out}. Choose two files.")
    if max_pairs and not pairs:
        raise ConfigError("--max-pairs does nothing without --pairs. Name the file, or remove it.")
    option_paths = [str(value) for name, value in values.items() if name.endswith(("file", "model"))]
    inputs = [*list_rollout_files(rollouts), model, *option_paths]
    for flag, path, key_orders in [("--out", out, _SCORE_KEY_ORDERS), ("--pairs", pairs, _PAIR_KEY_ORDERS)]:
        if path:
            is_own_output = partial(is_jsonl_output, key_orders=key_orders)
            check_output_file(flag, path, is_own_output, overwrite=overwrite, inputs=inputs)
    problems = read_rollouts(rollouts)
    scorer = Scorer(method, values, model, temperature)
    # verl's dumps contain the prompt with its template applied, and a file has one layout.
    conversational = not any(problem.prompt for problem in problems)
    counts, total = Counter[str](), 0.0
    with ExitStack() as files:
        write_row = files.enter_context(open_jsonl_writer("--out", out))
        write_pair = files.enter_context(open_jsonl_writer("--pairs", pairs)) if pairs else None
        for scored in scorer.score_problems(problems):
            group_rollouts = scored.group.rollouts
            row = {"id": scored.problem.id, "rewards": scored.rewards, "answers": [r.answer for r in group_rollouts]}
            write_row({**row, "skipped": True} if scored.skipped else row)
            total += sum(scored.rewards)
            counts.update(responses=len(group_rollouts), fallbacks=sum(r.fallback for r in group_rollouts))
            if write_pair:
                for pair in build_preference_pairs(scored, conversational=conversational, max_pairs=max_pairs):
                    write_pair(pair)
                    counts.update(pairs=1)
    mean = total / max(counts["responses"], 1)
    typer.echo(f"Scored {counts['responses']:,} responses to {len(problems):,} problems into {out}. Mean: {mean:.4f}")
    if pairs:
        typer.echo(f"Wrote {counts['pairs']:,} preference pairs to {pairs}.")
    if counts["fallbacks"]:
        typer.echo(f"{counts['fallbacks']:,} answers exceeded a limit and were compared as text.")
