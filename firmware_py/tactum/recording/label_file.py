"""Read and format label files, which hold labeled time spans as `start,end,label` rows."""

from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError
from tactum.recording.columns import Column
from tactum.recording.csv.numbers import NumberParser
from tactum.recording.csv.table import (
    SEPARATORS,
    Row,
    open_lines,
    read_head,
    split_head_rows,
    split_rows_after,
    transpose_rows,
)
from tactum.recording.logger import log_warning
from tactum.recording.recording import Recording
from tactum.recording.text import escape_formula, format_csv, parse_labels
from tactum.recording.times import compute_median_step
from tactum.units import conversion_factor

LABEL_FILE_SUFFIX = ".labels.csv"
MAX_SPANS = 100_000
_COLUMN_TITLES = ("start", "end", "label")
_MAX_TIME = 1e30  # in any unit
_TIME_TOLERANCE_S = 1e-6  # so that a rounded time still matches its sample


class LabelSpan(NamedTuple):
    """A time interval whose samples all have `label`."""

    start_s: float
    end_s: float
    label: str


def get_label_file_path(recording_path: Path) -> Path:
    """Return the default label file of a recording: `trial.labels.csv` for `trial.csv`."""
    path = recording_path if recording_path.name not in ("", "..") else recording_path.resolve()
    return path.with_name((path.name if path.is_dir() else path.stem) + LABEL_FILE_SUFFIX)


def extract_spans(times_s: NDArray[np.float64], labels: NDArray[np.str_]) -> list[LabelSpan]:
    """Return a (start_s, end_s, label) span for each run of equal, non-empty per-sample `labels`.

    This is the inverse of `read_labels`.
    """
    starts = np.r_[0, np.flatnonzero(labels[1:] != labels[:-1]) + 1]
    spans = []
    for start, next_start in pairwise([*starts, len(labels)]):
        if labels[start]:
            end = next_start if next_start < len(labels) and labels[next_start] else next_start - 1
            spans.append(LabelSpan(float(times_s[start]), float(times_s[end]), str(labels[start])))
    return spans


def format_spans(spans: Iterable[LabelSpan], source: str) -> str:
    """Return the CSV text of a label file: a row of start, end, label and `source` per span."""
    rows = [
        (round(start_s, 6), round(end_s, 6), escape_formula(label), source)
        for start_s, end_s, label in spans
    ]
    return format_csv([(*_COLUMN_TITLES, "source"), *rows])


def _find_header(head: Sequence[str], path: Path) -> tuple[str, Row]:
    """Return the separator and the header row of a label file, or raise `UserError`."""
    for separator in SEPARATORS:
        for row in split_head_rows(head, separator):
            names = [Column.from_title(cell).name for cell in row[1]]
            if not set(names).issuperset(_COLUMN_TITLES):
                continue
            if duplicates := [title for title in _COLUMN_TITLES if names.count(title) > 1]:
                raise UserError(
                    f"{path}, line {row[0]}: two columns are called {duplicates[0]!r}.",
                    hint="Delete one.",
                )
            return separator, row
    raise UserError(
        f"{path}, line 1: found no header 'start,end,label'.", hint="Start the file with it."
    )


def _read_spans(path: Path) -> list[tuple[LabelSpan, int]]:
    """Return each (start_s, end_s, label) span of a label file with its line number, by time.

    Raises `UserError` if the file is invalid, or a span is reversed or overlaps another.
    """
    with open_lines(path) as lines:
        head = read_head(lines)
        separator, header = _find_header(head, path)
        rows = list(
            islice(split_rows_after(header[0], head, lines, separator, str(path)), MAX_SPANS + 1)
        )
    if not 0 < len(rows) <= MAX_SPANS:
        raise UserError(
            f"{path}, line {header[0]}: 1 to {MAX_SPANS:,} spans must follow the header, got "
            f"{'more' if rows else 'none'}.",
            hint="Give one row per span.",
        )
    line_numbers, number_parser = [line for line, _ in rows], NumberParser(str(path))
    columns = zip(header[1], transpose_rows(rows, header, separator, str(path)), strict=False)
    by_name = {
        Column.from_title(title).name: (Column.from_title(title), cells) for title, cells in columns
    }
    starts_s, ends_s = (
        number_parser.parse_column(cells, line_numbers, column.name).clip(-_MAX_TIME, _MAX_TIME)
        * conversion_factor(column.unit, "s", f"{path}, line {header[0]}")
        for column, cells in (by_name["start"], by_name["end"])
    )
    number_parser.check_decimal_mark()
    labels = parse_labels(by_name["label"][1], line_numbers, f"{path}, line").tolist()
    spans = sorted(zip(map(LabelSpan, starts_s, ends_s, labels), line_numbers, strict=True))
    for span, line in spans:
        if not span.start_s <= span.end_s:
            raise UserError(
                f"{path}, line {line}: the span must start before it ends, got "
                f"{span.start_s:.15g} s to {span.end_s:.15g} s.",
                hint="Correct its start or end.",
            )
    for (previous, previous_line), (current, line) in pairwise(spans):
        if current.start_s < previous.end_s - _TIME_TOLERANCE_S:
            raise UserError(
                f"{path}, line {line}: the span overlaps that on line {previous_line}.",
                hint="A sample has one label: shorten one of them.",
            )
    return spans


def _find_clock_offset_s(
    spans: Sequence[tuple[LabelSpan, int]], recording: Recording, path: Path
) -> float:
    """Return the offset to add to the span times to put them on `recording.times_s`.

    Spans use the recording file's clock if they all overlap the recording on that clock, and
    otherwise count from its first sample. Raises `UserError` if neither fits.
    """
    first_s, last_s = recording.times_s[[0, -1]]

    def find_lines_outside(offset_s: float) -> list[int]:
        """Return the line numbers of the spans that miss the recording, given `offset_s`."""
        low_s = first_s - offset_s - _TIME_TOLERANCE_S
        high_s = last_s - offset_s + _TIME_TOLERANCE_S
        return [line for span, line in spans if span.end_s < low_s or span.start_s > high_s]

    file_clock_offset_s, relative_offset_s = -recording.origin_s, float(first_s)
    if not find_lines_outside(file_clock_offset_s):
        step_s = compute_median_step(recording.times_s)
        clocks_differ = relative_offset_s - file_clock_offset_s > 5 * step_s
        if clocks_differ and not find_lines_outside(relative_offset_s):
            log_warning(
                f"{path}: times are read on the recording's clock, which starts at {first_s:g} s."
            )
        return file_clock_offset_s
    if not find_lines_outside(relative_offset_s):
        return relative_offset_s
    line = min(
        find_lines_outside(file_clock_offset_s), find_lines_outside(relative_offset_s), key=len
    )[0]
    raise UserError(
        f"{path}, line {line}: the span lies outside {recording.source}, which lasts "
        f"{last_s - first_s:g} s.",
        hint="Give seconds, or head the columns like 'start [ms]'.",
    )


def read_labels(path: Path, recording: Recording) -> NDArray[np.str_]:
    """Return one label per sample of `recording` from the label file at `path`; "" if none.

    A span includes both its ends, unless the next span starts at its end.
    """
    spans = _read_spans(path)
    times_s = recording.times_s - _find_clock_offset_s(spans, recording, path)
    starts_s, ends_s, labels = zip(*(span for span, _ in spans), strict=True)
    if ends_s[-1] - times_s[0] > 10 * (times_s[-1] - times_s[0]) > 0:
        log_warning(
            f"{path}, line {spans[-1][1]}: the span far outlasts the recording. Is it in seconds?"
        )
    span_indices = np.searchsorted(starts_s, times_s + _TIME_TOLERANCE_S, "right") - 1
    span_ends_s = np.array(ends_s)[span_indices]
    is_inside = (span_indices >= 0) & (times_s - _TIME_TOLERANCE_S <= span_ends_s)
    return np.where(is_inside, np.array(labels)[span_indices], "")
