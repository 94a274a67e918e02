"""Parse a CSV column of timestamps, with or without dates, into elapsed seconds."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError

_DAY_NS = 86_400 * 10**9
# The suffix of an ISO 8601 timestamp after its seconds. `datetime` would drop the nanoseconds.
_ISO_SUFFIX = re.compile(r"(?:[.,](\d{1,9})\d*)?(?:Z|[-+]\d\d:\d\d)?")
# Every other format. dateutil is 20 times slower, reads 04:59.9 as hours and minutes, and guesses
# the missing or ambiguous fields of a date.
_TIMESTAMP = re.compile(
    r"(?:(?P<date>.{6,30}?)(?:T|,? +|_))??"
    r"(?:(?P<hour>\d{1,2}):)?(?P<minute>[0-5]?\d):(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?"
    r" ?(?P<am_pm>[AP]M)? ?(?:Z|UTC|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?",
    re.IGNORECASE,
)
_UNAMBIGUOUS_DATE_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST_AND_MONTH_FIRST_FORMATS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"))


def is_timestamp(cell: str) -> bool:
    """Return whether `cell` has the syntax of a time of day, optionally after a date."""
    return _TIMESTAMP.fullmatch(cell.strip()) is not None


@lru_cache(maxsize=64)
def _parse_date_ordinals(date: str) -> tuple[int, ...]:
    """Return the ordinal of `date` read day-first and read month-first, each 0 if invalid."""
    words = " ".join(re.findall(r"\w+", date))

    def parse_ordinal(patterns: Sequence[str]) -> int:
        """Return the date's ordinal by the first of `patterns` that matches, or 0."""
        for pattern in patterns:
            with suppress(ValueError):
                return datetime.strptime(words, pattern).toordinal()
        return 0

    return tuple(
        parse_ordinal(_UNAMBIGUOUS_DATE_FORMATS + order)
        for order in _DAY_FIRST_AND_MONTH_FIRST_FORMATS
    )


def _compute_time_of_day_ns(match: re.Match[str]) -> int:
    """Return a matched timestamp's nanoseconds since midnight, minus any UTC offset."""
    hour = int(match["hour"] or 0)
    if match["am_pm"]:
        hour = hour % 12 + 12 * (match["am_pm"].upper() == "PM")
    minutes = 60 * hour + int(match["minute"])
    if match["sign"]:
        offset_minutes = 60 * int(match["zone_hour"]) + int(match["zone_minute"] or 0)
        minutes -= offset_minutes if match["sign"] == "+" else -offset_minutes
    fraction_ns = int((match["fraction"] or "")[:9].ljust(9, "0"))
    return (60 * minutes + int(match["second"])) * 10**9 + fraction_ns


def _parse_iso_timestamp(text: str) -> tuple[int, int, int] | None:
    """Parse `text` into (date ordinal, date ordinal, ns since midnight minus any UTC offset).

    The ordinal is repeated as the day-first and the month-first reading. Returns None unless `text`
    is ISO 8601 with seconds.
    """
    if text[4:17:3] not in ("--T::", "-- ::") or not (suffix := _ISO_SUFFIX.fullmatch(text, 19)):
        return None
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        return None
    seconds = 3600 * timestamp.hour + 60 * timestamp.minute + timestamp.second
    if utc_offset := timestamp.utcoffset():
        seconds -= int(utc_offset.total_seconds())
    day = timestamp.toordinal()
    return day, day, seconds * 10**9 + int((suffix[1] or "").ljust(9, "0"))


def parse_timestamps(
    cells: Sequence[str], line_numbers: Sequence[int], error_context: str
) -> NDArray[np.int64]:
    """Parse `cells` into an (n, 3) array: day-first ordinal, month-first ordinal, time in ns.

    An ordinal is 0 if the date is invalid in that order, and 1 if the cell has no date. The time
    counts from midnight, minus any UTC offset. Raises `UserError`, with the cell's entry in
    `line_numbers`, for an invalid cell.
    """
    rows: list[tuple[int, ...]] = []
    for cell, line_number in zip(cells, line_numbers, strict=True):
        if row := _parse_iso_timestamp(text := cell.strip()):
            rows.append(row)
            continue
        match = _TIMESTAMP.fullmatch(text)
        days = _parse_date_ordinals(match["date"]) if match and match["date"] else (1, 1)
        # After a date, 12:30 is hours and minutes, which is too coarse for a sensor.
        if match is None or not any(days) or (match["date"] and not match["hour"]):
            raise UserError(
                f"{error_context}, line {line_number}: the time {cell[:40]!r} is not a date and a "
                "time with seconds.",
                hint="Write it like 2024-03-31 12:30:05.250.",
            )
        rows.append((*days, _compute_time_of_day_ns(match)))
    return np.array(rows, dtype=np.int64)


def compute_elapsed_s(
    timestamps: NDArray[np.int64], line_numbers: NDArray[np.int64], error_context: str
) -> NDArray[np.float64]:
    """Return the seconds since the first of `timestamps`, the output of `parse_timestamps`.

    One day/month order applies to the whole file. If both orders are valid and give different
    results, the first without a gap of a day is used. Raises `UserError` if no order qualifies.
    """
    time_of_day_ns = timestamps[:, 2] - timestamps[0, 2]
    if (timestamps[:, :2] == 1).all():  # times of day without dates, which wrap at midnight
        is_wraparound = np.diff(time_of_day_ns, prepend=0) < -_DAY_NS * 23 // 24
        return np.asarray((time_of_day_ns + _DAY_NS * np.cumsum(is_wraparound)) / 1e9)
    candidates_s = [
        ((days - days[0]) * float(_DAY_NS) + time_of_day_ns) / 1e9
        for days in timestamps[:, :2].T
        if (days > 1).all()
    ]
    if candidates_s and np.array_equal(candidates_s[0], candidates_s[-1]):
        return np.asarray(candidates_s[0])
    # At midnight, the wrong day/month order produces a gap of a month.
    if continuous_s := [
        times_s for times_s in candidates_s if np.abs(np.diff(times_s)).max() < 86_400
    ]:
        return np.asarray(continuous_s[0])
    line_number = line_numbers[np.argmax((timestamps[:, :2] != timestamps[0, :2]).any(axis=1))]
    raise UserError(
        f"{error_context}, line {line_number}: the date changes here, and the order of day and "
        "month is ambiguous.",
        hint="Write every date like 2024-03-31.",
    )
