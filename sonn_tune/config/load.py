"""Parses the trainer's settings, and rejects keys that conflict or would be ignored."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from sonn_tune.config.keys import merge_dotted_keys, resolve_aliases
from sonn_tune.config.trainer import TrainerConfig
from sonn_tune.config.validation import validate_settings
from sonn_tune.errors import InputError

_CLASSIC_KEYS = [
    "model.shortcut.raw_features",
    "model.shortcut.prev_layers",
    "model.use_output_projection",
    "model.output_clamp_value",
    "train.criterion_type",
    "train.error_alpha",
    "train.neuron_selection_method",
    "train.neuron_selection_orth_threshold",
    "train.layer_err_criterion",
]
_RESIDUAL_KEYS = [
    "model.knots",
    "model.fine_knots",
    "model.ends",
    "model.components",
    "train.penalty",
    "train.refine_steps",
]
# The keys that only one value of `model.growth` reads. The others would silently ignore them.
_EXCLUSIVE_KEYS_BY_GROWTH = {
    "classic": _CLASSIC_KEYS,
    "residual": _RESIDUAL_KEYS,
    "sparse": ["train.complexity_penalty"],
}
NON_SPARSE_KEYS = [
    "model.ref_functions",
    "model.nbest_neurons",
    "model.max_neuron_models",
    "train.ridge_alpha",
    "train.end_to_end_steps",
    "model.monotone",
    *_RESIDUAL_KEYS,
    *_CLASSIC_KEYS,
]
_DEFAULT_CONFIG = TrainerConfig.model_construct()
# Non-default values that request no behaviour. Stored settings contain a clamp value of 1000.
_NEUTRAL_VALUES = {
    "model.output_clamp_value": 1000,
    "model.link": "identity",
    "train.loss": "squared",
}


def parse_trainer_config(settings: Mapping[str, Any] | TrainerConfig) -> TrainerConfig:
    """Validate the `model` and `train` sections of `settings`, which may use dotted keys.

    Raise InputError for an invalid value, for conflicting keys, and for a key that has no effect.
    """
    if isinstance(settings, Mapping):
        settings = merge_dotted_keys({}, resolve_aliases(settings))
    config = validate_settings(TrainerConfig, settings)
    model, growth = config.model, config.model.growth
    if model.formula is not None:
        _check_formula_keys(config)
    elif model.initial_values or model.bounds:
        key = "model.bounds" if model.bounds else "model.initial_values"
        raise InputError(f"{key} is for the coefficients of model.formula. Set that key too.")
    if model.monotone and (growth != "residual" or model.components):
        key = "components" if growth == "residual" else "growth"
        raise InputError(
            f"model.monotone cannot be enforced under model.{key}: {getattr(model, key)}. "
            "Remove one of the two keys."
        )
    for required_growth, keys in _EXCLUSIVE_KEYS_BY_GROWTH.items():
        if required_growth != growth:
            remedy = f"Set model.growth: {required_growth}"
            _reject_ignored_keys(config, keys, f"model.growth: {growth}", remedy)
    if growth == "sparse":
        remedy = "Set model.growth: residual"
        _reject_ignored_keys(config, NON_SPARSE_KEYS, "model.growth: sparse", remedy)
    if growth == "classic" or model.type != "regressor":
        cause = (
            "model.growth: classic" if model.type == "regressor" else f"model.type: {model.type}"
        )
        _reject_ignored_keys(config, ["model.link", "train.loss"], cause, "Change that")
    if model.link == "identity" and config.train.loss in ("poisson", "gamma", "tweedie"):
        raise InputError(
            f"train.loss is {config.train.loss}, which needs model.link: log, but model.link is "
            "identity. Set it to log."
        )
    return config


def _check_formula_keys(config: TrainerConfig) -> None:
    """Raise InputError for a key that asks for more than a least-squares fit of the formula."""
    keys = ["model.monotone", "model.link", "train.loss"]
    _reject_ignored_keys(config, keys, "model.formula", "Remove model.formula")
    for name, value in config.model.initial_values.items():
        low, high = config.model.bounds.get(name, (None, None))
        if (low is not None and value < low) or (high is not None and value > high):
            raise InputError(
                f"model.initial_values.{name} is {value:g}, outside model.bounds. Change either."
            )


def _reject_ignored_keys(config: TrainerConfig, keys: list[str], cause: str, remedy: str) -> None:
    """Raise InputError if `config` sets one of `keys` to neither its default nor neutral."""
    for key in keys:
        default, value = map(attrgetter(key), (_DEFAULT_CONFIG, config))
        if value not in (default, _NEUTRAL_VALUES.get(key, default)):
            raise InputError(
                f"{key} is {value}, which has no effect under {cause}. {remedy}, or remove the key."
            )
