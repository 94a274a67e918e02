"""The optimization problem: an error criterion on the modeled axis, with penalized constraints."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tactum.arrays import Floats
from tactum.config.axes import AxisConfig, ServoConfig
from tactum.errors import UserError
from tactum.wire.boards import CoreSpec
from tactum_host.tuning.gains import (
    compute_conservative_gains,
    compute_effort_per_count,
    compute_max_ka,
    get_servo,
    replace_gains,
)
from tactum_host.tuning.margins import LinearLoop, Margins
from tactum_host.tuning.motor import Plant
from tactum_host.tuning.response import TrialMetrics, TrialSimulator, compute_servo_registers
from tactum_host.tuning.trial import Trial

INERTIA_SCALES = (1.0, 0.7, 1.3)
# The fractions of the required margins that must remain with a perturbed inertia.
PERTURBED_PHASE_FRACTION, PERTURBED_GAIN_FRACTION = 2 / 3, 1 / 2
KV_SCALE_RANGE = (0.92, 1.15)  # relative to the model's kv; a wider range would overfit the trial
OVERSHOOT_FRACTION = 0.7  # of the overshoot limit; the remainder allows for model error
PEAK_EFFORT_FRACTION = 0.98  # of max_effort
# Fractions of each guard's trip threshold.
FOLLOWING_FRACTION, SPEED_FRACTION, STALL_FRACTION = 0.6, 0.95, 0.5
# Costs rank in this order: feasible, violates a limit, violates a margin, unrepresentable.
LIMIT_PENALTY, MARGIN_PENALTY, UNREPRESENTABLE_PENALTY = 1e3, 1e6, 1e9


@dataclass(frozen=True)
class TuningGoal:
    """The criterion to minimize, and the constraints on the gains.

    Attributes:
        criterion: A key of `CRITERIA`.
        overshoot: The maximum overshoot, as a fraction of a move.
        phase_margin_deg: The minimum phase margin.
        gain_margin_db: The minimum gain margin.
        effort_per_count: The maximum step in effort that one encoder count may cause.
    """

    criterion: str = "itae"
    overshoot: float = 0.05
    phase_margin_deg: float = 30.0
    gain_margin_db: float = 6.0
    effort_per_count: float = 0.2


class TuningProblem:
    """The cost function for one axis, over a six-dimensional unit cube that encodes the gains.

    Costs are simulated on the first core in `specs`. The margins must hold on all of them.

    Attributes:
        simulator: The trial, prepared for simulation on the first core.
        initial_point: The point nearest to the conservative gains.
    """

    def __init__(
        self,
        axis: AxisConfig,
        plant: Plant,
        trial: Trial,
        specs: Sequence[CoreSpec],
        goal: TuningGoal,
    ) -> None:
        """Set up the search for the gains of `axis` that best track the test moves in `trial`.

        This builds the trial simulator, the search bounds, the initial point, and a linear loop
        model for the stability margins per core in `specs` and inertia scale in `INERTIA_SCALES`.
        `plant` is the identified model of `axis`, and `goal` holds the error criterion and the
        constraints.
        """
        self.axis, self.plant, self.specs, self.goal = axis, plant, specs, goal
        self.simulator = TrialSimulator(trial, specs[0], goal.criterion)
        self._plants = [plant.scale_inertia(scale) for scale in INERTIA_SCALES]
        self._fastest_hz = max(spec.servo_hz for spec in specs)
        self._loops, *perturbed = (
            [LinearLoop(scaled_plant, axis.counts_per_unit, spec.servo_hz) for spec in specs]
            for scaled_plant in self._plants
        )
        self._perturbed_loops = [loop for loops in perturbed for loop in loops]
        # The search coordinates are the logarithms of kp and of the integral, derivative and filter
        # times, then kv and ka.
        conservative = compute_conservative_gains(axis, plant, specs)
        ultimate_gain = min(loop.compute_ultimate_gain()[0] for loop in self._loops)
        max_kp = min(30 * ultimate_gain, goal.effort_per_count * axis.counts_per_unit)
        max_ka = min(2 * conservative.ka, compute_max_ka(axis, specs))
        min_kv, max_kv = (scale * conservative.kv for scale in KV_SCALE_RANGE)
        min_kp = min(conservative.kp, max_kp) / 3
        self._lower_bounds = np.array([*np.log([min_kp, 3e-3, 3e-4, 1e-4]), min_kv, 0])
        self._upper_bounds = np.array([*np.log([max_kp, 2, 0.3, 0.03]), max_kv, max_ka])
        times_s = (
            conservative.kp / conservative.ki,
            conservative.kd / conservative.kp,
            conservative.derivative_filter_s,
        )
        initial_values = np.array(
            [*np.log([conservative.kp, *times_s]), conservative.kv, conservative.ka]
        )
        spans = self._upper_bounds - self._lower_bounds
        self.initial_point: Floats = ((initial_values - self._lower_bounds) / spans).clip(0, 1)

    def decode_gains(self, point: Floats) -> ServoConfig:
        """Return the servo configuration with the gains that `point`, in the unit cube, encodes.

        The six coordinates span the search bounds of log kp, the logs of the integral, derivative
        and filter times, and the feed-forward gains kv and ka.
        """
        coordinates = self._lower_bounds + point * (self._upper_bounds - self._lower_bounds)
        *logarithms, kv, ka = coordinates.tolist()
        kp, integral_s, derivative_s, filter_s = map(math.exp, logarithms)
        gains = {"kp": kp, "ki": kp / integral_s, "kd": kp * derivative_s, "kv": kv, "ka": ka}
        return replace_gains(get_servo(self.axis), **gains, derivative_filter_s=filter_s)

    def compute_margins(self, servo: ServoConfig) -> Margins:
        """Return the phase and gain margins of `servo` on the first core, with the
        nominal inertia.
        """
        return self._loops[0].compute_margins(servo)

    def compute_cost(self, point: Floats) -> float:
        """Return the log of the simulated tracking error with the gains that `point` encodes.

        The error is the integral named by `goal.criterion`, averaged over `INERTIA_SCALES`. Gains
        that violate a constraint get a penalty that grows with the violation: from `LIMIT_PENALTY`
        for a time-domain limit, and from `MARGIN_PENALTY` for a stability margin or the effort step
        per encoder count. Gains that a core cannot represent cost `UNREPRESENTABLE_PENALTY`.
        """
        servo = self.decode_gains(point)
        if excess := sum(self._compute_linear_violations(servo).values()):
            return MARGIN_PENALTY + excess
        try:
            registers, *_ = [compute_servo_registers(self.axis, servo, spec) for spec in self.specs]
        except UserError:
            return UNREPRESENTABLE_PENALTY
        metrics = [self.simulator.simulate_trial(plant, registers) for plant in self._plants]
        cost = math.log(sum(plant_metrics.cost for plant_metrics in metrics) / len(metrics))
        max_overshoot = OVERSHOOT_FRACTION * self.goal.overshoot
        excess = sum(self._compute_trial_violations(metrics, max_overshoot).values())
        return cost + LIMIT_PENALTY * (1 + excess) if excess else cost

    def find_violated_constraints(self, servo: ServoConfig) -> list[str]:
        """Return the names of the constraints that `servo` violates with any inertia on any core.

        This uses the full overshoot limit and guard thresholds, without the optimizer's safety
        margins.
        """
        metrics = []
        for spec in self.specs:
            simulator = TrialSimulator(self.simulator.trial, spec)
            registers = compute_servo_registers(self.axis, servo, spec)
            metrics += [simulator.simulate_trial(plant, registers) for plant in self._plants]
        excess = self._compute_linear_violations(servo)
        excess |= self._compute_trial_violations(metrics, self.goal.overshoot, guard_fraction=1)
        return [name for name, amount in excess.items() if amount]

    def _compute_linear_violations(self, servo: ServoConfig) -> dict[str, float]:
        """Return the relative violation of each linear constraint by `servo`, or 0 if it is met.

        They are the phase margin, the gain margin and the step in effort that one encoder count
        causes.
        """
        goal = self.goal
        nominal = _compute_min_margins(self._loops, servo)
        perturbed = _compute_min_margins(self._perturbed_loops, servo)
        phase_deg = min(nominal.phase_deg, perturbed.phase_deg / PERTURBED_PHASE_FRACTION)
        gain_db = min(nominal.gain_db, perturbed.gain_db / PERTURBED_GAIN_FRACTION)
        effort_per_count = compute_effort_per_count(self.axis, servo, self._fastest_hz)
        return {
            "phase margin": max(0, 1 - phase_deg / goal.phase_margin_deg),
            "gain margin": max(0, 1 - gain_db / goal.gain_margin_db),
            "effort per count": max(0, math.log(effort_per_count / goal.effort_per_count)),
        }

    def _compute_trial_violations(
        self,
        metrics: Sequence[TrialMetrics],
        max_overshoot: float,
        guard_fraction: float | None = None,
    ) -> dict[str, float]:
        """Return the relative violation, from 0 to 100, of each time-domain limit in `metrics`.

        The limits apply to the worst case. `guard_fraction` is the allowed fraction of each guard's
        threshold. None selects the optimizer's fractions, and adds a limit on the peak effort of
        `metrics[0]`.
        """
        worst = TrialMetrics(*map(max, zip(*metrics, strict=True)))
        ratios = {
            "overshoot": worst.overshoot / max_overshoot,
            "following error": worst.following_ratio / (guard_fraction or FOLLOWING_FRACTION),
            "speed": worst.speed_ratio / (guard_fraction or SPEED_FRACTION),
            "stall": worst.stall_ratio / (guard_fraction or STALL_FRACTION),
        }
        # Optimization only: a faster core has sharper, harmless effort spikes.
        if guard_fraction is None:
            max_effort = PEAK_EFFORT_FRACTION * get_servo(self.axis).max_effort
            ratios["effort"] = metrics[0].peak_effort / max_effort
        return {name: min(max(0, ratio - 1), 100) for name, ratio in ratios.items()}


def _compute_min_margins(loops: Sequence[LinearLoop], servo: ServoConfig) -> Margins:
    """Return the minimum phase margin and the minimum gain margin of `servo` over `loops`."""
    return Margins(*map(min, zip(*(loop.compute_margins(servo) for loop in loops), strict=True)))
