"""Print the gesture at each sample of a recording, as CSV."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from tactum.backend_names import CPU_BACKEND, SIM_BACKEND, SPI_BACKEND
from tactum.commands.reading_options import add_reading_arguments, parse_reading_options

_CHUNK_ROWS = 8192


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the library, the recording, and the scoring and reading options to `parser`."""
    parser.add_argument("library", type=Path, metavar="LIB", help="written by 'tactum train'")
    parser.add_argument("file", type=Path, metavar="FILE", help="a recording; labels are ignored")
    parser.add_argument(
        "--backend",
        choices=(CPU_BACKEND, SIM_BACKEND, SPI_BACKEND),
        default=CPU_BACKEND,
        help="what computes the scores: this computer (default), the simulated core, or the FPGA",
    )
    parser.add_argument(
        "--no-reject",
        dest="reject",
        action="store_false",
        help="print the most likely gesture even if no gesture fits",
    )
    add_reading_arguments(parser, labels=False)


def run(arguments: argparse.Namespace) -> int:
    """Print the time, gesture and confidence of each sample of the recording as CSV."""
    from tactum.recognition.library import UNKNOWN, Library
    from tactum.recognition.recognizer import Recognizer
    from tactum.recording import read_recording
    from tactum.recording.text import format_cell

    library = Library.load(arguments.library)
    options = parse_reading_options(arguments)
    recording = read_recording(arguments.file, library.channels, labels=False, options=options)
    with ExitStack() as stack:
        core = None
        if arguments.backend != CPU_BACKEND:
            from tactum.link.backends import open_core

            core = stack.enter_context(open_core(arguments.backend))
        decisions = Recognizer(library, arguments.reject, core).replay_at_once(recording)
    gesture_cells = list(map(format_cell, (*library.gestures, UNKNOWN)))
    columns = recording.times_s, decisions.gestures, decisions.confidences
    print("t,gesture,confidence")
    for start in range(0, len(recording.times_s), _CHUNK_ROWS):
        chunks = (column[start : start + _CHUNK_ROWS].tolist() for column in columns)
        lines = [
            f"{time_s!r},{gesture_cells[gesture_index]},{confidence:.4f}\n"
            for time_s, gesture_index, confidence in zip(*chunks, strict=True)
        ]
        sys.stdout.write("".join(lines))
    return 0
