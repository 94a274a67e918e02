"""Write a bitstream to the board over USB, with openFPGALoader.

Turn motor power off first: the pins float while the FPGA is being loaded.
"""

import argparse
import json
import shlex
from pathlib import Path

from tactum.errors import UserError
from tactum.wire.boards import DEFAULT_BOARD, find_board
from tactum_fpga.commands.target import (
    DEFAULT_OUTPUT_DIRECTORY,
    add_target_arguments,
    load_target_rig,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `tactum flash` to `parser`."""
    add_target_arguments(parser)
    parser.add_argument(
        "--bitstream",
        type=Path,
        metavar="FILE",
        help=f"bitstream to write (default: the board's, in {DEFAULT_OUTPUT_DIRECTORY})",
    )
    parser.add_argument(
        "--volatile", action="store_true", help="load the FPGA until power-off; ECP5 boards only"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="check the bitstream and only print the command"
    )


def run(arguments: argparse.Namespace) -> int:
    """Check the bitstream against the board and rig, flash it unless `--dry-run`, and return 0."""
    from tactum.config.wiring import check_bitstream
    from tactum.wire.manifest import read_manifest
    from tactum_fpga.build import get_bitstream_path
    from tactum_fpga.flash import build_flash_command, run_flash_command

    rig = load_target_rig(arguments)
    board_name = rig.board if rig else arguments.board
    board = find_board(board_name or DEFAULT_BOARD)
    bitstream = arguments.bitstream or get_bitstream_path(board, DEFAULT_OUTPUT_DIRECTORY)
    manifest = read_manifest(bitstream)
    if manifest.board != board.name and (board_name or not arguments.bitstream):
        raise UserError(
            f"{bitstream}: the bitstream was built for the {manifest.board}, not the {board.name}.",
            hint="Run 'tactum build' for this board.",
        )
    if rig:
        check_bitstream(rig, bitstream)

    command = build_flash_command(find_board(manifest.board), bitstream, arguments.volatile)
    if not arguments.dry_run:
        run_flash_command(command)
    if arguments.json:
        report = {"board": manifest.board, "bitstream": str(bitstream), "command": command}
        print(json.dumps(report | {"flashed": not arguments.dry_run}, indent=2))
    elif arguments.dry_run:
        print(shlex.join(command))
    else:
        print(f"Loaded {bitstream} into the {manifest.board}.")
    return 0
