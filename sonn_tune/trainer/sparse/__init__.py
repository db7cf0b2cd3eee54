"""Sparse growth: short formulas, from adding terms by a score test and pruning parameters."""
