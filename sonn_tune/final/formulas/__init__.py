"""Formula candidates, found by sparse growth."""
