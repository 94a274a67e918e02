"""Loading a bitstream into a board with openFPGALoader."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tactum.errors import RigError, UserError
from tactum.wire.boards import Board
from tactum_fpga.families import FAMILIES

LOADER = "openFPGALoader"
# On an iCE40, openFPGALoader reports a failed write or start-up only in its output, and exits 0.
_FAILURE_PATTERN = re.compile(r"Verification failed|Failed to read flash|FAIL\b")


def build_flash_command(board: Board, bitstream: Path, volatile: bool) -> list[str]:
    """Return the openFPGALoader command that writes `bitstream` to the board's flash.

    With `volatile`, the command loads only the FPGA's SRAM.

    Raises:
        UserError: The board does not support `volatile`, or the loader is not installed.
    """
    if volatile and not FAMILIES[board.family].loads_without_flash:
        raise UserError(
            f"the {board.name} can only be loaded through its flash.", hint="Omit --volatile."
        )
    loader = shutil.which(os.environ.get("OPENFPGALOADER", LOADER))
    if loader is None:
        raise UserError(
            f"{LOADER} was not found.",
            hint="Install it ('sudo apt install openfpgaloader'), or set OPENFPGALOADER to its "
            "path.",
        )
    target = ["--write-sram"] if volatile else ["--write-flash", "--verify"]
    return [loader, *board.loader_options, *target, str(bitstream.absolute())]


def run_flash_command(command: list[str]) -> None:
    """Run the loader's `command`, and copy its output, which is all progress, to standard error.

    Raises:
        UserError: The loader cannot be started.
        RigError: The loader exits with an error, or prints a failure.
    """
    try:
        loader = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        raise UserError(
            f"{command[0]}: cannot run the loader ({error.strerror}).",
            hint=f"Install {LOADER} again.",
        ) from error
    output = ""
    with loader:
        assert loader.stdout is not None
        while chunk := os.read(loader.stdout.fileno(), 4096).decode(errors="replace"):
            print(chunk, end="", file=sys.stderr, flush=True)
            output += chunk
    if loader.returncode:
        raise RigError(
            f"{LOADER} failed with status {loader.returncode}.",
            hint="Check that the board is on a USB data cable, that no other FTDI device is "
            f"connected, and that {LOADER}'s udev rules give you access.",
        )
    if failure := _FAILURE_PATTERN.search(output):
        raise RigError(
            f"{LOADER} printed '{failure[0]}', so the board may not hold this bitstream.",
            hint="Leave motor power off, check the USB cable, and flash the board again.",
        )
