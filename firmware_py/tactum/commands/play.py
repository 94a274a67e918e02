"""Play a skill on a running rig, or print its trajectory. Ctrl-C stops the axes."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tactum.commands.client import add_client_arguments, run_rig_command
from tactum.errors import UserError
from tactum.ipc.command_socket import send_request
from tactum.recording.options import parse_comma_list

if TYPE_CHECKING:
    from tactum.skills.skill import Skill


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the skill file and the playback and client options to `parser`."""
    add = parser.add_argument
    add("skill", type=Path, metavar="SKILL", help="a file from 'tactum learn'")
    add("--dry-run", action="store_true", help="print the trajectory as CSV; needs no rig")
    for endpoint in "goal", "start":
        help_text = f"override the {endpoint}: a value per channel, or named values such as x=1,z=2"
        add(f"--{endpoint}", type=parse_comma_list, metavar="A,B", help=help_text)
    add(
        "--speed",
        type=float,
        default=1.0,
        metavar="FACTOR",
        help="multiple of the demonstrated speed (default: 1)",
    )
    add(
        "--axes",
        type=parse_comma_list,
        default=[],
        metavar="AXIS=CHANNEL",
        help="map axes to channels whose names differ",
    )
    add("--steer", action="store_true", help="redirect the skill that is playing to --goal")
    add_client_arguments(parser)


def _parse_channel_values(
    flag: str, items: list[str] | None, channels: Sequence[str]
) -> dict[str, float]:
    """Parse the items of the option `flag` into a map from channel name to value.

    `items` is one number per channel, or NAME=NUMBER pairs for some channels. None gives {}.
    """
    from tactum.recording.channels import find_channels

    if items is None:
        return {}
    if items and all("=" in item for item in items):
        names, _, items = map(list, zip(*(item.rpartition("=") for item in items), strict=True))
        channels = [channels[column] for column in find_channels(channels, names, flag)]
    hint = f"Give a number for each of {', '.join(channels)}, or name some: {channels[0]}=1."
    if len(items) != len(set(channels)):
        raise UserError(f"{flag} has {len(items)} values.", hint=hint)
    try:
        return dict(zip(channels, map(float, items), strict=True))
    except ValueError as error:
        raise UserError(f"{flag} must be numbers, got {','.join(items)}.", hint=hint) from error


def run(arguments: argparse.Namespace) -> int:
    """Play or steer the skill on the rig, or print its trajectory if --dry-run is set."""
    from tactum.recording.writer import format_recording
    from tactum.skills.file import load_skill

    skill = load_skill(arguments.skill)
    start = _parse_channel_values("--start", arguments.start, skill.channels)
    goal = _parse_channel_values("--goal", arguments.goal, skill.channels)
    if arguments.steer and (arguments.dry_run or start or not goal):
        raise UserError(
            "--steer changes the goal of a rig in motion.", hint="Give it only a --goal."
        )
    if not arguments.dry_run:
        return _play_on_rig(arguments, skill, start, goal)
    trace = skill.trace(start, goal, arguments.speed)
    if arguments.json:
        columns = dict(zip(trace.channels, trace.samples.T.tolist(), strict=True))
        print(json.dumps({"t": trace.times_s.tolist(), **columns}))
    else:
        sys.stdout.writelines(format_recording(trace))
    return 0


def _get_setpoints(axes: Mapping[str, Any]) -> dict[str, float]:
    """Return each axis's set-point by name, from the "axes" table of a status."""
    return {name: axis["setpoint"] for name, axis in axes.items()}


def _play_on_rig(
    arguments: argparse.Namespace, skill: "Skill", start: dict[str, float], goal: dict[str, float]
) -> int:
    """Map the skill's channels to the rig's axes, send it or a new goal, and return exit code 0.

    If a start-relative skill needs the current position as its start, the axes are stopped first.
    """
    import numpy as np

    from tactum.skills.axis_trajectory import ChannelAxisMap, extract_axis_limits

    axis_channels = dict(pair.partition("=")[::2] for pair in arguments.axes)
    if len(axis_channels) < len(arguments.axes) or not all(axis_channels.values()):
        raise UserError(
            f"--axes takes pairs such as slide=x, got {','.join(arguments.axes)}.",
            hint="Name each axis once.",
        )
    axes = send_request(arguments.socket, {"command": "status"}).get("axes", {})
    channel_map = ChannelAxisMap(
        skill, {name: extract_axis_limits(axis) for name, axis in axes.items()}, axis_channels
    )
    if unmapped_channels := [name for name in skill.channels if name not in channel_map.channels]:
        print(f"No axis plays {', '.join(unmapped_channels)}.", file=sys.stderr)
    if arguments.steer:
        reference = dict(zip(skill.channels, skill.ends[1], strict=True))
        if skill.frame == "start":  # The skill's own goal is relative to an unknown start.
            reference |= channel_map.convert_to_channels(_get_setpoints(axes))
        goal = skill.unwrap_values(goal, np.array(list(reference.values())))
        return run_rig_command(arguments, "steer", targets=channel_map.convert_to_axes(goal))
    if skill.frame == "start" and (start or goal) and set(channel_map.channels) - set(start):
        skill.trace(start, goal, arguments.speed)  # Validate the arguments before stopping the rig.
        # Unlike 'stop', playing a standstill leaves gesture control enabled.
        request = {"command": "play", **channel_map.build_stop_trajectory().encode_request()}
        stopped_axes = send_request(arguments.socket, request)["axes"]
        start = channel_map.convert_to_channels(_get_setpoints(stopped_axes)) | start
    trajectory = channel_map.build_trajectory(start, goal, arguments.speed)
    return run_rig_command(arguments, "play", **trajectory.encode_request())
