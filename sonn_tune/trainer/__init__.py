"""Network growth and the numerical optimization that it uses."""
