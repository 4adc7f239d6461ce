"""Undo: the earlier state of just the paths that a recording changed."""
