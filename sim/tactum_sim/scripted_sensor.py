"""A simulated sensor that plays a script, with optional position-dependent forces."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Annotated, Literal

import numpy as np

from tactum.config.rig import RigConfig
from tactum.config.schema import Between, NonNegative, Positive, read_table
from tactum.errors import UserError, suggest_name
from tactum.sensors import Sample
from tactum.sensors.live import INERTIAL_UNITS, WRENCH_UNITS
from tactum_sim.board import SimulatedBoard
from tactum_sim.zones import Zone, ZoneTracker

TOOL_CHANNEL_UNITS = {
    f"{tool}_{direction}": "mm" for tool in ("left", "right") for direction in "xyz"
}
CHANNEL_UNITS = {"wrench": WRENCH_UNITS, "imu": INERTIAL_UNITS, "tools": TOOL_CHANNEL_UNITS}
ANGULAR_NOISE_SCALE = 0.1
MAX_STEPS = 1_000_000
AMPLITUDE_VARIATION = 0.1  # the random relative variation of each step's amplitude


@dataclass(frozen=True)
class ScriptStep:
    """One `[[sensor.steps]]` table: constant `values` plus sinusoids of amplitude `swing`."""

    seconds: Positive
    label: str | None = None
    values: Mapping[str, float] = field(default_factory=dict)
    swing: Mapping[str, float] = field(default_factory=dict)
    swing_hz: Positive = 2.0


@dataclass(frozen=True)
class Wall:
    """The `[sensor.wall]` table: a one-sided spring on `channel`, beyond `at` on `axis`."""

    axis: str
    at: float
    stiffness: Positive  # newtons per unit of the axis
    side: Literal["low", "high"] = "high"
    channel: str = "fx"


@dataclass(frozen=True)
class Script:
    """The keys of a `[sensor]` table with `kind = "script"`."""

    channels: Literal["wrench", "imu", "tools"] = "wrench"
    rate_hz: Annotated[float, Between(10, 1000)] = 100.0
    noise: NonNegative = 0.05
    blend_s: NonNegative = 0.08  # time constant of the low-pass filter that smooths step changes
    seed: Annotated[int, Between(0)] | None = None
    steps: tuple[ScriptStep, ...] = ()
    repeat: Annotated[int, Between(1, 10_000)] = 1
    wall: Wall | None = None
    zones: tuple[Zone, ...] = ()


class ScriptedSensor:
    """A sensor that generates labeled, noisy samples from a `Script`.

    With no steps, it outputs noise around zero indefinitely. The wall and the zones load the
    sensor, but not the motors.
    """

    problem: str | None = None

    def __init__(self, script: Script, rig: RigConfig) -> None:
        """Validate `script` against `rig`, repeat its steps and draw each step's random amplitude.

        Raises:
            UserError: `script` names an unknown channel, axis or zone, has a zone with an empty
                range, or has more than MAX_STEPS steps after repetition.
        """
        self._script, self._rig = script, rig
        self.channels: Sequence[str] = list(CHANNEL_UNITS[script.channels])
        self.units: Sequence[str | None] = list(CHANNEL_UNITS[script.channels].values())
        used_channels = [name for step in script.steps for name in (*step.values, *step.swing)]
        used_channels += [name for zone in script.zones for name in (*zone.values, *zone.springs)]
        for name in (*used_channels, *([script.wall.channel] if script.wall else ())):
            if name not in self.channels:
                raise UserError(
                    f"sensor: there is no channel {name!r}.", hint=suggest_name(name, self.channels)
                )
        if script.wall and script.wall.axis not in rig.axes:
            raise UserError(
                f"sensor.wall.axis is not an axis, got {script.wall.axis!r}.",
                hint=suggest_name(script.wall.axis, rig.axes),
            )

        if len(script.steps) * script.repeat > MAX_STEPS:
            raise UserError(
                f"sensor.repeat times the number of steps must be at most {MAX_STEPS:,}, got "
                f"{len(script.steps) * script.repeat:,}.",
                hint="Lower sensor.repeat.",
            )

        self._zones = ZoneTracker(script.zones, list(rig.axes), self.channels)
        self._rng = np.random.default_rng(script.seed)
        self._steps = script.steps * script.repeat
        self._ends_s = list(accumulate(step.seconds for step in self._steps))
        self._amplitudes = self._rng.uniform(
            1 - AMPLITUDE_VARIATION, 1 + AMPLITUDE_VARIATION, len(self._steps)
        )
        self.duration_s = self._ends_s[-1] if self._steps else None
        self._noise = script.noise * np.array(
            [ANGULAR_NOISE_SCALE if unit in ("Nm", "rad/s") else 1 for unit in self.units]
        )
        self._sample_count = self._step_index = 0
        self._smoothed_values = self._evaluate_script(0.0)
        self._board: SimulatedBoard | None = None

    def attach(self, board: SimulatedBoard) -> None:
        """Use the motor positions of `board` to compute the script's position-dependent loads."""
        self._board = board

    def read(self, elapsed_s: float) -> list[Sample]:
        """Return the new samples whose times are at most `elapsed_s`."""
        samples, period_s = [], 1 / self._script.rate_hz
        while (time_s := self._sample_count * period_s) <= elapsed_s:
            self._sample_count += 1
            blend_factor = period_s / (self._script.blend_s + period_s)
            unsmoothed_values = self._evaluate_script(time_s)
            self._smoothed_values += (unsmoothed_values - self._smoothed_values) * blend_factor
            values = self._smoothed_values + self._rng.normal(0, self._noise)
            if self._board and (wall := self._script.wall):
                wall_force_n = self._compute_wall_force_n(self._board, wall)
                values[self.channels.index(wall.channel)] += wall_force_n
            if self._board and self._script.zones:
                values += self._zones.sample_loads(self._read_positions(self._board), time_s)
            label = self._steps[self._step_index].label if self._steps else None
            samples.append(Sample(time_s, values, label))
        return samples

    def close(self) -> None:
        """Detach from the board, so that position-dependent loads are no longer added to
        samples.
        """
        self._board = None

    def _evaluate_script(self, time_s: float) -> np.ndarray:
        """Advance to the step at `time_s`, and return its unsmoothed, noise-free channel values."""
        if not self._steps:
            return np.zeros(len(self.channels))
        while self._step_index < len(self._steps) - 1 and time_s >= self._ends_s[self._step_index]:
            self._step_index += 1
        step = self._steps[self._step_index]
        phase = math.sin(math.tau * step.swing_hz * time_s)
        values = [
            step.values.get(name, 0) + step.swing.get(name, 0) * phase for name in self.channels
        ]
        return np.array([value * self._amplitudes[self._step_index] for value in values])

    def _read_positions(self, board: SimulatedBoard) -> dict[str, float]:
        """Return each simulated motor's true position by axis name, in the axis's unit."""
        return {
            name: float(board.motors["position"][port]) / axis.counts_per_unit
            for (name, axis), port in zip(self._rig.axes.items(), self._rig.ports, strict=True)
        }

    def _compute_wall_force_n(self, board: SimulatedBoard, wall: Wall) -> float:
        """Return the signed spring force of `wall`, a virtual stop at `wall.at` on one axis.

        The force opposes the axis's penetration, and is 0 without contact.
        """
        position = self._read_positions(board)[wall.axis]
        depth = max(position - wall.at, 0) if wall.side == "high" else min(position - wall.at, 0)
        return -wall.stiffness * depth


def open_sensor(options: Mapping[str, object], rig: RigConfig, channels: object) -> ScriptedSensor:
    """Return the `script` sensor that `options` configures. `channels` is ignored."""
    return ScriptedSensor(read_table(Script, options, "sensor"), rig)
