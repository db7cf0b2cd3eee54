"""Input tuples, batched fits and selection of candidate neurons."""
