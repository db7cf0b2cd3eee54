"""Joint optimization of all parameters of a network."""
