"""Split a size-limited text file into rows of cells, with their line numbers."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError
from tactum.system.files import open_input

MAX_FILE_BYTES = 2**30
MAX_LINE_CHARACTERS = 100_000
HEAD_LINES, HEAD_CHARACTERS = 200, 1_000_000  # the header must lie within both
SEPARATORS = ",;\t| "
_BLOCK_CHARACTERS = 2**15

Row = tuple[int, list[str]]  # the row's first line number, and its cells


def _build_size_error(path: Path) -> UserError:
    """Return the error for a file that exceeds `MAX_FILE_BYTES`."""
    return UserError(
        f"{path}: the file is too large; the limit is 1 GiB.", hint="Split the recording."
    )


def _read_line_blocks(file: TextIO, path: Path) -> Iterator[list[str]]:
    """Yield lists of whole lines, raising `UserError` if the file or a line is too long."""
    character_count = line_count = 0  # counted while reading, since a pipe has no size
    while text := file.read(_BLOCK_CHARACTERS) + file.readline(MAX_LINE_CHARACTERS + 1):
        if (character_count := character_count + len(text)) > MAX_FILE_BYTES:
            raise _build_size_error(path)
        lines = io.StringIO(text).readlines()
        if len(max_line := max(lines, key=len)) > MAX_LINE_CHARACTERS:
            raise UserError(
                f"{path}, line {line_count + lines.index(max_line) + 1}: the line is longer than "
                f"{MAX_LINE_CHARACTERS:,} characters.",
                hint="Save the recording as CSV with one sample to a row.",
            )
        line_count += len(lines)
        yield lines


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[str]]:
    """Open a UTF-8 file or pipe and yield an iterator over its lines.

    An I/O error, invalid UTF-8, or a file or line over its size limit raises `UserError`.
    """
    try:
        with open_input(path) as raw, io.TextIOWrapper(raw, encoding="utf-8-sig") as file:
            if os.fstat(raw.fileno()).st_size > MAX_FILE_BYTES:
                raise _build_size_error(path)
            yield chain.from_iterable(_read_line_blocks(file, path))
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path}: this is not UTF-8 text.", hint="Save it as 'CSV UTF-8'."
        ) from error
    except OSError as error:
        raise UserError(
            f"{path}: cannot read ({error.strerror}).", hint="Name a CSV file."
        ) from error


def read_head(lines: Iterator[str]) -> list[str]:
    """Consume and return lines until there are `HEAD_LINES`, or over `HEAD_CHARACTERS` in total."""
    head, character_count = [], 0
    for line in lines:
        head.append(line)
        if (
            len(head) == HEAD_LINES
            or (character_count := character_count + len(line)) > HEAD_CHARACTERS
        ):
            break
    return head


def _has_embedded_row(cells: Sequence[str], separator: str) -> bool:
    """Return whether a multi-line quoted cell appears to contain a whole row.

    Two stray quotation marks form valid CSV that hides the rows between them. With a space as the
    separator, the result is always True.
    """
    return separator == " " or any(
        "\n" in cell and cell.count(separator) >= len(cells) - 1 for cell in cells
    )


def split_rows(
    lines: Iterable[str], separator: str, error_context: str, first_line: int = 1
) -> Iterator[Row]:
    """Yield (line number, cells) for each CSV row, numbering `lines` from `first_line`.

    Blank rows, and `#` comments that contain no separator, are skipped. Raises `UserError` for
    invalid quoting.
    """
    if separator == " ":
        lines = map(str.strip, lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            if first_line + reader.line_num > line + 1 and _has_embedded_row(cells, separator):
                raise csv.Error("a quoted value runs on into the next row")
            is_comment = len(cells) == 1 and cells[0].startswith("#")
            if any(map(str.strip, cells)) and not is_comment:
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{error_context}, line {line}: this row is not valid CSV ({error}).",
            hint="Check its quotation marks.",
        ) from error


def split_head_rows(lines: Sequence[str], separator: str) -> list[Row]:
    """Return (line number, cells) for each of a file's first `lines` that is valid CSV by itself.

    Invalid lines are skipped, since a line may be a title and `separator` may be the wrong one. So
    are blank rows, and `#` comments that contain no separator.
    """
    if '"' not in "".join(lines):
        return list(split_rows(lines, separator, ""))
    rows = []
    for line_number, line in enumerate(lines, start=1):
        try:
            rows += [(line_number, cells) for _, cells in split_rows([line], separator, "")]
        except UserError:
            continue
    return rows


def split_rows_after(
    line_number: int,
    head: Sequence[str],
    remaining_lines: Iterable[str],
    separator: str,
    error_context: str,
) -> Iterator[Row]:
    """Split the lines after `line_number` into rows: the end of `head`, then `remaining_lines`."""
    return split_rows(
        chain(head[line_number:], remaining_lines), separator, error_context, line_number + 1
    )


def parse_columns_in_bulk(
    lines: Sequence[str], dtypes: Sequence[type | str], separator: str
) -> list[NDArray[Any]] | None:
    """Parse unquoted `lines` into one array per entry of `dtypes`; return None on any mismatch.

    This is several times faster than parsing cell by cell, but cannot report the cause of a
    failure.
    """
    if separator == " " and not "".join(lines).replace("\n", "").isprintable():
        return None  # NumPy would split at tabs too
    if not lines[0].strip():
        return None  # NumPy would warn that there are no rows
    fields = [(str(column), dtype) for column, dtype in enumerate(dtypes)]
    try:
        table = np.loadtxt(lines, fields, None, None if separator == " " else separator, ndmin=1)
    except ValueError:
        return None
    return [table[name] for name, _ in fields] if len(table) == len(lines) else None


def transpose_rows(
    rows: Sequence[Row], header: Row, separator: str, error_context: str
) -> list[tuple[str, ...]]:
    """Return the cells of `rows` by column.

    Raises `UserError` if a row lacks a cell for a titled column, or has text beyond the header.
    """
    header_line, titles = header
    width = max(column for column, title in enumerate(titles) if title.strip()) + 1
    for line, cells in rows:
        if len(cells) < width or any(map(str.strip, cells[len(titles) :])):
            raise UserError(
                f"{error_context}, line {line}: the row has {len(cells)} cells, but the header on "
                f"line {header_line} has {width}.",
                hint="Complete or delete the row, and put quotation marks around any value that "
                f"contains {separator!r}.",
            )
    return list(zip(*(cells for _, cells in rows), strict=False))
