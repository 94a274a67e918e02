"""Start an armed rig's steps, or resume the step that was interrupted."""

import argparse

from tactum.commands.client import add_client_arguments, run_rig_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `tactum go` to `parser`: --socket and --json."""
    add_client_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Start or resume the rig file's sequence of steps, and print the rig's status."""
    return run_rig_command(arguments, "go")
