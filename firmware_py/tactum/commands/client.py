"""Options, requests and status output shared by the commands that control a running rig."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from tactum.backend_names import SIM_BACKEND
from tactum.ipc.command_socket import get_default_socket_path, send_request

if TYPE_CHECKING:  # defining the types would slow every client command
    from tactum.ipc.status import Status, StepsStatus


def add_client_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the --socket and --json options to `parser`."""
    parser.add_argument(
        "--socket",
        type=Path,
        default=get_default_socket_path(),
        metavar="PATH",
        help="the rig's Unix socket (default: $TACTUM_SOCKET, or else %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="report as JSON")


def run_rig_command(arguments: argparse.Namespace, command: str, **parameters: object) -> int:
    """Send `command` to the rig, wait for its reply, print the status, and return exit code 0."""
    status = send_request(arguments.socket, {"command": command, **parameters})
    print(json.dumps(status, indent=2) if arguments.json else format_status(status))
    return 0


def _format_step_progress(steps: "StepsStatus") -> str:
    """Return the count of completed steps, followed by the sequencer's state."""
    progress, step = f"{steps['done']} of {steps['total']} done", steps["name"] or steps["action"]
    return progress + {
        "waiting": "; 'tactum go' starts them",
        "running": f"; now: {step}",
        "paused": f"; paused in: {step} ({steps['reason']})",
        "timed_out": f"; timed out in: {step}",
    }.get(steps["state"], "")


def format_status(status: "Status") -> str:
    """Format a rig's status as the multi-line text that `tactum status` prints."""
    lines = [f"State    {status['state']}"]
    if status["gesture"] is not None:
        ignored_suffix = "" if status["obeys_gestures"] else " (not acted on)"
        lines.append(f"Gesture  {status['gesture']}{ignored_suffix}")
    if steps := status.get("steps"):
        lines.append(f"Steps    {_format_step_progress(steps)}")
    for name, value in status.get("feedback", {}).items():
        lines.append(f"Feedback {name} {value:.3g}")
    if status["sensor_problem"]:
        lines.append(f"Sensor   {status['sensor_problem']}")
    for fault in status["faults"]:
        axes_suffix = f" on {', '.join(fault['axes'])}" if fault["axes"] else ""
        lines.append(f"Fault    {fault['name']}{axes_suffix}: {fault['meaning']}")
    for name, axis in status["axes"].items():
        notes = [axis["mode"], "homed" if axis["homed"] else "not homed"]
        notes += ["on its switch"] if axis["on_switch"] else []
        if count := axis["illegal_transitions"]:
            notes.append(f"{count} illegal encoder transitions")
        lines.append(f"{name:<8} {axis['position']:.6g} {axis['unit']} ({', '.join(notes)})")
    loop = status["loop"]
    simulated_suffix = ", simulated" if status["backend"] == SIM_BACKEND else ""
    lines.append(
        f"Loop     {status['time_s']:.1f} s at {loop['rate_hz']:g} Hz{simulated_suffix}; "
        f"{loop['overruns']} overruns, {loop['worst_latency_us']} us late at worst"
    )
    return "\n".join(lines)
