"""Predictions for a sample of rows in which one feature is replaced."""

import numpy as np

from sonn_tune.model.arrays import Floats
from sonn_tune.model.model import Model
from sonn_tune.model.network import scores_to_predictions

# The cost of one perturbation is about proportional to rows × nodes.
_TARGET_CELL_COUNT = 150_000
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 64, 1000


class PerturbationSample:
    """A sample of the rows `x`, stratified by prediction so that few rows represent all.

    The networks' input nodes are cached, so a perturbation recomputes only those of one feature.
    """

    def __init__(self, model: Model, x: Floats) -> None:
        self.model = model
        outputs = model.predict(x).reshape(len(x), -1)
        node_count = sum(len(network.inputs) + network.neurons for network in model.networks)
        row_count = _TARGET_CELL_COUNT // max(node_count, 1)
        row_count = min(len(x), int(np.clip(row_count, _MIN_ROW_COUNT, _MAX_ROW_COUNT)))
        order = np.lexsort([outputs.max(axis=1), outputs.argmax(axis=1)])
        indices = np.sort(order[((np.arange(row_count) + 0.5) * len(x) / row_count).astype(int)])
        self.x, self.base_predictions = x[indices], outputs[indices]
        self.node_values = [network.compute_input_nodes(self.x) for network in model.networks]
        self._mean_prediction = outputs.mean(axis=0)
        self._input_features = [
            np.array([source.feature for source in network.inputs]) for network in model.networks
        ]

    def predict_perturbed(self, feature_index: int, values: Floats | float) -> Floats:
        """Return predictions of shape (rows, outputs) with the feature set to `values`."""
        original_values = self.x[:, feature_index].copy()
        self._set_feature(feature_index, values)
        pairs = zip(self.model.networks, self.node_values, strict=True)
        scores = np.mean(
            [network.compute_scores_from_nodes(nodes) for network, nodes in pairs], axis=0
        )
        outputs = scores_to_predictions(
            self.model.schema.task, self.model.apply_exposure_and_limits(scores, self.x)
        )
        self._set_feature(feature_index, original_values)
        return outputs.reshape(len(self.x), -1)

    def estimate_partial_dependence(self, feature_index: int, value: float) -> Floats:
        """Estimate the mean prediction with the feature set to `value`.

        This is the mean prediction for all rows, plus the mean change within the sample.
        """
        changes = self.predict_perturbed(feature_index, value) - self.base_predictions
        bounds = (0, 1) if self.model.schema.classes else self.model.bounds
        return (self._mean_prediction + changes.mean(axis=0)).clip(*bounds)

    def _set_feature(self, feature_index: int, values: Floats | float) -> None:
        self.x[:, feature_index] = values
        for network, nodes, input_features in zip(
            self.model.networks, self.node_values, self._input_features, strict=True
        ):
            for index in np.flatnonzero(input_features == feature_index):
                nodes[index] = network.inputs[index].apply(self.x[:, feature_index])
