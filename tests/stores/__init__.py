"""Real stores, and the means to make them misbehave, for the tests and benchmarks."""
