"""Stop a running rig smoothly. It then ignores gestures until 'tactum arm'."""

import argparse

from tactum.commands.client import add_client_arguments, run_rig_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --disarm and the client options to `parser`."""
    parser.add_argument("--disarm", action="store_true", help="disable the motors after stopping")
    add_client_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Stop the rig, optionally disarm it, and print its status."""
    return run_rig_command(arguments, "stop", disarm=arguments.disarm)
