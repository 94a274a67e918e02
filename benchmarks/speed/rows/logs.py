"""Rows for reading a run log and reporting on it."""

import json
from pathlib import Path

import numpy as np

from benchmarks.speed.candidates import build_peer_process, probe_call, probe_command
from benchmarks.speed.checks import assert_true, build_tolerance_check
from benchmarks.speed.comparison import BenchmarkCase, Comparison
from benchmarks.speed.inputs import WRENCH_CHANNELS
from benchmarks.speed.peers.report import read_log, write_page
from benchmarks.speed.rows import register_row
from tactum.runlog import LogHeader, RunLogWriter, read_run_log
from tactum_host.report import write_report

SIZE = "6,000 ticks of 6 channels and 3 axes"
AXES = ("x", "y", "z")
SAVEFIG_TARGET = "matplotlib.figure:Figure.savefig"


def write_log(case: BenchmarkCase):
    """Write a random-walk log to `run.mcap`, and return its tick count."""
    header = LogHeader(
        "bench", "sim", WRENCH_CHANNELS, [None] * 6, ["a", "b"], AXES, AXES, ["mm"] * 3
    )
    rows = case.rng.normal(size=(6000 * case.scale, 18))
    rows = rows.cumsum(axis=0) / 100 + case.rng.normal(0, 0.01, rows.shape)
    with RunLogWriter("run.mcap", header) as log:
        for tick, values in enumerate(rows.tolist()):
            log.write_sample(tick / 100, values[:6], "ab"[tick // 200 % 2], 0.9, values[6:9])
            log.write_axes(tick / 100, values[9:12], values[12:15], np.tanh(values[15:]))
    return len(rows)


@register_row("`tactum report`", SIZE)
def prepare_report_command(case: BenchmarkCase) -> Comparison:
    tick_count = write_log(case)
    targets = ["imports", SAVEFIG_TARGET, "orjson:loads"]
    return Comparison(
        **probe_command("imports, JSON and matplotlib", targets, "report", "run.mcap", "--json"),
        peers={"mcap, polars, matplotlib": build_peer_process("report", "run.mcap", "peer.html")},
        check=lambda actual, expected: assert_true(
            json.loads(actual)["samples"] == int(expected) == tick_count
        ),
    )


@register_row("`read_run_log`", SIZE)
def prepare_read_run_log(case: BenchmarkCase) -> Comparison:
    write_log(case)
    return Comparison(
        **probe_call("parsing JSON", ["orjson:loads"], lambda: read_run_log("run.mcap")),
        peers={"mcap, polars": lambda: read_log("run.mcap")},
        check=lambda actual, expected: build_tolerance_check(1e-12)(
            actual.values, expected[0]["values"].struct.unnest()
        ),
    )


@register_row("`write_report`", SIZE)
def prepare_write_report(case: BenchmarkCase) -> Comparison:
    write_log(case)
    log, tables = read_run_log("run.mcap"), read_log("run.mcap")
    return Comparison(
        **probe_call(
            "matplotlib's drawing", [SAVEFIG_TARGET], lambda: write_report(log, Path("a.html"))
        ),
        peers={"matplotlib": lambda: write_page(*tables, "peer.html")},
        check=lambda actual, expected: assert_true(actual.to_json()["samples"] == expected),
    )
