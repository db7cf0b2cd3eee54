"""Scores a discovered formula on one of NIST's regression problems, or on one SRSD law."""

import json
import re
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import sympy

import sonn_tune
from studies.benchmarks.tables import run_study

MAX_RMSE_RATIO, MAX_EXTRA_PARAMETERS = 1.1, 1
SRSD_ROW_COUNT, SRSD_NOISE, SRSD_DUMMY_COUNT = 1000, 0.01, 2
SRSD_MAX_ERROR, SRSD_MAX_PARAMETERS = 0.005, 10
WAVE = re.compile(r"\b(sin|cos)\(")


def read_nist_rows(problem, data: Path) -> pd.DataFrame:
    rows = pd.read_csv(data / "nist" / f"{problem.name}.csv")
    return rows.assign(y=np.log(rows.y)) if problem.response == "log(y)" else rows


def measure_nist_problem(problem, directory: Path, data: Path, overrides: list[str]) -> dict:
    rows = read_nist_rows(problem, data)
    result = run_study("y", rows, None, directory, overrides)
    residuals = sonn_tune.load(directory / "out/model.json").predict(rows) - rows.y
    text = (directory / "out/formula.md").read_text(encoding="utf-8")
    metrics = score_nist_fit(problem, residuals, result["parameters"], text)
    return metrics | {"seconds": result["seconds"]}


def score_nist_fit(problem, residuals: np.ndarray, parameter_count: int, text: str) -> dict:
    """Solved means an RMSE near the certified one, few more parameters, and no false wave."""
    ratio = float(np.sqrt((residuals**2).sum() / problem.certified_rss))
    extra_count = parameter_count - len(json.loads(problem.certified_parameters))
    has_false_wave = bool(WAVE.search(text)) and not WAVE.search(problem.formula)
    is_solved = ratio <= MAX_RMSE_RATIO and extra_count <= MAX_EXTRA_PARAMETERS
    return {
        "solved": float(is_solved and not has_false_wave),
        "rmse/certified": ratio,
        "extra parameters": extra_count,
        "false wave": float(has_false_wave),
    }


def sample_column(kind: str, low: float, high: float, sign: str, count: int, rng) -> np.ndarray:
    if kind == "log_uniform":
        values = np.exp(rng.uniform(np.log(low), np.log(high), count))
    elif kind == "integer":
        values = rng.integers(low, high, count).astype(float)
    else:
        values = rng.uniform(low, high, count)
    return values * {"positive": 1, "negative": -1, "both": rng.choice([-1, 1], count)}[sign]


def generate_srsd_tables(law) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return training rows with relative noise, and exact test rows. Some columns are dummies."""
    rng, count = np.random.default_rng(zlib.crc32(law.name.encode())), 40 * SRSD_ROW_COUNT
    sampling = json.loads(law.sampling)
    columns = [sample_column(*spec, count, rng) for spec in sampling.values()]
    symbols = {name: sympy.Symbol(name) for name in sampling}
    namespace = symbols | {"arcsin": sympy.asin, "arccos": sympy.acos}
    expression = sympy.parse_expr(law.formula, namespace, evaluate=False)
    with np.errstate(all="ignore"):
        target = sympy.lambdify(list(symbols.values()), expression)(*columns)
    decades = rng.integers(-32, 33, SRSD_DUMMY_COUNT)
    matrix = np.column_stack([*columns, *(10 ** (d + rng.uniform(-1, 1, count)) for d in decades)])
    table = pd.DataFrame(matrix[:, rng.permutation(matrix.shape[1])]).add_prefix("x")
    # The published sets keep the targets that single precision can hold.
    table = table.assign(target=target)[(np.abs(target) > 1.2e-38) & (np.abs(target) < 3.4e38)]
    train_rows = table[:SRSD_ROW_COUNT].copy()
    train_rows["target"] *= 1 + SRSD_NOISE * rng.standard_normal(len(train_rows))
    return train_rows, table[SRSD_ROW_COUNT : 3 * SRSD_ROW_COUNT]


def measure_srsd_law(law, directory: Path, data: Path, overrides: list[str]) -> dict:
    train_rows, test_rows = generate_srsd_tables(law)
    result = run_study("target", train_rows, None, directory, overrides)
    predictions = sonn_tune.load(directory / "out/model.json").predict(test_rows)
    metrics = score_srsd_fit(predictions, test_rows.target, result["parameters"])
    return metrics | {"seconds": result["seconds"]}


def score_srsd_fit(predictions: np.ndarray, exact: pd.Series, parameter_count: int) -> dict:
    """Solved means few parameters, and a small relative error on 95% of new rows."""
    error = float(np.quantile(np.abs(predictions / exact - 1), 0.95))
    is_solved = error <= SRSD_MAX_ERROR and parameter_count <= SRSD_MAX_PARAMETERS
    return {"solved": float(is_solved), "error": error, "parameters": parameter_count}
