"""The user's options for reading a recording file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tactum.errors import UserError
from tactum.units import is_convertible


@dataclass(frozen=True)
class ReadingOptions:
    """Settings that resolve what a recording file leaves ambiguous.

    Construction raises `UserError` for an invalid value or a conflicting pair of values.
    """

    names: Mapping[str, str] = field(default_factory=dict)  # channel name to column title
    sensors: tuple[str, ...] = ()  # substrings of names, to select among sensors of one kind
    time_unit: str | None = None
    sample_rate_hz: float | None = None  # spaces the rows evenly, instead of a time column
    topics: tuple[str, ...] = ()
    label_topic: str | None = None
    label_file: Path | None = None

    def __post_init__(self) -> None:
        """Validate the time unit, the sample rate and `names`, and reject conflicting options."""
        if self.time_unit is not None and not is_convertible(self.time_unit, "s"):
            raise UserError(
                f"{self.time_unit!r} is not a unit of time.", hint="Use s, ms, us or ns."
            )
        if self.sample_rate_hz is not None and not 1e-6 <= self.sample_rate_hz <= 1e9:
            raise UserError(
                f"the sample rate must be from 1e-6 to 1e9 Hz, got {self.sample_rate_hz}.",
                hint="Give it in hertz.",
            )
        if self.time_unit and self.sample_rate_hz:
            raise UserError(
                "a sample rate replaces the time column, so it excludes a time unit.",
                hint="Give only one of them.",
            )
        if any(
            re.fullmatch(r"\s*(t|label)?\s*[\[(].*", name, re.IGNORECASE) for name in self.names
        ):
            raise UserError(
                "only a channel takes a unit in --map.", hint="For time, give --time-unit."
            )
        if self.label_topic and self.label_file:
            raise UserError(
                f"labels cannot come from both a topic ({self.label_topic}) and a file "
                f"({self.label_file}).",
                hint="Give only one of them.",
            )


DEFAULT_READING_OPTIONS = ReadingOptions()


def parse_comma_list(text: str) -> list[str]:
    """Split `text` at commas and return the stripped, non-empty items."""
    return [item.strip() for item in text.split(",") if item.strip()]
