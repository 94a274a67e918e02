"""Detect a CSV file's separator and header row, and classify its columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tactum.errors import UserError
from tactum.recording.columns import Column, format_name_list, get_mapped_title
from tactum.recording.csv.numbers import is_number, parse_float_or_nan
from tactum.recording.csv.table import SEPARATORS, Row, split_head_rows
from tactum.recording.csv.timestamps import is_timestamp
from tactum.recording.options import ReadingOptions
from tactum.units import is_convertible, is_known_unit

MAX_COLUMNS = 2000
# Per separator, so that a wide file without a header is rejected quickly.
_MAX_TITLES_TRIED = 40_000

# In order of priority: the first pattern that matches a column selects the time column.
_TIME_NAMES = tuple(
    map(
        re.compile,
        (
            "t",
            "time",
            "time[ _]?stamp",
            r"(.*[\W_]|date|elapsed|unix|system)?(time|timestamp)|time[ _]elapsed",
            r"(.*[\W_])?stamp|elapsed|seconds[ _]elapsed",
            "date",
        ),
    )
)
_RESERVED_NAMES = ("t", "time", "timestamp", "date", "label")
_TRAILING_UNIT = re.compile(r"(?:(.+?)(?:[ _]in[ _]| ?/ ?|[ _.-]))?(\w*?[^\W_])")
_STATED_RATE = re.compile(
    r"\b(?:freq(?:uency)?|(?:sampl\w+[ _]?)?rate|fs)\b[^\w.]*(?:hz\W*)?"
    r"([1-9]\d{0,6}(?:\.\d+)?) ?(khz)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Header:
    """The layout of a CSV file: separator, header row, columns, and any rate in its title rows."""

    separator: str
    row: Row
    last_line: int  # differs from the line of `row` if a row of units follows
    columns: tuple[Column, ...]
    time_columns: dict[int, Column]  # the candidates of equal priority, by column index
    label_title: str | None = None  # None if there is no label column
    stated_rate_hz: float | None = None


def _extract_time_unit(column: Column) -> Column:
    """Return `column` with the time unit in a name like `time_ms` or `millis` moved to `unit`."""
    match = _TRAILING_UNIT.fullmatch(column.name[-80:])
    if match and is_convertible(match[2], "s") and (match[1] or len(match[2]) > 3):
        return replace(column, name=match[1] or "time", unit=column.unit or match[2])
    return column


def _find_time_columns(columns: Sequence[Column], mapped_title: str | None) -> dict[int, Column]:
    """Return the candidate time columns by index.

    They are those titled `mapped_title`, or if that is None, those that match the highest-priority
    pattern in `_TIME_NAMES` that has a match.
    """
    candidates = dict(enumerate(map(_extract_time_unit, columns)))
    if mapped_title is not None:
        return {
            index: column
            for index, column in candidates.items()
            if column.is_titled(mapped_title) or column.is_titled(f"field.{mapped_title}")
        }
    for pattern in _TIME_NAMES:
        if matches := {
            index: column for index, column in candidates.items() if pattern.fullmatch(column.name)
        }:
            return matches
    return {}


def _parse_units_row(cells: Sequence[str], column_count: int) -> list[str] | None:
    """Return the units in `cells`, or None if the row is not a row of units. A dash gives ""."""
    units = [cell.strip().strip("[]()").strip("-") for cell in cells]
    is_sample = any(is_number(cell) or is_timestamp(cell) for cell in cells)
    has_unit = cells[0].strip() == "-" or any(map(is_known_unit, filter(None, units)))
    if len(cells) == column_count and has_unit and not is_sample:
        return units
    return None


def _parse_header_candidate(
    separator: str, rows: Sequence[Row], options: ReadingOptions
) -> Header | None:
    """Parse `rows[0]`, and any row of units after it, as a header; return None if it is not one."""
    (line, cells), *data_rows = rows
    if separator == " " and cells[0] in ("#", "%") and len(cells) > 1:  # numpy.savetxt, MATLAB
        cells = cells[1:]
    if all(is_number(cell) or not cell.strip() for cell in cells[:8]):
        return None
    columns = list(map(Column.from_title, cells))
    last_line = line
    if data_rows and (units := _parse_units_row(data_rows[0][1], len(cells))):
        columns = [
            replace(column, unit=column.unit or unit)
            for column, unit in zip(columns, units, strict=True)
        ]
        last_line = data_rows[0][0]
    time_columns = _find_time_columns(columns, get_mapped_title(options, "t"))
    if options.sample_rate_hz is not None:
        if any(map(is_number, cells)):
            return None
    elif not time_columns or sum(bool(column.name) for column in columns) < 2:
        return None
    return Header(separator, (line, cells), last_line, tuple(columns), time_columns)


def _has_samples_below(
    header: Header, data_rows: Sequence[list[str]], options: ReadingOptions
) -> bool:
    """Return whether the first data row is a sample and most rows are as wide as `header`."""
    min_width = (
        max((index for index, cell in enumerate(header.row[1]) if cell.strip()), default=0) + 1
    )
    max_width = len(header.columns)
    matching_row_count = sum(
        len(row) >= min_width and not "".join(row[max_width:]).strip() for row in data_rows
    )
    if 2 * matching_row_count <= len(data_rows):
        return False
    if options.sample_rate_hz is not None:
        return any(map(is_number, data_rows[0]))
    times = [data_rows[0][index] for index in header.time_columns if index < len(data_rows[0])]
    return any(is_number(time) or is_timestamp(time) for time in times)


def _is_first_sample(candidate: Header, previous_header: Header | None) -> bool:
    """Return whether `candidate` is a mostly numeric row directly below `previous_header`.

    Such a row is a sample, even if its time cell resembles a title.
    """
    line, cells = candidate.row
    is_below = (
        previous_header is not None
        and line - 1 == previous_header.last_line
        and len(cells) == len(previous_header.columns)
    )
    return is_below and 2 * sum(map(is_number, cells)) >= len(cells)


def _search_header(head: Sequence[str], options: ReadingOptions) -> Header | None:
    """Search `head`, a CSV file's first lines, for the first header row with samples below it.

    Each separator is tried on each row. If no candidate has samples below it, return the one with
    the most columns, or None.
    """
    fallback = None
    # With no time column to match, a wrong separator yields a one-column header, so try those last.
    for min_columns, max_columns in (2, MAX_COLUMNS), (1, 1):
        for separator in SEPARATORS:
            rows, title_count = split_head_rows(head, separator), 0
            for start, (_, cells) in enumerate(rows):
                if not min_columns <= len(cells) <= max_columns:
                    continue
                if (title_count := title_count + len(cells)) > _MAX_TITLES_TRIED:
                    break
                if (header := _parse_header_candidate(separator, rows[start:], options)) is None:
                    continue
                data_rows = [row for line, row in rows if line > header.last_line]
                if _has_samples_below(header, data_rows, options):
                    return fallback if _is_first_sample(header, fallback) else header
                if fallback is None or len(header.columns) > len(fallback.columns):
                    # Its data rows are invalid, and parsing them reports the error.
                    fallback = header
    return fallback


def _classify_columns(header: Header, head: Sequence[str], options: ReadingOptions) -> Header:
    """Return `header` with the names of its time and label columns cleared, as non-channels.

    Each other column's `first_value` is set to its first number in `head`, the file's first lines.
    """
    data_rows = [
        row for line, row in split_head_rows(head, header.separator) if line > header.last_line
    ]
    label_title = get_mapped_title(options, "label") or "label"
    columns, matched_label_title = list(header.columns), None
    for index, column in enumerate(columns):
        if column.is_titled(label_title):
            matched_label_title = label_title
        elif (
            index not in header.time_columns
            and _extract_time_unit(column).name not in _RESERVED_NAMES
        ):
            number = next(
                filter(is_number, (row[index] for row in data_rows if index < len(row))), None
            )
            if number is not None:
                columns[index] = replace(column, first_value=parse_float_or_nan(number))
            continue
        columns[index] = replace(column, name="")
    return replace(header, columns=tuple(columns), label_title=matched_label_title)


def find_header(head: Sequence[str], options: ReadingOptions, error_context: str) -> Header:
    """Return the header in `head`, a CSV file's first lines.

    The header is the row that names a time column and has samples below it. Rows above it are
    titles, which may state a sample rate. Raises `UserError` if there is no header or the time
    column is ambiguous.
    """
    header = _search_header(head, options)
    if header is None:
        mapped_title = get_mapped_title(options, "t")
        time_description = (
            "a time column" if mapped_title is None else f"the time column {mapped_title!r}"
        )
        raise UserError(
            f"{error_context}, line 1: found no header that names {time_description} and 1 to "
            f"{MAX_COLUMNS:,} channels.",
            hint="Start the file with a row like 't,fx,fy,fz'. If time has another name, give "
            "--map t=COLUMN; if there is none, give --sample-rate.",
        )
    line, titles = header.row[0], [column.title for column in header.time_columns.values()]
    if len(titles) > 1 and options.sample_rate_hz is None:
        raise UserError(
            f"{error_context}, line {line}: each of {format_name_list(titles)} could be the time.",
            hint="Choose one with --map t=COLUMN, or delete the others.",
        )
    if rate_match := _STATED_RATE.search(" ".join([*head[: line - 1], *titles])):
        header = replace(
            header, stated_rate_hz=float(rate_match[1]) * (1000 if rate_match[2] else 1)
        )
    return _classify_columns(header, head, options)
