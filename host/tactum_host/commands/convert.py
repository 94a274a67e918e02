"""Print any supported recording as plain CSV.

The time column is `t`, in seconds from 0. A wrench is fx,fy,fz,tx,ty,tz, in newtons and newton
metres.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tactum.commands.reading_options import add_reading_arguments, parse_reading_options
from tactum.errors import UserError
from tactum.recording.options import parse_comma_list
from tactum.units import conversion_factor, is_convertible, is_si_unit
from tactum_host.commands.outputs import is_same_path_as_any

if TYPE_CHECKING:
    from tactum.recording import Recording


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `tactum convert` to `parser`."""
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="CSV, a ROS bag or MCAP")
    add("-o", "--output", type=Path, metavar="CSV", help="output file (default: standard output)")
    add(
        "--channels",
        type=parse_comma_list,
        default=[],
        metavar="a,b",
        help="channels to keep (default: all)",
    )
    add("--units", action="store_true", help="name SI units in the header too, as in 'fx [N]'")
    add_reading_arguments(parser)


def _normalize_recording(
    recording: "Recording", keep_si_units: bool, keep_order: bool
) -> "Recording":
    """Return `recording` with its wrench in N and N*m, and its times starting at 0.

    The wrench channels move to the front unless `keep_order`. SI units become None, which omits
    them from the header, unless `keep_si_units`.
    """
    from tactum.recording.columns import FORCE_CHANNELS, TORQUE_CHANNELS
    from tactum.recording.logger import log_warning

    wrench_units = dict.fromkeys(FORCE_CHANNELS, "N") | dict.fromkeys(TORQUE_CHANNELS, "N*m")
    names = list(recording.channels)
    if not keep_order:
        names = list(dict.fromkeys([name for name in wrench_units if name in names] + names))
    columns = list(map(recording.channels.index, names))
    samples, units, converted = recording.samples[:, columns], [], []
    for index, name in enumerate(names):
        unit, si_unit = recording.units[columns[index]], wrench_units.get(name)
        if unit and si_unit and is_convertible(unit, si_unit):
            if not is_si_unit(unit):
                samples[:, index] *= conversion_factor(unit, si_unit)
                converted.append(f"{name} from {unit} to {si_unit}")
            unit = si_unit
        units.append(None if unit and is_si_unit(unit) and not keep_si_units else unit)
    if converted:
        log_warning(f"{recording.source}: converted {', '.join(converted)}.")
    times_s = (recording.times_s - recording.times_s[0]).round(9)
    return replace(
        recording, times_s=times_s, channels=tuple(names), units=tuple(units), samples=samples
    )


def run(arguments: argparse.Namespace) -> int:
    """Write the recording as CSV to --output or standard output, and return the exit status."""
    from tactum.recording import read_recording, write_recording
    from tactum.recording.writer import format_recording

    path, output = arguments.file, arguments.output
    requested = (name for name in arguments.channels if name.lower() not in ("t", "label"))
    channels = list(requested) or None  # time and labels are always kept
    if output is not None and is_same_path_as_any(output, path):
        raise UserError(
            f"{output}: the output would replace the input file.", hint="Choose another name."
        )
    recording = read_recording(path, channels, options=parse_reading_options(arguments))
    normalized = _normalize_recording(recording, arguments.units, keep_order=channels is not None)
    if output is None:
        sys.stdout.writelines(format_recording(normalized))
    else:
        write_recording(output, normalized)
    return 0
