"""The network as plain data, and its arithmetic."""
