"""Each module is a benchmark: `python -m benchmarks.pipeline`. docs/performance.md has the results."""
