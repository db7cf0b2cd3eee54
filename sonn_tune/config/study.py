"""The study file's keys, except those of `data`, `model` and `train`."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, model_validator

from sonn_tune.config.data import DataSettings
from sonn_tune.config.section import Section
from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.model.metrics import Metric

STORAGE_VARIABLE = "SONN_TUNE_STORAGE"
DEFAULT_TIMEOUT = 60.0
FIRST_RUNG = 1

Seconds = Annotated[float, Field(gt=0, le=1e9)]


class NamedSection(Section):
    """A section that may be written as its name alone, as in `pruner: none`."""

    @model_validator(mode="before")
    @classmethod
    def _parse_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class SamplerSettings(NamedSection):
    name: Literal["tpe", "random", "qmc", "gp", "cmaes", "nsgaii", "nsgaiii", "grid"] = "tpe"
    """The Optuna sampler. `cmaes` needs the package of that name, and `grid` a finite search
    space."""
    n_startup_trials: int = Field(default=10, ge=0)
    """The number of random trials before `tpe`, `gp` or `cmaes` is used, and the population size of
    the NSGA samplers."""


class PrunerSettings(NamedSection):
    name: Literal["successive_halving", "hyperband", "median", "none"] = "successive_halving"
    """The Optuna pruner."""
    resource: Literal["layers", "rows", "steps"] = "layers"
    """The step after which a trial reports its error: a layer, a nested sample of the rows, or an
    end-to-end step."""
    min_resource: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """The first step at which a trial can be pruned. By default 1, or layer 3 under classic or
    sparse growth."""
    reduction_factor: int = Field(default=4, ge=2, le=100)
    """The best `1 / reduction_factor` of the trials pass each rung. Rung k is at step `min_resource
    × reduction_factor^k`. The default is 2 unless the steps are layers of residual growth."""
    n_rungs: int = Field(default=4, ge=2, le=12)
    """Under `resource: rows`, the number of nested samples. The last contains all rows."""

    @property
    def first_rung(self) -> int:
        return self.min_resource or FIRST_RUNG

    def get_rungs(self, last_step: int) -> tuple[int, ...]:
        """Return the rungs up to `last_step`. Only successive halving and Hyperband have any."""
        if self.name not in ("successive_halving", "hyperband"):
            return ()
        steps = (self.first_rung * self.reduction_factor**k for k in range(last_step.bit_length()))
        return tuple(step for step in steps if step <= last_step)


class StudyConfig(TrainerConfig):
    """All keys of a study file."""

    name: str = Field(min_length=1, max_length=200)
    """The name of the Optuna study; by default the stem of the study file or of the table."""
    data: DataSettings
    search_space: str | dict[str, Any] = "default"
    """The name of a preset, the path of a YAML file, or a mapping from trainer keys to ranges."""
    try_first: tuple[dict[str, Any], ...] = Field((), max_length=1000)
    """Parameter sets that each run once before sampling starts. Omitted keys take their
    defaults."""
    sampler: SamplerSettings = SamplerSettings()
    pruner: PrunerSettings = PrunerSettings()
    metric: Literal["auto", Metric] = "auto"
    """The validation metric that trials minimize. `auto` is `rmse` for regression and `log_loss`
    for classification."""
    folds: Literal["auto"] | Annotated[int, Field(ge=1, le=50)] = "auto"
    """The number of cross-validation folds per trial; 1 is a single holdout. `auto` depends on the
    table's size and `timeout`."""
    confirm_folds: Annotated[int, Field(ge=2, le=50)] | None = None
    """The number of folds with which trials that are not pruned are cross-validated."""
    extra_teachers: bool = True
    """Whether non-network models, such as boosted trees, may join the teacher that `model.json` is
    distilled from."""
    n_trials: PositiveInt | None = None
    """The total number of complete and pruned trials, over all workers and reruns."""
    timeout: Seconds | None = None
    """The time limit of the whole command in seconds, including the final models. It is 60 if
    `n_trials` is also null."""
    workers: Literal["auto"] | Annotated[int, Field(ge=1, le=1024)] = "auto"
    """The number of worker processes on this machine. `auto` is one per available core, or one
    under CUDA."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The random seed for the test split, the folds and the sampler."""
    storage: str | None = Field(None, repr=False)
    """A SQLAlchemy URL, in which `${NAME}` is an environment variable. By default
    `$SONN_TUNE_STORAGE` or, if that is unset, `study.db` in the output directory."""
    grace_period: float = Field(30, ge=1, le=86_400)
    """The number of seconds without a heartbeat after which a worker's trial is reassigned."""
    dask: str | None = None
    """The address of a Dask scheduler, whose workers then run the trials."""
    output: str | None = Field(None, min_length=1)
    """The output directory; by default `runs/<name>` under the working directory."""
    report: bool = True
    """Whether to write `report.html` and the study's note in the Optuna dashboard."""

    @property
    def effective_timeout(self) -> float | None:
        """The command's time limit in seconds, or None if only `n_trials` limits it."""
        return DEFAULT_TIMEOUT if self.timeout is None and self.n_trials is None else self.timeout
