"""Tune each servo: identify the axis, optimize gains on its model, and check them on the core.

On a board, asks for confirmation and then moves each axis out and back within its limits. The rig
file changes only with --write, and only for axes whose gains passed the check.
"""

import argparse
import json
import math
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tactum.backend_names import CPU_BACKEND, SIM_BACKEND
from tactum.commands.rig_options import add_rig_arguments, install_stop_handlers
from tactum.errors import RigError, UserError
from tactum_host.commands.plotting import parse_plot_path

if TYPE_CHECKING:
    from tactum.config.rig import RigConfig
    from tactum_host.tuning.result import TuningResult
    from tactum_host.tuning.tuner import TuningOptions

OPTION_RANGES = {
    "overshoot": (0.001, 1),
    "effort": (0.01, 1),
    "phase_margin": (10, 80),
    "gain_margin": (1, 40),
    "evaluations": (50, 1_000_000),
    "seed": (0, 1 << 32),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `tactum tune` to `parser`."""
    add_rig_arguments(parser)
    add = parser.add_argument
    add("--write", action="store_true", help="write the gains that pass to the rig file")
    plot_help = "plot the response before and after tuning (.png, .svg or .pdf)"
    add("--plot", type=parse_plot_path, metavar="FILE", help=plot_help)
    axis_help = "an axis to tune; repeatable (default: every servo)"
    add("--axis", action="append", default=[], metavar="NAME", help=axis_help)
    add("--log", type=Path, metavar="FILE", help="identify from this log of 'tactum run'")
    add("--distance", type=float, help="signed length of the longest move, in the axis's unit")
    add("--effort", type=float, help="maximum effort, from 0.01 to 1 (default: max_effort)")
    add("--own-gains", action="store_true", help="probe with the rig file's gains")
    default = "(default: %(default)s)"
    criterion_help = f"error integral to minimize {default}"
    add("--criterion", choices=("iae", "ise", "itae", "itse"), default="itae", help=criterion_help)
    overshoot_help = f"maximum overshoot, as a fraction of a move {default}"
    add("--overshoot", type=float, default=0.05, metavar="FRACTION", help=overshoot_help)
    add("--phase-margin", type=float, default=30, metavar="DEG", help=f"minimum {default}")
    add("--gain-margin", type=float, default=6, metavar="DB", help=f"minimum {default}")
    method_help = "particle swarm, bee colony or differential evolution (default: the best of all)"
    add("--method", choices=("pso", "abc", "de"), help=method_help)
    evaluations_help = f"cost evaluations per method {default}"
    add("--evaluations", type=int, default=2000, metavar="N", help=evaluations_help)
    add("--seed", type=int, default=0, help=f"random seed of the optimizers {default}")


def run(arguments: argparse.Namespace) -> int:
    """Tune the rig, print the report, write gains and the plot as requested, and return 0.

    Raises:
        RigError: An axis failed its check. The report has then been printed.
    """
    from tactum.config.rig import load_rig
    from tactum.link.backends import check_backend
    from tactum_host.tuning.gain_writer import write_gains
    from tactum_host.tuning.result import format_axis_summary

    options, rig = _parse_options(arguments), load_rig(arguments.rig)
    check_backend(backend := arguments.backend or rig.link.backend)
    if backend == CPU_BACKEND:
        raise UserError(
            "the cpu back end has no motors to tune.", hint="Give --backend sim or spi."
        )
    if arguments.write and backend == SIM_BACKEND and not (arguments.backend or arguments.log):
        _require_simulated_top_speeds(rig, options)
    results = _tune_interactively(rig, backend, options, arguments)
    passed = {name: result.servo for name, result in results.items() if not result.failures}
    written: list[str] = []
    try:
        if arguments.write and passed:
            write_gains(rig, passed)
            written = list(passed)
    finally:  # report the gains even if writing them failed
        report = _build_report(results, backend, written)
        if arguments.json:
            print(json.dumps(report, indent=2))
        else:
            for name, summary in report["axes"].items():
                print(format_axis_summary(name, summary, arguments.criterion), end="\n\n")
            outcome = f"Wrote {', '.join(written)} to {rig.path}." if written else ""
            outcome = outcome or "Nothing was written." + " Add --write." * (not arguments.write)
            print("These figures are simulated. " * (backend == SIM_BACKEND) + outcome)
    if arguments.plot:
        from tactum_host.tuning.plot import save_tuning_plot

        save_tuning_plot(arguments.plot, results, is_simulated=backend == SIM_BACKEND)
    for name, result in results.items():
        if result.failures:
            raise RigError(f"{name} keeps its old gains: {result.failures[0]}")
    return 0


def _parse_options(arguments: argparse.Namespace) -> "TuningOptions":
    """Return the tuning options from `arguments`; raise `UserError` for a value out of range."""
    from tactum_host.tuning.design import OptimizerOptions
    from tactum_host.tuning.problem import TuningGoal
    from tactum_host.tuning.tuner import TuningOptions

    for name, (low, high) in OPTION_RANGES.items():
        if (value := getattr(arguments, name)) is not None and not low <= value <= high:
            raise UserError(
                f"--{name.replace('_', '-')} must be from {low} to {high}, got {value}."
            )
    if arguments.distance is not None and not 0 < abs(arguments.distance) < math.inf:
        raise UserError(f"--distance must be finite and nonzero, got {arguments.distance:g}.")
    margins = arguments.phase_margin, arguments.gain_margin
    methods = [arguments.method] if arguments.method else OptimizerOptions.methods
    return TuningOptions(
        arguments.axis,
        TuningGoal(arguments.criterion, arguments.overshoot, *margins),
        OptimizerOptions(methods, arguments.evaluations, arguments.seed),
        arguments.distance,
        arguments.effort,
        arguments.log,
        arguments.own_gains,
    )


def _require_simulated_top_speeds(rig: "RigConfig", options: "TuningOptions") -> None:
    """Raise `UserError` if a selected axis has no `sim.top_speed`.

    This keeps an omitted --backend from replacing a real motor's gains with a default motor's.
    """
    from tactum_host.tuning.tuner import select_servo_axes

    for name in select_servo_axes(rig, options.names):
        if rig.axes[name].sim.top_speed is None:
            raise UserError(
                f"{rig.path}: axes.{name}.sim has no top_speed, so --write would store gains for "
                "a default simulated motor.",
                hint="Add --backend spi for your motor, or --backend sim to accept those gains.",
            )


def _tune_interactively(
    rig: "RigConfig", backend: str, options: "TuningOptions", arguments: argparse.Namespace
) -> dict[str, "TuningResult"]:
    """Tune with a progress bar; on hardware, first get consent and open the interlocks."""
    from tactum_host.terminal.progress import open_progress_bar
    from tactum_host.tuning.interlocks import ask_consent, open_interlocks, require_free_link
    from tactum_host.tuning.tuner import select_servo_axes, tune_rig

    names, hooks = select_servo_axes(rig, options.names), None
    if options.distance and len({rig.axes[name].unit for name in names}) > 1:
        raise UserError(
            "--distance cannot apply to axes with different units.",
            hint="Select one axis with --axis.",
        )
    should_stop = None
    with ExitStack() as stack:
        if backend == SIM_BACKEND:
            print("This tunes a simulated motor. For a board, add --backend spi.", file=sys.stderr)
        else:
            require_free_link(rig, arguments.socket)
            if not arguments.arm:
                ask_consent(rig, names, options.distance, options.effort)
            should_stop = install_stop_handlers()
            hooks = stack.enter_context(open_interlocks(rig, backend, should_stop))
        show_progress = stack.enter_context(open_progress_bar())

        def report_progress(stage: str, done: int, total: int) -> None:
            """Update the progress bar, or raise `KeyboardInterrupt` if a stop was requested."""
            if should_stop and should_stop():  # no control loop polls the flag during optimization
                raise KeyboardInterrupt
            show_progress(stage, done, total)

        return tune_rig(rig, backend, options, hooks, report_progress)


def _build_report(
    results: dict[str, "TuningResult"], backend: str, written: list[str]
) -> dict[str, Any]:
    """Return the JSON report of all axes.

    Axes differ in unit, so the top-level ITAEs are those of the axis that improved least over
    Ziegler-Nichols.
    """
    axes = {name: result.build_summary() for name, result in results.items()}
    least_improved = max(
        axes, key=lambda name: axes[name]["itae"] / axes[name]["ziegler_nichols_itae"]
    )
    return {
        "axis": least_improved,
        **{key: value for key, value in axes[least_improved].items() if key.endswith("itae")},
        "overshoot": max(axis["overshoot"] for axis in axes.values()),
        "passed": all(axis["passed"] for axis in axes.values()),
        "backend": backend,
        "written": written,
        "axes": axes,
    }
