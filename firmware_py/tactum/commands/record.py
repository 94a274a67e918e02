"""Record a demonstration: the rig's sensor and axes, on one clock.

Move the rig by hand, or with 'tactum jog' from another terminal. Number keys select the label, 0 or
space clears it, and q or Ctrl-C ends the recording.
"""

import argparse
import json
import sys
from pathlib import Path

from tactum.commands.rig_options import add_rig_arguments, install_stop_handlers
from tactum.errors import RigError, UserError
from tactum.recording.options import parse_comma_list


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the rig options and the output, label, --lead and duration options to `parser`."""
    add_rig_arguments(parser)
    add = parser.add_argument
    add("-o", "--out", type=Path, required=True, metavar="FILE", help="the CSV file to create")
    add(
        "--labels",
        type=parse_comma_list,
        default=[],
        metavar="A,B",
        help="labels for keys 1, 2, ...",
    )
    add("--lead", action="store_true", help="move the axes in response to the measured force")
    add("--for", dest="duration_s", type=float, metavar="SECONDS", help="stop after this time")


def run(arguments: argparse.Namespace) -> int:
    """Record until stopped and print a summary. Raise `RigError` if the rig failed."""
    from tactum.behaviors.record.labels import open_keyboard
    from tactum.runtime.record import record_rig

    if arguments.duration_s is not None and not arguments.duration_s > 0:
        raise UserError(
            f"--for is {arguments.duration_s:g}.", hint="Give a positive number of seconds."
        )
    keys = [f"{key} {name}" for key, name in enumerate(arguments.labels, start=1)]
    print("Keys:", ", ".join([*keys, *["0 no label"] * bool(keys), "q ends"]), file=sys.stderr)
    with open_keyboard() as read_keys:
        summary = record_rig(
            arguments.rig,
            arguments.out,
            arguments.backend,
            arguments.labels,
            arguments.lead,
            arguments.arm,
            arguments.duration_s,
            arguments.socket,
            read_keys,
            install_stop_handlers(),
        )
    text = f"Wrote {summary['rows']} samples to {arguments.out}"
    print(json.dumps(summary, indent=2) if arguments.json else text)
    if summary["failures"]:
        raise RigError(summary["failures"][0])
    return 0
