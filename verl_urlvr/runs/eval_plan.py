"""Load the problems of `urlvr eval`, and build a `main_ppo` command that only validates."""

import dataclasses
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verl_urlvr import data
from verl_urlvr.analysis.evaluated import POSITION_COLUMN, ROLLOUTS_FILE
from verl_urlvr.checkers.correctness import is_gradable
from verl_urlvr.errors import ConfigError
from verl_urlvr.plugin.config.settings import ACTOR, MODEL, ROLLOUT
from verl_urlvr.runs.command import Command, normalize_identity
from verl_urlvr.runs.data_files import format_counts, write_hashed_file
from verl_urlvr.runs.request import RunRequest
from verl_urlvr.utils import hydra_overrides

MAX_SAMPLES = 4096
# The batch size per rank, in rollouts. Each batch is saved when it completes.
_ROLLOUT_BATCH_SIZES = {"cpu": 1024, "gpu": 2048}

_SAMPLING = f"{ROLLOUT}.val_kwargs"
_FIXED_SETTINGS = {
    "trainer.val_only": True,
    "trainer.val_before_train": True,
    "trainer.validation_data_dir": None,
    "trainer.log_val_generations": 0,
    "trainer.v1.trainer_mode": "sync",
    "data.validation_shuffle": False,
    "reward.custom_reward_function.path": None,
    f"{ROLLOUT}.calculate_log_probs": True,
    "urlvr.guard.action": "off",
}
# Sampling needs neither float32 weights nor the trainer's copy of them on the GPU.
_GPU_SETTINGS = {
    f"{ACTOR}.fsdp_config.model_dtype": "bf16",
    f"{ACTOR}.fsdp_config.param_offload": True,
    f"{ROLLOUT}.gpu_memory_utilization": 0.7,
}
_FLAG_BY_KEY = {
    f"{prefix}.{key}": flag
    for prefix in (ROLLOUT, _SAMPLING)
    for key, flag in {"n": "--samples", "temperature": "--temperature", "top_p": "--top-p"}.items()
} | {f"{MODEL}.path": "--model", "data.val_files": "--data", "data.val_max_samples": "--subset"}
RESERVED_KEYS = frozenset({*_FIXED_SETTINGS, *_FLAG_BY_KEY, "urlvr.evaluate_to", "urlvr.votes", "urlvr.stop_votes"})
# With urlvr.stop_votes_at, the first round has this many samples. Four that agree are decisive at 0.95.
_FIRST_ROUND_SIZE = 4


@dataclass(frozen=True, kw_only=True)
class EvalRequest(RunRequest):
    """The arguments of `urlvr eval`. The sampling defaults are the study's."""

    model: str
    data: Sequence[str]
    samples: int = 32
    temperature: float = 0.6
    top_p: float = 0.95
    wrong_share: float = 0.4
    # Stop sampling a problem once its majority is decided. `urlvr answer` sets this, since it needs no statistics.
    stop_votes: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.samples <= MAX_SAMPLES:
            raise ConfigError(f"--samples {self.samples} is out of range. Use 1 to {MAX_SAMPLES}.")
        if not 0 <= self.temperature < math.inf:
            raise ConfigError(f"--temperature {self.temperature} is out of range. Use 0 or more.")
        if self.temperature == 0 and self.samples > 1:
            raise ConfigError(f"--temperature 0 makes all {self.samples} samples identical. Add --samples 1.")
        if not 0 < self.top_p <= 1:
            raise ConfigError(f"--top-p {self.top_p} is out of range. Use a number above 0, up to 1.")
        if not 0 <= self.wrong_share < 1:
            raise ConfigError(f"--wrong-share {self.wrong_share} is out of range. Use a number from 0 to below 1.")
        if isinstance(self.data, str) or not self.data or len(set(self.data)) < len(self.data):
            raise ConfigError(f"--data must name one or more sources, each once, not {self.data!r}.")


class EvalPlan:
    """The part of an evaluation that needs no Ray.

    Attributes:
        problems: The problems of all sources, the gradable ones first.
        data_options: The options with which they were read.
        sources: The `--data` value of each problem.
        summary_lines: For each source, the numbers of problems read and omitted.
    """

    def __init__(self, request: EvalRequest) -> None:
        self.request = request
        self._user_values = hydra_overrides.parse_overrides(request.overrides)
        for key in sorted(self._user_values.keys() & RESERVED_KEYS):
            hint = f"Use {_FLAG_BY_KEY[key]} instead" if key in _FLAG_BY_KEY else "Remove it"
            raise ConfigError(f"{key} is set by this command itself. {hint}.")
        command = self._create_command({})
        self.out = command.out
        self.data_options = dataclasses.replace(command.resolve_data_options(), held_out=True)
        self.summary_lines: list[str] = []
        entries = sorted(self._read_sources(command), key=lambda entry: not _is_gradable(entry[1]))
        self.sources, self.problems = [source for source, _ in entries], [problem for _, problem in entries]
        command.select_hardware()
        command.check_context_length()
        self.hardware, self._rank_count = command.hardware, command.rank_count
        self.model: str = command.config.actor_rollout_ref.model.path

    def build_identity(self) -> dict[str, Any]:
        """Return the settings that must be unchanged for a command to reuse an earlier command's rollouts.

        Where some problems have labels, the data's hash covers only those, so unlabelled problems can be added.
        """
        request, hashed_problems = self.request, list(filter(_is_gradable, self.problems)) or self.problems
        with tempfile.TemporaryDirectory() as temp_directory:
            data_hash = data.write_problems(hashed_problems, Path(temp_directory, "problems.parquet"))
        identity = {
            "--method": "eval",
            "--model": self.model,
            "--data": data_hash,
            "--data names": list(request.data),
            "--seed": request.seed,
            "--style": "base" if self._chat_template else "chat",
            "--samples": request.samples,
            "--temperature": request.temperature,
            "--top-p": request.top_p,
            **({"decided votes": "stopped"} if request.stop_votes else {}),
            "hardware": "CPU" if self.hardware.cpu else "GPU",
            **{key: value for key, value in self._user_values.items() if key != "data.val_batch_size"},
        }
        if (model := Path(self.model)).is_dir():
            # A resumed training run writes new weights to the same directory.
            times = [int(file.stat().st_mtime) for file in (*model.glob("*.safetensors"), *model.glob("*.bin"))]
            identity["the time of the model's weights"] = max(times, default=0)
        return normalize_identity(identity)

    def build_command(self, positions: Sequence[int], directory: Path) -> Command:
        """Write the problems at `positions` to `directory`, and return the command that samples them."""
        pending = []
        for position in positions:
            extra = self.problems[position].extra | {POSITION_COLUMN: position}
            pending.append(dataclasses.replace(self.problems[position], source=self.sources[position], extra=extra))
        validation_file, digest = write_hashed_file(pending, directory, "val")
        # verl requires a training file.
        data.write_problems(pending[:1], train_file := directory / f"unused-{digest[:16]}.parquet")
        batch_size = self._rank_count * _ROLLOUT_BATCH_SIZES["cpu" if self.hardware.cpu else "gpu"]
        settings = {
            "data.val_batch_size": max(1, batch_size // self.request.samples),
            "urlvr.evaluate_to": self.out / ROLLOUTS_FILE,
            **({} if self.hardware.cpu else _GPU_SETTINGS),
        }
        command = self._create_command(settings)
        command.select_hardware()
        command.set_data(train_file, 1, [validation_file], self._chat_template)
        return command

    def _create_command(self, settings: dict[str, object]) -> Command:
        request = self.request
        sampling = {"n": request.samples, "temperature": request.temperature, "top_p": request.top_p}
        if request.stop_votes and request.samples > 2:
            # No majority is certain before half of the votes.
            is_exact = self._user_values.get("urlvr.stop_votes_at") is None
            sampling["n"] = min(math.ceil(request.samples / 2), math.inf if is_exact else _FIRST_ROUND_SIZE)
            settings = settings | {"urlvr.votes": request.samples, "urlvr.stop_votes": True, f"{ROLLOUT}.n": 2}
        settings = _FIXED_SETTINGS | settings | {f"{_SAMPLING}.{key}": value for key, value in sampling.items()}
        # Any reward selects the reward manager that parses and grades responses. This one needs no other input.
        training = request.to_train_request(method="majority_vote", model=request.model, data=request.data[0], steps=1)
        return Command(training.add_overrides(settings))

    def _read_sources(self, command: Command) -> Iterator[tuple[str, data.Problem]]:
        options = self.data_options
        for source, loader in [(source, data.Loader(source, options)) for source in self.request.data]:
            problems = loader.read_problems()
            yield from ((source, problem) for problem in problems)
            self._chat_template = loader.report.chat_template
            max_length = command.config.data.max_prompt_length
            counts = {
                "without a label": sum(not _is_gradable(problem) for problem in problems),
                f"left out as longer than data.max_prompt_length={max_length}": loader.report.overlong,
                "left out as duplicates": 0 if options.keep_duplicates else loader.report.duplicates,
            }
            self.summary_lines.append(format_counts(f"{len(problems):,} problems of {source}", counts))


def _is_gradable(problem: data.Problem) -> bool:
    return is_gradable(problem.label, problem.extra)
