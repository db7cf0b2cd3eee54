"""Permutation feature importance, measured as the change in the prediction."""

import numpy as np

from sonn_tune.report.perturbation import PerturbationSample

_MAX_PERMUTED_FEATURE_COUNT = 100


def compute_importances(sample: PerturbationSample) -> dict[int, float]:
    """Return the mean absolute change of the prediction by permuted feature, in descending order.

    For a classifier, the change is the total variation distance of the class probabilities.
    """
    features = np.flatnonzero(sample.model.used_features)
    if len(features) > _MAX_PERMUTED_FEATURE_COUNT:
        features = np.argsort(-_estimate_path_weights(sample))[:_MAX_PERMUTED_FEATURE_COUNT]
    permutation, importances = np.random.default_rng(0).permutation(len(sample.x)), {}
    for index in features.tolist():
        predictions = sample.predict_perturbed(index, sample.x[permutation, index])
        changes = predictions - sample.base_predictions
        importances[index] = np.abs(changes).sum(axis=1).mean() / min(changes.shape[1], 2)
    return dict(sorted(importances.items(), key=lambda item: -item[1]))


def _estimate_path_weights(sample: PerturbationSample) -> np.ndarray:
    """Approximate each feature's importance without predicting.

    The estimate is an input's standard deviation times the absolute weights on its paths to the
    head, summed over the inputs of the feature.
    """
    feature_weights = np.zeros(sample.x.shape[1])
    for network, node_values in zip(sample.model.networks, sample.node_values, strict=True):
        node_weights, input_count = np.zeros(len(node_values)), len(network.inputs)
        np.add.at(node_weights, network.head.reads, np.abs(network.head.weights).sum(axis=1))
        for level in reversed(network.levels):
            block = level.block
            slopes = np.abs(block.weights[:, 1:]) if block.family.name == "linear" else 1.0
            np.add.at(node_weights, block.reads, node_weights[level.writes, None] * slopes)
        input_weights = node_weights[:input_count] * node_values[:input_count].std(axis=1)
        np.add.at(feature_weights, [source.feature for source in network.inputs], input_weights)
    return feature_weights
