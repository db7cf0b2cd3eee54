"""Finds the standard curve, such as a peak or a saturation, that a table follows. No torch."""
