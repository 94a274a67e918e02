"""The arguments with which `build` and `flash` select a rig or a board."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from tactum.errors import UserError
from tactum.wire.boards import BOARDS, DEFAULT_BOARD

if TYPE_CHECKING:
    from tactum.config.rig import RigConfig

DEFAULT_OUTPUT_DIRECTORY = Path("build")


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    """Add RIG, `--board` and `--json` to `parser`."""
    parser.add_argument(
        "rig", nargs="?", type=Path, metavar="RIG", help="rig file with the board, axes and pins"
    )
    parser.add_argument(
        "--board", metavar="NAME", help=f"{', '.join(BOARDS)} (default: {DEFAULT_BOARD})"
    )
    parser.add_argument("--json", action="store_true", help="report as JSON")


def load_target_rig(arguments: argparse.Namespace) -> "RigConfig | None":
    """Load the RIG file, or return None if none is given; reject a `--board` that conflicts."""
    from tactum.config.rig import load_rig

    if arguments.rig is None:
        return None
    rig = load_rig(arguments.rig)
    if arguments.board not in (None, rig.board):
        raise UserError(
            f"{rig.path}: board is {rig.board}, but --board is {arguments.board}.",
            hint="Change board, or omit --board.",
        )
    return rig
