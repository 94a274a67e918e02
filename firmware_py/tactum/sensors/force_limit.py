"""Limits on the force and the torque that a rig may exert."""

import math
from collections.abc import Sequence

from tactum.errors import UserError
from tactum.units import conversion_factor, is_convertible

BACK_OFF_MARGIN_FRACTION = 0.1  # of the limit: noise margin while backing away from a contact
MAX_BACK_OFF_RATIO = 3.0  # times the limit: no motion is allowed above this load


def find_load_columns(
    unit: str, names: Sequence[str], channels: Sequence[str], units: Sequence[str | None]
) -> list[tuple[int, float]]:
    """Return (column, factor to `unit`) for each channel in `names` or convertible to `unit`."""
    return [
        (column, conversion_factor(channel_unit, unit, f"sensor, {name}"))
        for column, (name, channel_unit) in enumerate(zip(channels, units, strict=True))
        if name in names or (channel_unit and is_convertible(channel_unit, unit))
    ]


class LoadLimit:
    """A limit on the magnitude of the force or torque vector in `columns`."""

    def __init__(self, key: str, limit: float, unit: str, columns: list[tuple[int, float]]) -> None:
        """Start untripped, with `limit` as the allowed load.

        Args:
            key: The limit's key in the rig file's `[sensor]` table, for error messages.
            limit: The maximum magnitude, in `unit`.
            unit: The force or torque unit.
            columns: (column index, conversion factor to `unit`) for each vector component.

        Raises:
            UserError: `columns` is empty.
        """
        self._key, self._limit, self._unit, self._columns = key, limit, unit, columns
        if not columns:
            raise UserError(
                f"sensor.{key}: no channel is in {unit}.", hint="Give the columns their units."
            )
        self._allowed_load, self._has_tripped = limit, False

    def check_sample(self, values: Sequence[float], may_move: bool) -> str | None:
        """Return a fault message if the load is too high and `may_move`, or else None.

        A rig that has tripped is still in contact. After rearming, it may keep that load, plus a
        noise margin, while it backs off. The allowance shrinks with the load until it is the
        configured limit again.
        """
        magnitude = math.hypot(*[values[column] * factor for column, factor in self._columns])
        if self._has_tripped:
            back_off_limit = max(self._limit, magnitude + BACK_OFF_MARGIN_FRACTION * self._limit)
            back_off_limit = min(back_off_limit, MAX_BACK_OFF_RATIO * self._limit)
            self._allowed_load = (
                min(self._allowed_load, back_off_limit) if may_move else back_off_limit
            )
            self._has_tripped = self._allowed_load > self._limit
        if magnitude <= self._allowed_load or not may_move:
            return None
        self._has_tripped = True
        return (
            f"the load reached {magnitude:.3g} {self._unit}, and sensor.{self._key} is "
            f"{self._limit:g}. Back the tool off; if nothing touches it, check the sensor's "
            "offsets and tool_mass_kg."
        )
