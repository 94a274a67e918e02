"""Conversion and validation of arguments that have one value per axis."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError


def stack_axis_values(names: Sequence[str], rows: Sequence[object]) -> NDArray[np.float64]:
    """Stack `rows` into a (len(rows), axes) array, broadcasting each scalar across its row.

    Raises `UserError`, with the row's entry in `names`, if a row is not numeric or the lengths of
    the rows differ.
    """
    try:
        table = np.array(rows, dtype=np.float64)
        if table.ndim == 2 and table.size:
            return table
    except (TypeError, ValueError, OverflowError):
        pass  # The slow path below broadcasts scalars, or reports the invalid argument.

    arrays = [_convert_to_array(name, row) for name, row in zip(names, rows, strict=True)]
    list_lengths = [(name, len(row)) for name, row in zip(names, arrays, strict=True) if row.ndim]
    first_name, axis_count = list_lengths[0] if list_lengths else ("", 1)
    for name, length in list_lengths:
        if length != axis_count:
            raise UserError(
                f"{name} has {length} values but {first_name} has {axis_count}.",
                hint="Give one value per axis, or a single number for all.",
            )
    table = np.empty((len(arrays), axis_count))
    for index, array in enumerate(arrays):
        table[index] = array
    return table


def check_axis_values(
    name: str, values: NDArray[np.float64], is_valid: NDArray[np.bool], requirement: str
) -> None:
    """Raise `UserError` for the first axis at which `is_valid` is false.

    The message reads "`name` must be `requirement`, got <value>", and gives the axis index if
    `values` has more than one element.
    """
    if not is_valid.all():
        axis = int(np.argmin(is_valid))
        axis_suffix = f" of axis {axis}" if len(values) > 1 else ""
        raise UserError(f"{name}{axis_suffix} must be {requirement}, got {values[axis]:.12g}.")


def _convert_to_array(name: str, row: object) -> NDArray[np.float64]:
    """Return `row` as a scalar or non-empty 1-D float array, or raise `UserError` with `name`."""
    try:
        array = np.asarray(row, dtype=np.float64)
        if row is not None and array.ndim <= 1 and array.size:
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise UserError(f"{name} must be a number or a list with one number per axis, got {row!r}.")
