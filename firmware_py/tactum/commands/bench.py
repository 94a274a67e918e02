"""Benchmark scoring, replanning, SPI exchanges and scheduling on this computer and its board.

It moves nothing, and refuses to start while a rig is running.
"""

import argparse
import json
import sys
from typing import Any

from tactum.backend_names import SIM_BACKEND, SPI_BACKEND
from tactum.commands.diagnostic_options import add_diagnostic_arguments, resolve_rig_and_backend
from tactum.errors import RigError, UserError

_ROW_TITLES = {
    "score_on_cpu": "Scoring on the CPU",
    "replan": "Replan",
    "spi_exchange": "SPI exchange",
    "score_on_core": "Scoring on the core",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add an optional RIG, --backend, --board, --for, --socket and --json to `parser`."""
    add_diagnostic_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Run the benchmarks and print the report. Raise `RigError` if the core was not measured."""
    from tactum.diagnostics.benchmark import run_benchmarks
    from tactum.diagnostics.rig_detection import is_link_locked, query_running_status

    rig, backend = resolve_rig_and_backend(arguments)
    if query_running_status(arguments.socket) is not None or (
        backend == SPI_BACKEND and is_link_locked(rig)
    ):
        raise UserError(
            "a rig is running, and the benchmark would delay its control loop.",
            hint="Stop the rig first.",
        )
    print(f"Measuring, for {arguments.duration_s:g} s each", file=sys.stderr)
    report = run_benchmarks(rig, backend, arguments.duration_s)
    print(json.dumps(report, indent=2) if arguments.json else _format_report(report))
    if report["link_problem"]:
        raise RigError(f"the board was not measured: {report['link_problem']}")
    return 0


def _format_report(report: dict[str, Any]) -> str:
    """Format a `run_benchmarks` report as a table of timings and a latency histogram."""
    lines = [
        report["computer"],
        f"{report['gaussians']} Gaussians of {report['features']} features; "
        f"axes: {report['axes']}; SPI at {report['spi_hz'] / 1e6:g} MHz",
        "",
        f"{'Microseconds':<20}{'median':>10}{'99%':>10}{'worst':>10}",
    ]
    for name, timing in report["timings"].items():
        uses_core = name in ("spi_exchange", "score_on_core")
        is_simulated = report["backend"] == SIM_BACKEND and uses_core
        cells = "".join(f"{timing[key]:>10.1f}" for key in ("median_us", "p99_us", "worst_us"))
        lines.append(f"{_ROW_TITLES[name]:<20}{cells}{'  simulated time' * is_simulated}")
    jitter = report["jitter"]
    priority = "with" if jitter["real_time"] else "without"
    lines += ["", f"Waking at {jitter['rate_hz']:g} Hz, {priority} real-time priority"]
    lines += [
        f"{latency_bin:>8} µs late{count:>10}"
        for latency_bin, count in jitter["latency_us"].items()
    ]
    return "\n".join([*lines, f"Worst: {jitter['worst_latency_us']} µs"])
