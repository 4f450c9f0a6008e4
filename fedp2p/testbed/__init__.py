"""Real peers on this machine, for the demo, experiments, tests and benchmarks."""
