"""Clear a running rig's faults. Nothing moves until it is armed again."""

import argparse

from tactum.commands.client import add_client_arguments, run_rig_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `tactum reset` to `parser`: --socket and --json."""
    add_client_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Clear the rig's faults and print its status."""
    return run_rig_command(arguments, "reset")
