"""Match channels by name and unit."""

import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError
from tactum.units import conversion_factor


def normalize_name(name: str) -> str:
    """Return the comparison key of a channel or gesture name.

    The key is in Unicode form NFKC and lower case, with whitespace stripped and collapsed.
    """
    return " ".join(unicodedata.normalize("NFKC", name).split()).lower()


def find_channels(
    names: Sequence[str], required_names: Sequence[str], error_context: str
) -> list[int]:
    """Return the index in `names` of each of `required_names`, compared by `normalize_name`.

    Raises `UserError`, prefixed with `error_context`, if a required name is missing or duplicated.
    """
    keys = [normalize_name(name) for name in names]
    if missing := [name for name in required_names if normalize_name(name) not in keys]:
        raise UserError(
            f"{error_context}: there is no channel {', '.join(map(repr, missing))} among "
            f"{', '.join(names)}.",
            hint="Channels are matched by name: rename it or add it.",
        )
    for name in required_names:
        if keys.count(normalize_name(name)) > 1:
            raise UserError(
                f"{error_context}: two channels are called {name!r}.", hint="Rename one of them."
            )
    return [keys.index(normalize_name(name)) for name in required_names]


def match_channels(
    names: Sequence[str],
    units: Sequence[str | None],
    required_names: Sequence[str],
    required_units: Sequence[str | None],
    error_context: str,
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return `columns` and `factors` that select the required channels and convert their units.

    For a sample with the channels `names` in `units`, `sample[columns] * factors` holds
    `required_names` in `required_units`. Raises `UserError`, prefixed with `error_context`, if a
    channel is missing or duplicated, or its unit is not convertible.
    """
    columns = find_channels(names, required_names, error_context)
    factors = [
        conversion_factor(units[column], unit, f"{error_context}, channel {names[column]!r}")
        for column, unit in zip(columns, required_units, strict=True)
    ]
    return np.array(columns, dtype=np.intp), np.array(factors)
