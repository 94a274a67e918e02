"""Plan a jerk-limited move, and print or plot it. Nothing moves.

Use any units, with time in seconds. Give one number for all axes, or one per axis with commas.
"""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tactum.errors import UserError

if TYPE_CHECKING:
    from tactum.motion.planner import Move

_COLUMNS = ("start", "length", "position", "velocity", "acceleration", "jerk")


def _parse_numbers(text: str) -> float | list[float]:
    """Parse comma-separated numbers into a list, or into a float if there is only one."""
    try:
        numbers = [float(item) for item in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number or a list like 1,2.5") from None
    return numbers if len(numbers) > 1 else numbers[0]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the target, initial state, limit and output options to `parser`."""
    goal = parser.add_mutually_exclusive_group(required=True)
    goal.add_argument("--target", type=_parse_numbers, metavar="X", help="the position to stop at")
    goal.add_argument(
        "--target-velocity", type=_parse_numbers, metavar="V", help="the velocity to reach"
    )
    for name, metavar in (("position", "X"), ("velocity", "V"), ("acceleration", "A")):
        parser.add_argument(
            f"--{name}",
            type=_parse_numbers,
            default=0.0,
            metavar=metavar,
            help=f"initial {name} (default: 0)",
        )
    parser.add_argument(
        "--vmax", type=_parse_numbers, required=True, metavar="V", help="speed limit"
    )
    parser.add_argument(
        "--amax", type=_parse_numbers, required=True, metavar="A", help="acceleration limit"
    )
    parser.add_argument(
        "--jmax", type=_parse_numbers, required=True, metavar="J", help="jerk limit"
    )
    parser.add_argument(
        "--trapezoid", action="store_true", help="compare with the same move without a jerk limit"
    )
    parser.add_argument(
        "--no-straight",
        dest="straight",
        action="store_false",
        help="allow a curved path if it is faster",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="write a .png, .svg or .pdf")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    """Plan the move, print its phases, and save a plot if --plot is set."""
    move, trapezoid = _plan_moves(arguments)
    if arguments.plot is not None:
        from tactum.commands.move_plot import save_move_plot

        save_move_plot(arguments.plot, move, trapezoid)
    report = _build_report(move)
    if trapezoid is not None:
        report["trapezoid"] = _build_report(trapezoid)
    print(json.dumps(report, indent=2) if arguments.json else _format_report(report))
    return 0


def _plan_moves(arguments: argparse.Namespace) -> tuple["Move", "Move | None"]:
    """Return the jerk-limited move, and the trapezoidal one if --trapezoid is set, else None."""
    from tactum.motion.planner import plan_move, plan_trapezoid, plan_velocity

    common_names = ("position", "velocity", "vmax", "amax", "straight")
    common_options = {name: getattr(arguments, name) for name in common_names}
    jerk_options = {"jmax": arguments.jmax, "acceleration": arguments.acceleration}
    if arguments.target is None:
        if arguments.trapezoid:
            raise UserError(
                "--trapezoid compares moves to a position.", hint="Use it with --target."
            )
        move = plan_velocity(target=arguments.target_velocity, **common_options, **jerk_options)
        return move, None
    move = plan_move(target=arguments.target, **common_options, **jerk_options)
    if not arguments.trapezoid:
        return move, None
    # One value per axis, even if only --jmax had several.
    common_options["position"] = move.at(0)[0]
    return move, plan_trapezoid(target=arguments.target, **common_options)


def _build_report(move: "Move") -> dict[str, Any]:
    """Return the duration of `move` and each axis's phases and final state, for JSON output."""
    axes = [
        {
            "phases": [phase._asdict() for phase in move.phases(axis)],
            "end": {"position": position, "velocity": velocity},
        }
        for axis, (position, velocity, _) in enumerate(zip(*move.at(move.duration), strict=True))
    ]
    return {"duration": move.duration, "axes": axes}


def _format_report(report: dict[str, Any]) -> str:
    """Format a planned move's `report` as its duration and a table of motion phases per axis."""
    lines = [f"duration {report['duration']:.6g} s"]
    if "trapezoid" in report:
        lines[0] += f", or {report['trapezoid']['duration']:.6g} s as a trapezoid"
    for index, axis in enumerate(report["axes"]):
        lines += ["", f"axis {index}", "".join(f"{name:>14}" for name in _COLUMNS)]
        end = {"start": report["duration"], "acceleration": 0.0, **axis["end"]}
        for row in (*axis["phases"], end):
            cells = (f"{row[name] + 0.0:.6g}" if name in row else "-" for name in _COLUMNS)
            lines.append("".join(f"{cell:>14}" for cell in cells))
    return "\n".join(lines)
