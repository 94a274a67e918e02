"""Reading and writing of skill files."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from tactum.arrays import Floats
from tactum.skills.dmp import MIN_WEIGHTS, Primitive
from tactum.skills.retiming import MAX_POINTS
from tactum.skills.skill import FRAMES, Skill
from tactum.system.files import write_atomically
from tactum.system.json_document import ChannelEntry, DocumentFormat
from tactum.system.validation import Text, convert_value

_SKILL_FORMAT = DocumentFormat("skill", version=1, command="learn")
MAX_ROWS, MAX_CHANNELS = 10_000, 64
DURATION_RANGE_S = (1e-6, 1e9)


class _SkillHeader(TypedDict):
    """Keys and types of a skill file, except for the trajectory, which has three forms."""

    method: Text
    frame: Any
    turns: bool
    still: tuple[Text, ...]
    periods: dict[str, float]
    duration_s: float
    channels: list[ChannelEntry]


class _PrimitiveEntry(TypedDict):
    """Keys and types of the "primitive" entry, which holds a dynamic movement primitive."""

    weights: list[list[float]]
    start: list[float]
    goal: list[float]
    stretch_per_unit: list[float]
    start_velocity: list[float]


def save_skill(path: str | Path, skill: Skill) -> None:
    """Write `skill` to `path` atomically."""
    write_atomically(Path(path), format_skill(skill))


def format_skill(skill: Skill) -> str:
    """Return the text of the skill file for `skill`."""
    channels = zip(skill.channels, skill.units, strict=True)
    entries: dict[str, Any] = {
        "method": skill.method,
        "frame": skill.frame,
        "turns": skill.turns,
        "still": list(skill.still),
        "periods": dict(skill.periods),
        "duration_s": skill.duration_s,
        "channels": [{"name": name, "unit": unit} for name, unit in channels],
    }
    if isinstance(skill.shape, Primitive):
        entries["primitive"] = {key: array.tolist() for key, array in asdict(skill.shape).items()}
    else:
        # A separate key, so that older versions reject the file instead of retiming it.
        entries["paced_points" if skill.paced else "points"] = skill.shape.tolist()
    return _SKILL_FORMAT.format_document(entries)


def load_skill(path: str | Path) -> Skill:
    """Read the skill file at `path`. Raise a `UserError` if it is unreadable or invalid."""
    return _SKILL_FORMAT.read_document(Path(path), _build_skill)


def _parse_table(rows: Any, name: str, min_rows: int, channel_count: int) -> Floats:
    """Convert nested lists to an array of shape (`min_rows` to `MAX_ROWS`, `channel_count`).

    Raises:
        ValueError: The shape or a value is invalid. The message calls the table `name`.
    """
    table = np.array(convert_value(rows, list[list[float]], name), dtype=np.float64)
    if table.shape[1:] != (channel_count,) or not min_rows <= len(table) <= MAX_ROWS:
        raise ValueError(
            f"{name} should be {min_rows} to {MAX_ROWS} rows of {channel_count} numbers, "
            f"got shape {table.shape}"
        )
    if not (np.abs(table) < 1e30).all():
        raise ValueError(f"{name} should be finite and below 1e30 in magnitude")
    return table


def _build_skill(document: Any) -> Skill:
    """Return the skill in a parsed skill file; raise `ValueError` or `KeyError` if invalid."""
    header: _SkillHeader = convert_value(document, _SkillHeader)
    channels = tuple(channel["name"] for channel in header["channels"])
    if not 0 < len(set(channels)) == len(channels) <= MAX_CHANNELS:
        raise ValueError(f"there should be 1 to {MAX_CHANNELS} channels, each named once")
    shape: Floats | Primitive
    if paced := "paced_points" in document:
        shape = _parse_table(document["paced_points"], "paced_points", 2, len(channels))
        if len(shape) > MAX_POINTS:
            raise ValueError(f"paced_points should be at most {MAX_POINTS} rows, got {len(shape)}")
    elif (entry := document.get("primitive")) is None:
        shape = _parse_table(document["points"], "points", 2, len(channels))
    else:
        entry = convert_value(entry, _PrimitiveEntry, "primitive")
        rows = [entry[key] for key in ("start", "goal", "stretch_per_unit", "start_velocity")]
        weights = _parse_table(entry["weights"], "weights", MIN_WEIGHTS, len(channels))
        shape = Primitive(
            weights, *_parse_table(rows, "the primitive's ends", len(rows), len(channels))
        )
    skill = Skill(
        method=header["method"],
        channels=channels,
        units=tuple(channel["unit"] for channel in header["channels"]),
        duration_s=header["duration_s"],
        shape=shape,
        frame=header["frame"],
        turns=header["turns"],
        still=header["still"],
        periods=header["periods"],
        paced=paced,
    )
    if not all(
        name in channels and 1e-12 < period < 1e12 for name, period in skill.periods.items()
    ):
        raise ValueError("periods should give some of the channels a positive number")
    if not set(skill.still) <= set(channels):
        raise ValueError("still should list some of the channels")
    if skill.frame not in FRAMES:
        raise ValueError(f"frame should be one of {', '.join(FRAMES)}, got {skill.frame!r:.80}")
    if not DURATION_RANGE_S[0] <= skill.duration_s <= DURATION_RANGE_S[1]:
        raise ValueError(f"duration_s should be from 1e-6 to 1e9, got {skill.duration_s:g}")
    if skill.turns is not False and not (skill.turns is True and skill.layout.has_pose):
        raise ValueError("turns should be false, or true with a position and a quaternion")
    return skill
