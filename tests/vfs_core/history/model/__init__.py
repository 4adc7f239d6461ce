"""Random histories, held to a plain model. `python -m tests.vfs_core.history.model` runs many."""
