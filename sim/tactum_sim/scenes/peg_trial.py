"""One trial of an operator in the peg-in-hole scene, recorded with stage labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tactum.recording import Recording
from tactum_sim.scenes.peg_in_hole import RATE_HZ, PegInHole, Vector, is_seated
from tactum_sim.scenes.peg_operator import NOVICE, Operator, OperatorParameters, SkillLevel

WRENCH_CHANNELS = ("fx", "fy", "fz", "tx", "ty", "tz")
HANDLE_CHANNELS = ("vx", "vy", "vz")  # the velocity that the operator commands
POSITION_CHANNELS = ("x", "y", "z")  # of the hand that holds the peg
# Ground truth for evaluation, which no sensor provides. The tip is relative to the hole's opening.
TIP_CHANNELS = ("tip_x", "tip_y", "tip_z")
TILT_CHANNELS = ("tilt_x", "tilt_y")
SIDE_FORCE_CHANNEL = "side_force"

SENSED_UNITS = {
    **dict(zip(WRENCH_CHANNELS, ["N"] * 3 + ["Nm"] * 3, strict=True)),
    **dict.fromkeys(HANDLE_CHANNELS, "mm/s"),
}
TIME_LIMIT_S = 12.0  # nearly twice the expert's duration
HOLE_RANGE_MM = np.array([5.0, 5.0, 1.0])
HOLE_RANGE_RAD = np.radians([1.0, 1.0])

_UNITS = {
    **SENSED_UNITS,
    **dict.fromkeys(POSITION_CHANNELS + TIP_CHANNELS, "mm"),
    **dict.fromkeys(TILT_CHANNELS, "rad"),
    SIDE_FORCE_CHANNEL: "N",
}
_DECIMALS = 5  # well below the sensor's noise, and keeps the files readable


class PegTrial:
    """An operator, a randomly placed hole and the record of their interaction.

    `seed` determines the hole, the operator and the noise, independently of any added motion.
    """

    def __init__(self, seed: int, skill: SkillLevel) -> None:
        """Draw the hole's pose and an operator of `skill`, build the scene and record sample 0."""
        self._seed, rng = seed, np.random.default_rng(seed)
        self._hole_mm = rng.uniform(-HOLE_RANGE_MM, HOLE_RANGE_MM)
        hole_tilt_rad = rng.uniform(-HOLE_RANGE_RAD, HOLE_RANGE_RAD)
        parameters = OperatorParameters.sample_random(rng, skill, self._hole_mm)
        self.scene = PegInHole(
            parameters.start_mm, parameters.start_tilt_rad, rng, self._hole_mm, hole_tilt_rad
        )
        self._operator = Operator(parameters)
        self._rows: list[Vector] = []
        self._stages: list[str] = []
        self._record_sample(np.zeros(3))

    @property
    def is_over(self) -> bool:
        """Whether the peg is seated or off the plate, or `TIME_LIMIT_S` has elapsed."""
        scene = self.scene
        return scene.seated or scene.has_left_plate or scene.reading.t_s >= TIME_LIMIT_S

    @property
    def sensor_values(self) -> Vector:
        """The latest force, torque and commanded hand velocity, in `SENSED_UNITS` order.

        These are the only channels that a controller may use.
        """
        return self._rows[-1][: len(SENSED_UNITS)].copy()

    def advance_sample(self, added_mm_s: ArrayLike = 0.0) -> None:
        """Advance and record one sample, with `added_mm_s` added to the operator's velocity."""
        handle_mm_s, tilt_rate_rad_s = self._operator.compute_motion(self.scene.reading)
        self.scene.advance_sample(handle_mm_s + np.asarray(added_mm_s), tilt_rate_rad_s)
        self._record_sample(handle_mm_s)

    def build_recording(self) -> Recording:
        """Return all samples so far, with their ground-truth channels and stage labels."""
        return Recording(
            times_s=np.arange(len(self._rows)) / RATE_HZ,
            channels=tuple(_UNITS),
            units=tuple(_UNITS.values()),
            samples=np.round(self._rows, _DECIMALS),
            labels=np.array(self._stages),
            source=f"simulated peg-in-hole trial {self._seed}",
        )

    def _record_sample(self, handle_mm_s: Vector) -> None:
        """Append the scene's current reading and stage, with the commanded `handle_mm_s`."""
        reading = self.scene.reading
        side_force_n = np.hypot(reading.world_force_n[:1], reading.world_force_n[1:2])
        ground_truth = reading.tip_mm - self._hole_mm, reading.tilt_rad, side_force_n
        self._rows.append(
            np.concatenate([reading.wrench, handle_mm_s, self.scene.hand_mm, *ground_truth])
        )
        self._stages.append(self.scene.stage.value)


def select_channels(trial: Recording, *names: str) -> Vector:
    """Return the (samples, len(names)) values of the channels `names` of `trial`."""
    return trial.samples[:, [trial.channels.index(name) for name in names]]


@dataclass(frozen=True)
class TrialOutcome:
    """The success, duration and peak horizontal force of a trial."""

    seated: bool
    time_s: float  # TIME_LIMIT_S if the peg was not seated
    peak_side_force_n: float

    @classmethod
    def from_recording(cls, trial: Recording) -> Self:
        """Compute whether `trial` fully inserted the peg, its duration and its peak side force.

        The ground-truth channels are used. A failed trial's duration is `TIME_LIMIT_S`.
        """
        seated = is_seated(select_channels(trial, *TIP_CHANNELS)[-1])
        time_s = float(trial.times_s[-1]) if seated else TIME_LIMIT_S
        return cls(seated, time_s, float(select_channels(trial, SIDE_FORCE_CHANNEL).max()))

    def to_text(self) -> str:
        """Return one sentence with the insertion time, or "Failed", and the peak side force."""
        ending = f"Seated in {self.time_s:.1f} s" if self.seated else "Failed"
        return f"{ending}, with a peak side force of {self.peak_side_force_n:.1f} N."


def simulate_novice_trial(seed: int) -> Recording:
    """Simulate the novice's trial for `seed` without guidance, and return its recording."""
    trial = PegTrial(seed, NOVICE)
    while not trial.is_over:
        trial.advance_sample()
    return trial.build_recording()
