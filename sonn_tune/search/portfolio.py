"""The portfolio: complementary parameter sets that warm-start the sampler of a default study."""

import numpy as np

from sonn_tune.config.keys import KEY_ALIASES
from sonn_tune.config.space import Params, SearchSpace
from sonn_tune.training.automatic import list_valid_links
from sonn_tune.training.problem import Problem

# Below both limits, the evidence penalty is more likely to be best, and cheap enough to run first.
_SMALL_TABLE_ROW_LIMIT, _SMALL_TABLE_CELL_LIMIT = 2500, 50_000
# Features are collinear if the top quarter of principal components explains more than this.
_COLLINEAR_VARIANCE_FRACTION = 0.75

_EVIDENCE_LINEAR: Params = {"train.penalty": "evidence", "model.ref_functions": "linear"}
_EVIDENCE_SPLINES = _EVIDENCE_LINEAR | {"model.knots": 5, "model.nbest_neurons": 3}
_EVIDENCE_ADDITIVE = _EVIDENCE_LINEAR | {"model.knots": 9, "model.nbest_neurons": 1}
_STRONG_RIDGE: Params = {"train.ridge_alpha": 10.0, "model.nbest_neurons": 6, "model.knots": 5}
_INPUT_NOISE: Params = {
    "model.nbest_neurons": 32,
    "train.marquardt_limit": 0,
    "train.joint_lr": 0.012,
    "train.input_noise": 0.1,
    "train.early_stop_tolerance_steps": 3,
}
_MANY_KNOTS: Params = {
    "model.ref_functions": "bump",
    "model.nbest_neurons": 32,
    "model.knots": 17,
    "train.ridge_alpha": 2.0,
}
_LOW_ORDER: Params = {
    "model.ref_functions": "bump",
    "model.ref_functions.bump.dim": 5,
    "model.nbest_neurons": 40,
    "model.knots": 17,
    "train.marquardt_limit": 0,
    "train.joint_lr": 0.009,
    "train.ridge_alpha": 0.2,
    "train.early_stop_tolerance_steps": 3,
    "train.max_layer_count": 30,
}
_PRINCIPAL_COMPONENTS: Params = {"model.components": 16}
_HIGH_CAPACITY: Params = {
    "model.nbest_neurons": 44,
    "train.joint_lr": 0.012,
    "train.ridge_alpha": 0.3,
    "train.max_layer_count": 30,
    "train.early_stop_tolerance_steps": 4,
}

# Entries take these values in turn. They are near the defaults, so that an entry keeps its purpose,
# and small for the growth rule, since a replay then gives the effect of all larger values.
_STOP_RULE_VALUES = {
    KEY_ALIASES["margin"]: (0.0005, 0.002, 0.0002, 0.001),
    KEY_ALIASES["min_delta"]: (1e-6, 3e-7, 3e-6),
    KEY_ALIASES["smoothing"]: (0.6, 0.7, 0.5, 0.65, 0.55),
}


def build_default_params(problem: Problem, space: SearchSpace) -> Params:
    """Return the trainer's defaults within `space`, with `model.link: auto` resolved."""
    return space.complete_params({"model.link": list_valid_links(problem, problem.config)[0]})[0]


def build_portfolio(problem: Problem, space: SearchSpace) -> tuple[Params, ...]:
    """Return the distinct parameter sets to run after the defaults, most promising first."""
    default_link, *other_links = list_valid_links(problem, problem.config)
    link_entries = [{"model.link": link} for link in other_links]
    evidence_components = _PRINCIPAL_COMPONENTS | _EVIDENCE_LINEAR
    rows = problem.rows
    if len(rows) < _SMALL_TABLE_ROW_LIMIT and rows.x.size < _SMALL_TABLE_CELL_LIMIT:
        entries = [_EVIDENCE_LINEAR, _LOW_ORDER, _EVIDENCE_SPLINES, _STRONG_RIDGE]
        entries += [_EVIDENCE_SPLINES | link_entry for link_entry in link_entries]
        entries += [_EVIDENCE_ADDITIVE, _MANY_KNOTS, *link_entries, _INPUT_NOISE]
        component_entries = [evidence_components, _PRINCIPAL_COMPONENTS]
    else:
        entries = [_LOW_ORDER, _INPUT_NOISE, _MANY_KNOTS]
        entries += [_LOW_ORDER | link_entry for link_entry in link_entries]
        entries += [_STRONG_RIDGE, _EVIDENCE_ADDITIVE, _EVIDENCE_LINEAR, _HIGH_CAPACITY]
        component_entries = [_PRINCIPAL_COMPONENTS | _HIGH_CAPACITY, evidence_components]
    if _is_collinear(problem):
        entries = [component_entries[0], *entries, component_entries[1]]
    else:
        entries = [*entries, component_entries[0]]
    if rows.time is not None:
        trend_entries: list[Params] = [_EVIDENCE_ADDITIVE, {}, _EVIDENCE_LINEAR]
        entries = [entry | {"model.ends": "straight"} for entry in trend_entries] + entries
    distinct_params = [build_default_params(problem, space)]
    for entry in entries:
        params = space.complete_params({"model.link": default_link} | entry)[0]
        if params not in distinct_params:
            distinct_params.append(params)
    return tuple(
        space.complete_params(
            params | {key: values[index % len(values)] for key, values in _STOP_RULE_VALUES.items()}
        )[0]
        for index, params in enumerate(distinct_params[1:])
    )


def _is_collinear(problem: Problem) -> bool:
    """Apply `_COLLINEAR_VARIANCE_FRACTION` to at most 200 rows and 200 numeric features."""
    features = problem.schema.features
    numeric_indices = [i for i, feature in enumerate(features) if feature.kind != "category"]
    row_stride, column_stride = 1 + len(problem.rows) // 200, 1 + len(numeric_indices) // 200
    x = problem.rows.x[::row_stride][:, numeric_indices[::column_stride]]
    x = x[:, np.fmin.reduce(x) < np.fmax.reduce(x)]
    if x.shape[1] < 4:
        return False
    variances = np.linalg.svdvals(np.nan_to_num((x - np.nanmean(x, 0)) / np.nanstd(x, 0))) ** 2
    top_variance = variances[: -(-len(variances) // 4)].sum()
    return bool(top_variance > _COLLINEAR_VARIANCE_FRACTION * variances.sum())
