"""Translate a file's column titles to Tactum's channel names, and select columns by name.

The entry points under `tactum.dialects` translate other programs' names. Each takes the columns,
the sensor names that the user selected and an error context, and returns the columns in the same
order.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tactum.errors import UserError
from tactum.plugins import list_plugin_names, load_plugin
from tactum.recording.channels import normalize_name
from tactum.recording.logger import log_warning
from tactum.recording.options import ReadingOptions
from tactum.recording.text import FULL_WIDTH_TO_ASCII, unescape_formula

FORCE_CHANNELS, TORQUE_CHANNELS = ("fx", "fy", "fz"), ("tx", "ty", "tz")
_STANDARD_NAME = re.compile(r"[ftavwq]?[xyz]|qw|roll|pitch|yaw|")
_NAME_AND_UNIT = re.compile(r"(.+?)[\[(]([^\[\]()]*)[\])]")
_MAX_LISTED_NAMES = 30


@dataclass(frozen=True)
class Column:
    """A column of a recording file: its original title, its channel name and its unit."""

    title: str  # as spelled in the file, without the unit
    name: str  # lower case; "" for time, label and metadata columns
    unit: str | None = None
    first_value: float | None = None  # None if the first rows hold no number
    sensor: str = ""  # set if several sensors measure this quantity; `name` is then like `left_fx`

    @classmethod
    def from_title(cls, cell: str) -> "Column":
        """Parse a header cell such as `Fx [N]` or `Fx (N)` into a column."""
        text = unescape_formula(cell.translate(FULL_WIDTH_TO_ASCII).strip())
        title, unit = text.lstrip("#%").strip(), None
        if match := _NAME_AND_UNIT.fullmatch(title):
            title, unit = match[1].strip(), match[2].strip() or None
        return cls(title, normalize_name(title), unit)

    @property
    def is_channel(self) -> bool:
        """Whether the column is named, and has a number in its first rows or a standard name.

        A standard name such as fx counts even without numbers, so that invalid cells are reported.
        """
        is_standard = _STANDARD_NAME.fullmatch(self.name.removeprefix(f"{self.sensor}_"))
        return bool(self.name and (self.first_value is not None or is_standard))

    def is_titled(self, text: str) -> bool:
        """Return whether `text`, without any unit, equals the title after normalization."""
        return normalize_name(self.title) == Column.from_title(text).name


Dialect = Callable[[Sequence[Column], Sequence[str], str], list[Column]]


@cache
def _load_dialects() -> list[Dialect]:
    """Load, once, the plug-in functions that rename other tools' columns to standard names.

    They are registered under the `tactum.dialects` entry-point group.
    """
    return [load_plugin("dialects", name) for name in list_plugin_names("dialects")]


def format_name_list(names: Sequence[str]) -> str:
    """Join `names` with commas for a message, replacing those after the 30th with a count."""
    suffix = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + suffix


def _find_column_indices(columns: Sequence[Column], name: str) -> list[int]:
    """Return the indices of the columns with channel name `name`, or else with that title."""
    key = normalize_name(name)
    name_matches = [index for index, column in enumerate(columns) if key and column.name == key]
    return name_matches or [index for index, column in enumerate(columns) if column.is_titled(name)]


def _build_missing_channel_error(
    columns: Sequence[Column], names: Sequence[str], error_context: str
) -> UserError:
    """Return the error for `names` that match no column.

    If several sensors measure the first of `names`, the error asks for --sensor. Otherwise it lists
    the available columns.
    """
    key = normalize_name(names[0])
    sensors = [column.sensor for column in columns if column.name == f"{column.sensor}_{key}"]
    if len(sensors) > 1:
        return UserError(
            f"{error_context}: {len(sensors)} sensors measure {key!r}: "
            f"{format_name_list(sensors)}.",
            hint=f"Choose one, as in --sensor {sensors[0]}.",
        )
    available_names = [
        column.name or normalize_name(column.title) for column in columns if column.title
    ]
    return UserError(
        f"{error_context}: there is no channel {', '.join(map(repr, names))} among "
        f"{format_name_list(available_names)}.",
        hint=f"Channels are matched by name: add it, or name its column with --map {key}=COLUMN.",
    )


def find_columns(
    columns: Sequence[Column], required_names: Sequence[str], error_context: str
) -> list[int]:
    """Return the index of the column for each of `required_names`, by channel name or title.

    Raises `UserError`, prefixed with `error_context`, if a name matches no column or several.
    """
    matches = [_find_column_indices(columns, name) for name in required_names]
    if missing := [
        name for name, indices in zip(required_names, matches, strict=True) if not indices
    ]:
        raise _build_missing_channel_error(columns, missing, error_context)
    for name, indices in zip(required_names, matches, strict=True):
        if len(indices) > 1:
            raise UserError(
                f"{error_context}: two channels are called {name!r}.", hint="Rename one of them."
            )
    return [indices[0] for indices in matches]


def assign_channel_names(
    columns: Sequence[Column], options: ReadingOptions, error_context: str
) -> list[Column]:
    """Return `columns` renamed by the dialect plug-ins and then by `options.names` (--map).

    A dialect translates another tool's column titles to standard names such as fx. None is loaded
    if every column has a standard name. A column whose name --map gives to another column gets the
    prefix `unmapped_`. Raises `UserError` if --map names a column that is missing, ambiguous or
    already mapped.
    """
    translated = list(columns)
    if not all(_STANDARD_NAME.fullmatch(column.name) for column in columns):
        for translate in _load_dialects():
            translated = translate(translated, options.sensors, error_context)
    mapped: dict[int, Column] = {}
    for name, source in options.names.items():
        requested = Column.from_title(name)
        # These are not channels: each format's reader locates their columns.
        if requested.name in ("t", "label"):
            continue
        if not _find_column_indices(translated, source):
            raise UserError(
                f"{error_context}: cannot read {source!r} as {name!r}, since the columns are "
                f"{format_name_list([column.title for column in translated])}.",
                hint="Write NAME=COLUMN, with the file's own name last.",
            )
        (index,) = find_columns(translated, [source], error_context)
        if index in mapped:
            raise UserError(
                f"{error_context}: {source!r} is mapped twice.", hint="Give each column one name."
            )
        original = translated[index]
        mapped[index] = replace(
            original, name=requested.name, unit=requested.unit or original.unit, sensor=""
        )
    mapped_names = {column.name for column in mapped.values()}
    for index, column in enumerate(translated):
        if index not in mapped and column.name in mapped_names:
            translated[index] = replace(column, name=f"unmapped_{column.name}")
    return [mapped.get(index, column) for index, column in enumerate(translated)]


def get_mapped_title(options: ReadingOptions, name: str) -> str | None:
    """Return the column title that --map assigns to the normalized `name`, or None."""
    return next(
        (title for target, title in options.names.items() if normalize_name(target) == name), None
    )


def list_channel_names(columns: Sequence[Column], error_context: str) -> tuple[str, ...]:
    """Return the names of the `columns` that hold sensor data.

    Logs a warning if any is prefixed with a sensor's name, because several sensors measure the same
    quantity.
    """
    if sensors := list(dict.fromkeys(column.sensor for column in columns if column.sensor)):
        log_warning(
            f"{error_context}: {format_name_list(sensors)} measure the same quantities, so each "
            "channel is prefixed with its sensor's name. For plain names choose one, as in "
            f"--sensor {sensors[0]}."
        )
    return tuple(column.name for column in columns if column.is_channel)
