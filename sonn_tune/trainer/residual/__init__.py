"""Layers of residual growth."""
