"""Run one axis at a constant speed for a given time. Ctrl-C stops it."""

import argparse

from tactum.commands.client import add_client_arguments, run_rig_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the axis, speed, duration and client options to `parser`."""
    parser.add_argument("axis", metavar="AXIS", help="the axis to move")
    parser.add_argument(
        "value", type=float, metavar="SPEED", help="signed speed, in the axis's unit per second"
    )
    parser.add_argument(
        "--for",
        dest="duration_s",
        type=float,
        default=1.0,
        metavar="SECONDS",
        help="duration of the jog (default: 1)",
    )
    parser.add_argument(
        "--effort", action="store_true", help="take SPEED as a direct effort, from -1 to 1"
    )
    add_client_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Jog the axis, wait until it stops, and print the rig's status."""
    return run_rig_command(
        arguments,
        "jog",
        axes=[arguments.axis],
        value=arguments.value,
        is_effort=arguments.effort,
        duration_s=arguments.duration_s,
    )
