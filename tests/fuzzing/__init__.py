"""A seeded fuzzer for every Tactum parser. Run it with `python -m tests.fuzzing`."""
