"""The `model` and `train` sections. A field's default is that of classic growth."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    Field,
    FiniteFloat,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from sonn_tune.config.section import Section
from sonn_tune.model.families import FamilyName
from sonn_tune.model.monotone import SIGNS, Direction
from sonn_tune.model.schema import Task

SearchedFunction = Literal["exp", "log", "sin", "cos", "tanh", "sqrt"]

MAX_CANDIDATE_COUNT = 100_000
TASK_BY_MODEL_TYPE: dict[str, Task] = {
    "regressor": "regression",
    "binary": "binary",
    "multi-class": "multiclass",
}
MODEL_TYPE_BY_TASK = {task: name for name, task in TASK_BY_MODEL_TYPE.items()}

# The defaults of residual growth that differ from the field defaults below.
RESIDUAL_DEFAULTS: dict[str, Any] = {
    "model": {
        "ref_functions": [{"bump": {"dim": 16}}, {"linear": {"dim": 16}}],
        "nbest_neurons": 16,
        "max_neuron_models": 200,
    },
    "train": {
        "max_layer_count": 12,
        "criterion_minimum_width": 3,
        "ridge_alpha": 0.8,
        "early_stop_patience": 1e-6,
        "early_stop_tolerance_steps": 2,
        "eval_smoothing_factor": 0.7,
        "marquardt_limit": 800,
        "end_to_end_steps": 16,
    },
}

# Further defaults under `train.penalty: evidence`, which suits few neurons fitted to convergence.
EVIDENCE_DEFAULTS: dict[str, Any] = {
    "model": {
        "ref_functions": [{"linear": {"dim": 16}}],
        "nbest_neurons": 6,
        "knots": 2,
        "fine_knots": 0,
    },
    "train": {
        "max_layer_count": 4,
        "criterion_minimum_width": 1,
        "refine_steps": 36,
        "end_to_end_steps": 36,
        "early_stop_tolerance_steps": 12,
    },
}

FAMILY_OPTIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(get_args(FamilyName), ()),
    "linear": ("dim",),
    "polyquad": ("dim", "squares"),
    "legendre": ("dim", "degree", "cross"),
    "chebyshev": ("dim", "degree", "cross"),
    "rbf": ("dim", "centers"),
    "bump": ("dim", "pairs"),
}


class FamilySettings(Section):
    """An entry of `model.ref_functions`: a name, or `name: {options}`."""

    name: FamilyName
    dim: int = Field(default=2, ge=1, le=64)
    """The number of inputs per neuron, capped at the number available."""
    degree: int = Field(default=3, ge=1, le=12)
    """The maximum polynomial degree in one input."""
    cross: bool | Annotated[int, Field(ge=2, le=8)] = True
    """Whether to include products of two inputs. An integer is their maximum total degree."""
    squares: bool = True
    """Whether to include the square of each input."""
    centers: int = Field(default=16, ge=2, le=64)
    """The number of Gaussian basis functions."""
    pairs: bool = True
    """Whether to also propose bumps over only two inputs."""

    @model_validator(mode="before")
    @classmethod
    def _parse_entry(cls, entry: Any) -> Any:
        if isinstance(entry, str):
            return {"name": entry}
        if not isinstance(entry, Mapping) or len(entry) != 1 or "name" in entry:
            return entry
        ((name, options),) = entry.items()
        if not isinstance(options or {}, Mapping):
            raise ValueError(f"write the options of {name} as a mapping, such as {{dim: 2}}")
        known_options = FAMILY_OPTIONS.get(name)
        for option in options or {}:
            if known_options is not None and option not in known_options:
                raise ValueError(
                    f"{name} has no option {option}; it has {', '.join(known_options) or 'none'}"
                )
        return {"name": name, **(options or {})}


class ShortcutSettings(Section):
    raw_features: bool = True
    """Classic growth: whether layers after the first also read the features."""
    prev_layers: Annotated[int, Field(ge=0)] | Literal["all"] | None = None
    """Classic growth: the number of earlier layers that a layer reads besides the previous one."""


class ModelSettings(Section):
    growth: Literal["residual", "classic", "sparse"] = "residual"
    """`residual` fits each layer to the residuals, `classic` fits each neuron to the target (GMDH),
    and `sparse` searches for a formula."""
    type: Literal["regressor", "binary", "multi-class"] = "regressor"
    """The task. A study sets it from `data.task`."""
    num_classes: Annotated[int, Field(ge=1)] | None = None
    """The number of classes; by default, the maximum label plus one. A study sets it."""
    ref_functions: tuple[FamilySettings, ...] = Field(
        default=(FamilySettings(name="linear_cov"),), min_length=1
    )
    """The neuron families, each as a name or as `name: {options}`."""
    nbest_neurons: int = Field(default=8, ge=1, le=256)
    """The number of neurons selected per layer."""
    max_neuron_models: Annotated[int, Field(ge=1, le=MAX_CANDIDATE_COUNT)] | None = None
    """The maximum number of candidate neurons per family and layer, sampled at random. Null means
    no limit."""
    max_parameters: Annotated[int, Field(ge=15)] | None = None
    """The maximum parameter count of `model.json`: the constants needed to evaluate it."""
    functions: tuple[SearchedFunction, ...] = get_args(SearchedFunction)
    """The functions that a discovered formula may use, such as `[exp, log]`. Powers and roots are
    always allowed, and either of `sin` and `cos` allows both."""
    link: Literal["auto", "identity", "log"] = "auto"
    """The link function of a regressor. With `log`, effects are multiplicative. `auto` chooses by
    the loss and the target's skewness."""
    allow_negative: bool = False
    """Whether predictions may be negative although no training target is."""
    monotone: dict[str, Direction] = {}  # noqa: RUF012
    """Monotonicity constraints on the prediction, by column: `{water: decreasing}`."""
    formula: str | None = None
    """Your own formula, such as `Vmax*S/(Km + S)`, whose coefficients are fitted by least squares.
    See [formulas.md](formulas.md)."""
    initial_values: dict[str, FiniteFloat] = {}  # noqa: RUF012
    """Optional starting values for coefficients of `formula`: `{Km: 2}`."""
    bounds: dict[str, tuple[float | None, float | None]] = {}  # noqa: RUF012
    """Optional lower and upper bounds for coefficients of `formula`: `{Km: [0, .inf]}`."""
    shortcut: ShortcutSettings = ShortcutSettings()
    use_output_projection: bool = False
    """Classic growth: whether the output is a linear head over the last layer instead of its best
    neuron."""
    output_clamp_value: PositiveFloat | Literal["auto"] = "auto"
    """Classic growth: neuron outputs are clipped to ± this value. `auto` clips them to the target
    range, widened by 10% on each side, and puts a weak prior on the nonlinear
    coefficients of later layers."""
    knots: int = Field(default=9, ge=2, le=513)
    """Residual growth: the number of knots in the piecewise-linear curve of each numeric
    feature."""
    fine_knots: int = Field(default=512, ge=0, le=1024)
    """Residual growth: the maximum number of knots for a feature on which the target has fine
    structure."""
    ends: Literal["flat", "straight"] = "flat"
    """Residual growth: whether curves become constant or extrapolate linearly outside the training
    range."""
    components: int = Field(default=0, ge=0, le=256)
    """Residual growth: the number of whitened principal components that replace the inputs; 0
    disables this."""
    max_features: PositiveInt | None = None
    """The maximum number of features, selected by forward stagewise regression. By default, one per
    four rows, from 16 to 512."""

    @field_validator("monotone", mode="before")
    @classmethod
    def _stringify_column_names(cls, value: Any) -> Any:
        return {str(k): v for k, v in value.items()} if isinstance(value, Mapping) else value or {}

    @field_validator("bounds")
    @classmethod
    def _validate_bounds(cls, bounds: dict[str, Any]) -> dict[str, Any]:
        """Replace each infinite bound by None, since JSON has no infinity."""
        for name, (low, high) in bounds.items():
            if not (-math.inf if low is None else low) < (math.inf if high is None else high):
                raise ValueError(
                    f"{name} has the bounds {low} and {high}. Give the lower one first, and write "
                    "a constant as a number in model.formula"
                )
        return {
            name: tuple(None if bound in (-math.inf, math.inf) else bound for bound in pair)
            for name, pair in bounds.items()
        }

    @property
    def monotone_signs(self) -> dict[int, int]:
        """`monotone` as 1 or -1 by feature index. Its keys must already be feature indices."""
        return {int(feature): SIGNS[direction] for feature, direction in self.monotone.items()}


class OptimizerParams(Section):
    lr: PositiveFloat = 0.1
    """The initial learning rate."""
    min_lr: PositiveFloat = 0.01
    """A candidate whose loss plateaus at this learning rate is stopped."""
    gamma: float = Field(default=0.5, gt=0, lt=1)
    """The factor applied to a candidate's learning rate when its loss plateaus."""
    history_size: int = Field(default=10, ge=1, le=100)
    """The number of past updates that `lbfgs` stores."""


class OptimizerSettings(Section):
    name: Literal["exact", "newton", "lbfgs", "adam", "sgd"] = "exact"
    """The optimizer that fits candidate neurons. `exact` solves the least-squares problem
    directly."""
    optimizer_params: OptimizerParams = OptimizerParams()


class TrainSettings(Section):
    seed: int = Field(default=0, ge=0)
    """The random seed for sampling candidates and rows."""
    device: str = Field(default="cpu", pattern=r"^(cpu|cuda(:\d+)?)$")
    """The torch device: `cpu`, `cuda` or `cuda:N`."""
    optimizer: OptimizerSettings = OptimizerSettings()
    steps: PositiveInt = 500
    """The maximum number of optimizer steps in an iterative fit of candidates."""
    loss: Literal[
        "auto", "squared", "absolute", "huber", "poisson", "gamma", "tweedie", "quantile"
    ] = "auto"
    """The training loss of a regressor. `auto` follows `metric`."""
    tweedie_power: float = Field(default=1.5, ge=1, le=2)
    """The Tweedie power p (variance ∝ mean^p), for the `tweedie` loss and for RMSE under a log
    link."""
    quantile: float = Field(default=0.5, gt=0, lt=1)
    """The quantile of the `quantile` loss and of the `pinball` metric."""
    penalty: Literal["fixed", "evidence"] = "fixed"
    """Residual growth: `fixed` regularizes by `train.ridge_alpha`. `evidence` estimates a penalty
    per input by the evidence approximation, without dev rows."""
    complexity_penalty: PositiveFloat = 1.0
    """Sparse growth: the multiplier of the complexity term in the description length. Lower values
    give longer formulas."""
    ridge_alpha: NonNegativeFloat = 0.0
    """The weight of the L2 penalty on the coefficients."""
    eval_step_interval: PositiveInt = 5
    """The number of optimizer steps between evaluations of candidates."""
    eval_smoothing_factor: float = Field(default=0.2, gt=0, le=1)
    """Alias `smoothing`. The weight of the latest loss in its exponential moving average."""
    early_stop_patience: NonNegativeFloat = 1e-4
    """The decrease in smoothed loss that an evaluation must exceed to count as an improvement."""
    early_stop_tolerance_steps: PositiveInt = 10
    """Alias `tolerance`. The number of consecutive evaluations without improvement before a fit
    lowers its learning rate or stops."""
    early_stop_source: Literal["dev", "train"] = "dev"
    """The split whose loss decides the early stopping of a candidate's fit."""
    early_stop_completion_percentage: float = Field(default=100, gt=0, le=100)
    """A batch ends once more than this percentage of its candidates has stopped."""
    divergence_threshold: PositiveFloat = math.inf
    """A candidate whose loss exceeds this value is stopped immediately."""
    criterion_type: Literal["validate", "bias", "validate_bias"] = "validate"
    """Classic growth: whether candidates are ranked by dev error, by the disagreement of two fits
    (`bias`), or by a weighted sum of both."""
    error_alpha: float = Field(default=0.5, ge=0, le=1)
    """The weight of the dev error in `validate_bias`."""
    error_normalization: Literal["variance", "energy"] = "variance"
    """Whether squared errors are divided by the target's variance or by its mean square
    (`energy`)."""
    neuron_selection_method: Literal["plain", "omp_mixed", "omp"] = "plain"
    """Classic growth: `plain` selects the best-ranked candidates, `omp_mixed` skips those nearly
    collinear with selected ones, and `omp` selects the largest orthogonal component."""
    neuron_selection_orth_threshold: float = Field(default=0.3, ge=0, lt=1)
    """Under `omp_mixed`, the minimum fraction of a candidate's norm that is orthogonal to the
    selected neurons."""
    layer_err_criterion: Literal["top", "avg"] = "top"
    """Classic growth: whether a layer's error is the minimum (`top`) or the mean (`avg`) over its
    selected neurons."""
    max_layer_count: int = Field(default=999, ge=1, le=999)
    """The maximum number of layers."""
    criterion_minimum_width: PositiveInt = 5
    """Growth stops after this many consecutive layers without improvement."""
    stop_train_epsilon_condition: NonNegativeFloat = 0.001
    """Alias `margin`. A layer is an improvement if the error decreases by at least `max(margin ×
    best error, min_delta)`."""
    stop_train_min_delta: NonNegativeFloat | Literal["auto"] = 0.0
    """Alias `min_delta`. The minimum absolute decrease in error that counts as an improvement.
    `auto` is the standard error of the decrease."""
    stop_source: Literal["dev", "val"] = "dev"
    """The split whose error decides the depth and stops the end-to-end pass."""
    refine_steps: int = Field(default=4, ge=0, le=1000)
    """Residual growth: the maximum number of joint steps (updates of all parameters) after each
    layer."""
    marquardt_limit: int = Field(default=4000, ge=0, le=4000)
    """Joint steps use Levenberg-Marquardt up to this parameter count, and Adam above it."""
    joint_lr: PositiveFloat = 0.025
    """The learning rate of Adam in joint steps."""
    input_noise: float = Field(default=0.0, ge=0, le=1)
    """The standard deviation of the noise added to the inputs in Adam's joint steps."""
    end_to_end_steps: int = Field(default=0, ge=0, le=100_000)
    """The maximum number of joint steps after the last layer; 0 skips this end-to-end pass."""

    @property
    def uses_dev_loss(self) -> bool:
        """Whether fitting candidates evaluates their loss on the dev rows."""
        return self.optimizer.name != "exact" and self.early_stop_source == "dev"


class TrainerConfig(Section):
    """The settings that the trainer reads."""

    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()

    def replace_values(self, **sections: dict[str, Any]) -> Self:
        """Return a copy with the values in `sections` replaced. They are not validated."""
        return self.model_copy(
            update={
                name: getattr(self, name).model_copy(update=values)
                for name, values in sections.items()
            }
        )

    @model_validator(mode="before")
    @classmethod
    def _apply_residual_defaults(cls, settings: Any) -> Any:
        if not isinstance(settings, Mapping):
            return settings
        sections = {name: settings.get(name) or {} for name in RESIDUAL_DEFAULTS}
        are_mappings = all(isinstance(section, Mapping) for section in sections.values())
        if are_mappings and sections["model"].get("growth", "residual") == "residual":
            uses_evidence = sections["train"].get("penalty") == "evidence"
            # In descending order of precedence.
            for defaults in [EVIDENCE_DEFAULTS] * uses_evidence + [RESIDUAL_DEFAULTS]:
                sections = {name: {**defaults[name], **sections[name]} for name in sections}
        return {**settings, **sections}

    @model_validator(mode="after")
    def _validate_bump_family(self) -> Self:
        family_names = [family.name for family in self.model.ref_functions]
        if self.model.growth != "residual" and "bump" in family_names:
            raise ValueError("the bump family needs model.growth: residual; use rbf")
        return self
