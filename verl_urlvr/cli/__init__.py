"""The `urlvr` command. Command modules import heavy libraries inside their functions, so that help is instant."""

import sys

import typer

from verl_urlvr.cli import answer, demo, doctor, eval, generate, methods, prepare, probe, report, score, sweep, train
from verl_urlvr.errors import UrlvrError

app = typer.Typer(
    help="Reinforcement learning without labels, through verl.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("demo")(demo.run_demo)
app.command("doctor")(doctor.check_installation)
app.command("methods")(methods.list_methods)
app.command("answer")(answer.answer_questions)
app.command("train")(train.train_model)
app.command("sweep", context_settings=sweep.CONTEXT_SETTINGS)(sweep.run_sweep)
app.command("score")(score.score_rollouts)
app.command("prepare")(prepare.prepare_data)
app.command("generate")(generate.generate_problems)
app.command("eval")(eval.evaluate_model)
app.command("probe")(probe.probe_models)
app.command("report")(report.create_report)


def main() -> None:
    """Run the command line, and print an expected error as one line without a traceback."""
    try:
        app()
    except (UrlvrError, OSError) as error:
        sys.exit(f"error: {error}")
