"""`urlvr answer`: vote on each question, optionally train and vote again, and write the user's table with answers."""

import dataclasses
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rich.console import Console

from verl_urlvr import data
from verl_urlvr.analysis import answer_table
from verl_urlvr.analysis.answer_table import Vote
from verl_urlvr.analysis.evaluated import GradedProblemWithTexts, read_graded_problems
from verl_urlvr.errors import ConfigError
from verl_urlvr.monitor.run_directory import RunDirectory
from verl_urlvr.monitor.selection import read_selection
from verl_urlvr.runs import evaluation, training
from verl_urlvr.runs.eval_plan import RESERVED_KEYS, EvalPlan, EvalRequest
from verl_urlvr.runs.progress import print_lines
from verl_urlvr.runs.request import RunRequest, TrainRequest
from verl_urlvr.utils import hydra_overrides
from verl_urlvr.utils.json_io import read_json, write_json
from verl_urlvr.utils.output_files import check_output_file

DEFAULT_METHOD = "recommended"
_WORK_SUFFIX = ".urlvr"
# By file name, the hash of each table that the command wrote. A table that the user has edited since is not replaced.
_TABLES_FILE = "tables.json"
# With --train, these overrides apply to training only. The others also apply to the votes.
_TRAINING_KEY = re.compile(
    r"urlvr\.(?!answer_|grader$)|(algorithm|critic)\.|trainer\.(total_|save_freq|test_freq)|data\.train_batch_size"
    r"|actor_rollout_ref\.(actor\.(optim|ppo_mini|use_kl|kl_|clip_|entropy_)|model\.lora)"
)


@dataclass(frozen=True, kw_only=True)
class AnswerRequest(RunRequest):
    """The arguments of `urlvr answer`. `out` is the table."""

    model: str
    data: str
    samples: int = EvalRequest.samples
    temperature: float = EvalRequest.temperature
    top_p: float = EvalRequest.top_p
    train: bool = False
    method: str | None = None
    steps: int | None = None
    epochs: int | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        for name in ("method", "steps", "epochs"):
            if not self.train and (value := getattr(self, name)) is not None:
                raise ConfigError(f"--{name} {value} applies to training. Add --train, or remove it.")

    @property
    def work_directory(self) -> Path:
        """The directory beside the table that holds the responses and the training run."""
        return self.out.expanduser().with_suffix(_WORK_SUFFIX)

    def build_vote_request(self, model: str, directory_name: str) -> EvalRequest:
        """Return the request that samples the votes of `model`."""

        def is_training_only(override: str) -> bool:
            keys = hydra_overrides.parse_overrides([override])
            return self.train and any(key in RESERVED_KEYS or _TRAINING_KEY.match(key) for key in keys)

        return EvalRequest(
            model=model,
            data=[self.data],
            out=self.work_directory / directory_name,
            samples=self.samples,
            temperature=self.temperature,
            top_p=self.top_p,
            stop_votes=True,
            seed=self.seed,
            cpu=self.cpu,
            data_options=self.data_options,
            overrides=[override for override in self.overrides if not is_training_only(override)],
        )

    def build_train_request(self) -> TrainRequest:
        """Return the request for test-time training, on the problems that are voted on."""
        request = self.to_train_request(
            method=self.method or DEFAULT_METHOD,
            model=self.model,
            data=self.data,
            out=self.work_directory / "training",
            steps=self.steps,
            epochs=self.epochs,
            overwrite=self.overwrite,
            data_options=dataclasses.replace(self.data_options, held_out=True),
        )
        # The guard compares models under the sampling settings of the votes.
        sampling = {"temperature": self.temperature, "top_p": self.top_p}
        settings = {f"actor_rollout_ref.rollout.val_kwargs.{name}": value for name, value in sampling.items()}
        return request.add_overrides({"urlvr.schedule": "test_time", **settings})


def write_answers(request: AnswerRequest, console: Console | None = None) -> Path:
    """Complete the votes and any training that `request.work_directory` lacks, write the table and return its path.

    Raises:
        ConfigError: The request is invalid, or would replace a file or results that it did not produce.
        DataError: The data is unreadable.
        RunError: verl failed.
    """
    console, plan = console or Console(), _validate_request(request)
    records, problems = zip(*data.load_rows(request.data, plan.data_options), strict=True)
    votes, earlier_votes = _collect_votes(plan, problems, console, request.overwrite), None
    if request.train:
        directory = training.run_training(request.build_train_request(), console)
        earlier_votes, selection = votes, read_selection(directory.path)
        if selection and selection.step == 0:
            print_lines(console, "Training did not improve on the initial model, so the answers are unchanged.")
        else:
            step = selection.step if selection else directory.get_finished_step()
            plan = EvalPlan(request.build_vote_request(str(directory.model), f"step-{step}"))
            votes = _collect_votes(plan, problems, console, request.overwrite)
    user_columns = {column for record in records for column in record}
    column_names = answer_table.choose_column_names(user_columns, has_comparison=request.train)
    path = _check_table_path(request)  # Again, since sampling may have taken hours.
    data.write_table(answer_table.build_rows(records, votes, earlier_votes, column_names), path)
    write_json(request.work_directory / _TABLES_FILE, _read_table_hashes(request) | {path.name: _hash_file(path)})
    renamed = [f"The data has a column {old}, so ours is {new}." for old, new in column_names.items() if old != new]
    print_lines(console, *renamed, *_describe_votes(votes, earlier_votes), f"The answers are in {path}")
    return path


def format_dry_run(request: AnswerRequest) -> str:
    """Validate `request`, and return the shell commands of the first vote and of any training."""
    commands = [evaluation.format_dry_run(_validate_request(request).request, request.overwrite)]
    if request.train:
        commands.append(training.format_dry_run(request.build_train_request()))
    return "\n\n".join(commands)


def _validate_request(request: AnswerRequest) -> EvalPlan:
    """Check everything that needs no GPU, and return the plan of the initial model's votes."""
    _check_table_path(request)
    plan = EvalPlan(request.build_vote_request(request.model, "initial"))
    if request.train:
        run = training.validate_run(request.build_train_request())
        method = run.command.method
        if method.trains_on_labels or any(part.reward.input_type != "problems" for part in method.parts):
            raise ConfigError(f"--method {request.method} does not train on unlabelled questions. Choose another.")
        directory = RunDirectory(run.command.out)
        directory.check_ownership(run.identity, steps=run.command.steps, overwrite=request.overwrite)
    return plan


def _check_table_path(request: AnswerRequest) -> Path:
    def is_own_output(path: Path) -> bool:
        return _read_table_hashes(request).get(path.name) == _hash_file(path)

    path = data.check_table_path(request.out)
    check_output_file("--out", path, is_own_output, overwrite=request.overwrite, inputs=[request.data, request.model])
    return path


def _read_table_hashes(request: AnswerRequest) -> dict[str, str]:
    return read_json(request.work_directory / _TABLES_FILE, dict[str, str]) or {}


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _collect_votes(
    plan: EvalPlan, problems: Sequence[data.Problem | None], console: Console, overwrite: bool
) -> list[Vote | None]:
    """Return the vote of each of `problems`, or None for one that the plan leaves out."""
    with evaluation.sample_problems(plan, console, overwrite) as directory:
        graded = read_graded_problems(directory.rollouts, GradedProblemWithTexts)
        votes = {_make_prompt_key(plan.problems[entry.position]): answer_table.count_votes(entry) for entry in graded}
    return [votes.get(_make_prompt_key(problem)) if problem else None for problem in problems]


def _make_prompt_key(problem: data.Problem) -> tuple[tuple[str, ...], ...]:
    """Return a value that is equal for rows that the loader treats as duplicates."""
    return tuple((message["role"], *message["content"].split()) for message in problem.messages)


def _describe_votes(votes: Sequence[Vote | None], earlier_votes: Sequence[Vote | None] | None) -> list[str]:
    answered = [vote for vote in votes if vote and vote.key is not None]
    lines = [f"{len(answered):,} of {len(votes):,} rows have an answer."]
    if skipped_count := votes.count(None):
        lines.append(f"{skipped_count:,} rows have no question, are too long or are not in --subset.")
    if not answered:
        lines.append("Read the column of responses, and set urlvr.answer_type, urlvr.answer_pattern or --template.")
    if earlier_votes:
        pairs = zip(earlier_votes, votes, strict=True)
        lines.append(f"Training changed {sum(bool(a and b and a.key != b.key) for a, b in pairs):,} of the answers.")
    for title, entries in {"Accuracy before training": earlier_votes or (), "Accuracy": votes}.items():
        if grades := [vote.is_correct for vote in entries if vote and vote.is_correct is not None]:
            lines.append(f"{title} on the {len(grades):,} labelled rows: {fmean(grades):.1%}")
    return lines
