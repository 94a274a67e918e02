"""Options shared by the diagnostic commands, `doctor` and `bench`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from tactum.backend_names import SPI_BACKEND
from tactum.commands.client import add_client_arguments
from tactum.errors import UserError
from tactum.wire.boards import BOARDS, DEFAULT_BOARD

if TYPE_CHECKING:
    from tactum.config.rig import RigConfig

MAX_DURATION_S = 3600


def add_diagnostic_arguments(parser: argparse.ArgumentParser) -> None:
    """Add an optional RIG, --backend, --board, --for and the client options to `parser`."""
    parser.add_argument(
        "rig",
        type=Path,
        nargs="?",
        metavar="RIG",
        help="the rig file (default: a bare board on spi)",
    )
    parser.add_argument("--backend", metavar="NAME", help="cpu, sim or spi (default: the rig's)")
    parser.add_argument(
        "--board", choices=BOARDS, help=f"the board, if there is no RIG (default: {DEFAULT_BOARD})"
    )
    parser.add_argument(
        "--for",
        dest="duration_s",
        type=float,
        default=2.0,
        metavar="SECONDS",
        help="duration of each measurement (default: %(default)g)",
    )
    add_client_arguments(parser)


def resolve_rig_and_backend(arguments: argparse.Namespace) -> tuple["RigConfig", str]:
    """Validate the diagnostic options, and return the rig and the back end's name.

    Without a rig file, the rig is a board on SPI with no axes and no sensor.
    """
    from tactum.config.rig import LinkConfig, RigConfig, load_rig
    from tactum.link.backends import check_backend

    if not 0 < arguments.duration_s <= MAX_DURATION_S:
        raise UserError(
            f"--for must be above 0 and at most {MAX_DURATION_S} s, got {arguments.duration_s:g}."
        )
    if arguments.rig and arguments.board:
        raise UserError("--board conflicts with the rig file's board.", hint="Omit --board.")
    default_rig = RigConfig(
        board=arguments.board or DEFAULT_BOARD, link=LinkConfig(backend=SPI_BACKEND)
    )
    rig = load_rig(arguments.rig) if arguments.rig else default_rig
    backend = arguments.backend or rig.link.backend
    check_backend(backend)
    return rig, backend
