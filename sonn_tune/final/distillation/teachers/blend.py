"""Blends the ensemble with the extra teachers that lower its out-of-fold loss."""

from dataclasses import dataclass, replace

import numpy as np

from sonn_tune.final.context import BuildContext
from sonn_tune.final.distillation.dataset import DistillationSet
from sonn_tune.final.distillation.teachers.protocol import Teacher
from sonn_tune.final.ensemble.candidates import Ensemble
from sonn_tune.final.ensemble.selection import select_blend
from sonn_tune.final.plan import FinalPlan
from sonn_tune.final.schedule import get_job_deadlines
from sonn_tune.final.validation import ValidationSet
from sonn_tune.model.arrays import Floats
from sonn_tune.training.problem import Problem
from sonn_tune.training.records import TrialResult

# What a teacher knows of single rows is lost on a student that does not see most of them.
_MAX_ROW_COUNT = 100_000
_TEACHER_KINDS = ("boosting", "kernel")


@dataclass(frozen=True)
class TeacherResult:
    """Labelled `rows`, the out-of-fold `scores`, and the names of any teachers but the ensemble."""

    rows: DistillationSet
    scores: Floats
    extra_names: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        if not self.extra_names:
            return "the average in ensemble.json"
        *first_names, last_name = ("the best networks", *self.extra_names)
        return f"a blend of {', '.join(first_names)} and {last_name}"


def blend_teachers(
    context: BuildContext, ensemble: Ensemble, rows: DistillationSet
) -> TeacherResult:
    """Relabel `rows`, which hold the scores of `ensemble`, with the best blend of teachers."""
    problem, plan = context.problem, context.plan
    trial = next((t for t in context.trials if all(n.inputs for n in t.networks)), None)
    is_allowed = problem.extra_teachers and not problem.monotone_signs
    if not (is_allowed and trial and len(problem.rows) <= _MAX_ROW_COUNT):
        return TeacherResult(rows, ensemble.scores)
    with context.schedule.run_stage("teachers") as deadline:
        deadlines = get_job_deadlines(deadline, len(_TEACHER_KINDS), context.executor.worker_count)
        calls = [
            (kind, trial, ensemble, plan, rows, job_deadline)
            for kind, job_deadline in zip(_TEACHER_KINDS, deadlines, strict=True)
        ]
        results = [result for result in context.executor.map(_run_teacher_job, calls) if result]
    results.insert(0, ("", rows.scores, ensemble.scores))
    names, row_scores, validation_scores = zip(*results, strict=True)
    blend = select_blend(context.validation, validation_scores)
    extra_names = {
        name for name, weight in zip(names, blend.weights, strict=True) if name and weight
    }
    if not extra_names:
        return TeacherResult(rows, ensemble.scores)
    rows = replace(rows, scores=np.tensordot(blend.weights, row_scores, 1))
    return TeacherResult(rows, blend.scores, tuple(sorted(extra_names)))


def _run_teacher_job(
    problem: Problem,
    kind: str,
    trial: TrialResult,
    ensemble: Ensemble,
    plan: FinalPlan,
    rows: DistillationSet,
    deadline: float | None,
) -> tuple[str, Floats, Floats] | None:
    """Return the teacher's name, its scores for `rows` and its out-of-fold scores.

    Return None if it timed out, or does not improve the ensemble.
    """
    from sonn_tune.final.distillation.teachers.boosting import BoostingTeacher
    from sonn_tune.final.distillation.teachers.kernel import KernelTeacher

    teacher_class = BoostingTeacher if kind == "boosting" else KernelTeacher
    teacher: Teacher = teacher_class(problem, trial, ensemble, plan)
    validation = ValidationSet(problem)
    scores = teacher.fit(validation, deadline)
    if scores is None or not validation.is_blend_better(scores, ensemble.scores):
        return None
    row_scores = teacher.predict(rows, deadline)
    return None if row_scores is None else (teacher.name, row_scores, scores)
