"""Run a rig: recognize gestures, compute guidance, and move its motors.

The run ends after the last step or at the end of a replayed recording, and otherwise on Ctrl-C.
Meanwhile 'tactum arm', 'home', 'jog', 'move', 'go', 'stop', 'reset' and 'status' control it from
another terminal. The cpu back end has no motors, and outputs the guidance as JSON lines.
"""

import argparse
import json
import sys
from pathlib import Path

from tactum.backend_names import CPU_BACKEND
from tactum.commands.client import format_status
from tactum.commands.rig_options import add_rig_arguments, install_stop_handlers
from tactum.errors import RigError
from tactum.system.files import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the rig options, --log and --once-per-boot to `parser`."""
    add_rig_arguments(parser)
    parser.add_argument("--log", type=Path, metavar="FILE", help="write an MCAP log")
    parser.add_argument(
        "--once-per-boot",
        type=Path,
        metavar="FILE",
        help="honor the rig file's start.arm only if FILE does not exist, and then create FILE",
    )


def run(arguments: argparse.Namespace) -> int:
    """Run the rig until it ends and print its final status. Raise `RigError` if it failed."""
    from tactum.runtime.run import run_rig

    arm = arguments.arm or None
    if (marker_path := arguments.once_per_boot) and marker_path.exists():
        arm = arguments.arm
    elif marker_path:
        write_atomically(marker_path, "")
    summary = run_rig(
        arguments.rig,
        arguments.backend,
        arguments.log,
        arguments.socket,
        arm,
        should_stop=install_stop_handlers(),
    )
    # On the cpu back end, standard output carries the guidance stream.
    output_stream = sys.stderr if summary["backend"] == CPU_BACKEND else sys.stdout
    print(
        json.dumps(summary, indent=2) if arguments.json else format_status(summary),
        file=output_stream,
    )
    if summary["failures"]:
        raise RigError(summary["failures"][0])
    return 0
