"""Real servers and hosts for the tests and the benchmarks."""
