"""Lookup tables of cell spellings, for the formats that cannot call `normalize_label`."""

from contextlib import suppress
from math import isfinite

from sonn_tune.model.schema import (
    BOOLEANS,
    MISSING_NUMBER_TEXTS,
    MISSING_TEXTS,
    Feature,
    Schema,
    normalize_label,
)


def list_missing_texts(schema: Schema) -> list[str]:
    """List the texts that denote a missing number or date, in lower case."""
    return list(
        dict.fromkeys(
            text.lower() for text in (*MISSING_TEXTS, *MISSING_NUMBER_TEXTS, *schema.missing)
        )
    )


def list_missing_codes(schema: Schema, feature: Feature) -> list[float]:
    """List the values of `feature` that denote a missing cell.

    They are `feature.missing_codes` and, for a numeric feature, the numbers in `schema.missing`.
    """
    codes = list(map(float, feature.missing_codes))
    for text in schema.missing if feature.kind == "number" else ():
        with suppress(ValueError):
            codes.append(float(normalize_label(text)))
    return list(dict.fromkeys(filter(isfinite, codes)))


def map_exact_labels(schema: Schema, feature: Feature) -> dict[str, int]:
    """Map each label to its level index, and each missing text to `feature.missing_level` or -1."""
    missing_index = -1 if feature.missing_level is None else feature.missing_level
    indices = {level: index for index, level in enumerate(feature.levels)}
    return indices | dict.fromkeys((*MISSING_TEXTS, *schema.missing), missing_index)


def map_label_variants(feature: Feature) -> dict[str, int]:
    """Map other spellings of each label, in lower case, to its level index."""
    # Reversed, so that the first level with a given key wins.
    indices = {
        normalize_label(level): index for index, level in reversed([*enumerate(feature.levels)])
    }
    indices = {level.lower(): indices[normalize_label(level)] for level in feature.levels} | indices
    indices |= {word: indices[key] for word, key in BOOLEANS.items() if key in indices}
    dotted = {f"{key}.{'0' * key.lstrip('-').isdigit()}": index for key, index in indices.items()}
    return dotted | indices
