"""Complete studies on a GPU, compared with the same studies on the CPU."""

import numpy as np
import pandas as pd
import pytest
import torch

import sonn_tune

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CLASSIC_KEYS = {"model.growth": "classic"}
STUDY_CASES = {
    "regression": ("value", {"n_trials": 6}),
    "binary": ("high", {}),
    "multiclass": ("band", {}),
    "counts": ("count", {"metric": "poisson_deviance"}),
    "medians": ("value", {"metric": "mae"}),
    "monotone": ("value", {"model.monotone": {"c": "increasing"}}),
    "components": ("value", {"model.components": 4, "model.knots": 2}),
    "formulas": ("value", {"search_space": "compact"}),
    "fitted candidates": ("band", {"model.ref_functions": ["quadratic", "rbf"]}),
    "classic": ("value", CLASSIC_KEYS),
    "classic classes": ("band", CLASSIC_KEYS),
    "stop rule": ("value", {"search_space": "stopping"}),
}


def make_table(target):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.uniform(-1, 1, (1500, 4)), columns=[*"abcd"])
    category_indices = rng.integers(6, size=len(rows))
    value = (
        np.sin(3 * rows.a) * rows.b
        + rows.c
        + category_indices / 5
        + 0.3 * rng.normal(size=len(rows))
    )
    targets = {
        "value": value,
        "high": value > 0.5,
        "band": pd.qcut(value, 3, ["low", "middle", "high"]).astype(str),
        "count": rng.poisson(np.exp(value)),
    }
    return rows.assign(
        kind=np.array([*"uvwxyz"])[category_indices], d=rows.d.mask(rows.d > 0.8), y=targets[target]
    )


@pytest.mark.parametrize(("target", "keys"), STUDY_CASES.values(), ids=STUDY_CASES)
def test_gpu_study_matches_cpu_test_score(target, keys, tmp_path):
    def compute_test_score(device):
        study_keys = {"n_trials": 2, "workers": 1, "report": False, "train.device": device} | keys
        result = sonn_tune.tune(
            make_table(target), target="y", output=tmp_path / device, **study_keys
        )
        assert all(trial.state.name != "FAIL" for trial in result.study.trials)
        return result.summary["test_score"]

    assert compute_test_score("cuda") == pytest.approx(compute_test_score("cpu"), rel=0.1)
