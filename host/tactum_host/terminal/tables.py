"""Aligned tables for the terminal."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Return `rows` as text, with the first column left-aligned and the others right-aligned.

    None is shown as a dash. All rows must have the same length.
    """
    cells = [["-" if cell is None else str(cell) for cell in row] for row in rows]
    first_width, *other_widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first_width), *map(str.rjust, row[1:], other_widths)])
        for row in cells
    )
