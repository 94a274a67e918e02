"""Sampling of a sensor outside a run, and checks of its rate, gaps and readings."""

import time
from itertools import pairwise

import numpy as np

from tactum.diagnostics.check_result import CheckResult, parse_problem
from tactum.errors import UserError
from tactum.recognition.library import Library
from tactum.sensors import Sample
from tactum.sensors.sensor_input import SensorInput

FIRST_SAMPLE_TIMEOUT_S = 4.0  # A board that resets when its port is opened needs 2 s.
POLL_INTERVAL_S = 0.002
MIN_RATE_FRACTION = 0.8  # Of the library's sample rate.


class SensorMonitor:
    """Reads a sensor by the wall clock, with no control loop."""

    def __init__(self, sensor: SensorInput) -> None:
        """Store the open `sensor`, and take the current monotonic time as its time origin."""
        self.sensor, self._opened_s = sensor, time.monotonic()

    def poll_samples(self) -> list[Sample]:
        """Return the new samples, applying the force limits as if the rig could move."""
        return self.sensor.read_samples(time.monotonic() - self._opened_s, may_move=True)

    @property
    def problem(self) -> str | None:
        """The sensor's current overload or other problem as text, or None."""
        return self.sensor.overload or self.sensor.problem

    def collect_samples(self, duration_s: float) -> tuple[list[Sample], str | None]:
        """Discard buffered samples, then collect for `duration_s` from the first new one.

        Returns:
            The samples, and the first problem seen or None. If no sample arrives within
            `FIRST_SAMPLE_TIMEOUT_S`, an empty list and the reason.
        """
        self.poll_samples()
        deadline_s = time.monotonic() + FIRST_SAMPLE_TIMEOUT_S
        while not (samples := self.poll_samples()):
            if time.monotonic() > deadline_s:
                return [], self.problem or "the sensor sends nothing. Check its cable and power."
            time.sleep(POLL_INTERVAL_S)
        problem, deadline_s = self.problem, time.monotonic() + duration_s
        while time.monotonic() < deadline_s:
            time.sleep(POLL_INTERVAL_S)
            samples += self.poll_samples()
            problem = problem or self.problem
        return samples, problem


def check_sensor(monitor: SensorMonitor, library: Library | None, duration_s: float) -> CheckResult:
    """Sample the sensor for `duration_s`, and report its rate, longest gap and mean readings.

    Fails if the sensor reports a problem or lacks a channel of `library`. Warns if its rate is too
    low for `library`, or a gap exceeds half of `stale_s`.
    """
    sensor = monitor.sensor
    if library:
        try:
            library.match_channels(sensor.channels, sensor.units, "the library")
        except UserError as error:
            return CheckResult.from_error("sensor", error)
    samples, problem = monitor.collect_samples(duration_s)
    if problem:
        return CheckResult.from_error("sensor", parse_problem(problem))
    times_s = [sample.time_s for sample in samples]
    rate_hz = (len(samples) - 1) / (times_s[-1] - times_s[0]) if times_s[-1] > times_s[0] else 0
    max_gap_s = max((after - before for before, after in pairwise(times_s)), default=0)
    means = np.mean([sample.values for sample in samples], axis=0)
    readings = ", ".join(
        f"{name} {mean:.3g} {unit or ''}".rstrip()
        for name, mean, unit in zip(sensor.channels, means, sensor.units, strict=True)
    )
    detail = f"{rate_hz:.0f} Hz, with gaps of up to {max_gap_s * 1e3:.0f} ms; {readings}"
    if library and rate_hz < MIN_RATE_FRACTION * library.rate_hz:
        hint = (
            f"The library was trained at {library.rate_hz:g} Hz. Raise the sensor's rate, or "
            "train again."
        )
        return CheckResult("sensor", "warning", detail, hint)
    if max_gap_s > sensor.stale_s / 2:
        hint = "A gap twice as long stops the rig. Raise the sensor's rate, or sensor.stale_s."
        return CheckResult("sensor", "warning", detail, hint)
    return CheckResult("sensor", "ok", detail)
