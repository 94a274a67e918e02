"""Enable a running rig's motors, and let gestures move them."""

import argparse

from tactum.commands.client import add_client_arguments, run_rig_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `tactum arm` to `parser`: --socket and --json."""
    add_client_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Arm the rig and print its status."""
    return run_rig_command(arguments, "arm")
