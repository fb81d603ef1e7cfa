"""The flags that several commands share."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from verl_urlvr.runs.requirements import require_training_environment
from verl_urlvr.utils.output_files import OVERWRITE_HELP

if TYPE_CHECKING:
    from verl_urlvr.data import DataOptions

# Evaluated lazily, so that `--help` does not import the data package.
type DataFlags = DataOptions

SOURCE_HELP = "A file (parquet, JSON, JSONL, CSV, TSV, xlsx, text), a directory, a Hub data set or a name (GSM8K)."
TASK_HELP = "countdown, integration, a supported task of reasoning-gym, or your own @generator."

Method = Annotated[str, typer.Option(help="A reward or a preset; `urlvr methods` lists them.")]
Model = Annotated[str, typer.Option(help="A model directory or Hugging Face name.")]
Cpu = Annotated[bool, typer.Option("--cpu", help="Use the CPU even if GPUs or a Ray cluster are available.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Validate the arguments and print verl's command.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help=OVERWRITE_HELP)]
Overrides = Annotated[list[str] | None, typer.Argument(help="verl overrides and urlvr.* options, as KEY=VALUE.")]
Steps = Annotated[int | None, typer.Option(help="Training steps, instead of --epochs.")]
Epochs = Annotated[int | None, typer.Option(help="Passes over the data; by default as urlvr.schedule says.")]
Temperature = Annotated[float, typer.Option(help="Sampling temperature. 0 is greedy, and needs --samples 1.")]
TopP = Annotated[float, typer.Option(help="The nucleus sampling threshold.")]

# For each flag of every command that runs verl: its annotation and default.
_RUN_FLAGS: dict[str, tuple[Any, object]] = {
    "overrides": (Overrides, None),
    "seed": (Annotated[int, typer.Option(help="The seed of the data order, --subset and sampling.")], 0),
    "cpu": (Cpu, False),
    "dry_run": (DryRun, False),
}
# For each field of DataOptions: its flag, type, default and help.
_DATA_FLAGS: dict[str, tuple[str, Any, object, str]] = {
    "question_column": ("--question-column", str | None, None, "The column of questions, if not a standard name."),
    "answer_column": ("--answer-column", str | None, None, "The column of labels, or 'none' to read no labels."),
    "options_columns": ("--options-column", list[str] | None, None, "The options, or 'none'. May be repeated."),
    "context_columns": ("--context-column", list[str] | None, None, "A passage to add, or 'none'. May be repeated."),
    "label_format": ("--label-format", str, "auto", "Options: index0, index1 or text. Lists of answers: any or all."),
    "keep_columns": ("--keep-column", list[str] | None, None, "Copy this column to extra_info. May be repeated."),
    "split": ("--split", str | None, None, "The split of a data set or directory, or the sheet of a workbook."),
    "subset": ("--subset", int | None, None, "Sample this many problems, using --seed."),
    "template": (
        "--template",
        str,
        "auto",
        "auto, boxed, answer, choice, tagged, countdown, none, or text with {question}.",
    ),
    "style": ("--style", str, "auto", "chat (the model's chat template), base (plain text) or auto."),
    "keep_duplicates": ("--keep-duplicates", bool, False, "Keep rows that repeat an earlier prompt."),
}


def add_data_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `data_options` parameter of `command` with the data flags.

    The command receives a DataOptions, built from those flags and from its own arguments that are fields of it.
    """

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        from verl_urlvr.data import DataOptions

        for name in ("options_columns", "context_columns", "keep_columns"):
            arguments[name] = tuple(arguments[name] or ())
        names = {field.name for field in dataclasses.fields(DataOptions)} & arguments.keys()
        options = DataOptions(**{name: arguments[name] for name in names})
        command(data_options=options, **{name: value for name, value in arguments.items() if name not in _DATA_FLAGS})

    added = {
        name: (Annotated[value_type, typer.Option(flag, help=help_text, rich_help_panel="Data")], default)
        for name, (flag, value_type, default, help_text) in _DATA_FLAGS.items()
    }
    return _replace_parameter(run_command, "data_options", added)


@dataclasses.dataclass(frozen=True)
class RunArguments:
    """The values of all flags of a command that runs verl, by parameter name."""

    values: Mapping[str, Any]

    @property
    def is_dry_run(self) -> bool:
        return self.values["dry_run"]

    def build_request[T](self, request_class: type[T], **fields: Any) -> T:
        """Return a request from `fields` and the flags of the same names. An omitted flag leaves the default."""
        names = signature(request_class).parameters.keys()
        return request_class(
            **{name: self.values[name] for name in names if self.values.get(name) is not None} | fields
        )

    def execute_request[T](self, request: T, run: Callable[[T], object], format_dry_run: Callable[[T], str]) -> None:
        """Run `request`, or with --dry-run print its commands."""
        if self.is_dry_run:
            typer.echo(format_dry_run(request))
        else:
            run(request)


def add_run_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the `arguments` parameter of `command` with the overrides, --seed, --cpu, --dry-run and the data flags.

    The command receives a RunArguments, and is called only in an environment that can train.
    """

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        require_training_environment()
        own_names = signature(command).parameters.keys() - {"arguments"}
        command(arguments=RunArguments(values), **{name: values[name] for name in own_names})

    return add_data_flags(_replace_parameter(run_command, "arguments", _RUN_FLAGS))


def _replace_parameter(
    command: Callable[..., None], removed_name: str, added: Mapping[str, tuple[Any, object]]
) -> Callable[..., None]:
    """Change the signature that Typer reads. `added` has each new parameter's annotation and default."""
    parameters = [parameter for name, parameter in signature(command).parameters.items() if name != removed_name]
    for name, (annotation, default) in added.items():
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    vars(command)["__signature__"] = Signature(parameters)
    return command
