"""Parse the lines below a CSV file's header into times, samples and labels."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from tactum.recording.csv.header import Header
from tactum.recording.csv.numbers import NumberParser
from tactum.recording.csv.table import parse_columns_in_bulk, split_rows, transpose_rows
from tactum.recording.csv.time_parser import TimeParser
from tactum.recording.options import ReadingOptions
from tactum.recording.text import parse_labels

_FIRST_CHUNK_ROWS = 16  # parsed cell by cell, to detect the time and number formats
_CHUNK_ROWS = 8192  # bounds the memory held by unparsed cells
_IGNORED_DTYPE = "U1"


class CsvRowParser:
    """Accumulates the selected columns of a CSV file's data rows, one chunk of lines at a time.

    Regular chunks are parsed in bulk by NumPy and the others cell by cell, with identical results.

    Attributes:
        samples: One (rows, len(columns)) array per chunk.
        labels: One (rows,) array per chunk; empty if `label_column` is None.
        time_parser: Accumulates the time column; None if the options give a sample rate.
    """

    def __init__(
        self,
        header: Header,
        columns: Sequence[int],
        label_column: int | None,
        options: ReadingOptions,
        error_context: str,
    ) -> None:
        """Create the number parser and, unless `options` has a sample rate, the time parser.

        Args:
            header: The file's parsed header. It must have exactly one time column, unless `options`
                has a sample rate.
            columns: The indices of the channel columns to parse, in output order.
            label_column: The index of the label column, or None.
            options: The reading options.
            error_context: Identifies the file in error messages.
        """
        self._header, self._columns, self._label_column = header, columns, label_column
        self._error_context = error_context
        self.number_parser = NumberParser(error_context)
        self.samples: list[NDArray[np.float64]] = []
        self.labels: list[NDArray[np.str_]] = []
        self.time_parser = None
        if options.sample_rate_hz is None:
            ((self._time_column, time),) = header.time_columns.items()
            self.time_parser = TimeParser(time, self.number_parser, error_context)

    def parse_lines(self, lines: Iterator[str]) -> None:
        """Parse all `lines` below the header into `samples`, `labels` and `time_parser`."""
        first_line = self._header.last_line + 1
        while chunk := list(islice(lines, _CHUNK_ROWS if self.samples else _FIRST_CHUNK_ROWS)):
            text, line_numbers = "".join(chunk), range(first_line, first_line + len(chunk))
            if '"' in text:  # a quoted value may continue into the next chunk
                self._parse_by_cell(chain(chunk, lines), first_line)
                return
            # `NumberParser` must see the first decimal point, to detect a later decimal comma.
            can_parse_in_bulk = self.samples and (
                self.number_parser.has_decimal_point or "." not in text
            )
            if not (can_parse_in_bulk and self._try_parse_in_bulk(chunk, line_numbers)):
                self._parse_by_cell(chunk, first_line)
            first_line = line_numbers.stop

    def _try_parse_in_bulk(self, lines: Sequence[str], line_numbers: range) -> bool:
        """Parse and append `lines` with NumPy, or return False and append nothing if that fails."""
        dtypes: list[type | str] = [_IGNORED_DTYPE] * len(self._header.row[1])
        for column in self._columns:
            dtypes[column] = float
        if self.time_parser is not None:
            dtypes[self._time_column] = float if self.time_parser.accepts_floats else object
        if self._label_column is not None:
            if dtypes[self._label_column] != _IGNORED_DTYPE:
                return False
            dtypes[self._label_column] = object
        if (cells := parse_columns_in_bulk(lines, dtypes, self._header.separator)) is None:
            return False
        if self.time_parser is not None and self.time_parser.accepts_floats:
            self.time_parser.append_floats(cells[self._time_column], line_numbers)
        elif self.time_parser is not None:
            self.time_parser.append_cells(cells[self._time_column].tolist(), line_numbers)
        self.samples.append(np.column_stack([cells[column] for column in self._columns]))
        if self._label_column is not None:
            self._append_labels(cells[self._label_column].tolist(), line_numbers)
        return True

    def _parse_by_cell(self, lines: Iterable[str], first_line: int) -> None:
        """Parse and append `lines` cell by cell, raising `UserError` at an invalid row."""
        header = self._header
        rows = split_rows(lines, header.separator, self._error_context, first_line)
        while chunk := list(islice(rows, _CHUNK_ROWS)):
            line_numbers = [line for line, _ in chunk]
            cells = transpose_rows(chunk, header.row, header.separator, self._error_context)
            if self.time_parser is not None:
                self.time_parser.append_cells(cells[self._time_column], line_numbers)
            if parsed := [
                self.number_parser.parse_column(
                    cells[column], line_numbers, header.columns[column].title
                )
                for column in self._columns
            ]:
                self.samples.append(np.column_stack(parsed))
            if self._label_column is not None:
                self._append_labels(cells[self._label_column], line_numbers)

    def _append_labels(self, cells: Sequence[str], line_numbers: Sequence[int]) -> None:
        """Validate the label `cells` of one chunk and append them to `labels`."""
        self.labels.append(parse_labels(cells, line_numbers, f"{self._error_context}, line"))
