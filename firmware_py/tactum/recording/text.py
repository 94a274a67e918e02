"""Escape and parse names and labels in CSV, so that a spreadsheet never runs them as formulas."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError

MAX_LABEL_CHARACTERS = 100
FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # East Asian forms
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `escape_formula` adds."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as comma-separated text, with a line feed after each row."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def format_cell(text: str) -> str:
    """Return `text` as one CSV cell, formula-escaped and quoted if necessary."""
    return format_csv([["", escape_formula(text)]])[1:-1]


def parse_labels(
    cells: Sequence[str], row_numbers: Sequence[int], error_context: str
) -> NDArray[np.str_]:
    """Return `cells` stripped and unescaped, as an array of labels.

    Raises `UserError` for a label that is too long or has several lines. The message starts with
    `error_context`, such as "trial.csv, line", and the cell's entry in `row_numbers`.
    """
    labels = {cell: unescape_formula(cell.strip()) for cell in dict.fromkeys(cells)}
    for cell, label in labels.items():
        if len(label) > MAX_LABEL_CHARACTERS or "\n" in label:
            raise UserError(
                f"{error_context} {row_numbers[cells.index(cell)]}: the label {label[:40]!r} is "
                f"not one line of at most {MAX_LABEL_CHARACTERS} characters.",
                hint="Shorten it, or close its quotation marks.",
            )
    index_by_cell = {cell: index for index, cell in enumerate(labels)}
    indices = np.fromiter(map(index_by_cell.__getitem__, cells), np.intp, len(cells))
    return np.array(list(labels.values()))[indices]
