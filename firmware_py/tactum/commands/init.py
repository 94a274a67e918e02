"""Write a commented rig file to start from.

The file runs on the simulator as written, with a simulated sensor. An existing file is never
replaced.
"""

import argparse
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tactum.config.template import (
    MAX_FORCE_N,
    MOTOR_DESCRIPTIONS,
    NONE,
    SENSOR_TEMPLATES,
    LibrarySettings,
    render_rig_template,
)
from tactum.errors import UserError
from tactum.recording.options import parse_comma_list
from tactum.system.files import write_atomically
from tactum.wire.boards import BOARDS, DEFAULT_BOARD

if TYPE_CHECKING:
    from tactum.recognition.library import Library


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the output path and the hardware and library options to `parser`."""
    add = parser.add_argument
    add(
        "rig",
        type=Path,
        nargs="?",
        default=Path("rig.toml"),
        metavar="RIG",
        help="the file to create (default: %(default)s)",
    )
    add("--board", choices=BOARDS, default=DEFAULT_BOARD, help="default: %(default)s")
    add("--sensor", choices=[*SENSOR_TEMPLATES, NONE], default=NONE, help="default: %(default)s")
    add("--address", default="", help="the sensor's address; required for ati_netft")
    add(
        "--motor",
        choices=[*MOTOR_DESCRIPTIONS, NONE],
        default="pwm_dir",
        help="default: %(default)s",
    )
    add("--axes", type=parse_comma_list, metavar="A,B", help="the axis names (default: x)")
    add("--library", type=Path, metavar="LIB", help="a library whose gestures guide the axes")
    add("--replay", type=Path, metavar="FILE", help="a recording to use as the simulated sensor")


def run(arguments: argparse.Namespace) -> int:
    """Validate the options, write a new rig file, and print the next step and any warnings."""
    if (arguments.sensor == "ati_netft") != bool(arguments.address):
        raise UserError(
            "--sensor ati_netft and its --address go together.", hint="Give both or neither."
        )
    if arguments.address:
        from tactum.sensors.ati_netft import check_address

        check_address(arguments.address, "--address")
    if arguments.motor == NONE and (arguments.axes or arguments.sensor == NONE):
        raise UserError(
            "--motor none is for a sensor alone.", hint="Give --sensor, and omit --axes."
        )
    axes = [] if arguments.motor == NONE else arguments.axes or ["x"]
    for name in axes:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or axes.count(name) > 1:
            raise UserError(
                f"--axes has an invalid or repeated name, {name!r}.",
                hint="Give each axis a different word in lower case.",
            )
    if len(axes) > (max_axes := BOARDS[arguments.board].axes):
        raise UserError(
            f"the {arguments.board} has {max_axes} axes, and --axes names {len(axes)}.",
            hint="Name fewer axes, or another --board.",
        )
    uses_library = arguments.library or arguments.replay
    library_settings, warnings = (
        _build_library_settings(arguments, axes) if uses_library else (None, [])
    )
    text = render_rig_template(
        arguments.board,
        arguments.sensor,
        arguments.motor,
        axes,
        arguments.address,
        library_settings,
    )
    _prepare_new_path(arguments.rig)
    write_atomically(arguments.rig, text)
    next_step = "Try it: tactum run" if arguments.replay else "Edit it, and then: tactum doctor"
    print(f"Wrote {arguments.rig}. {next_step} {arguments.rig}", *warnings, sep="\n")
    return 0


def _build_library_settings(
    arguments: argparse.Namespace, axes: list[str]
) -> tuple[LibrarySettings, list[str]]:
    """Load --library, and return the template's settings for it and warnings for the user.

    An axis `x` is guided by the library's output `x_rate` or `vx`.
    """
    from tactum.recognition.library import Library

    if not arguments.library or arguments.sensor == NONE:
        raise UserError(
            "--library needs a --sensor, and --replay needs both.", hint="Add what is missing."
        )
    if arguments.replay and not arguments.replay.exists():
        raise UserError(f"{arguments.replay}: there is no such recording.", hint="Check the path.")
    library, rig_directory = Library.load(arguments.library), arguments.rig.parent.resolve()
    axis_outputs = {
        axis: output
        for axis in axes
        for output in library.outputs
        if output.lower() in (f"{axis}_rate", f"v{axis}")
    }
    settings = LibrarySettings(
        os.path.relpath(arguments.library.resolve(), rig_directory),
        [gesture for gesture in library.gestures if gesture not in library.background],
        axis_outputs,
        arguments.replay and os.path.relpath(arguments.replay.resolve(), rig_directory),
    )
    return settings, list(_generate_warnings(library, axes, axis_outputs))


def _generate_warnings(
    library: "Library", axes: list[str], axis_outputs: dict[str, str]
) -> Iterator[str]:
    """Yield warnings for unguided axes, unitless outputs, and forces over `MAX_FORCE_N`."""
    from tactum.sensors.calibration import FORCE_CHANNELS
    from tactum.sensors.force_limit import find_load_columns

    if unguided_axes := [name for name in axes if name not in axis_outputs]:
        outputs = ",".join(f"{name}_rate" for name in unguided_axes)
        names = ", ".join(unguided_axes)
        yield f"No gesture guides {names}. For that, train with --guide {outputs}."
    units = dict(zip(library.outputs, library.output_units, strict=True))
    if unitless_outputs := [output for output in axis_outputs.values() if not units[output]]:
        names = ", ".join(unitless_outputs)
        yield f"With no unit, {names} will be taken as mm/s. For m/s, add gain = 1000."
    force_columns = find_load_columns("N", FORCE_CHANNELS, library.channels, library.units)
    peaks_n = [
        max(-library.low[column], library.high[column]) * factor for column, factor in force_columns
    ]
    if (peak_force_n := max(peaks_n, default=0)) > MAX_FORCE_N:
        yield (
            f"The training forces reach {peak_force_n:.0f} N, and the motors will stop at "
            f"{MAX_FORCE_N} N. If more is safe, raise sensor.max_force_n."
        )


def _prepare_new_path(path: Path) -> None:
    """Create the directory of `path`, and raise a `UserError` if that fails or `path` exists."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):
            raise UserError(f"{path}: it exists already.", hint="Name a new file.")
    except FileExistsError as error:
        raise UserError(f"{error.filename}: it exists already.", hint="Name a new file.") from error
    except OSError as error:
        raise UserError(
            f"{path}: cannot create the file ({error.strerror}).", hint="Choose another path."
        ) from error
