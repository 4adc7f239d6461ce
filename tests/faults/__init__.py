"""A failure at every storage step on disk. `python -m tests.faults` is the long run."""
