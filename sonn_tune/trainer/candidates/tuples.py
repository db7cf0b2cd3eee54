"""The input tuples of candidate neurons."""

from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from math import comb

import numpy as np

from sonn_tune.config.trainer import MAX_CANDIDATE_COUNT, FamilySettings
from sonn_tune.errors import InputError
from sonn_tune.model.arrays import Floats, Indices
from sonn_tune.model.families import Family


@lru_cache
def build_family(settings: FamilySettings, input_count: int) -> Family:
    """Return the family in `settings`, with `dim` limited to `input_count`."""
    family = Family(**settings.model_dump(exclude={"pairs"}))
    return replace(family, dim=min(family.dim, input_count))


def sample_tuples(
    input_count: int, dim: int, max_count: int | None, rng: np.random.Generator
) -> Indices:
    """Return all unordered tuples, (candidates, dim), or a sample of `max_count` distinct ones."""
    tuple_count = comb(input_count, dim)
    if max_count is None and tuple_count > MAX_CANDIDATE_COUNT:
        raise InputError(
            f"{input_count} inputs give {tuple_count:,} candidates of {dim} inputs each, and "
            f"the limit is {MAX_CANDIDATE_COUNT:,}. Set model.max_neuron_models to sample them."
        )
    if max_count is None or tuple_count <= max_count:
        return _enumerate_tuples(input_count, dim)
    if tuple_count <= 4 * max_count + 1000:
        return _enumerate_tuples(input_count, dim)[rng.permutation(tuple_count)[:max_count]]
    unique_tuples = np.unique(
        sample_weighted_tuples(np.ones(input_count), dim, 2 * max_count + 8, rng), axis=0
    )
    return rng.permutation(unique_tuples)[:max_count]


def sample_weighted_tuples(
    weights: Floats, dim: int, tuple_count: int, rng: np.random.Generator
) -> Indices:
    """Draw `tuple_count` sorted tuples with sampling `weights` per input. Tuples may repeat."""
    sort_keys = rng.standard_exponential((tuple_count, len(weights)), dtype=np.float32) / weights
    return np.sort(sort_keys.argpartition(dim - 1, axis=1)[:, :dim], axis=1)


@lru_cache(maxsize=16)
def _enumerate_tuples(input_count: int, dim: int) -> Indices:
    return np.array(list(combinations(range(input_count), dim)))
