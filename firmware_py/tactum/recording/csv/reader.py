"""Read a recording from CSV, in the variants that spreadsheets and data loggers write."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from tactum.errors import UserError, suggest_name
from tactum.recording.channels import normalize_name
from tactum.recording.columns import (
    assign_channel_names,
    find_columns,
    format_name_list,
    get_mapped_title,
    list_channel_names,
)
from tactum.recording.csv.header import Header, find_header
from tactum.recording.csv.row_parser import CsvRowParser
from tactum.recording.csv.table import open_lines, read_head
from tactum.recording.logger import log_warning
from tactum.recording.options import ReadingOptions
from tactum.recording.recording import Recording


@contextmanager
def _open_table(path: Path, options: ReadingOptions) -> Iterator[tuple[Header, Iterator[str], str]]:
    """Yield the parsed header, the lines below it, and the header's "PATH, line N" for errors."""
    with open_lines(path) as lines:
        head = read_head(lines)
        header = find_header(head, options, str(path))
        error_context = f"{path}, line {header.row[0]}"
        header = replace(
            header, columns=tuple(assign_channel_names(header.columns, options, error_context))
        )
        yield header, chain(head[header.last_line :], lines), error_context


def _find_label_column(header: Header, options: ReadingOptions, error_context: str) -> int | None:
    """Return the index of the label column, or None if there is none.

    Raises `UserError` if --map names a label column that does not exist.
    """
    if header.label_title is not None:
        return find_columns(header.columns, [header.label_title], error_context)[0]
    if title := get_mapped_title(options, "label"):
        titles = [column.title for column in header.columns]
        raise UserError(
            f"{error_context}: no column {title!r} holds labels.", hint=suggest_name(title, titles)
        )
    return None


def read_channel_names(path: Path, options: ReadingOptions) -> tuple[str, ...]:
    """Return the channel names of the CSV file at `path`, reading only its first rows."""
    with _open_table(path, options) as (header, _, error_context):
        return list_channel_names(header.columns, error_context)


def read(
    path: Path, channels: Sequence[str] | None, labels: bool, options: ReadingOptions
) -> Recording:
    """Read `channels` (None for all) from a CSV file, and its label column if `labels` is true.

    Raises `UserError`, with the path and line number, if the file is invalid or ambiguous.
    """
    if options.topics or options.label_topic:
        log_warning(f"{path}: only a bag has topics. Choose columns with --channels or --map.")
    with _open_table(path, options) as (header, lines, error_context):
        if channels is None:
            channels = list_channel_names(header.columns, error_context)
            skipped_titles = [
                column.title for column in header.columns if column.name and not column.is_channel
            ]
            if channels and skipped_titles:
                log_warning(
                    f"{error_context}: left out {format_name_list(skipped_titles)}, with no "
                    "numbers in the first rows."
                )
        columns = find_columns(header.columns, channels, error_context)
        label_column = _find_label_column(header, options, error_context) if labels else None
        row_parser = CsvRowParser(header, columns, label_column, options, str(path))
        row_parser.parse_lines(lines)
    if not row_parser.samples:
        raise UserError(
            f"{error_context}: no samples of a channel follow the header.",
            hint="Add rows of times and readings.",
        )
    row_parser.number_parser.check_decimal_mark()
    samples = np.concatenate(row_parser.samples)
    if (time_parser := row_parser.time_parser) is None:
        times_s, origin_s = np.arange(len(samples)) / np.float64(options.sample_rate_hz), 0.0
    else:
        times_s, origin_s = time_parser.convert_to_seconds(options.time_unit, header.stated_rate_hz)
    return Recording(
        times_s=times_s,
        channels=tuple(map(normalize_name, channels)),
        units=tuple(header.columns[column].unit for column in columns),
        samples=samples,
        labels=np.concatenate(row_parser.labels) if row_parser.labels else None,
        source=str(path),
        origin_s=origin_s,
    )
