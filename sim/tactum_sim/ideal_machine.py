"""Fast simulation of a rig's gesture bindings, without the compiled core.

Recognition, bindings and planning are the rig's own code. The integer scorer replaces the scoring
engine, and the motors are exactly on their set-points, so there is no servo error and no fault.
"""

from contextlib import closing
from typing import Any, cast

from tactum.behaviors.bindings import BindingDispatcher
from tactum.behaviors.gesture_control import GestureBehavior
from tactum.config.rig import RigConfig
from tactum.events import EventLogger
from tactum.guidance.pipeline import GuidancePipeline
from tactum.machine.planning import PlanningMachine
from tactum.machine.telemetry import AxisReading
from tactum.motion.path import Path
from tactum.recognition.library import Library
from tactum.sensors import Sensor
from tactum.wire.registers import AxisFlag
from tactum_sim.backend import get_simulated_spec
from tactum_sim.motors import create_motors

PLAN_LEAD_S = 0.004  # from a sample to its plan taking effect, as on the slow core


class _IdealMachine(PlanningMachine):
    """A machine that is always armed and homed, and whose motors are exactly on their set-points.

    It is also its own simulated clock, which `sleep` advances.
    """

    def __init__(self, rig: RigConfig) -> None:
        """Create the motors of `rig`, and a motion path at rest at their initial positions."""
        super().__init__(rig, get_simulated_spec(rig), self, rig.link.control_hz)
        self.motors, self._ports = create_motors(rig, self.spec.axes), rig.ports
        self._path = Path.at_rest(0, self.motors["position"][self._ports].round())

    @property
    def readings(self) -> list[AxisReading]:
        """The current position of each axis, which is homed and off its switch."""
        positions_counts, readings = self.motors["position"][self._ports].tolist(), []
        for axis, counts in zip(self.axes, positions_counts, strict=True):
            position = counts / axis.counts_per_unit
            readings.append(AxisReading(position, position, 0.0, round(counts), AxisFlag.HOMED))
        return readings

    def apply_effort(self, axis: int, effort: float, expiry_s: float) -> None:
        """Ignore the effort, because these motors follow only set-points."""

    def now_s(self) -> float:
        """Return the simulated time in seconds, computed from the current servo tick."""
        return self.tick / self._servo_hz

    def sleep(self, duration_s: float) -> None:
        """Advance simulated time by `duration_s`, and set the motor positions to their set-points.

        Any pending motion plan is first evaluated to replace the trajectory of set-points.
        """
        if self._plan:
            self._path = self._plan(self._path, self.tick + self._convert_to_ticks(PLAN_LEAD_S))
            self._plan = None
        self.tick += self._convert_to_ticks(duration_s)
        tick = max(self.tick, self._path.start_tick)
        self.motors["position"][self._ports] = self._path.state_at(tick)[0]


def run_ideal_rig(rig: RigConfig, library: Library, sensor: Sensor) -> None:
    """Run `rig`'s gesture recognition and velocity guidance until the simulated `sensor` ends.

    The motors follow their set-points exactly, and no gateware is simulated.
    """
    machine = _IdealMachine(rig)
    pipeline = GuidancePipeline(library, sensor, str(rig.path), rig.guidance)
    behavior = GestureBehavior(
        machine, pipeline, BindingDispatcher(rig, library), EventLogger(machine)
    )
    behavior.attach_core()
    with closing(sensor):
        cast(Any, sensor).attach(machine)
        while machine.now_s() < (sensor.duration_s or 0):
            machine.sleep(1 / library.rate_hz)
            if behavior.handle_samples(sensor.read(machine.now_s()), 0.0, may_move=True):
                machine.stop_motion()
