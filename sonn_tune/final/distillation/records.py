"""The input of a student's training job."""

from dataclasses import dataclass

from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.final.distillation.dataset import DistillationSet
from sonn_tune.final.plan import FinalPlan
from sonn_tune.model.network import Network


@dataclass(frozen=True)
class StudentJobConfig:
    """A student takes its inputs from `member`, a network that was grown under `config`.

    `teacher_loss` is the out-of-fold squared error or log loss of the teacher that labelled `rows`.
    """

    config: TrainerConfig
    member: Network
    rows: DistillationSet
    teacher_loss: float
    plan: FinalPlan
