"""Move a running rig's axes on an S-curve, and wait until they arrive. Ctrl-C stops them."""

import argparse

from tactum.commands.client import add_client_arguments, run_rig_command
from tactum.errors import UserError


def _parse_target(text: str) -> tuple[str, float]:
    """Parse an AXIS=POSITION argument into the axis name and the position."""
    name, _, position = text.rpartition("=")
    try:
        return name, float(position if name else "")
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected AXIS=POSITION such as x=12.5, got {text!r}"
        ) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the targets, --by, --speed and the client options to `parser`."""
    parser.add_argument(
        "targets",
        nargs="+",
        type=_parse_target,
        metavar="AXIS=POSITION",
        help="in each axis's unit",
    )
    parser.add_argument("--by", action="store_true", help="treat the positions as relative")
    parser.add_argument(
        "--speed",
        type=float,
        default=1.0,
        metavar="FRACTION",
        help="speed limit as a fraction of max_speed (default: 1)",
    )
    add_client_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Move the axes, wait until they arrive, and print the rig's status."""
    targets = dict(arguments.targets)
    if len(targets) < len(arguments.targets):
        raise UserError("an axis is named twice.", hint="Give each axis one target.")
    return run_rig_command(
        arguments, "move", targets=targets, relative=arguments.by, speed_share=arguments.speed
    )
