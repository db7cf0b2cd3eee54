"""A stored study's table is prepared by the rules of the release that started it."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from sonn_tune.config.study_file import load_study
from sonn_tune.data.prepare import prepare_dataset
from sonn_tune.search.resuming import parse_stored_fingerprint
from sonn_tune.study.inputs import Inputs
from tests.tables import assert_same_rows

ROW_INDICES = np.arange(400)
# Arithmetic sequences that look random, so that the digests depend on no random generator.
A, B, C, D = ((ROW_INDICES * step) % 101 / 100 for step in (37, 59, 43, 67))
BASE = pd.DataFrame({"a": A, "b": B, "y": (40 + A + B + D / 10).round(3)})
SCALES = np.repeat([5, 1, 8, 3, 7, 2, 6, 4], 50)
IS_RARE = ROW_INDICES % 50 == 0
CLASSES = BASE.assign(y=np.where(A > B, "high", "low"))

TABLES = {
    "rare targets": BASE.assign(storm=IS_RARE * 1, y=BASE["y"] * np.where(IS_RARE, 10, 1)),
    "rare feature values": BASE.assign(a=np.where(IS_RARE, 100, A)),
    "frequent codes": BASE.assign(a=np.where(ROW_INDICES % 4, A, -999)),
    "few blanks": BASE.assign(a=np.where(IS_RARE, np.nan, A)),
    "sorted by category": pd.DataFrame(
        {"kind": SCALES, "a": SCALES + A, "b": SCALES + B, "c": SCALES + C, "y": SCALES + D}
    ).assign(kind=lambda frame: frame["kind"].map("kind {}".format)),
    "padded codes": BASE.assign(postcode=[f"{index % 9 * 1117:05}" for index in ROW_INDICES]),
    "unnamed column": BASE.assign(**{"": C}),
    "units row": pd.concat([pd.DataFrame({"a": ["-"], "b": ["-"], "y": ["-"]}), CLASSES]),
}
# The start of `Fingerprint.digest` as commit de3cee2 computed it.
RELEASED_DIGESTS = {
    "rare targets": "092aee99a812",
    "rare feature values": "a56d2ff45916",
    "frequent codes": "34cbcb9898e4",
    "few blanks": "a56d2ff45916",
    "sorted by category": "bf6de9143750",
    "padded codes": "5bba003c169f",
    "unnamed column": "55ec203bc63f",
    "units row": "e6754f5fa45b",
}


def load_table_study(table_name, directory):
    path = directory / "table.csv"
    TABLES[table_name].to_csv(path, index=False, float_format="%.4f")
    return load_study(path, {"data.target": "y"})


def read_record(fingerprint, version):
    """Return `fingerprint` as it is read back from a study record of `version`."""
    fields = json.loads(json.dumps(asdict(fingerprint)))
    if version < 3:
        del fields["data_version"]
    return parse_stored_fingerprint({"version": version, "fingerprint": fields}, "regression")


@pytest.mark.parametrize("table_name", TABLES)
def test_version_2_study_keeps_its_training_rows_and_scores_all_test_rows(table_name, tmp_path):
    study = load_table_study(table_name, tmp_path)
    current = Inputs.read(study).fingerprint
    resumed = Inputs.read(study, stored=read_record(current, version=2))
    assert resumed.fingerprint.digest[:12] == RELEASED_DIGESTS[table_name] != current.digest[:12]
    uncleaned_settings = study.config.data.model_copy(update={"outliers": "keep"})
    assert_same_rows(resumed.dataset.test, prepare_dataset(uncleaned_settings, 0, legacy=True).test)


@pytest.mark.parametrize("initial_version", [2, 3])
def test_data_version_survives_rewriting_the_record(initial_version, tmp_path):
    study = load_table_study("rare targets", tmp_path)
    stored = read_record(Inputs.read(study).fingerprint, initial_version)
    first = Inputs.read(study, stored=stored).fingerprint
    second = Inputs.read(study, stored=read_record(first, version=3)).fingerprint
    assert second.has_legacy_data == (initial_version == 2)
    assert first.list_changes(second) == []
