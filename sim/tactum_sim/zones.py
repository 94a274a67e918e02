"""Regions that load a scripted sensor, depending on the axes' current and past positions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tactum.config.schema import NonNegative, Positive
from tactum.errors import UserError, suggest_name


@dataclass(frozen=True)
class Spring:
    """A linear spring on one channel, whose force is zero when `axis` is at the position `at`."""

    axis: str
    at: float
    stiffness: Positive  # per unit of the axis


@dataclass(frozen=True)
class Zone:
    """One `[[sensor.zones]]` table: a box in axis space that loads the sensor.

    Attributes:
        within: The inclusive (low, high) range on each axis that it names.
        name: The name by which `after` and `before` refer to this zone.
        values: Constant loads, by channel.
        springs: Position-dependent loads, by channel.
        after: The zone is active only once all of these zones have been entered.
        before: The zone is inactive once all of these zones have been entered.
        delay_s: The time from entering the zone to the start of its loads.
        for_s: The duration of its loads, or None for as long as the axes stay inside.
    """

    within: Mapping[str, tuple[float, float]]
    name: str | None = None
    values: Mapping[str, float] = field(default_factory=dict)
    springs: Mapping[str, Spring] = field(default_factory=dict)
    after: tuple[str, ...] = ()
    before: tuple[str, ...] = ()
    delay_s: NonNegative = 0.0
    for_s: Positive | None = None


class ZoneTracker:
    """Tracks which zones have been entered, and sums their loads."""

    def __init__(self, zones: Sequence[Zone], axes: Sequence[str], channels: Sequence[str]) -> None:
        """Validate `zones` against the axis names `axes`, and start with no zone entered.

        `channels` names the sensor's channels, in the order in which `sample_loads` returns them.

        Raises:
            UserError: A zone names an unknown axis or zone, or has a range without low < high.
        """
        self._zones, self._channels = zones, channels
        self._entry_times_s = [math.inf] * len(zones)
        self.entered: set[str] = set()
        names = [zone.name for zone in zones if zone.name]
        for number, zone in enumerate(zones, start=1):
            error_context = f"sensor.zones[{number}]"
            for axis in (*zone.within, *(spring.axis for spring in zone.springs.values())):
                if axis not in axes:
                    raise UserError(
                        f"{error_context}: there is no axis {axis!r}.",
                        hint=suggest_name(axis, axes),
                    )
            for name in (*zone.after, *zone.before):
                if name not in names:
                    raise UserError(
                        f"{error_context}: there is no zone {name!r}.",
                        hint=suggest_name(name, names),
                    )
            if any(low >= high for low, high in zone.within.values()):
                raise UserError(
                    f"{error_context}.within must have low < high on each axis, "
                    f"got {dict(zone.within)}.",
                    hint="List each axis's lower bound first.",
                )

    def sample_loads(self, positions: Mapping[str, float], time_s: float) -> np.ndarray:
        """Return the total load per sensor channel from the active zones that contain `positions`.

        A zone is a box in axis space with constant and spring loads. Entries and exits are recorded
        at `time_s`. `positions` maps each axis name to its position, in the axis's unit.
        """
        loads = np.zeros(len(self._channels))
        for index, zone in enumerate(self._zones):
            has_expired = bool(zone.before) and self.entered.issuperset(zone.before)
            is_active = self.entered.issuperset(zone.after) and not has_expired
            spans = zone.within.items()
            if not (
                is_active and all(low <= positions[axis] <= high for axis, (low, high) in spans)
            ):
                self._entry_times_s[index] = math.inf
                continue
            self._entry_times_s[index] = min(self._entry_times_s[index], time_s)
            if zone.name:
                self.entered.add(zone.name)
            if 0 <= time_s - self._entry_times_s[index] - zone.delay_s < (zone.for_s or math.inf):
                for channel, value in zone.values.items():
                    loads[self._channels.index(channel)] += value
                for channel, spring in zone.springs.items():
                    extension = positions[spring.axis] - spring.at
                    loads[self._channels.index(channel)] -= spring.stiffness * extension
        return loads
