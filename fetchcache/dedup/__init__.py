"""A repeated tool call costs one line."""
