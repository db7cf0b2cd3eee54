"""Parse cells as categories."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sonn_tune.data.table import Column
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.schema import BOOLEANS, MISSING_TEXTS, Feature, normalize_label

Mask = NDArray[np.bool_]

# The index of a category that is not among the levels.
UNSEEN_LEVEL = -1


def read_nullable_text(column: Column, missing_codes: Sequence[str]) -> pa.ChunkedArray:
    """Return the text of `column`, with null for each missing cell."""
    text = column.read_text()
    missing_mask = pc.is_in(text, pa.array([*MISSING_TEXTS, *missing_codes], pa.string()))
    return pc.if_else(missing_mask, None, text) if pc.any(missing_mask).as_py() else text


def factorize_column(column: Column, missing_codes: Sequence[str]) -> tuple[pa.Array, Indices]:
    """Return the distinct texts in order of appearance, and each row's index (-1 if missing)."""
    encoded = pc.dictionary_encode(read_nullable_text(column, missing_codes)).combine_chunks()
    return encoded.dictionary, encoded.indices.fill_null(-1).to_numpy().astype(np.int64)


def find_levels(distinct_texts: pa.Array, missing_codes: Sequence[str]) -> tuple[str, ...]:
    """Return the first spelling of each category among `distinct_texts`."""
    missing_keys = set(map(normalize_label, missing_codes))
    levels: dict[str, str] = {}
    for text in distinct_texts.to_pylist():
        if not missing_keys or normalize_label(text) not in missing_keys:
            levels.setdefault(_normalize_level(text), text)
    return tuple(levels.values())


def encode_levels(column: Column, levels: Sequence[str], missing_codes: Sequence[str]) -> Floats:
    """Return each cell's index in `levels`: NaN if missing, `UNSEEN_LEVEL` if not listed."""
    distinct_texts, text_indices = factorize_column(column, missing_codes)
    exact_indices = pc.index_in(distinct_texts, pa.array(levels, pa.string())).fill_null(
        UNSEEN_LEVEL
    )
    level_indices = np.append(exact_indices.to_numpy().astype(np.float64), np.nan)
    if (unmatched_indices := np.flatnonzero(level_indices == UNSEEN_LEVEL)).size:
        indices_by_key: dict[str, float] = {
            normalize_label(level): index for index, level in reversed(list(enumerate(levels)))
        }
        indices_by_key |= dict.fromkeys(map(normalize_label, missing_codes), np.nan)
        keys = map(normalize_label, distinct_texts.take(unmatched_indices).to_pylist())
        level_indices[unmatched_indices] = [indices_by_key.get(key, UNSEEN_LEVEL) for key in keys]
    return level_indices[text_indices]


def read_category(
    column: Column, feature: Feature, missing_codes: Sequence[str]
) -> tuple[Floats, Mask]:
    """Return each cell's level index or NaN, and a mask of the cells with an unseen category."""
    level_indices = encode_levels(column, feature.levels, missing_codes)
    if feature.missing_level is not None:
        level_indices[np.isnan(level_indices)] = feature.missing_level
    unseen_mask = level_indices == UNSEEN_LEVEL
    return np.where(unseen_mask, np.nan, level_indices), unseen_mask


def _normalize_level(text: str) -> str:
    """Normalize a word, but not a code: Aa and aa, or 01 and 1, may differ intentionally."""
    if text.lower() in BOOLEANS or (len(text) > 2 and any(map(str.isalpha, text))):
        return normalize_label(text)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", text))
