"""The `peg_in_hole` sensor: a novice's trial, in which the rig's x, y and z also move the hand."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from tactum.config.rig import RigConfig
from tactum.config.schema import Between, read_table
from tactum.recognition.library import Library
from tactum.recording import Recording, write_recording
from tactum.sensors import Sample
from tactum_sim.ideal_machine import run_ideal_rig
from tactum_sim.scenes.motor_coupling import HasMotors, MotorCoupling
from tactum_sim.scenes.peg_in_hole import RATE_HZ
from tactum_sim.scenes.peg_operator import NOVICE
from tactum_sim.scenes.peg_trial import POSITION_CHANNELS, SENSED_UNITS, TIME_LIMIT_S, PegTrial

_TIME_TOLERANCE_S = 1e-9


@dataclass(frozen=True)
class PegOptions:
    """The keys of a `[sensor]` table with `kind = "peg_in_hole"`."""

    seed: Annotated[int, Between(0)] = 0
    save: str | None = None


class PegSensor:
    """A sensor that outputs the wrench and handle velocity of a novice's trial.

    The motors' true motion is added to the operator's. The peg's forces do not load the motors.
    """

    problem: str | None = None
    channels: Sequence[str] = tuple(SENSED_UNITS)
    units: Sequence[str | None] = tuple(SENSED_UNITS.values())

    def __init__(self, options: PegOptions, rig: RigConfig) -> None:
        """Create the novice's trial for `options.seed`, and select the x, y and z axes of `rig`.

        Raises:
            UserError: One of those axes is missing, or its unit is not a length.
        """
        self.trial = PegTrial(options.seed, NOVICE)
        self.duration_s: float | None = TIME_LIMIT_S
        self._coupling = MotorCoupling(rig, dict.fromkeys(POSITION_CHANNELS, "mm"))
        self._save_path = rig.resolve_path(options.save) if options.save else None
        self._stage_mm, self._sample_count = self._coupling.read_positions(), 0

    def attach(self, board: HasMotors) -> None:
        """Add the motion of `board`'s motors to the simulated operator's hand from now on."""
        self._coupling.attach_board(board)

    def read(self, elapsed_s: float) -> list[Sample]:
        """Advance the trial to `elapsed_s`, and return the new samples, labeled with their stage.

        When the trial ends, `duration_s` is set to its end time.
        """
        trial, samples = self.trial, []
        while not trial.is_over and self._sample_count / RATE_HZ <= elapsed_s + _TIME_TOLERANCE_S:
            stage_mm = self._coupling.read_positions()
            if self._sample_count:
                trial.advance_sample((stage_mm - self._stage_mm) * RATE_HZ)
            self._stage_mm, self._sample_count = stage_mm, self._sample_count + 1
            samples.append(
                Sample(trial.scene.reading.t_s, trial.sensor_values, trial.scene.stage.value)
            )
        if trial.is_over:
            self.duration_s = trial.scene.reading.t_s
        return samples

    def close(self) -> None:
        """Write the trial to the `save` file, if there is one and any sample was read."""
        if self._save_path and self._sample_count:
            write_recording(self._save_path, self.trial.build_recording())


def simulate_guided_trial(rig: RigConfig, library: Library, seed: int) -> Recording:
    """Simulate a novice's peg insertion for `seed`, guided by `library`; return its recording.

    The motors of `rig` move the hand and follow their set-points exactly. No gateware is simulated.
    """
    sensor = PegSensor(PegOptions(seed), rig)
    run_ideal_rig(rig, library, sensor)
    return sensor.trial.build_recording()


def open_sensor(options: Mapping[str, object], rig: RigConfig, channels: object) -> PegSensor:
    """Return the `peg_in_hole` sensor that `options` configures. `channels` is ignored."""
    return PegSensor(read_table(PegOptions, options, "sensor"), rig)
