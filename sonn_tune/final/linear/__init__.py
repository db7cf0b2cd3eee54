"""Linear candidates: generalized linear models with a ridge penalty."""
