"""A learned trajectory, and its evaluation for a given start, goal and speed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tactum.arrays import Floats
from tactum.errors import UserError
from tactum.recording import Recording
from tactum.recording.channels import find_channels
from tactum.skills.dmp import Primitive
from tactum.skills.goal_adaptation import adapt_endpoints, correct_endpoint
from tactum.skills.pose import ChannelLayout

FRAMES = ("world", "start", "goal")
MAX_ABS_VALUE = 1e12
SPEED_RANGE = (1e-3, 1e6)


@dataclass(frozen=True, eq=False)
class Skill:
    """A trajectory over named channels, stored at the demonstrations' mean location in any frame.

    Attributes:
        method: The name of the method that produced the skill.
        shape: A DMP, or (rows, channels) points that are evenly spaced over `duration_s`.
        frame: One of `FRAMES`: the end, if any, that the trajectory is relative to.
        turns: Whether the frame rotates with that end's orientation as well as translating.
        still: The channels whose start and goal differ by no more than noise.
        periods: The period of each angle channel that was unwrapped.
        paced: Whether the points are B-spline control points, which must not be retimed.
    """

    method: str
    channels: tuple[str, ...]
    units: tuple[str | None, ...]
    duration_s: float
    shape: Floats | Primitive
    frame: str = "world"
    turns: bool = False
    still: tuple[str, ...] = ()
    periods: Mapping[str, float] = field(default_factory=dict)
    paced: bool = False

    @cached_property
    def layout(self) -> ChannelLayout:
        """The columns of the position, quaternion and wrench channels."""
        return ChannelLayout.from_channels(self.channels)

    @property
    def ends(self) -> tuple[Floats, Floats]:
        """The stored start and goal, each of shape (channels,)."""
        if isinstance(self.shape, Primitive):
            return self.shape.start, self.shape.goal
        return self.shape[0], self.shape[-1]

    def trace(
        self,
        start: Mapping[str, float] | None = None,
        goal: Mapping[str, float] | None = None,
        speed: float = 1.0,
    ) -> Recording:
        """Return the trajectory as a `Recording`, optionally with another start, goal or speed.

        `start` and `goal` map some or all channel names to values. Changing the end that is the
        skill's `frame` moves the whole trajectory rigidly; changing any other end deforms it.
        `speed` is a multiple of the demonstrated speed.

        Raises `UserError` for an unknown channel, or a value or `speed` that is out of range.
        """
        if not SPEED_RANGE[0] <= speed <= SPEED_RANGE[1]:
            raise UserError(f"speed must be from 0.001 to 1,000,000, got {speed:g}.")
        start, goal, ends = start or {}, goal or {}, np.array(self.ends)
        source = target = ends[0]
        if self.frame == "start":
            # Not unwrapped: an axis may be many turns from zero.
            target = self._override_channels(source, start)
        elif self.frame == "goal":
            source = ends[1]
            target = self._override_channels(ends[1], self.unwrap_values(goal, ends[1]))
        new_ends = self.layout.transform_rows(ends, source, target, self.turns)
        pairs = zip(new_ends, (start, goal), strict=True)
        new_ends = np.array(
            [self._override_channels(row, self.unwrap_values(end, row)) for row, end in pairs]
        )
        first, last = self.layout.transform_rows(new_ends, target, source, self.turns)
        points = self._adapt_shape(first, last)
        points = self.layout.normalize_quaternions(
            self.layout.transform_rows(points, source, target, self.turns)
        )
        times_s = np.linspace(0, self.duration_s / speed, len(points))
        return Recording(times_s, self.channels, self.units, points)

    def unwrap_values(self, values: Mapping[str, float], row: Floats) -> dict[str, float]:
        """Return `values` with each periodic channel shifted by whole periods, nearest to `row`."""
        unwrapped = dict(values)
        columns = find_channels(self.channels, list(values), "the skill")
        for (name, value), column in zip(values.items(), columns, strict=True):
            if (period := self.periods.get(self.channels[column])) and abs(value) <= MAX_ABS_VALUE:
                unwrapped[name] = value + period * float(np.round((row[column] - value) / period))
        return unwrapped

    def _adapt_shape(self, start: Floats, goal: Floats) -> Floats:
        """Return the learned trajectory as (rows, channels) points, adapted from `start` to `goal`.

        A channel whose demonstrated start and goal differ only by noise may be scaled down but not
        up, which would only amplify that noise. The rest of its change is blended in by
        `correct_endpoint`.
        """
        is_still = [name in self.still for name in self.channels]
        max_distance = np.where(is_still, np.abs(self.ends[1] - self.ends[0]), np.inf)
        scaled_end = np.clip(goal, start - max_distance, start + max_distance)
        if isinstance(self.shape, Primitive):
            return correct_endpoint(self.shape.roll_out(start, scaled_end), goal)
        return correct_endpoint(adapt_endpoints(self.shape, start, scaled_end), goal)

    def _override_channels(self, row: Floats, values: Mapping[str, float]) -> Floats:
        """Return a copy of `row` with the channels in `values` replaced, after validating them.

        The quaternion is normalized, and its sign is chosen to be nearest that of `row`.
        """
        changed, quaternion = row.copy(), self.layout.quaternion
        changed[find_channels(self.channels, list(values), "the skill")] = list(values.values())
        if not (np.abs(changed) <= MAX_ABS_VALUE).all():
            raise UserError(
                f"the skill's start and goal must be finite and within 1e12, got {dict(values)}."
            )
        if quaternion and np.linalg.norm(changed[quaternion]) < 1e-6:
            raise UserError(
                f"the quaternion of the start or goal is zero: {dict(values)}.",
                hint="Give a quaternion of length 1.",
            )
        if changed[quaternion] @ row[quaternion] < 0:
            changed[quaternion] *= -1
        return self.layout.normalize_quaternions(changed)
