"""The behavior of `tactum record`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tactum.behaviors.record.admittance import AdmittanceController
from tactum.behaviors.record.labels import LabelSelector
from tactum.behaviors.record.recorder import Recorder
from tactum.errors import RigError
from tactum.events import EventLogger
from tactum.ipc.status import BehaviorStatus
from tactum.machine.machine import Machine
from tactum.sensors import Sample
from tactum.sensors.sensor_input import SensorInput
from tactum.system.gpio import GpioLines


@dataclass
class RecordBehavior:
    """Labels and records each sample, and optionally lets a hand lead the rig.

    Attributes:
        failure: The error that stopped the recorder, if any.
    """

    event_logger: EventLogger
    sensor: SensorInput
    recorder: Recorder
    label_selector: LabelSelector
    read_keys: Callable[[], str]
    gpio: GpioLines | None
    machine: Machine | None = None
    admittance_controller: AdmittanceController | None = None
    failure: RigError | None = None
    _is_in_gap: bool = False

    def attach_core(self) -> None:
        """Do nothing, because recording loads no library."""

    def handle_samples(self, samples: Sequence[Sample], origin_s: float, may_move: bool) -> bool:
        """Poll the label input, record `samples`, and run any admittance control. Return False.

        A sensor problem that begins after the first row is logged as a failure.
        """
        previous_label = self.label_selector.label
        self.label_selector.handle_input(
            self.read_keys(), self.gpio is not None and self.gpio.poll_teach_button()
        )
        if (label := self.label_selector.label) != previous_label:
            self.event_logger.log_event("label", label or "(none)")
        if self.recorder.row_count and self.sensor.problem and not self._is_in_gap:
            self.event_logger.log_failure(
                f"the recording has a gap, from the sensor: {self.sensor.problem}"
            )
        self._is_in_gap = self.sensor.problem is not None
        for sample in samples:
            # Without keyboard labels, use those of a scripted or replayed sensor.
            sample_label = label if self.label_selector.names else sample.label or ""
            self.recorder.add_sample(origin_s + sample.time_s, sample.values.tolist(), sample_label)
        if self.admittance_controller and samples:
            was_zeroed = self.admittance_controller.is_zeroed
            self.admittance_controller.handle_sample(samples[-1], may_move)
            if self.admittance_controller.is_zeroed and not was_zeroed:
                self.event_logger.log_event("state", "the sensor is zeroed; lead the rig now")
        try:
            self.recorder.add_positions(*self._get_timed_positions())
        except RigError as error:
            self.failure = error
        return False

    def _get_timed_positions(self) -> tuple[float, list[float]]:
        """Return the latest telemetry's time, on the event logger's clock, and its positions."""
        if self.machine is None:
            return self.event_logger.time_s, []
        age_s = self.machine.clock.now_s() - self.machine.reply.request_time_s
        time_s = self.event_logger.time_s - age_s
        return time_s, [reading.position for reading in self.machine.readings]

    def cancel_motion(self) -> None:
        """Stop the axes if the rig is being led by hand."""
        if self.machine and self.admittance_controller:
            self.machine.stop_motion()

    def get_status(self) -> BehaviorStatus:
        """Return the status field `label`: the selected label, or "" for none."""
        return {"label": self.label_selector.label}
