"""Build a stock `main_ppo` command from a request. Precedence: user overrides, then the preset, then defaults."""

import dataclasses
import glob
import json
import math
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from verl_urlvr import presets
from verl_urlvr.data import DataOptions
from verl_urlvr.errors import ConfigError
from verl_urlvr.local.model import get_context_length, load_config
from verl_urlvr.plugin.config import selection, validation
from verl_urlvr.plugin.config.compose import compose_config, flatten_mapping
from verl_urlvr.plugin.config.seeding import derive_seed
from verl_urlvr.plugin.config.settings import ACTOR, MODEL, ROLLOUT, set_setting
from verl_urlvr.presets.mini_batch import fit_mini_batch_size
from verl_urlvr.rewards import registry
from verl_urlvr.runs.hardware import Hardware
from verl_urlvr.runs.request import EPOCHS, STEPS, TrainRequest
from verl_urlvr.utils import hydra_overrides

BATCH, MINI_BATCH = "data.train_batch_size", f"{ACTOR}.ppo_mini_batch_size"

# The study's settings.
_DEFAULTS: dict[str, Any] = {
    "algorithm.adv_estimator": "grpo",
    BATCH: 64,
    "data.max_prompt_length": 1024,
    "data.max_response_length": 7168,
    # Fused kernels return no logits, which some rewards read.
    f"{MODEL}.use_fused_kernels": False,
    f"{ACTOR}.optim.lr": 1e-6,
    f"{ACTOR}.use_dynamic_bsz": True,
    f"{ROLLOUT}.n": 8,
    f"{ROLLOUT}.val_kwargs.do_sample": True,
    f"{ROLLOUT}.val_kwargs.temperature": 0.6,
    f"{ROLLOUT}.val_kwargs.top_p": 0.95,
    f"{ROLLOUT}.val_kwargs.n": 8,
    "trainer.logger": ["console"],
    "trainer.project_name": "urlvr",
    "trainer.max_actor_ckpt_to_keep": 2,
    "trainer.max_critic_ckpt_to_keep": 2,
    "urlvr.guard.action": "stop",
}
_CPU_DEFAULTS = {BATCH: 4, "data.max_response_length": 192, f"{ROLLOUT}.val_kwargs.n": 1}
# The prompts that test-time training visits in all. TTRL's scripts run 80 epochs of 30 problems, and 30 epochs of 83.
_TEST_TIME_VISITS, _MAX_TEST_TIME_EPOCHS = {"cpu": 160, "gpu": 2400}, 80
_TOKENS_PER_PASS = {"cpu": 1024, "gpu": 16384}

_SET_BY_FLAGS = {
    "data.train_files": "--data",
    "data.val_files": "--val",
    f"{MODEL}.path": "--model",
    "trainer.default_local_dir": "--out",
    "trainer.resume_mode": "--out, which resumes its own run,",
    "urlvr.out": "--out",
    "urlvr.overwrite": "--overwrite",
    "urlvr": "--method",
    selection.REWARD_NAME_KEY: "--method",
    selection.LEGACY_REWARD_NAME_KEY: "--method",
}


def load_user_file(request: TrainRequest) -> None:
    """Register the rewards of the request's `urlvr.file`, if it has one."""
    if file := hydra_overrides.parse_overrides(request.overrides).get("urlvr.file"):
        registry.load_file(file)


def resolve_model_path(model: str) -> str:
    """Return the absolute path of a local `model`, or a Hugging Face name unchanged."""
    return os.path.abspath(path) if (path := Path(model).expanduser()).exists() else model


def normalize_identity(identity: dict[str, Any]) -> dict[str, Any]:
    """Return `identity` as it is read back from a run's record, so that the two can be compared."""
    return json.loads(json.dumps(identity, default=str))


class Command:
    """A verl command and its config, built in order of validation cost: constructor, `select_hardware`, `set_data`.

    Each of the three raises ConfigError if the config is invalid.
    """

    hardware: Hardware

    def __init__(self, request: TrainRequest) -> None:
        self.request = request
        self.out = Path(os.path.abspath(request.out.expanduser()))
        self.user_values = hydra_overrides.parse_overrides(request.overrides)
        for key in self.user_values.keys() & _SET_BY_FLAGS.keys():
            raise ConfigError(f"{key} is set by `urlvr train` itself. Use {_SET_BY_FLAGS[key]} instead.")
        self.steps = self.user_values.get(STEPS, request.steps)
        if self.steps is not None and (not isinstance(self.steps, int) or self.steps < 1):
            raise ConfigError(f"--steps {self.steps} runs nothing. Use 1 or more, or omit it.")
        self._epochs = self.user_values.get(EPOCHS, request.epochs)
        if request.epochs is not None and self.steps is not None:
            raise ConfigError(f"--epochs {request.epochs} and --steps {self.steps} both set the length. Remove one.")
        if self._epochs is not None and (not isinstance(self._epochs, int) or self._epochs < 1):
            raise ConfigError(f"--epochs {self._epochs} runs nothing. Use a whole number from 1.")
        load_user_file(request)
        name, preset_options = presets.resolve_method(request.method)
        key = "+urlvr" if preset_options else selection.REWARD_NAME_KEY
        self._method_overrides = [f"{key}={request.method if preset_options else name}"]
        self._preset = dict(flatten_mapping(presets.load_preset(request.method))) if preset_options else {}
        self._hardware_overrides: list[str] = []
        model = resolve_model_path(request.model)
        seed_keys = ("data.seed", f"{ROLLOUT}.seed", f"{ACTOR}.data_loader_seed", "urlvr.seed")
        self._settings = {
            f"{MODEL}.path": model,
            "critic.model.path": model,
            "trainer.experiment_name": self.out.name,
            "trainer.default_local_dir": self.out / "checkpoints",
            "urlvr.out": self.out,
            **dict.fromkeys(seed_keys, request.seed),
        }
        self._defaults = dict(_DEFAULTS)
        self.config = compose_config(self.arguments)
        self._update_config()

    def select_hardware(self) -> None:
        """Detect `hardware`, and apply the settings that depend on it."""
        rank_count = self.user_values.get("trainer.n_gpus_per_node")
        self.hardware = hardware = Hardware.detect_hardware(cpu=self.request.cpu, ranks=rank_count)
        self._hardware_overrides = hardware.overrides
        if hardware.cpu:
            self._defaults.update(_CPU_DEFAULTS)
        else:
            # vLLM's replicas take consecutive seeds, so runs with consecutive seeds would share all but one of them.
            self._settings[f"{ROLLOUT}.seed"] = derive_seed(self.request.seed)
        self._update_config()
        max_length = self.config.data.max_prompt_length + self.config.data.max_response_length
        min_token_count = _TOKENS_PER_PASS["cpu" if hardware.cpu else "gpu"]
        for role in (ACTOR, "critic"):
            self._defaults[f"{role}.ppo_max_token_len_per_gpu"] = max(max_length, min_token_count)

    def check_context_length(self) -> None:
        """Raise ConfigError if the configured lengths exceed the model's context length."""
        model = self.config.actor_rollout_ref.model
        context_length = get_context_length(load_config(model.path, model.trust_remote_code))
        validation.validate_limits(self.config, self.method, context_length)

    def resolve_data_options(self) -> DataOptions:
        """Return the request's data options, completed with the model, the prompt limit and the reward's columns."""
        options, max_length = self.request.data_options, self.config.data.max_prompt_length
        return dataclasses.replace(
            options,
            model=self.request.model,
            seed=self.request.seed,
            max_prompt_tokens=min(max_length, options.max_prompt_tokens or max_length),
            chat_template_kwargs=dict(self.config.data.apply_chat_template_kwargs),
            keep_columns=(*options.keep_columns, *self.method.columns),
        )

    def set_data(
        self, train_file: Path, problem_count: int, validation_files: Sequence[Path], chat_template: str | None
    ) -> None:
        """Set the data files, and the batch sizes and step counts that depend on them.

        Args:
            problem_count: The number of rows in `train_file`, which is repeated if it cannot fill a batch.
            chat_template: A template that replaces the model's, or None.
        """
        batch_size, rank_count = self.config.data.train_batch_size, self.rank_count
        group_size = self.config.actor_rollout_ref.rollout.n
        if BATCH not in self.user_values:
            # Generated problems are unlimited, however few rows they come from.
            is_generated = self.method.options.task_names or self.method.parts[0].reward.input_type != "problems"
            available_count = batch_size if is_generated else problem_count
            # The smallest batch that contains all of a small data set and is divisible by the rank count.
            multiple = rank_count // math.gcd(rank_count, group_size)
            batch_size = multiple * math.ceil(min(batch_size, available_count) / multiple)
        copy_count = math.ceil(batch_size / problem_count)
        steps_per_epoch = problem_count * copy_count // batch_size
        steps = self.steps = self.steps or steps_per_epoch * (self._epochs or self._get_default_epochs(problem_count))
        self._defaults.update(
            {
                "trainer.save_freq": min(20, math.ceil(steps / 10)),
                "trainer.test_freq": min(20, math.ceil(steps / 5)) if validation_files else -1,
                "trainer.val_before_train": bool(validation_files),
            }
        )
        self._settings.update(
            {
                BATCH: batch_size,
                MINI_BATCH: fit_mini_batch_size(
                    self._preset.get(MINI_BATCH, batch_size), batch_size, group_size, rank_count
                ),
                STEPS: steps,
                EPOCHS: math.ceil(steps / steps_per_epoch),
                # verl passes these to `datasets`, which reads them as glob patterns.
                "data.train_files": [glob.escape(str(train_file))] * copy_count,
                # verl requires a file, even one that it never uses.
                "data.val_files": [glob.escape(str(path)) for path in validation_files or [train_file]],
                "urlvr.prompts_fit": True,
            }
        )
        if chat_template:
            self._settings["data.apply_chat_template_kwargs.chat_template"] = chat_template
        self._update_config()
        size = self.config.actor_rollout_ref.actor.ppo_mini_batch_size
        if size > batch_size:
            raise ConfigError(f"{MINI_BATCH}={size} exceeds the {batch_size} prompts of a step. Decrease it.")
        if (row_count := size * group_size) % rank_count:
            raise ConfigError(
                f"{MINI_BATCH}={size} gives {row_count} rollouts, which is not a multiple of the {rank_count} ranks. "
                "Increase it."
            )

    def allow_restart(self) -> None:
        """Let the trainer replace the outputs of this same run, which ended before its first checkpoint."""
        self._settings["urlvr.overwrite"] = True

    def build_record(self) -> dict[str, Any]:
        """Return the command and its resolved config, which may contain secrets."""
        return {"command": self.argv, "config": OmegaConf.to_container(self.config, resolve=True)}

    def format_shell_command(self) -> str:
        """Return the command with its environment variables, one override per line."""
        variables = [f"{name}={shlex.quote(value)}" for name, value in self.hardware.environment.items()]
        return " \\\n  ".join([" ".join([*variables, shlex.join(self.argv[:3])]), *map(shlex.quote, self.argv[3:])])

    @property
    def rank_count(self) -> int:
        return self.hardware.ranks * self.config.trainer.nnodes

    @property
    def arguments(self) -> list[str]:
        return [*self._method_overrides, *self._format_generated_overrides(), *self.request.overrides]

    @property
    def argv(self) -> list[str]:
        # Hydra's own copy of the config and the overrides would not be redacted.
        run_directory = hydra_overrides.format_override("hydra.run.dir", self.out / "hydra").lstrip("+")
        hydra_settings = ["hydra.output_subdir=null", run_directory]
        return [sys.executable, "-m", "verl.trainer.main_ppo", *self.arguments, *hydra_settings]

    def _get_default_epochs(self, problem_count: int) -> int:
        if self.method.options.schedule == "epoch":
            return 1
        visit_count = _TEST_TIME_VISITS["cpu" if self.hardware.cpu else "gpu"]
        return min(_MAX_TEST_TIME_EPOCHS, math.ceil(visit_count / problem_count))

    def _format_generated_overrides(self) -> list[str]:
        settings = {key: value for key, value in self._defaults.items() if key not in self._preset} | self._settings
        overrides = [*self._hardware_overrides, *map(hydra_overrides.format_override, settings, settings.values())]
        # Omit the keys that the user sets, since Hydra rejects `+key=value` for a key that already exists.
        return [text for text in overrides if text.lstrip("+").partition("=")[0] not in self.user_values]

    def _update_config(self) -> None:
        # Equivalent to composing the config again, which takes half a second.
        for key, value in hydra_overrides.parse_overrides(self._format_generated_overrides()).items():
            set_setting(self.config, key, value)
        method = selection.build_method(self.config)
        assert method is not None
        validation.validate_config(self.config, method)
        self.method = method
