"""Show a running rig's state, faults and axes."""

import argparse

from tactum.commands.client import add_client_arguments, run_rig_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `tactum status` to `parser`: --socket and --json."""
    add_client_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Request the running rig's status over its socket, print it, and return the exit code."""
    return run_rig_command(arguments, "status")
