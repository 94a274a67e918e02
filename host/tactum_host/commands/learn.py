"""Learn a skill, a playable trajectory, from recorded demonstrations."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tactum.commands.reading_options import add_reading_arguments, parse_reading_options
from tactum.errors import UserError
from tactum.recording.options import parse_comma_list
from tactum_host.commands.outputs import is_same_path_as_any
from tactum_host.skill_learning import DEFAULT_METHOD, METHODS

if TYPE_CHECKING:
    from tactum_host.skill_learning.learning import LearningResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `tactum learn` to `parser`."""
    add = parser.add_argument
    add("demos", nargs="+", type=Path, metavar="DEMOS", help="recordings, or directories of them")
    add("-o", "--output", type=Path, required=True, metavar="SKILL", help="the file to write")
    add(
        "--method",
        choices=METHODS,
        default=DEFAULT_METHOD,
        help="the learning method (default: %(default)s)",
    )
    add(
        "--channels",
        type=parse_comma_list,
        metavar="A,B",
        help="the channels to learn (default: all)",
    )
    add(
        "--frame",
        choices=("auto", "world", "start", "goal"),
        default="auto",
        help="the skill's reference frame (default: where the demonstrations agree best)",
    )
    add("--keep-all", action="store_true", help="do not exclude outlier demonstrations")
    add("--json", action="store_true", help="report as JSON")
    add_reading_arguments(parser, labels=False)


def run(arguments: argparse.Namespace) -> int:
    """Learn and save the skill, print the report, and return the exit status."""
    from tactum.recording import read_recording
    from tactum.skills.file import save_skill
    from tactum_host.datasets import find_recordings
    from tactum_host.skill_learning.demonstrations import check_demonstration_count
    from tactum_host.skill_learning.learning import learn
    from tactum_host.terminal.progress import open_progress_bar

    paths, options = find_recordings(arguments.demos), parse_reading_options(arguments)
    check_demonstration_count(len(paths))
    if is_same_path_as_any(arguments.output, *paths):
        raise UserError(
            f"{arguments.output}: the output file is one of the demonstrations.",
            hint="Give -o another name.",
        )
    channels, recordings = arguments.channels, []
    if channels is not None and not 0 < len({name.lower() for name in channels}) == len(channels):
        raise UserError(
            f"--channels must list one or more distinct names, got {','.join(channels)!r}.",
            hint="Name each channel once.",
        )
    with open_progress_bar() as progress:
        for index, path in enumerate(paths):
            progress("reading", index, len(paths) + 1)
            recordings.append(read_recording(path, channels, labels=False, options=options))
            channels = recordings[0].channels
        progress("learning", len(paths), len(paths) + 1)
        result = learn(recordings, arguments.method, arguments.frame, arguments.keep_all)
    save_skill(arguments.output, result.skill)
    report = {"skill": str(arguments.output), **_build_report(result)}
    print(json.dumps(report, indent=2) if arguments.json else _format_report(report))
    return 0


def _build_report(result: "LearningResult") -> dict[str, Any]:
    """Return the JSON report, with each channel's RMS distance to the aligned demonstrations."""
    import numpy as np

    from tactum_host.skill_learning.alignment import compute_warp
    from tactum_host.skill_learning.demonstrations import interpolate_rows

    skill, scales = result.skill, result.demo_set.compute_scales()
    curve = skill.trace().samples
    errors = [
        interpolate_rows(rows, compute_warp(curve * scales, rows * scales)) - curve
        for rows in result.demo_set.trajectories
    ]
    distances = np.sqrt(np.mean(np.square(errors), axis=(0, 1))).tolist()
    return {
        "method": skill.method,
        "demonstrations": len(errors),
        "left_out": [{"file": file, "reason": reason} for file, reason in result.left_out],
        "frame": skill.frame,
        "turns": skill.turns,
        "duration_s": skill.duration_s,
        "channels": skill.channels,
        "unwrapped": dict(result.demo_set.periods),
        "rms_distance": dict(zip(skill.channels, distances, strict=True)),
        "figures": result.figures,
    }


def _format_report(report: dict[str, Any]) -> str:
    """Return `report` as the lines of text that the command prints."""
    figures = (f"{name.replace('_', ' ')} {value:.3g}" for name, value in report["figures"].items())
    distances = (f"{name} {value:.3g}" for name, value in report["rms_distance"].items())
    return "\n".join(
        [
            f"Skill     {report['skill']}: {report['duration_s']:.4g} s, "
            f"from {report['demonstrations']} of the demonstrations",
            f"Method    {', '.join([report['method'], *figures])}",
            f"Frame     {report['frame']}{', with its orientation' if report['turns'] else ''}",
            f"Distance  {', '.join(distances)} (RMS to those demonstrations, aligned)",
            *(
                f"Unwrapped {name}, with a period of {period:g}"
                for name, period in report["unwrapped"].items()
            ),
            *(f"Left out  {entry['file']}: {entry['reason']}" for entry in report["left_out"]),
        ]
    )
