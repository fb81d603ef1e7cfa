"""A checkpoint callback that the guard's tests load into verl."""

import shutil
from pathlib import Path

from spy import Spy


class ModelArchiver(Spy):
    """Also copy the model that verl saves at each step to a directory that checkpoint rotation does not delete."""

    def on_save(self, trainer, global_step, checkpoint_dir, **kwargs):
        target = Path(trainer.config.trainer.spy_folder, f"model-{global_step}")
        shutil.copytree(Path(checkpoint_dir, "actor", "huggingface"), target, dirs_exist_ok=True)
