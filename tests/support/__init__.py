"""Helpers, fakes and test cases that several test modules and the benchmarks share."""
