"""The return value of `tune`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import optuna

    from sonn_tune.predictor import Predictor
    from sonn_tune.search.storage.url import DatabaseUrl


@dataclass(frozen=True, repr=False)
class Result:
    """The models and scores of a study. `sonn_tune.tune` returns one.

    Attributes:
        output: The output directory.
        summary: The content of `result.json`.
        model: The predictor of `model.json`.
        ensemble: The predictor of `ensemble.json`.
        compact: The predictor of `compact.json`.
        address: The URL of the study's database.
        name: The study's name in that database.

    Example:
        >>> result = sonn_tune.tune("concrete.csv", target="strength", timeout=20)
        >>> result.summary["test_score"], result.summary["parameters"]
        >>> result.compact.predict("new.csv")
        >>> result.study.best_params
    """

    output: Path
    summary: dict[str, Any]
    model: Predictor
    ensemble: Predictor
    compact: Predictor
    address: DatabaseUrl
    name: str

    @cached_property
    def study(self) -> optuna.Study:
        """The Optuna study, read from its database."""
        import optuna

        url, connect_args = self.address.build_connection_arguments()
        storage = optuna.storages.RDBStorage(url, {"connect_args": connect_args})
        return optuna.load_study(study_name=self.name, storage=storage)

    def predict(self, table: Any) -> Any:
        """Predict a value or a class label for each row with `model`.

        Args:
            table: A path, a frame, a dict or an array, as for `Predictor.predict`.

        Returns:
            An array of shape (rows,).

        Example:
            >>> result.predict({"cement": 540, "water": 162, "age": 28})
        """
        return self.model.predict(table)

    def __repr__(self) -> str:
        scores = {name: self.summary[name] for name in ("metric", "test_score", "parameters")}
        return f"Result({self.output}, {scores})"
