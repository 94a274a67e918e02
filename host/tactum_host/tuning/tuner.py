"""The tuning procedure: probe, identify, optimize and check on the core."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import tau
from pathlib import Path
from typing import NamedTuple

from tactum.backend_names import SIM_BACKEND
from tactum.config.axes import AxisConfig, ServoConfig, SimulatedMotorConfig
from tactum.config.rig import RigConfig
from tactum.errors import RigError, UserError, suggest_name
from tactum.link.backends import open_core
from tactum.runlog import read_run_log
from tactum.wire.boards import CoreSpec, get_core_spec
from tactum_host.terminal.progress import Progress, ignore_progress
from tactum_host.tuning.design import OptimizerOptions, design_gains, evaluate_core_response
from tactum_host.tuning.gains import compute_conservative_gains, compute_probe_gains, get_servo
from tactum_host.tuning.identify import PlantFit, fit_plant
from tactum_host.tuning.log_traces import extract_driven_traces
from tactum_host.tuning.motor import Plant
from tactum_host.tuning.problem import TuningGoal
from tactum_host.tuning.response import compute_servo_registers
from tactum_host.tuning.result import TuningResult
from tactum_host.tuning.trial import Trace, Trial
from tactum_host.tuning.trial_planning import plan_full_trial, plan_probe_trial
from tactum_host.tuning.trial_runner import AxisFaultError, SafetyHooks, TrialRunner

# The servo rate of the slow simulated core. Its delay also covers a real winding's electrical lag.
SLOW_SERVO_HZ = 1000
MEASURING_EFFORT_FRACTION = 0.6
MEASURING_DWELL_S = 0.15
MAX_RELATIVE_ERROR = 0.15
RETRY_MARGIN_DB = 5.0
RETRY_MARGIN_DEG = 8.0
MAX_ATTEMPTS = 2


class ProbeSettings(NamedTuple):
    """The gain scale and speed scale of one probing attempt."""

    stiffness: float | None  # scales the probe gains; None selects the rig file's gains
    speed_scale: float


# When a guard trips, a simulated rig restarts with the next probe. On a board, a fault ends tuning.
PROBES = (
    ProbeSettings(1, 1),
    ProbeSettings(4, 0.4),
    ProbeSettings(0.25, 0.4),
    ProbeSettings(None, 0.4),
)


@dataclass(frozen=True)
class TuningOptions:
    """The options of one tuning run.

    Attributes:
        names: The axes to tune. Empty selects every servo.
        goal: The criterion and the constraints.
        optimizer: The optimization methods, evaluation budget and seed.
        distance: The signed long move in the axis's unit, or None for the default.
        effort: A cap on each tuned axis's `max_effort`, or None.
        log_path: A run log from which to identify the axes instead of probing them.
        use_rig_gains: Whether to probe with the rig file's gains.
    """

    names: Sequence[str] = ()
    goal: TuningGoal = field(default_factory=TuningGoal)
    optimizer: OptimizerOptions = field(default_factory=OptimizerOptions)
    distance: float | None = None
    effort: float | None = None
    log_path: Path | None = None
    use_rig_gains: bool = False


def select_servo_axes(rig: RigConfig, names: Sequence[str]) -> list[str]:
    """Return the servo axes in `names`, or all if it is empty, in the rig file's order.

    Raises:
        UserError: A name is unknown or a stepper's, any axis has external feedback, or the rig has
            no servo.
    """
    for name in names:
        if name not in rig.axes:
            raise UserError(
                f"{rig.path}: there is no axis {name!r}.", hint=suggest_name(name, rig.axes)
            )
        if rig.axes[name].servo is None:
            raise UserError(
                f"{rig.path}: {name} is a stepper, which has no gains.",
                hint="Omit it from --axis.",
            )
    for name, axis in rig.axes.items():
        if axis.feedback:
            raise UserError(
                f"{rig.path}: {name} uses {axis.feedback} as its feedback, but tuning needs every "
                "servo to use its encoder.",
                hint="Tune a copy of the rig file without servo.feedback.",
            )
    if not (servos := [name for name, axis in rig.axes.items() if axis.servo]):
        raise UserError(f"{rig.path}: the rig has no DC servo, so there are no gains to tune.")
    return [name for name in servos if name in names or not names]


def tune_rig(
    rig: RigConfig,
    backend: str,
    options: TuningOptions | None = None,
    hooks: SafetyHooks | None = None,
    progress: Progress = ignore_progress,
) -> dict[str, TuningResult]:
    """Identify, optimize and check the selected servo axes; return the results by axis name.

    On any `backend` except `sim` this moves real motors, supervised by `hooks`. The rig file is not
    changed. Gains that fail their check are returned with `failures` set.

    Raises:
        RigError: A fault stopped identification, or the motion did not identify an axis.
        UserError: The options, the log or the rig's configuration do not allow tuning.
    """
    options = options or TuningOptions()
    names = select_servo_axes(rig, options.names)
    axes = {name: _limit_effort(rig.axes[name], options.effort) for name in names}
    fits = _fit_plants_from_log(rig, names, options.log_path) if options.log_path else {}
    # The logged motor differs from the rig file's simulated one, so simulate the fitted model.
    axes |= {name: _replace_simulated_motor(axes[name], fit.plant) for name, fit in fits.items()}
    rig = replace(rig, axes={**rig.axes, **axes})
    probes = [ProbeSettings(None, 1.0)] if options.use_rig_gains else list(PROBES)
    while True:
        with open_core(backend, rig) as core:
            is_hardware = backend != SIM_BACKEND
            runner = TrialRunner(rig, core, names, hooks or SafetyHooks(), is_hardware=is_hardware)
            tuner = _Tuner(runner, axes, options, progress)
            try:
                if fits:
                    fits = tuner.rebase_log_fits(fits)
                else:
                    fits = tuner.identify_axes(tuner.probe_axes(probes.pop(0)))
            except AxisFaultError as fault:
                if not (runner.is_hardware or options.log_path) and probes:
                    continue
                raise RigError(
                    f"tuning stopped on {fault}",
                    hint="Run 'tactum doctor --directions'. If that passes, lower "
                    "max_acceleration, or try --own-gains.",
                ) from fault
            return tuner.design_and_check(fits)


class _Tuner:
    """The stages of tuning `axes` on one open core. Traces accumulate from stage to stage."""

    def __init__(
        self,
        runner: TrialRunner,
        axes: Mapping[str, AxisConfig],
        options: TuningOptions,
        progress: Progress,
    ) -> None:
        """Select the core specs on which each axis's gains must work, and start with no traces."""
        self._runner, self._axes, self._options, self._progress = runner, axes, options, progress
        self._specs = {name: _select_core_specs(runner, axis) for name, axis in axes.items()}
        self._traces: dict[str, list[Trace]] = {name: [] for name in axes}

    def design_and_check(self, fits: Mapping[str, PlantFit]) -> dict[str, TuningResult]:
        """Optimize each axis's gains on its fit and check them on the core; return results by name.

        Axes that fail are redesigned with wider margins, for up to `MAX_ATTEMPTS` attempts in all.
        """
        goal, results = self._options.goal, dict[str, TuningResult]()
        for _ in range(MAX_ATTEMPTS):
            pending_names = [
                name for name in self._axes if name not in results or results[name].failures
            ]
            designs = {name: self._design_axis(name, fits[name], goal) for name in pending_names}
            results |= designs
            feasible_names = [name for name in pending_names if not designs[name].failures]
            if not feasible_names:
                break
            fallback_servos = self._compute_conservative_servos(fits)
            if not self._check_on_core(results, feasible_names, fallback_servos):
                break
            goal = replace(
                goal,
                effort_per_count=goal.effort_per_count / 2,
                gain_margin_db=goal.gain_margin_db + RETRY_MARGIN_DB,
                phase_margin_deg=goal.phase_margin_deg + RETRY_MARGIN_DEG,
            )
        return results

    def probe_axes(self, probe: ProbeSettings) -> dict[str, PlantFit]:
        """Run slow, short test moves on each axis, and return a rough motor model for each by name.

        `probe` scales the gains and the speed. The models have no gravity or elastic load.
        """
        runner, servos, trials = self._runner, {}, {}
        for name, axis in self._axes.items():
            if probe.stiffness:
                servos[name] = compute_probe_gains(axis, probe.stiffness)
            trial = plan_probe_trial(name, axis, runner.origins.get(name), self._options.distance)
            trials[name] = trial.scale_speed(probe.speed_scale)
        self._record_trials("probing", servos, trials)
        return {name: self._fit_axis(name, is_rough=True) for name in self._axes}

    def identify_axes(self, rough_fits: Mapping[str, PlantFit]) -> dict[str, PlantFit]:
        """Home the axes, run faster test moves, and return each axis's final motor model by name.

        The moves and their gains are derived from the preliminary models in `rough_fits`.
        """
        runner, distance = self._runner, self._options.distance
        servos = self._compute_conservative_servos(rough_fits)
        self._home_remaining_axes(servos)
        # Plan before arming: planning could exceed the watchdog's timeout.
        trials = {
            name: plan_full_trial(
                name,
                axis,
                runner.origins[name],
                distance,
                rough_fits[name].plant,
                MEASURING_EFFORT_FRACTION,
            )._replace(dwell_s=MEASURING_DWELL_S)
            for name, axis in self._axes.items()
        }
        self._record_trials("measuring", servos, trials)
        return {name: self._fit_axis(name) for name in self._axes}

    def rebase_log_fits(self, log_fits: Mapping[str, PlantFit]) -> dict[str, PlantFit]:
        """Home the axes; return `log_fits`, motor models from a run log, in relative positions.

        Only `level_at`, the position at which an arm is horizontal, changes: from homed counts to
        counts from the axis's initial position.
        """
        origins = self._runner.origins
        self._home_remaining_axes(self._compute_conservative_servos(log_fits))
        return {
            name: fit._replace(
                plant=fit.plant._replace(level_at=fit.plant.level_at - origins[name])
            )
            for name, fit in log_fits.items()
        }

    def _record_trials(
        self, stage: str, servos: Mapping[str, ServoConfig], trials: Mapping[str, Trial]
    ) -> None:
        """Arm with `servos`, run each axis's trial, and store its trace.

        `stage` labels the progress reports.
        """
        with self._runner.arm_temporarily(servos):
            for index, (name, trial) in enumerate(trials.items()):
                self._progress(f"{stage} {name}", index, len(trials))
                self._traces[name].append(self._runner.run_trial(name, trial)[1])

    def _home_remaining_axes(self, servos: Mapping[str, ServoConfig]) -> None:
        """Arm with `servos` and home the axes whose origins are unknown, if there are any."""
        if unhomed_names := [name for name in self._axes if name not in self._runner.origins]:
            self._progress("homing", 0, 1)
            with self._runner.arm_temporarily(servos):
                self._runner.home_axes(unhomed_names)

    def _fit_axis(self, name: str, is_rough: bool = False) -> PlantFit:
        """Fit a plant to all traces of the axis `name`; raise `RigError` if it is too uncertain.

        A rough fit has no gravity or elastic load, and may have a relative error of up to 1.
        """
        self._progress(f"identifying {name}", 0, 1)
        rad_per_count = 0 if is_rough else self._axes[name].rad_per_count
        servo_hz = self._runner.core.spec.servo_hz
        fit = fit_plant(self._traces[name], servo_hz, rad_per_count, allow_spring=not is_rough)
        if fit.relative_error > (1 if is_rough else MAX_RELATIVE_ERROR):
            raise RigError(
                f"{name} moved too little or too slowly to identify its inertia: the fit's "
                f"relative standard error is {fit.relative_error:.0%}.",
                hint="Give a longer --distance, or raise max_acceleration.",
            )
        return fit

    def _compute_conservative_servos(self, fits: Mapping[str, PlantFit]) -> dict[str, ServoConfig]:
        """Return low-bandwidth gains by axis name that tolerate errors in the motor
        models `fits`.
        """
        return {
            name: compute_conservative_gains(axis, fits[name].plant, self._specs[name])
            for name, axis in self._axes.items()
        }

    def _design_axis(self, name: str, fit: PlantFit, goal: TuningGoal) -> TuningResult:
        """Plan test moves for axis `name` and optimize its gains on model `fit`; nothing moves."""
        axis, options = self._axes[name], self._options
        trial = plan_full_trial(name, axis, self._runner.origins[name], options.distance, fit.plant)

        def report_progress(method: str, done: int, total: int) -> None:
            """Report `done` of `total` evaluations, labeled with the axis name and `method`."""
            self._progress(f"searching {name} by {method}", done, total)

        return design_gains(
            axis, fit, trial, self._specs[name], goal, options.optimizer, report_progress
        )

    def _check_on_core(
        self,
        results: dict[str, TuningResult],
        names: Sequence[str],
        fallback_servos: Mapping[str, ServoConfig],
    ) -> bool:
        """Run the trials of `names` with the tuned gains, and update `results` in place.

        Axes whose gains have already failed hold with `fallback_servos`. Returns whether to make
        another attempt: True if a check failed, except after a fault or ringing on a real rig.
        """
        runner = self._runner
        feasible_servos = {
            name: result.servo for name, result in results.items() if not result.failures
        }
        move_traces = {}
        try:
            with runner.arm_temporarily({**fallback_servos, **feasible_servos}):
                for index, name in enumerate(names):
                    self._progress(f"checking {name}", index, len(names))
                    move_traces[name] = runner.run_trial(name, results[name].trial)[0]
        except AxisFaultError as fault:
            for name in names:
                results[name] = results[name].add_failures(f"the check stopped on {fault}")
            if not runner.is_hardware:
                runner.clear_faults()
            return not runner.is_hardware
        for name in names:
            results[name] = evaluate_core_response(
                results[name], move_traces[name], self._options.goal
            )
        return any(results[name].failures for name in names)


def _select_core_specs(runner: TrialRunner, axis: AxisConfig) -> list[CoreSpec]:
    """Return the specs of the cores on which the gains of `axis` must work.

    The connected core is first. The board's core and the slow simulated core follow, if their servo
    rate differs from it and they can represent the axis's settings.
    """
    connected, board = runner.core.spec, get_core_spec(runner.rig.board)
    slow = replace(board, clock_hz=SLOW_SERVO_HZ * board.tick_cycles)
    specs = [connected]
    for spec in (board, slow):
        try:
            compute_servo_registers(axis, compute_probe_gains(axis), spec)
        except UserError:
            continue
        if spec.servo_hz != connected.servo_hz:
            specs.append(spec)
    return specs


def _limit_effort(axis: AxisConfig, effort: float | None) -> AxisConfig:
    """Return `axis` with `max_effort` and `stall_effort` capped at `effort`, if it is given."""
    servo = get_servo(axis)
    max_effort = min(effort or 1, servo.max_effort)
    stall_effort = servo.stall_effort and min(servo.stall_effort, max_effort)
    return replace(axis, servo=replace(servo, max_effort=max_effort, stall_effort=stall_effort))


def _fit_plants_from_log(rig: RigConfig, names: Sequence[str], path: Path) -> dict[str, PlantFit]:
    """Fit a plant to each axis in `names` from the run log at `path`.

    Raises:
        UserError: The log is invalid, or has too little motion to identify an axis.
    """
    log, fits = read_run_log(path), {}
    servo_hz = SLOW_SERVO_HZ if log.header.simulated else get_core_spec(rig.board).servo_hz
    for name in names:
        axis = rig.axes[name]
        fits[name] = fit_plant(
            extract_driven_traces(path, log, name, axis), servo_hz, axis.rad_per_count
        )
        if fits[name].relative_error > MAX_RELATIVE_ERROR:
            raise UserError(
                f"{path}: {name} accelerates too little in the log to identify its inertia: the "
                f"fit's relative standard error is {fits[name].relative_error:.0%}, and the "
                f"maximum is {MAX_RELATIVE_ERROR:.0%}.",
                hint="Log a few quick moves each way, long and short.",
            )
    return fits


def _replace_simulated_motor(axis: AxisConfig, plant: Plant) -> AxisConfig:
    """Return `axis` with a simulated motor that has the parameters of `plant`, and a brake."""
    counts_per_unit = axis.counts_per_unit
    motor = SimulatedMotorConfig(
        top_speed=plant.top_speed / counts_per_unit,
        time_constant_s=plant.time_constant_s,
        friction=plant.friction,
        load=plant.load,
        gravity=plant.gravity,
        level_at=plant.level_at / counts_per_unit,
        brake=True,
        spring_hz=plant.spring_rad_s / tau,
        spring_damping=plant.spring_damping,
        spring_inertia=plant.spring_inertia,
    )
    return replace(axis, sim=motor)
