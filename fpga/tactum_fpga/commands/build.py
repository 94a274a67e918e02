"""Build the core's bitstream for a rig or a board, and print its wiring.

With no RIG, build the board's default core, which works for every rig that assigns no pins.
Drivers, gains and libraries are loaded over SPI, so changing them needs no new bitstream.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from tactum.wire.boards import DEFAULT_BOARD, find_board
from tactum_fpga.commands.target import (
    DEFAULT_OUTPUT_DIRECTORY,
    add_target_arguments,
    load_target_rig,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `tactum build` to `parser`."""
    add_target_arguments(parser)
    parser.add_argument(
        "--out",
        type=Path,
        default=DEFAULT_OUTPUT_DIRECTORY,
        metavar="DIR",
        help="output directory (default: %(default)s)",
    )
    parser.add_argument("--dry-run", action="store_true", help="only print the wiring")


def run(arguments: argparse.Namespace) -> int:
    """Build the bitstream unless `--dry-run` is given, print the report, and return 0."""
    from tactum.config.wiring import build_rig_pinout
    from tactum.wire.pinout import build_default_pinout
    from tactum_fpga.wiring_table import build_wiring_rows, format_wiring

    rig = load_target_rig(arguments)
    board = find_board(rig.board if rig else arguments.board or DEFAULT_BOARD)
    pinout = build_rig_pinout(rig) if rig else build_default_pinout(board)
    rows = build_wiring_rows(pinout, rig)
    report: dict[str, object] = {"board": board.name}
    summary = ""
    if not arguments.dry_run:
        from tactum_fpga.build import build_bitstream

        result = build_bitstream(pinout, arguments.out, lambda text: print(text, file=sys.stderr))
        report = asdict(result)
        summary = (
            f"Bitstream  {result.bitstream}\n"
            f"Clock      {result.clock_mhz:g} MHz, timed up to {result.fmax_mhz:g} MHz\n"
            f"Logic      {result.logic_used:.0%} used\n"
            f"Axes       {result.axes}, at {result.servo_hz:g} Hz\n\n"
        )
    if arguments.json:
        wiring = {row.signal: {"pin": row.pin, "goes_to": row.goes_to} for row in rows}
        print(json.dumps(report | {"wiring": wiring}, indent=2))
    else:
        print(summary + format_wiring(rows))
    return 0
