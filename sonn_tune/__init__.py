"""Tuned self-organizing neural networks: small models that can be exported as formulas.

`tune` runs a study on a table and writes its models, `load` reads a saved model for prediction,
and `grow` trains one network layer by layer. `SONNRegressor` and `SONNClassifier` are the
scikit-learn estimators. Invalid input raises `InputError`.

Example:
    import sonn_tune

    result = sonn_tune.tune("houses.csv", target="price", timeout=30)
    print(result.summary["test_score"])

    model = sonn_tune.load("runs/houses/model.json")
    prices = model.predict("new.csv")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sonn_tune.errors import InputError

if TYPE_CHECKING:
    from sonn_tune.estimators import SONNClassifier, SONNRegressor
    from sonn_tune.predictor import load
    from sonn_tune.study.tune import tune
    from sonn_tune.trainer.grow import grow

    __version__: str

__all__ = ["InputError", "SONNClassifier", "SONNRegressor", "grow", "load", "tune"]

# Imported on first use: torch and scikit-learn take seconds to import, and `load` needs neither.
_MODULE_BY_NAME = {
    "SONNClassifier": "estimators",
    "SONNRegressor": "estimators",
    "grow": "trainer.grow",
    "load": "predictor",
    "tune": "study.tune",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("sonn-tune")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    """Include the lazily imported names, so that `help` and tab completion list them."""
    return sorted({*globals(), *__all__, "__version__"})
