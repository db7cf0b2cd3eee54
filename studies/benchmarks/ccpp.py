"""MAE on the power plant table under its published 5×2 cross-validation, at 10 s per fold.

python -m studies.benchmarks.ccpp DATA_DIRECTORY [KEY=VALUE ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from studies.benchmarks.tables import run_study


def main(directory: str, *extra_overrides: str) -> None:
    sheets = pd.read_excel(Path(directory, "as_saved/Folds5x2_pp.xlsx"), None, engine="calamine")
    fold_errors = []
    for rows in sheets.values():
        halves = [rows[: len(rows) // 2], rows[len(rows) // 2 :]]
        for train_rows, test_rows in (halves, halves[::-1]):
            with tempfile.TemporaryDirectory() as temporary_directory:
                overrides = ["timeout=10", "metric=mae", *extra_overrides]
                fold_errors.append(
                    run_study("PE", train_rows, test_rows, Path(temporary_directory), overrides)[
                        "test_score"
                    ]
                )
            print(f"fold {len(fold_errors)}: MAE {fold_errors[-1]:.3f}", flush=True)
    print(f"mean MAE {np.mean(fold_errors):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
