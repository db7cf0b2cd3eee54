"""The effects of margin, min_delta, tolerance and smoothing, from paired comparisons."""

from sonn_tune.search.key_effects.verdicts import estimate_key_effects

__all__ = ["estimate_key_effects"]
