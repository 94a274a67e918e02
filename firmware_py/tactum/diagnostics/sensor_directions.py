"""The interactive check that a sensor's axes are aligned with the rig's."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from tactum.arrays import Floats
from tactum.diagnostics.check_result import CheckResult, parse_problem
from tactum.diagnostics.motor_directions import Prompt
from tactum.diagnostics.sensor_checks import SensorMonitor
from tactum.errors import RigError
from tactum.sensors.calibration import FORCE_CHANNELS, compute_rotation_matrix

ACCELERATION_CHANNELS = ("ax", "ay", "az")
AVERAGING_TIME_S = 0.2
MIN_RESPONSE = 0.5  # In N or m/s^2.
MIN_ALIGNMENT_COSINE = 0.8  # Allows for the angular error of a push by hand.
_CHECK_NAME = "sensor axes"


def check_sensor_axes(
    monitor: SensorMonitor, mounting_deg: Sequence[float], prompt: Prompt
) -> Iterator[CheckResult]:
    """Have the operator excite each sensor axis in turn, and yield one result.

    The operator pushes a force sensor along each axis of the rig, or points each axis of an
    accelerometer up. `mounting_deg` is the configured roll, pitch and yaw.
    """
    channels = monitor.sensor.channels
    is_force = any(name in channels for name in FORCE_CHANNELS)
    names = [
        name for name in (FORCE_CHANNELS if is_force else ACCELERATION_CHANNELS) if name in channels
    ]
    if not names or prompt("Try the sensor's directions? Let go of it first. [y/N]") != "y":
        yield CheckResult(_CHECK_NAME, "skipped", "not tried")
        return

    def measure_mean() -> Floats:
        """Return the mean of each tested channel over `AVERAGING_TIME_S`.

        Raises `RigError` if no sample arrives.
        """
        samples, problem = monitor.collect_samples(AVERAGING_TIME_S)
        if not samples:
            raise parse_problem(str(problem))
        values: Floats = np.mean([sample.values for sample in samples], axis=0)
        return values[[channels.index(name) for name in names]]

    instruction = "Push the tool gently along +{}" if is_force else "Point its +{} straight up"
    try:
        baseline, responses = measure_mean() if is_force else 0, []
        for name in names:
            prompt(f"{instruction.format(name[1])}, hold it so, and press Enter.")
            responses.append(measure_mean() - baseline)
    except RigError as error:
        yield CheckResult.from_error(_CHECK_NAME, error)
        return
    yield _evaluate_alignment(names, np.array(responses).T, mounting_deg)


def _evaluate_alignment(
    names: Sequence[str], responses: Floats, mounting_deg: Sequence[float]
) -> CheckResult:
    """Check that each response lies along its own axis, or suggest a mounting in quarter turns.

    Args:
        responses: Shape (channels, channels). Column i is the reading when axis i was excited.
    """
    magnitudes = np.linalg.norm(responses, axis=0)
    if magnitudes.min() < MIN_RESPONSE:
        detail = f"the sensor measured nothing along {names[int(magnitudes.argmin())][1]}"
        return CheckResult(
            _CHECK_NAME, "failed", detail, "Try again, more firmly, and check its units."
        )
    directions = responses / magnitudes
    if directions.diagonal().min() > MIN_ALIGNMENT_COSINE:
        return CheckResult(_CHECK_NAME, "ok", f"{', '.join(names)} point along the rig's axes")
    detail = ", ".join(
        f"+{name[1]} reads as {'-+'[int(column[strongest] > 0)]}{names[strongest]}"
        for name, column, strongest in zip(
            names, directions.T, np.abs(directions).argmax(axis=0), strict=True
        )
    )
    hint = "No quarter turns explain that. Try again, or correct the signs at the sender."
    if len(names) == 3:
        sensor_frame_directions = compute_rotation_matrix(mounting_deg).T @ directions
        candidate_angles = sorted(product((0, 90, -90, 180), repeat=3), key=np.count_nonzero)
        for angles in candidate_angles:
            rig_frame_directions = compute_rotation_matrix(angles) @ sensor_frame_directions
            if rig_frame_directions.diagonal().min() > MIN_ALIGNMENT_COSINE:
                return CheckResult(
                    _CHECK_NAME, "failed", detail, f"Set sensor.mounting_deg to {[*angles]}."
                )
    return CheckResult(_CHECK_NAME, "failed", detail, hint)
