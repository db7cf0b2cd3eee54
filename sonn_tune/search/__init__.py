"""Hyperparameter search: workers, sampling and pruning, and the study database."""
