"""The weighted average of networks from the best trials."""
