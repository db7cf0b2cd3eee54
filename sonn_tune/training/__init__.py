"""Fits networks to a study's rows, and evaluates settings on its folds."""
