"""Paths in the repository."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
STORED_FILES = ROOT / "tests/stored/version_1"
