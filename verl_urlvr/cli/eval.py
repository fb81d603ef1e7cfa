"""`urlvr eval`."""

from pathlib import Path
from typing import Annotated

import typer

from verl_urlvr.cli import flags


@flags.add_run_flags
def evaluate_model(
    arguments: flags.RunArguments,
    model: flags.Model,
    data: Annotated[list[str], typer.Option(help=f"{flags.SOURCE_HELP} May be repeated.")],
    out: Annotated[Path, typer.Option(help="The output directory. The same command resumes it.")],
    samples: Annotated[int, typer.Option("--samples", "-k", help="Responses per problem: the largest k.")] = 32,
    temperature: flags.Temperature = 0.6,
    top_p: flags.TopP = 0.95,
    wrong_share: Annotated[
        float, typer.Option(help="wrong_majority.parquet keeps problems whose wrong majority has over this share.")
    ] = 0.4,
) -> None:
    """Measure how well a model's responses agree and, where there are labels, its avg@k, maj@k and pass@k."""
    from verl_urlvr.runs.eval_plan import EvalRequest
    from verl_urlvr.runs.evaluation import format_dry_run, run_evaluation

    arguments.execute_request(arguments.build_request(EvalRequest), run_evaluation, format_dry_run)
