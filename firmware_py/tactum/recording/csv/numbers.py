"""Parse columns of numbers written with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError
from tactum.recording.text import FULL_WIDTH_TO_ASCII

_AMBIGUOUS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# Unambiguous cases only: a comma or point groups digits if it recurs or the other mark follows.
_GROUPED_DIGITS = re.compile(
    r"[-+]?[1-9]\d{0,2}(?:(,)\d{3}(?:,\d{3})*\.\d+|(\.)\d{3}(?:\.\d{3})*,\d+"
    r"|([ '])\d{3}(?:\3\d{3})*(?:[.,]\d+)?|([.,])\d{3}(?:\4\d{3})+)"
)
_TYPOGRAPHIC_TO_ASCII = str.maketrans(
    "\N{MINUS SIGN}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}", "-  "
)
_NUMBER = re.compile(r"[-+]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_PLAIN_CHARACTERS = re.compile(r"[-+.0-9a-zA-Z]*")


def normalize_number(cell: str) -> str:
    """Return `cell` without padding, typographic characters or unambiguous thousands separators."""
    if not cell.isascii():
        cell = cell.translate(_TYPOGRAPHIC_TO_ASCII).translate(FULL_WIDTH_TO_ASCII)
    cell = cell.strip()
    if match := _GROUPED_DIGITS.fullmatch(cell):
        return cell.replace(match[1] or match[2] or match[3] or match[4], "")
    return cell


def _parse_float(cell: str) -> float:
    """Parse a normalized `cell` with either decimal mark, or raise `ValueError`."""
    if "_" in cell:  # Python would read 1_0 as ten
        raise ValueError(cell)
    return float(cell.replace(",", "."))


def is_number(cell: str) -> bool:
    """Return whether `cell` is nan, inf, or has the syntax of a number with either decimal mark."""
    return _NUMBER.fullmatch(normalize_number(cell)) is not None


def parse_float_or_nan(cell: str) -> float:
    """Return the number in `cell`, or NaN if it is not a valid number."""
    try:
        return _parse_float(normalize_number(cell))
    except ValueError:
        return math.nan


class NumberParser:
    """Parses the numeric cells of one file, and tracks the decimal marks that they use."""

    def __init__(self, error_context: str) -> None:
        """Start with no decimal mark recorded. `error_context` prefixes error messages."""
        self._error_context = error_context
        # Maps each decimal mark to the line number and text of its first cell.
        self._first_cell_by_mark: dict[str, tuple[int, str]] = {}
        self._comma_is_decimal = False

    @property
    def has_decimal_point(self) -> bool:
        """Whether any cell parsed so far contains a decimal point."""
        return "." in self._first_cell_by_mark

    def parse_column(
        self, cells: Sequence[str], line_numbers: Sequence[int], column_title: str
    ) -> NDArray[np.float64]:
        """Return `cells` as floats, and record the decimal marks in them.

        Raises `UserError`, with `column_title` and the line number, at the first invalid cell.
        """
        text = "".join(cells)
        if not (is_plain := _PLAIN_CHARACTERS.fullmatch(text)):
            cells = list(map(normalize_number, cells))
            text = "".join(cells)
        for mark in ".,":
            if mark in text and mark not in self._first_cell_by_mark:
                row = next(row for row, cell in enumerate(cells) if mark in cell)
                self._first_cell_by_mark[mark] = line_numbers[row], cells[row]
        if "," in text and not self._comma_is_decimal:
            self._comma_is_decimal = any(
                "," in cell and not _AMBIGUOUS_COMMA.fullmatch(cell) for cell in cells
            )
        try:
            return np.fromiter(
                map(float if is_plain else _parse_float, cells), np.float64, len(cells)
            )
        except ValueError:
            for line, cell in zip(line_numbers, cells, strict=True):
                self._check_cell(cell, line, column_title)
            raise

    def _check_cell(self, cell: str, line: int, column_title: str) -> None:
        """Raise `UserError` if `cell` is empty or is not a number."""
        try:
            _parse_float(cell)
        except ValueError:
            description = f"{cell[:40]!r}, which is not a number" if cell.strip() else "empty"
            raise UserError(
                f"{self._error_context}, line {line}: {column_title:.100} is {description}.",
                hint="Write a plain number with no unit. In a channel, nan marks a missed reading.",
            ) from None

    def check_decimal_mark(self) -> None:
        """Raise `UserError` if a parsed comma or point may be a thousands separator."""
        if "," not in self._first_cell_by_mark:
            return
        line, cell = self._first_cell_by_mark[","]
        if "." in self._first_cell_by_mark:
            point_line, point_cell = self._first_cell_by_mark["."]
            raise UserError(
                f"{self._error_context}, line {line}: {cell!r} has a comma, but {point_cell!r} on "
                f"line {point_line} has a point.",
                hint="Use one decimal mark and no thousands separator.",
            )
        if not self._comma_is_decimal:
            raise UserError(
                f"{self._error_context}, line {line}: the comma in {cell!r} may mark decimals or "
                "thousands.",
                hint="Save the file with decimal points and no thousands separator.",
            )
