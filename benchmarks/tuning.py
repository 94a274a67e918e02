"""Compare tuned gains with Ziegler-Nichols on the simulated core, and optimizers with SciPy's.

python -m benchmarks.tuning [targets] [searches] [random] [real_clock]
"""

import math
import sys
from dataclasses import replace

import numpy as np

from tactum.config.axes import AxisConfig, ServoConfig
from tactum.config.rig import RigConfig, SimulationConfig
from tactum.link.backends import open_core
from tactum.wire.boards import get_core_spec
from tactum_host.terminal.tables import format_table
from tactum_host.tuning.motor import Plant
from tactum_host.tuning.optimizers import OPTIMIZERS, POPULATION_SIZE, minimize_cost
from tactum_host.tuning.problem import LIMIT_PENALTY, TuningGoal, TuningProblem
from tactum_host.tuning.trial import Trial, compute_criterion, compute_overshoot
from tactum_host.tuning.trial_planning import plan_full_trial
from tactum_host.tuning.trial_runner import AxisFaultError, SafetyHooks, TrialRunner
from tactum_host.tuning.tuner import tune_rig
from tests.support.tuning_cases import REFERENCE_AXES, generate_random_axis

BOARD = get_core_spec("icebreaker")
SLOW_CORE = replace(BOARD, clock_hz=1_000_000, tick_cycles=1000)
RANDOM_SEEDS = range(1000, 1024)  # held out during development
SEARCH_SEEDS = range(7)
EVALUATION_BUDGETS = (20 * POPULATION_SIZE, 80 * POPULATION_SIZE)


def measure_on_core(
    axis: AxisConfig, servo: ServoConfig, trial: Trial, inertia_scale=1.0, clock="slow"
):
    """Run `trial` on the simulated core. Return ITAE and overshoot, or NaNs after a fault."""
    motor = replace(axis.sim, time_constant_s=inertia_scale * axis.sim.time_constant_s)
    rig = RigConfig(axes={"x": replace(axis, sim=motor)}, sim=SimulationConfig(clock))
    with open_core("sim", rig) as core:
        bench = TrialRunner(rig, core, ["x"], SafetyHooks(), is_hardware=False)
        try:
            with bench.arm_temporarily({"x": servo}):
                bench.home_axes([] if bench.origins else ["x"])
                legs = bench.run_trial("x", trial)[0]
        except AxisFaultError:
            return math.nan, math.nan
    return compute_criterion("itae", legs) / axis.counts_per_unit, compute_overshoot(trial, legs)


def report_reference_axes():
    """Print ITAE and overshoot of tuned and Ziegler-Nichols gains on each reference axis."""
    for name, axis in REFERENCE_AXES.items():
        result = tune_rig(RigConfig(axes={"x": axis}), "sim")["x"]
        summary = result.build_summary()
        ziegler_nichols_gains = result.responses["ziegler_nichols_fed"].servo
        rows = [
            [name, "ITAE", "overshoot"],
            ["tuned", summary["itae"], summary["overshoot"]],
            ["Ziegler-Nichols, model", summary["ziegler_nichols_fed_itae"], math.nan],
            ["Ziegler-Nichols, core", *measure_on_core(axis, ziegler_nichols_gains, result.trial)],
            ["without feed-forward, model", summary["ziegler_nichols_itae"], math.nan],
            ["inertia -30%", *measure_on_core(axis, result.servo, result.trial, 0.7)],
            ["inertia +30%", *measure_on_core(axis, result.servo, result.trial, 1.3)],
        ]
        rows[1:] = [
            [title, f"{itae:.3g}", f"{overshoot_fraction:.1%}"]
            for title, itae, overshoot_fraction in rows[1:]
        ]
        print(format_table(rows), *summary["failures"], end="\n\n", flush=True)


def report_real_clock():
    """Tune on the slow core, and print the result of those gains at the board's real clock rate."""
    result = tune_rig(RigConfig(axes={"x": REFERENCE_AXES["arm"]}), "sim")["x"]
    itae, overshoot_fraction = measure_on_core(
        REFERENCE_AXES["arm"], result.servo, result.trial, clock="real"
    )
    print(f"arm at 20 kHz: ITAE {itae:.3g}, overshoot {overshoot_fraction:.1%}", flush=True)


def report_optimizers():
    """Print each optimizer's median ITAE relative to that of SciPy's differential evolution."""
    rows = [["", "evaluations", "DE's ITAE", *(f"{name} / DE" for name in OPTIMIZERS)]]
    for name, axis in REFERENCE_AXES.items():
        sim, counts = axis.sim, axis.counts_per_unit
        plant = Plant(sim.top_speed * counts, sim.time_constant_s, sim.friction, sim.gravity)
        trial = plan_full_trial(name, replace(axis, travel=None), 0, None, plant)
        problem = TuningProblem(axis, plant, trial, [SLOW_CORE, BOARD], TuningGoal())
        for evaluations in EVALUATION_BUDGETS:
            medians = []
            for method in ("de", *OPTIMIZERS):
                costs = [
                    minimize_cost(
                        method, problem.compute_cost, problem.initial_point, evaluations, seed
                    )[0]
                    for seed in SEARCH_SEEDS
                ]
                assert np.median(costs) < LIMIT_PENALTY / 2
                medians.append(math.exp(np.median(costs)) / counts)
            ratios = [f"{median / medians[0]:.2f}" for median in medians[1:]]
            rows.append([name, evaluations, f"{medians[0]:.3g}", *ratios])
    print(format_table(rows), end="\n\n", flush=True)


def report_random_axes():
    """Tune random axes, and print the minimum, median and maximum of each metric."""
    rows = []
    for seed in RANDOM_SEEDS:
        axis = generate_random_axis(seed)
        result = tune_rig(RigConfig(axes={"x": axis}), "sim")["x"]
        summary = result.build_summary()
        perturbed_overshoots = [
            measure_on_core(axis, result.servo, result.trial, scale)[1] for scale in (0.7, 1.3)
        ]
        lag_error = summary["model"]["time_constant_s"] / axis.sim.time_constant_s - 1
        row = {
            "passed": summary["passed"],
            "ratio": summary["itae"] / summary["ziegler_nichols_fed_itae"],
            "ratio without feed-forward": summary["itae"] / summary["ziegler_nichols_itae"],
            "overshoot": summary["overshoot"],
            "overshoot, inertia off": np.max(perturbed_overshoots),
            "time constant's error": abs(lag_error),
        }
        rows.append(row)
        print(seed, *(f"{value:.3g}" for value in row.values()), file=sys.stderr)
    for key in rows[0]:
        values = np.array([row[key] for row in rows], float)
        spread = ", ".join(f"{quantile:.3g}" for quantile in np.quantile(values, [0, 0.5, 1]))
        halved = f"; {np.sum(values <= 0.5)} of {len(rows)} at most 0.5" * key.startswith("ratio")
        print(f"{key}: least, median and most {spread}{halved}")


if __name__ == "__main__":
    parts = {
        "targets": report_reference_axes,
        "searches": report_optimizers,
        "random": report_random_axes,
        "real_clock": report_real_clock,
    }
    for part_name in sys.argv[1:] or parts:
        parts[part_name]()
