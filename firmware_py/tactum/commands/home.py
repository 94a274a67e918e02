"""Home a running rig's axes, one after another."""

import argparse

from tactum.commands.client import add_client_arguments, run_rig_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the axis names and the client options to `parser`."""
    parser.add_argument("axes", nargs="*", metavar="AXIS", help="the axes to home (default: all)")
    add_client_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Home the axes, wait until homing ends, and print the rig's status."""
    return run_rig_command(arguments, "home", axes=arguments.axes)
