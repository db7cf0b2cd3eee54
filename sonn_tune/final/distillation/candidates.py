"""Generates single networks that approximate the ensemble, or a blend with other teachers."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sonn_tune.final.candidate import Candidate, Component, combine_components, scale_components
from sonn_tune.final.context import BuildContext
from sonn_tune.final.distillation.dataset import DistillationSet, concatenate_sets
from sonn_tune.final.distillation.records import StudentJobConfig
from sonn_tune.final.distillation.teachers.blend import TeacherResult, blend_teachers
from sonn_tune.final.ensemble.candidates import Ensemble, calibrate_mean
from sonn_tune.final.ensemble.members import Member
from sonn_tune.final.models import SIZE_LIMITS
from sonn_tune.final.refit import refit_network_job
from sonn_tune.final.schedule import get_job_deadlines, get_remaining_seconds
from sonn_tune.model.model import Model
from sonn_tune.model.network import Network
from sonn_tune.training.problem import Problem

_SMALL_STUDENT_LIMITS = SIZE_LIMITS[-2:]  # Formulas do better within the smaller limits.
_SMALL_STUDENT_ROW_COUNT = 20_000  # A few hundred parameters gain nothing from more.
_AUGMENTATION_PART_COUNT = 2  # Independent of the workers, so that the result is too.
_REAL_ROW_COUNT = 2000  # Excess losses are measured on this many real rows.
# Synthetic rows can lie where no real row does, so the excess loss on new rows is taken to be at
# most this multiple of that on the training rows.
_MAX_GENERALIZATION_RATIO = 1.5
# A student needs this many seconds, and its first layer this multiple of the augmentation's time.
_MIN_STUDENT_SECONDS, _MIN_STUDENT_TIME_RATIO = 0.5, 1.5
_STUDENT_WEIGHTS = (0.4, 0.7)  # The weights that are tried for the main student in ensemble.json.


def distill_ensemble(
    context: BuildContext, ensemble: Ensemble
) -> tuple[list[Candidate], Candidate]:
    """Return the students and the most typical member, and the candidate for ensemble.json."""
    problem, validation = context.problem, context.validation
    real = problem.rows.take(validation.indices[:_REAL_ROW_COUNT])
    real_rows = DistillationSet(real.x, ensemble.model.compute_scores(real.x), real.weight)

    def get_atypicality(member: Member) -> tuple[bool, float]:
        network = member.component.network
        return not member.has_seen_all_rows, real_rows.compute_excess_loss(
            problem.build_model([network])
        )

    members = sorted(ensemble.members, key=get_atypicality)
    teacher, students = TeacherResult(real_rows, ensemble.scores), []
    initial = next(filter(_can_initialize_student, members), None)
    if initial and (rows := _generate_distillation_set(context, ensemble.model)):
        teacher = blend_teachers(context, ensemble, rows)
        students = _train_students(context, teacher, initial)
        # On its own training rows, a member would seem closer to the teacher than it is.
        real_rows = teacher.rows.select_matching_rows(real_rows.x)
        teacher = replace(teacher, rows=teacher.rows.split_validation()[1])

    def create_candidate(components: list[Component], method: str) -> Candidate:
        excess_loss = teacher.rows.compute_excess_loss(combine_components(problem, components))
        return Candidate(validation, components, teacher.scores, method, excess_loss)

    def create_single(component: Component, method: str) -> Candidate:
        return create_candidate(calibrate_mean(problem, [replace(component, weight=1.0)]), method)

    def limit_excess_loss(student: Candidate) -> Candidate:
        model = combine_components(problem, student.components)
        limit = _MAX_GENERALIZATION_RATIO * real_rows.compute_excess_loss(model)
        return replace(student, excess_loss=min(student.excess_loss, limit))

    method = f"one network, trained to predict what {teacher.description} does"
    singles = [limit_excess_loss(create_single(student, method)) for student in students]
    extent = "all" if members[0].has_seen_all_rows else "most"
    method = f"one of the best networks, fitted to {extent} training rows"
    singles.append(create_single(members[0].component, method))

    blends = [list(ensemble.components)]
    if teacher.extra_names and students:  # The main student carries what the other teachers add.
        blends += [
            scale_components(singles[0].components, weight)
            + scale_components(blends[0], 1 - weight)
            for weight in _STUDENT_WEIGHTS
        ]
    ensembles = [create_candidate(components, "an ensemble") for components in blends]
    return singles, min(ensembles, key=lambda candidate: candidate.expected_loss)


def _can_initialize_student(member: Member) -> bool:
    """Synthetic rows lie near the real ones, so a student cannot learn to extrapolate a trend."""
    return member.config.model.growth == "residual" and member.config.model.ends == "flat"


def _generate_distillation_set(context: BuildContext, ensemble: Model) -> DistillationSet | None:
    """Return rows that `ensemble` labelled, or None if too little time remains for a student."""
    if get_remaining_seconds(context.schedule.deadline) < _MIN_STUDENT_SECONDS:
        return None
    start_time, row_count = time.time(), context.plan.distillation_row_count
    with context.schedule.run_stage("augmentation"):
        calls = [(ensemble, row_count, index) for index in range(_AUGMENTATION_PART_COUNT)]
        rows = concatenate_sets(context.executor.map(_generate_rows_job, calls))
    required_seconds = _MIN_STUDENT_TIME_RATIO * (time.time() - start_time)
    return None if get_remaining_seconds(context.schedule.deadline) < required_seconds else rows


def _train_students(
    context: BuildContext, teacher: TeacherResult, initial: Member
) -> list[Component]:
    """Return the main student, then one for each of `_SMALL_STUDENT_LIMITS` that was reached."""
    validation = context.validation
    teacher_loss = validation.compute_default_loss(teacher.scores)
    main_job = StudentJobConfig(
        initial.config, initial.component.network, teacher.rows, teacher_loss, context.plan
    )
    small_job = replace(
        main_job,
        # Principal components alone would exceed the limits.
        config=initial.config.replace_values(model={"components": 0}),
        rows=teacher.rows.take(slice(_SMALL_STUDENT_ROW_COUNT)),
    )
    jobs = (main_job, small_job)
    with context.schedule.run_stage("students") as deadline:
        deadlines = get_job_deadlines(deadline, len(jobs), context.executor.worker_count)
        calls = list(zip(jobs, ((), _SMALL_STUDENT_LIMITS), deadlines, strict=True))
        results = context.executor.map(_train_students_job, calls)
    relative_loss = validation.compute_relative_loss(teacher.scores)
    return [
        Component(
            network, partial(refit_network_job, config=job.config, relative_loss=relative_loss)
        )
        for job, networks in zip(jobs, results, strict=True)
        for network in networks
    ]


def _generate_rows_job(
    problem: Problem, ensemble: Model, max_row_count: int, part_index: int
) -> DistillationSet:
    from sonn_tune.final.distillation.augmentation import generate_rows

    return generate_rows(problem, ensemble, max_row_count, part_index, _AUGMENTATION_PART_COUNT)


def _train_students_job(
    problem: Problem, job: StudentJobConfig, limits: Sequence[int], deadline: float | None
) -> list[Network]:
    """Return a student within each of `limits` or, if there are none, the main student."""
    from sonn_tune.final.distillation.student import StudentTrainer

    trainer = StudentTrainer(problem, job)
    if limits:
        return trainer.train_small_students(limits, deadline)
    return [trainer.train_main_student(deadline)]
