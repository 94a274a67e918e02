"""Gain optimization on a plant model, and evaluation of the result on the core."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from tactum.arrays import Floats
from tactum.config.axes import AxisConfig, ServoConfig
from tactum.errors import UserError
from tactum.wire.boards import CoreSpec
from tactum_host.terminal.progress import Progress, ignore_progress
from tactum_host.tuning.gains import add_feed_forward, get_servo
from tactum_host.tuning.identify import PlantFit
from tactum_host.tuning.margins import LinearLoop
from tactum_host.tuning.optimizers import METHODS, minimize_cost
from tactum_host.tuning.problem import LIMIT_PENALTY, TuningGoal, TuningProblem
from tactum_host.tuning.response import TrialSimulator, compute_servo_registers
from tactum_host.tuning.result import Response, TuningResult
from tactum_host.tuning.trial import (
    CRITERIA,
    Trace,
    Trial,
    compute_criterion,
    compute_max_rates,
    compute_overshoot,
)

# The error on the core may be this multiple of the modeled error, plus one count.
MAX_MODEL_ERROR_RATIO = 3.0
REST_WINDOW_S = 0.1  # the final part of each dwell
REST_TOLERANCE_COUNTS = 2
MAX_REST_SATURATION = 0.1  # the fraction of that window in which the effort may saturate


@dataclass(frozen=True)
class OptimizerOptions:
    """The optimization methods to run, with their evaluation budget and random seed."""

    methods: Sequence[str] = METHODS
    evaluations: int = 2000  # per method
    seed: int = 0


def design_gains(
    axis: AxisConfig,
    fit: PlantFit,
    trial: Trial,
    specs: Sequence[CoreSpec],
    goal: TuningGoal,
    optimizer_options: OptimizerOptions,
    progress: Progress = ignore_progress,
) -> TuningResult:
    """Optimize the gains of `axis` on its identified model, and compare them with baselines.

    Each method's best gains are checked on every core in `specs`. The result has those with the
    fewest constraint violations, and among them the lowest cost. Remaining violations are recorded
    as a failure.

    Args:
        axis: The axis, whose present gains are the "before" baseline.
        fit: The identified model.
        trial: The moves on which gains are evaluated.
        specs: The cores on which the constraints must hold. Costs are simulated on the first.
        goal: The criterion and the constraints.
        optimizer_options: The methods, evaluation budget and seed.
        progress: Called with (method, evaluations done, total).
    """
    problem, optima = TuningProblem(axis, fit.plant, trial, specs, goal), {}

    def evaluate_cost(method: str, call_counter: "count[int]", point: Floats) -> float:
        """Return the cost of the gains in `point`; report `method`'s progress every 50 calls."""
        if (evaluation_count := next(call_counter)) % 50 == 0:
            progress(method, evaluation_count, optimizer_options.evaluations)
        return problem.compute_cost(point)

    for method in optimizer_options.methods:
        cost_function = partial(evaluate_cost, method, count())
        optima[method] = minimize_cost(
            method,
            cost_function,
            problem.initial_point,
            optimizer_options.evaluations,
            optimizer_options.seed,
        )
    servos = [
        problem.decode_gains(point)
        for _, point in sorted(optima.values(), key=lambda optimum: optimum[0])
    ]
    checked_servos = [(problem.find_violated_constraints(servo), servo) for servo in servos]
    violations, tuned = min(checked_servos, key=lambda entry: len(entry[0]))

    def simulate_response(servo: ServoConfig) -> Response:
        """Return the stability margins of `servo` and its simulated traces on the first core."""
        move_traces = problem.simulator.simulate_traces(
            fit.plant, compute_servo_registers(axis, servo, specs[0])
        )
        return Response(servo, problem.compute_margins(servo), move_traces)

    ziegler_nichols_servo = compute_ziegler_nichols_gains(problem)
    candidates = {
        "before": get_servo(axis),
        "ziegler_nichols": replace(ziegler_nichols_servo, kv=0.0, ka=0.0),
        "ziegler_nichols_fed": ziegler_nichols_servo,
        "tuned": tuned,
    }
    scale = axis.counts_per_unit ** CRITERIA[goal.criterion][1]
    criterion_by_method = {
        method: math.exp(cost) / scale if cost < LIMIT_PENALTY / 2 else None
        for method, (cost, _) in optima.items()
    }
    responses = {key: simulate_response(servo) for key, servo in candidates.items()}
    result = TuningResult(
        axis, fit, trial, responses, criterion_by_method, _build_load_notes(fit, trial)
    )
    if violations:
        advice = "Relax that limit, or lower the axis's max_acceleration."
        result = result.add_failures(
            f"no gains kept the limit on {', '.join(violations)}. {advice}"
        )
    if trial.rates == compute_max_rates(axis):
        return result
    return _check_at_full_rates(result, specs[0])


def _check_at_full_rates(result: TuningResult, spec: CoreSpec) -> TuningResult:
    """Return `result` with a note that its trial was slower than the axis's configured limits.

    A normal run is not slowed, so the trial is simulated at the full limits too. If the tuned gains
    then trip a guard and the original gains do not, the note is a failure.
    """
    axis, trial = result.axis, result.trial
    full_rate_trial = TrialSimulator(trial._replace(rates=compute_max_rates(axis)), spec)
    tripped_before, trips = (
        full_rate_trial.simulate_trial(
            result.fit.plant, compute_servo_registers(axis, servo, spec)
        ).trips_guard
        for servo in (get_servo(axis), result.servo)
    )
    speed, acceleration, jerk = (rate / axis.counts_per_unit for rate in trial.rates)
    limits = (
        f"max_speed = {speed:.3g}, max_acceleration = {acceleration:.3g}, max_jerk = {jerk:.3g}"
    )
    if not trips:
        note = f"its limits leave the motor little effort to spare, so it was tuned at {limits}."
    else:
        note = f"its motor cannot keep to its limits, and a full move would fault. Set {limits}."
    if trips and not tripped_before:
        return result.add_failures(note)
    return replace(result, notes=[*result.notes, note])


def compute_ziegler_nichols_gains(problem: TuningProblem) -> ServoConfig:
    """Return Ziegler-Nichols PID gains with the model's feed-forward, ignoring the constraints.

    kp, ki and kd are scaled down together until they fit the core's registers.
    """
    axis, plant, spec = problem.axis, problem.plant, problem.specs[0]
    feed_forward_servo = add_feed_forward(axis, get_servo(axis), plant, [spec])
    loop = LinearLoop(plant, axis.counts_per_unit, spec.servo_hz)
    servo = loop.apply_ziegler_nichols(feed_forward_servo)
    for _ in range(100):
        try:
            compute_servo_registers(axis, servo, spec)
        except UserError:  # the gains exceed the range of the core's registers
            servo = replace(servo, kp=0.8 * servo.kp, ki=0.8 * servo.ki, kd=0.8 * servo.kd)
        else:
            break
    return servo


def evaluate_core_response(
    result: TuningResult, move_traces: Sequence[Trace], goal: TuningGoal
) -> TuningResult:
    """Return `result` with the `move_traces` measured on the core as its "checked" response.

    A failure is added for each of: overshoot above `goal.overshoot`, an IAE far above the model's,
    and not coming to rest after a move.
    """
    modeled, failures = result.responses["tuned"], []
    if (overshoot_fraction := compute_overshoot(result.trial, move_traces)) > goal.overshoot:
        failures.append(
            f"the axis overshot by {overshoot_fraction:.1%} on the core, and the limit is "
            f"{goal.overshoot:.1%}."
        )
    one_count_iae = sum(float(trace.t_s[-1]) for trace in move_traces)
    measured_iae = compute_criterion("iae", move_traces)
    modeled_iae = compute_criterion("iae", modeled.move_traces)
    if measured_iae > MAX_MODEL_ERROR_RATIO * modeled_iae + one_count_iae:
        failures.append("the following error on the core far exceeds the model's.")
    max_rest_error = (
        MAX_MODEL_ERROR_RATIO * max(_measure_rest_window(trace)[0] for trace in modeled.move_traces)
        + REST_TOLERANCE_COUNTS
    )
    saturation_effort = 0.999 * modeled.servo.max_effort
    if any(
        error > max_rest_error or np.mean(effort >= saturation_effort) > MAX_REST_SATURATION
        for error, effort in map(_measure_rest_window, move_traces)
    ):
        failures.append("the axis did not come to rest on the core.")
    responses = result.responses | {"checked": modeled._replace(move_traces=move_traces)}
    return replace(result, responses=responses).add_failures(*failures)


def _measure_rest_window(trace: Trace) -> tuple[float, Floats]:
    """Return the peak following error and the absolute efforts at the end of a move's `trace`.

    Both are from its last `REST_WINDOW_S`, when the axis should be at rest. The error is in counts.
    """
    in_window = trace.t_s > trace.t_s[-1] - REST_WINDOW_S
    peak_error = float(np.abs(trace.setpoint - trace.position)[in_window].max())
    return peak_error, np.abs(trace.effort[in_window])


def _build_load_notes(fit: PlantFit, trial: Trial) -> list[str]:
    """Return a warning if the axis would move under its load when unpowered, or an empty list.

    It would if the load in `fit` exceeds the friction at the end position of any move of `trial`.
    """
    plant, notes = fit.plant, []
    if max(abs(plant.compute_load(position)) for position in trial.targets) > plant.friction + 0.01:
        notes.append(
            "the load exceeds the friction, so the axis needs a brake or a support when disarmed."
        )
    return notes
