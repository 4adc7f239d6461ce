"""Side by side with the peers: `python -m tests.benchmarks --help`."""
