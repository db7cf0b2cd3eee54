import pytest


def mark_slow(*values):
    """Return a test case with `values` that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)
