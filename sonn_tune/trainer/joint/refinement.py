"""Joint optimization of a network, with early stopping."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from time import time

import numpy as np
import torch
from torch import Tensor

from sonn_tune.config.trainer import TrainSettings
from sonn_tune.model.losses import Loss
from sonn_tune.model.network import Network
from sonn_tune.trainer.joint.adam import Adam
from sonn_tune.trainer.joint.evidence import Evidence
from sonn_tune.trainer.joint.graph import Graph
from sonn_tune.trainer.joint.levenberg_marquardt import LevenbergMarquardt
from sonn_tune.trainer.joint.minibatches import Minibatches
from sonn_tune.trainer.joint.regularization import build_regularization
from sonn_tune.trainer.monotone import Cone
from sonn_tune.trainer.samples import Sample
from sonn_tune.trainer.stopping import StopRule


@dataclass(frozen=True)
class Evaluation:
    """The parameters `theta` of `graph`, and their `loss` on the monitored rows."""

    graph: Graph
    theta: Tensor
    loss: float

    def build_network(self) -> Network:
        return self.graph.build_network(self.theta)


class Refiner:
    """Optimizes networks on `train`, including their first `learnable_count` inputs.

    Networks must be monotone in the features in `signs`, and remain so.
    """

    def __init__(
        self,
        settings: TrainSettings,
        loss: Loss,
        train: Sample,
        learnable_count: int,
        deadline: float | None,
        signs: Mapping[int, int],
    ) -> None:
        self._settings, self._train, self._learnable_count = settings, train, learnable_count
        self._loss, self._signs = loss, signs
        self._evidence: Evidence | None = None
        self._deadline = math.inf if deadline is None else deadline
        self._generator = torch.Generator(train.y.device).manual_seed(settings.seed)

    @torch.inference_mode()
    def iter_evaluations(
        self,
        network: Network,
        max_step_count: int,
        ridge: float,
        monitored: Sample | None,
        anneal: bool = False,
        baseline_loss: float | None = None,
    ) -> Iterator[Evaluation]:
        """Yield the initial evaluation and one per step, stopping early on `monitored` if given.

        With `anneal`, the learning rate decays to 0 at the last step or the deadline, whichever is
        first. Early stopping counts `baseline_loss` as the evaluation before the initial one.
        """
        graph = Graph(network, self._learnable_count, self._train.y, keep_zeros=monitored is None)
        optimizer = self._build_optimizer(graph, ridge)
        theta, start_time = graph.initial_theta, time()
        stop_rule = StopRule(self._settings, 1, anneal=False)
        null_loss = 1.0 if monitored is None else monitored.compute_null_loss(self._loss)
        if baseline_loss is not None:
            stop_rule.update(np.array([baseline_loss / null_loss]))
        for step in range(1, max_step_count + 2):
            loss = 0.0
            if monitored is not None:
                loss = self._compute_monitored_loss(optimizer, graph, theta, monitored)
                stop_rule.update(np.array([loss / null_loss]))
            yield Evaluation(graph, theta, loss)
            elapsed_fraction = (time() - start_time) / max(self._deadline - start_time, 1e-9)
            if (
                step > max_step_count
                or elapsed_fraction >= 1
                or stop_rule.is_finished
                or optimizer.has_converged
            ):
                return
            # Elapsed time counts only when it is ahead of the steps, so a distant deadline has no
            # effect.
            progress = (
                elapsed_fraction
                if elapsed_fraction > step / max_step_count
                else (step - 1) / max_step_count
            )
            theta = optimizer.step(1 - progress if anneal else 1.0)

    def refine_network(
        self,
        network: Network,
        max_step_count: int,
        ridge: float,
        monitored: Sample | None,
        anneal: bool = False,
        baseline_loss: float | None = None,
    ) -> Evaluation:
        """Run `iter_evaluations` to completion and return its last evaluation."""
        return deque(
            self.iter_evaluations(network, max_step_count, ridge, monitored, anneal, baseline_loss),
            maxlen=1,
        )[0]

    @cached_property
    def _minibatches(self) -> Minibatches:
        return Minibatches(self._train, self._generator)

    def _compute_monitored_loss(
        self, optimizer: LevenbergMarquardt | Adam, graph: Graph, theta: Tensor, rows: Sample
    ) -> float:
        is_train = rows is self._train
        if is_train and isinstance(optimizer, LevenbergMarquardt):
            loss = optimizer.compute_train_loss()
        else:
            loss = float(rows.compute_loss(self._loss, graph.compute_scores(theta, rows)))
        return self._evidence.compute_criterion(loss) if self._evidence and is_train else loss

    def _build_optimizer(self, graph: Graph, ridge: float) -> LevenbergMarquardt | Adam:
        if cone := Cone.from_graph(graph, self._signs):
            graph.initial_theta = cone.clamp_parameters(graph.initial_theta)
        if self._settings.penalty == "evidence" and self._evidence is None:
            self._evidence = Evidence(
                self._loss, len(self._train), graph.input_count, graph.initial_theta
            )
        evidence = self._evidence
        penalty = (
            evidence.initialize_penalty(graph, ridge)
            if evidence
            else build_regularization(graph, ridge)
        )
        if len(graph.initial_theta) <= self._settings.marquardt_limit:
            return LevenbergMarquardt(
                graph, self._loss, penalty, self._train, self._generator, evidence, cone
            )
        return Adam(
            graph, self._loss, penalty, self._settings, self._minibatches, self._generator, cone
        )
