"""scikit-learn estimators that fit one network with given settings, or run a study."""

import json
import os
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from sonn_tune.config.data import DataSettings
from sonn_tune.config.keys import merge_dotted_keys
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.config.validation import validate_settings
from sonn_tune.data.encode import encode_data
from sonn_tune.data.prepare import prepare_dataset
from sonn_tune.data.table import convert_to_table
from sonn_tune.errors import InputError
from sonn_tune.files import write_text
from sonn_tune.final.coefficients.table import build_coefficient_table
from sonn_tune.model.arrays import Floats
from sonn_tune.model.file import dumps
from sonn_tune.model.metrics import get_default_metric
from sonn_tune.model.model import Model
from sonn_tune.model.schema import Task
from sonn_tune.search.agreement import fit_user_formula
from sonn_tune.study.tune import tune
from sonn_tune.training.fit import fit_network
from sonn_tune.training.problem import Problem

type _Fit = tuple[Model, list[str], list[dict[str, Any]]]

_TARGET_COLUMN, _WEIGHT_COLUMN = "<target>", "<weight>"
_MIN_TRAIN_ROW_COUNT = 4
# The key of `settings` that each constructor parameter overrides.
_KEYS_BY_PARAMETER = {
    "formula": "model.formula",
    "growth": "model.growth",
    "ref_functions": "model.ref_functions",
    "nbest_neurons": "model.nbest_neurons",
    "max_parameters": "model.max_parameters",
    "max_layer_count": "train.max_layer_count",
    "ridge_alpha": "train.ridge_alpha",
    "timeout": "timeout",
    "n_trials": "n_trials",
}

_ESTIMATOR_DOCSTRING = """{summary}

Fits one network or, if `timeout` or `n_trials` is set, runs a study without test rows in a
temporary directory. `X` is a frame or an array, and may contain text, dates and missing cells.

Args:
    settings: Keys of a study file, nested or dotted. Without a study, only those of `data`,
        `model` and `train`. Each of the next nine parameters overrides one key, unless None.
    formula: `model.formula`, a regressor's own formula. An array's columns are `x0`, `x1`, ...
    growth: `model.growth`, the method that grows the network.
    ref_functions: `model.ref_functions`, the families of neurons.
    nbest_neurons: `model.nbest_neurons`, the number of neurons kept in each layer.
    max_parameters: `model.max_parameters`, the limit on the model's size.
    max_layer_count: `train.max_layer_count`, the limit on the network's depth.
    ridge_alpha: `train.ridge_alpha`, the ridge penalty.
    timeout: The study's time limit in seconds.
    n_trials: The study's number of trials.
    random_state: A seed, a `numpy.random.RandomState` or None.

Attributes:
    model_: The fitted model as plain data.
    coefficients_: For a formula, the `coefficients` of result.json, and otherwise an empty list.
    notes_: What a study would report about the table. `fit` also issues each as a UserWarning.

Example:
    >>> from sklearn.datasets import {loader}
    >>> X, y = {loader}(return_X_y=True)
    >>> estimator = {name}(max_parameters=200).fit(X, y)
    >>> predictions = estimator.predict(X)
"""


class _Estimator(BaseEstimator):
    """The parameters, input validation and fitting that both estimators share."""

    _task: ClassVar[Task]
    model_: Model

    def __init__(
        self,
        settings: Mapping[str, Any] | None = None,
        *,
        formula: str | None = None,
        growth: str | None = None,
        ref_functions: list[Any] | None = None,
        nbest_neurons: int | None = None,
        max_parameters: int | None = None,
        max_layer_count: int | None = None,
        ridge_alpha: float | None = None,
        timeout: float | None = None,
        n_trials: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.settings = settings
        self.formula = formula
        self.growth = growth
        self.ref_functions = ref_functions
        self.nbest_neurons = nbest_neurons
        self.max_parameters = max_parameters
        self.max_layer_count = max_layer_count
        self.ridge_alpha = ridge_alpha
        self.timeout = timeout
        self.n_trials = n_trials
        self.random_state = random_state

    @classmethod
    def from_study(cls, study: Any, **parameters: Any) -> Self:
        """Create an unfitted estimator with the best settings of a finished study.

        Args:
            study: The result of `tune`, an output directory or the path of a `result.json`.
            **parameters: Constructor parameters, which override the study's settings.

        Example:
            >>> SONNRegressor.from_study("runs/concrete").fit(X, y)
        """
        if not isinstance(study, str | os.PathLike):
            return cls(study.summary["settings"], **parameters)
        path = Path(study) / "result.json" if Path(study).is_dir() else Path(study)
        try:
            return cls(json.loads(path.read_bytes())["settings"], **parameters)
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{path} is not a study's result: {error}. Run the study.") from error

    def save(self, path: str | Path) -> None:
        """Write a model file for `sonn_tune.load`, `sonn-tune predict` and `sonn-tune export`.

        Args:
            path: The file to write.

        Example:
            >>> estimator.fit(X, y).save("model.json")
        """
        check_is_fitted(self)
        write_text(Path(path), dumps(self.model_))

    def _fit_model(self, x: Any, y: Any, sample_weight: Any, target_name: Any) -> Model:
        """Fit a model to validated `x` and `y`, and set `notes_`."""
        check_consistent_length(x, y)
        frame = pd.DataFrame(x).assign(**{_TARGET_COLUMN: y})
        overrides = {"data.target": _TARGET_COLUMN, "data.task": self._task, "data.test": 0}
        if sample_weight is not None:
            frame[_WEIGHT_COLUMN] = _validate_weights(sample_weight, y)
            overrides["data.weight"] = _WEIGHT_COLUMN
        for parameter, key in _KEYS_BY_PARAMETER.items():
            if (value := getattr(self, parameter)) is not None:
                overrides[key] = value
        settings = merge_dotted_keys(merge_dotted_keys({}, self.settings or {}), overrides)
        seed = int(check_random_state(self.random_state).randint(2**31))
        is_study = settings.get("timeout") is not None or settings.get("n_trials") is not None
        if settings.get("model", {}).get("formula") and not hasattr(self, "feature_names_in_"):
            frame = frame.rename(columns=lambda name: f"x{name}" if isinstance(name, int) else name)
        fit_model = _run_study if is_study else _fit_one_network
        model, self.notes_, self.coefficients_ = fit_model(frame, settings, seed)
        for note in self.notes_:
            warnings.warn(note, UserWarning, stacklevel=3)
        columns = tuple(column for column in model.schema.columns if column != _WEIGHT_COLUMN)
        schema = replace(model.schema, target=str(target_name or "y"), columns=columns)
        return replace(model, schema=schema)

    def _validate_features(self, x: Any, reset: bool) -> Any:
        """Validate `x` as scikit-learn does, but accept text and dates. `fit` passes `reset`."""
        if (
            not isinstance(x, pd.DataFrame)
            and hasattr(x, "__arrow_c_stream__")
            and hasattr(x, "columns")
        ):
            x = convert_to_table(x).cells.to_pandas()
        if reset and hasattr(self, "model_"):
            # A model from an earlier fit does not match the attributes that are reset here.
            del self.model_
        x = _convert_string_dtype(x)
        min_row_count = _MIN_TRAIN_ROW_COUNT if reset else 1
        if not _is_frame_or_non_numeric(x) or len(x) < min_row_count or not x.size:
            checks = {"ensure_all_finite": "allow-nan", "ensure_min_samples": min_row_count}
            return validate_data(self, x, reset=reset, dtype=np.float64, **checks)
        return validate_data(self, x, reset=reset, skip_check_array=True)

    def _validate_target(self, y: Any, dtype: Any) -> Any:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = check_array(_convert_string_dtype(y), ensure_2d=False, dtype=dtype, input_name="y")
        return column_or_1d(y, warn=True)

    def _compute_outputs(self, x: Any) -> Floats:
        check_is_fitted(self)
        if not isinstance(x, Mapping):
            with warnings.catch_warnings():
                # Columns without names are matched by position, as explainers such as SHAP expect.
                warnings.filterwarnings("ignore", "X (has|does not have valid) feature names")
                x = self._validate_features(x, reset=False)
            # scikit-learn has checked any string labels and their order, and ignores other labels.
            x = pd.DataFrame(x).set_axis(self.model_.schema.columns, axis="columns")
        return self.model_.predict(encode_data(self.model_.schema, x, self.model_.used_features))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class SONNRegressor(RegressorMixin, _Estimator):
    __doc__ = _ESTIMATOR_DOCSTRING.format(
        summary="A self-organizing neural network for regression.",
        name="SONNRegressor",
        loader="load_diabetes",
    )
    _task = "regression"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the estimator, and return it.

        Args:
            X: A frame or an array of shape (rows, columns).
            y: The target value of each row.
            sample_weight: The non-negative weight of each row, as for `data.weight`.
        """
        x, targets = self._validate_features(X, reset=True), self._validate_target(y, np.float64)
        self.model_ = self._fit_model(x, targets, sample_weight, getattr(y, "name", None))
        return self

    def predict(self, X: Any) -> Floats:
        """Predict a value for each row.

        Args:
            X: A frame or an array with the columns given to `fit`, or a dict by column name.
        """
        return self._compute_outputs(X)


class SONNClassifier(ClassifierMixin, _Estimator):
    __doc__ = _ESTIMATOR_DOCSTRING.format(
        summary="A self-organizing neural network for classification.",
        name="SONNClassifier",
        loader="load_iris",
    )
    _task = "multiclass"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the estimator, and return it.

        Args:
            X: A frame or an array of shape (rows, columns).
            y: The class label of each row.
            sample_weight: The non-negative weight of each row, as for `data.weight`.
        """
        x, labels = self._validate_features(X, reset=True), self._validate_target(y, None)
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class. A classifier needs two or more.")
        # Parsed as cells of a table, the label NA would be missing, and Red would equal red.
        aliases = [f"class {index}" for index in range(len(self.classes_))]
        targets = np.array(aliases)[class_indices]
        model = self._fit_model(x, targets, sample_weight, getattr(y, "name", None))
        self._output_class_indices = [aliases.index(alias) for alias in model.schema.classes]
        classes = tuple(map(str, self.classes_[self._output_class_indices]))
        self.model_ = replace(model, schema=replace(model.schema, classes=classes))
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Predict (rows, classes) probabilities, in the order of `classes_`.

        Args:
            X: A frame or an array with the columns given to `fit`, or a dict by column name.
        """
        # A class whose rows all have a weight of 0 is not among the model's outputs.
        return self._compute_outputs(X) @ np.eye(len(self.classes_))[self._output_class_indices]

    def predict(self, X: Any) -> Any:
        """Predict the most probable of `classes_` for each row.

        Args:
            X: A frame or an array with the columns given to `fit`, or a dict by column name.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


def _fit_one_network(frame: pd.DataFrame, settings: dict[str, Any], seed: int) -> _Fit:
    """Return a model of one network with `settings`, the notes on `frame`, and any coefficients."""
    data_settings = validate_settings(DataSettings, settings["data"])
    config = parse_trainer_config({key: value for key, value in settings.items() if key != "data"})
    formula = config.model.formula
    dataset = prepare_dataset(data_settings, seed, frame, strict=False, formula=formula)
    metric, has_sigma = get_default_metric(dataset.schema.task), data_settings.sigma is not None
    problem = Problem(
        dataset.schema, dataset.rows, metric, seed, config=config, has_sigma=has_sigma
    )
    network = fit_user_formula(problem) if formula else fit_network(problem, config)
    assert network is not None
    model = problem.build_model([network])
    if not network.formula or (table := build_coefficient_table(problem, model)) is None:
        return model, list(dataset.notes), []
    return model, [*dataset.notes, *table.warnings], list(map(asdict, table.coefficients))


def _run_study(frame: pd.DataFrame, settings: dict[str, Any], seed: int) -> _Fit:
    """Return the model, the notes and the coefficients of a study in a temporary directory."""
    with tempfile.TemporaryDirectory(prefix="sonn-tune-") as directory:
        # In a database set by SONN_TUNE_STORAGE, each fit would resume the previous fit's study.
        paths = {"output": f"{directory}/study", "storage": f"sqlite:///{directory}/study.db"}
        result = tune({"seed": seed, "report": False} | settings | paths, frame)
    return result.model.model, result.summary["notes"], result.summary["coefficients"]


def _validate_weights(sample_weight: Any, y: Any) -> Floats:
    weights = column_or_1d(check_array(sample_weight, ensure_2d=False, dtype=np.float64))
    check_consistent_length(weights, y)
    if weights.min() < 0 or not weights.any():
        raise InputError("sample_weight must be zero or more in each row, and not zero in all.")
    return weights


def _convert_string_dtype(data: Any) -> Any:
    """Convert a `StringDType` array, which scikit-learn rejects, to an object array."""
    return data.astype(object) if isinstance(data, np.ndarray) and data.dtype.kind == "T" else data


def _is_frame_or_non_numeric(x: Any) -> bool:
    """Whether `x` is a DataFrame, or a matrix that contains text, dates or durations."""
    if isinstance(x, np.ndarray) and x.ndim == 2 and x.dtype.kind in "OUMm":
        cell_types = str | date | timedelta | np.datetime64 | np.timedelta64
        return any(isinstance(cell, cell_types) for cell in x.flat)
    return isinstance(x, pd.DataFrame)
