"""Rows for reading, writing, converting and labeling recordings."""

import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.speed.candidates import build_peer_process, probe_call, probe_command
from benchmarks.speed.checks import assert_true, build_tolerance_check
from benchmarks.speed.comparison import BenchmarkCase, Comparison
from benchmarks.speed.inputs import (
    WRENCH_CHANNELS,
    convert_to_dataframe,
    generate_gesture_recording,
    generate_library,
)
from benchmarks.speed.rows import register_row
from tactum.recording import Recording, read_recording, write_recording
from tactum.recording.writer import _format_rows

SIZE = "60,000 samples of 6 channels"


def generate_minute_recording(case: BenchmarkCase) -> Recording:
    return generate_gesture_recording(case.rng, generate_library(case.rng), 60_000 * case.scale)


def assert_tables_equal(actual, expected):
    build_tolerance_check(1e-12)(actual.drop("label").to_numpy(), expected.drop("label").to_numpy())
    assert_true(actual.columns == expected.columns and actual["label"].equals(expected["label"]))


@register_row("`tactum convert`", SIZE)
def prepare_convert_command(case: BenchmarkCase) -> Comparison:
    table = convert_to_dataframe(generate_minute_recording(case)).with_columns(
        (pl.col("t") * 1000 + 5000).round()
    )
    table.rename(
        {"t": "time [ms]"} | {name: f"{name} [kN]" for name in WRENCH_CHANNELS[:3]}
    ).write_csv("a.csv")
    targets = ["imports", "numpy:loadtxt", "tactum.recording.writer:_format_rows"]
    return Comparison(
        **probe_command(
            "imports, `numpy.loadtxt` and printing floats", targets, "convert", "a.csv"
        ),
        peers={"polars": build_peer_process("convert", "a.csv")},
        check=lambda *texts: assert_tables_equal(
            *(pl.read_csv(io.StringIO(text)) for text in texts)
        ),
    )


@register_row("`tactum label`", "3,000 samples, and a piece to each 300")
def prepare_label_command(case: BenchmarkCase) -> Comparison:
    segment_count = 10 * case.scale
    recording = generate_gesture_recording(
        case.rng, generate_library(case.rng, rate_hz=100.0), 300 * segment_count, 300
    )
    levels = 3 * case.rng.normal(size=(segment_count, 6)).repeat(300, axis=0)
    convert_to_dataframe(
        replace(recording, samples=recording.samples + levels, labels=None)
    ).write_csv("a.csv")

    def check_boundaries(actual, expected):
        starts_s = [span["start_s"] for span in json.loads(actual)["spans"][1:]]
        gaps_s = np.abs(np.subtract.outer(starts_s, np.array(expected.split(), float))).min(axis=1)
        assert_true(
            len(starts_s) == segment_count - 1 and np.mean(gaps_s < 1) > 0.75, "the cuts differ"
        )

    targets = ["imports", "matplotlib.figure:Figure.savefig"]
    argv = "label", "a.csv", "--pieces", segment_count, "--force", "--json"
    return Comparison(
        **probe_command("imports, and matplotlib's drawing", targets, *argv),
        peers={"ruptures, matplotlib": build_peer_process("label", "a.csv", segment_count, 50)},
        check=check_boundaries,
    )


@register_row("`read_recording`", SIZE)
def prepare_read_recording(case: BenchmarkCase) -> Comparison:
    convert_to_dataframe(generate_minute_recording(case)).write_csv("a.csv")
    return Comparison(
        **probe_call("`numpy.loadtxt`", ["numpy:loadtxt"], lambda: read_recording("a.csv")),
        peers={"polars": lambda: pl.read_csv("a.csv")},
        check=lambda actual, expected: assert_tables_equal(convert_to_dataframe(actual), expected),
    )


@register_row("`write_recording`", SIZE)
def prepare_write_recording(case: BenchmarkCase) -> Comparison:
    recording = generate_minute_recording(case)
    table = convert_to_dataframe(recording)
    numbers = np.column_stack([recording.times_s, recording.samples])
    return Comparison(
        lambda: write_recording("tactum.csv", recording),
        {"polars": lambda: table.write_csv("peer.csv")},
        lambda *_: assert_tables_equal(*map(pl.read_csv, Path().glob("*.csv"))),
        ("printing floats, by orjson", lambda: _format_rows(numbers)),
    )
