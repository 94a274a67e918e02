"""Entry point of `python -m tactum`."""

from tactum.cli import run_as_process

run_as_process()
