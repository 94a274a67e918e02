"""Benchmarks. Run each one from the repository root with `python -m benchmarks.NAME`."""
