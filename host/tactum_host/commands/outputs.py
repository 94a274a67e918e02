"""A check that prevents a command from overwriting its own input."""

from os.path import realpath  # Unlike Path.resolve, it does not raise on a symlink loop.
from pathlib import Path


def is_same_path_as_any(output: Path, *other_paths: Path | None) -> bool:
    """Return whether `output` resolves to the same path as any of `other_paths` except None."""
    return realpath(output) in [realpath(path) for path in other_paths if path]
