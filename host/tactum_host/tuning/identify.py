"""System identification: fits the motor equation to traces of position and effort.

The recorded effort drives the model, and a low-bandwidth observer corrects it toward the recorded
position to prevent drift. Least squares minimizes the remaining position residuals. This method
handles stiction, and needs neither the servo's gains nor a derivative of the counts.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import least_squares

from tactum.arrays import Floats
from tactum.jit import jit
from tactum_host.tuning.motor import Plant, advance_motor
from tactum_host.tuning.trial import Trace

STEP_S = 0.25e-3
DELAY_TICKS = 1.5  # from a reading to the middle of the tick in which its effort acts
OBSERVER_RAD_S = 25.0
SMOOTHING_S = 0.02
TIME_CONSTANT_RANGE_S = (0.001, 100.0)
# Penalty on the gravity terms, in residual standard deviations: a short arc determines them poorly.
GRAVITY_REGULARIZATION = 3.0
INITIAL_SPRING_HZ = (3, 6, 12, 24, 48)  # starting points of the fit with an elastic load
# An elastic load is accepted only if its RMS residual is below this fraction of the rigid fit's.
MAX_SPRING_RESIDUAL_RATIO = 0.75


class PlantFit(NamedTuple):
    """An identified plant and the quality of its fit.

    Attributes:
        plant: The model, in counts and seconds.
        rms_error_counts: The RMS position residual.
        relative_error: The larger relative standard error of the time constant and the top speed.
    """

    plant: Plant
    rms_error_counts: float
    relative_error: float


class _ResampledTraces:
    """Traces whose efforts are resampled every `STEP_S` and shifted by the servo's delay."""

    def __init__(self, traces: Sequence[Trace], servo_hz: float) -> None:
        """Build one (duties, step index of each reading, positions) segment per trace.

        The efforts are delayed by `DELAY_TICKS` ticks at the servo rate `servo_hz`.
        """
        self.segments = []
        for t_s, _, position, effort in traces:
            steps = np.rint((t_s - t_s[0]) / STEP_S).astype(np.int64)
            # `advance_motor` integrates the end-of-step velocity, which adds half a step of lead.
            grid_s = t_s[0] + np.arange(steps[-1]) * STEP_S - DELAY_TICKS / servo_hz
            duties = np.interp(grid_s, t_s, effort)
            self.segments.append((duties, steps, np.ascontiguousarray(position)))

    def compute_residuals(self, plant: Plant) -> Floats:
        """Return measured minus predicted position, in counts, at each reading of all traces."""
        return np.concatenate(
            [
                _run_observer(plant.create_state(segment[2][0]), *segment)
                for segment in self.segments
            ]
        )


def fit_plant(
    traces: Sequence[Trace], servo_hz: float, rad_per_count: float = 0, allow_spring: bool = True
) -> PlantFit:
    """Fit a motor and load model to the effort and position in `traces` by nonlinear least squares.

    Args:
        traces: Readings in counts. Each trace starts at rest, or nearly.
        servo_hz: The servo rate at which they were recorded, which sets the effort's delay.
        rad_per_count: If nonzero, the axis is rotary and an arm's gravity load is fitted too.
        allow_spring: Whether to try an elastic load, which is kept if it fits clearly better.
    """
    readings = _ResampledTraces(traces, servo_hz)
    mean_position = float(np.mean(np.concatenate([trace.position for trace in traces])))

    def build_plant(x: Floats) -> Plant:
        """Decode the optimizer's parameter vector `x` into a motor and load model.

        `x` is log top speed, log time constant, friction, load and gravity's cosine and sine terms;
        then, optionally, the logs of an elastic load's frequency, damping ratio and relative
        inertia.
        """
        log_speed, log_lag, friction, load, gravity_cos, gravity_sin, *spring = x.tolist()
        plant = Plant(math.exp(log_speed), math.exp(log_lag), friction, load)
        if rad_per_count:
            plant = plant._replace(
                load=load - gravity_cos,
                gravity=math.hypot(gravity_cos, gravity_sin),
                level_at=mean_position + math.atan2(gravity_sin, gravity_cos) / rad_per_count,
                rad_per_count=rad_per_count,
            )
        if spring:
            rad_s, damping, inertia = map(math.exp, spring)
            rigid_time_constant_s = plant.time_constant_s / (1 + inertia)
            plant = plant._replace(
                time_constant_s=max(rigid_time_constant_s, TIME_CONSTANT_RANGE_S[0]),
                spring_rad_s=rad_s,
                spring_damping=damping,
                spring_inertia=inertia,
            )
        return plant

    def compute_regularized_residuals(x: Floats) -> Floats:
        """Return the position errors for parameters `x`, then penalties on its gravity terms."""
        position_errors = readings.compute_residuals(build_plant(x))
        return np.concatenate(
            [position_errors, GRAVITY_REGULARIZATION * position_errors.std() * x[4:6]]
        )

    lower_bounds = [0, math.log(TIME_CONSTANT_RANGE_S[0]), 0, -1, -1, -1]
    upper_bounds = [25, math.log(TIME_CONSTANT_RANGE_S[1]), 1, 1, 1, 1]
    initial_estimate = np.array([*_estimate_by_regression(traces), 0, 0])
    starts = [initial_estimate + np.array([0, shift, 0, 0, 0, 0]) for shift in (0, -1.2, -2.4, 1.2)]
    best = rigid = _fit_multistart(
        compute_regularized_residuals, starts, lower_bounds, upper_bounds
    )
    lower_bounds = [*lower_bounds, *np.log([6, 0.005, 0.02])]
    upper_bounds = [*upper_bounds, *np.log([600, 1, 10])]
    starts = [np.array([*rigid.x, *np.log([math.tau * hz, 0.1, 0.4])]) for hz in INITIAL_SPRING_HZ]
    if allow_spring:
        elastic = _fit_multistart(compute_regularized_residuals, starts, lower_bounds, upper_bounds)
        best = elastic if elastic.cost < MAX_SPRING_RESIDUAL_RATIO**2 * rigid.cost else rigid
    rms_error = math.sqrt(np.mean(best.fun**2))
    covariance = np.linalg.inv(best.jac.T @ best.jac + 1e-9 * np.eye(len(best.x)))
    relative_error = max(rms_error, 0.3) * math.sqrt(np.abs(np.diag(covariance))[:2].max())
    return PlantFit(build_plant(best.x), rms_error, relative_error)


def _fit_multistart(
    residual_function: Callable[[Floats], Floats],
    starts: Sequence[Floats],
    lower_bounds: Sequence[float],
    upper_bounds: Sequence[float],
) -> Any:
    """Run bounded least squares from each of `starts`; return the SciPy result of lowest cost."""

    def compute_jacobian(x: Floats) -> Floats:
        """Return forward differences, with a step large enough to span friction's kinks."""
        baseline = residual_function(x)
        differences = [residual_function(x + 1e-4 * unit) - baseline for unit in np.eye(len(x))]
        return np.array(differences).T / 1e-4

    fits = [
        least_squares(
            residual_function,
            x.clip(lower_bounds, upper_bounds),
            compute_jacobian,
            (lower_bounds, upper_bounds),
            ftol=1e-3,
            max_nfev=25,
        )
        for x in starts
    ]
    return min(fits, key=lambda fit: fit.cost)


def _estimate_by_regression(traces: Sequence[Trace]) -> tuple[float, float, float, float]:
    """Return initial (log top speed, log time constant, friction, load) for the nonlinear fit.

    They come from a linear regression of the effort on smoothed derivatives of the position.
    """
    rows, efforts = [], []
    for t_s, _, position, effort in traces:
        width = max(1.0, SMOOTHING_S / float(np.median(np.diff(t_s))))
        velocity = np.gradient(gaussian_filter1d(position, width, mode="nearest"), t_s)
        terms = [velocity, np.gradient(velocity, t_s), np.sign(velocity), np.ones(len(t_s))]
        is_moving = np.abs(velocity) >= 0.1 * np.abs(velocity).max()
        rows.append(np.array(terms).T[is_moving])
        efforts.append(gaussian_filter1d(effort, width, mode="nearest")[is_moving])
    matrix = np.vstack(rows)
    kv, ka, friction, load = np.linalg.lstsq(matrix, np.concatenate(efforts))[0]
    kv = max(kv, 0.01 / max(1, np.abs(matrix[:, 0]).max()))
    return -math.log(kv), math.log(max(ka / kv, 0.005)), max(friction, 0.005), load


@jit()
def _run_observer(
    motors: NDArray[Any], duties: Floats, steps: NDArray[np.int64], positions: Floats
) -> Floats:
    """Simulate `motors[0]` under `duties`, and return measured minus predicted `positions`.

    `duties` has one value per `STEP_S`, and `steps` gives each reading's index into it. After each
    reading, an observer with a double pole at `OBSERVER_RAD_S` corrects the motor's state in place.
    """
    motor, position_errors = motors[0], np.zeros(len(positions))
    for index in range(1, len(positions)):
        for step in range(steps[index - 1], steps[index]):
            advance_motor(motor, duties[step], 1.0, 0.0, STEP_S)
        position_errors[index] = position_error = positions[index] - motor.position
        elapsed_s = max(steps[index] - steps[index - 1], 1) * STEP_S
        pole = math.exp(-OBSERVER_RAD_S * elapsed_s)
        motor.position += (1 - pole**2) * position_error
        motor.velocity += (1 - pole) ** 2 / elapsed_s * position_error
    return position_errors
