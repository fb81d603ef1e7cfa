"""Everything that the trainer does apart from sampling and scoring."""

from verl_urlvr.plugin.trainer.callbacks.base import TrainerCallback
from verl_urlvr.plugin.trainer.callbacks.curriculum import CurriculumCallback
from verl_urlvr.plugin.trainer.callbacks.custom_loss import CustomLossCallback
from verl_urlvr.plugin.trainer.callbacks.diagnostics import (
    AnswerCheckCallback,
    JudgeCheckCallback,
    KLDriftCallback,
    SampleLoggerCallback,
)
from verl_urlvr.plugin.trainer.callbacks.evaluation import EvaluationCallback
from verl_urlvr.plugin.trainer.callbacks.guard import GuardCallback
from verl_urlvr.plugin.trainer.callbacks.row_skipping import RowSkippingCallback
from verl_urlvr.plugin.trainer.callbacks.run_directory import MethodStateCallback, RunDirectoryCallback
from verl_urlvr.plugin.trainer.callbacks.setup_check import SetupCheckCallback
from verl_urlvr.plugin.trainer.callbacks.step_recording import StepRecordingCallback
from verl_urlvr.plugin.trainer.callbacks.stopping import CollapseStopCallback, PreemptionCallback
from verl_urlvr.plugin.trainer.callbacks.teacher import MovingAverageCallback, ReferenceModelCallback

# Each event reaches the callbacks in this order. So a collapse stop makes the run directory export the model, the
# guard's model replaces that export, and pre-emption, which is not the run's end, triggers neither.
CALLBACK_CLASSES: tuple[type[TrainerCallback], ...] = (
    SetupCheckCallback,
    ReferenceModelCallback,
    MovingAverageCallback,
    CustomLossCallback,
    KLDriftCallback,
    JudgeCheckCallback,
    RowSkippingCallback,
    StepRecordingCallback,
    SampleLoggerCallback,
    AnswerCheckCallback,
    CollapseStopCallback,
    CurriculumCallback,
    MethodStateCallback,
    RunDirectoryCallback,
    GuardCallback,
    PreemptionCallback,
    EvaluationCallback,
)
