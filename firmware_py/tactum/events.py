"""Logging of a run's events, samples and telemetry, to its log file and its terminal."""

import math
from collections.abc import Callable, Iterable

from tactum.guidance.pipeline import RecognitionResult
from tactum.machine.machine import Machine
from tactum.machine.status import get_machine_state
from tactum.recognition.library import UNKNOWN
from tactum.runlog import RunLogWriter
from tactum.runlog.format import FAULT_EVENT
from tactum.system.rate_limiter import Clock

MAX_FAILURES = 100


class EventLogger:
    """Timestamps a run's events, and writes them to an optional log and an optional terminal.

    Attributes:
        state: The machine state that was last logged.
    """

    def __init__(
        self,
        clock: Clock,
        log_writer: RunLogWriter | None = None,
        write_line: Callable[[str], None] | None = None,
    ) -> None:
        """Take the current time of `clock` as time 0, with no state, faults or failures logged.

        Args:
            log_writer: The run log to write events to, if any.
            write_line: Prints one event's line to the terminal, if given.
        """
        self._clock, self._log_writer, self._write_line = clock, log_writer, write_line
        self._started_s = clock.now_s()
        self._active_faults: set[str] = set()
        self._axes_with_encoder_errors: set[str] = set()
        self.state = ""
        self.failures: list[str] = []  # the distinct messages of faults and failed tasks

    @property
    def time_s(self) -> float:
        """The time since this logger was created."""
        return self._clock.now_s() - self._started_s

    def log_event(self, kind: str, text: str) -> None:
        """Write a timestamped event to the log and the terminal."""
        if self._log_writer:
            self._log_writer.write_event(self.time_s, kind, text)
        if self._write_line:
            self._write_line(f"{self.time_s:8.3f} s  {kind}: {text}\n")

    def log_failure(self, text: str) -> None:
        """Log a fault event, and add `text` to `failures` if new, up to `MAX_FAILURES` entries."""
        if text not in self.failures and len(self.failures) < MAX_FAILURES:
            self.failures.append(text)
        self.log_event(FAULT_EVENT, text)

    def log_result(self, time_s: float, result: RecognitionResult) -> None:
        """Write a sensor sample, its recognized gesture and its guidance to the run log, if any."""
        if self._log_writer:
            sample, decision, guidance, _ = result
            self._log_writer.write_sample(time_s, sample.values, *decision, guidance, sample.label)

    def log_feedback(self, time_s: float, values: Iterable[float]) -> None:
        """Log the sensor values that the servos use as feedback, as a sample with no gesture.

        Does nothing without a run log.
        """
        if self._log_writer:
            self._log_writer.write_sample(time_s, values, UNKNOWN, 0.0, None)

    def log_machine(self, machine: Machine) -> None:
        """Log new faults, a state change, each axis's first encoder error, and the telemetry."""
        if (faults := machine.faults) or self._active_faults:
            previous_faults, self._active_faults = self._active_faults, set(map(str, faults))
            for fault in sorted(self._active_faults - previous_faults):
                self.log_failure(fault)
        if (state := get_machine_state(machine)) != self.state:
            self.state = state
            self.log_event("state", state)
        if any(machine.illegal_transition_counts):
            for name, count in zip(machine.names, machine.illegal_transition_counts, strict=True):
                if count and name not in self._axes_with_encoder_errors:
                    self._axes_with_encoder_errors.add(name)
                    self.log_event(
                        "encoder", f"{name} lost counts. Check its cable, and home again."
                    )
        if self._log_writer and machine.axes:
            positions, setpoints, efforts, *_ = zip(*machine.readings, strict=True)
            # These axes have no set-point, so log NaN instead of zero error.
            if machine.external_feedback_axes:
                setpoints = tuple(
                    math.nan if index in machine.external_feedback_axes else setpoint
                    for index, setpoint in enumerate(setpoints)
                )
            self._log_writer.write_axes(self.time_s, setpoints, positions, efforts)
