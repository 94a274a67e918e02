"""Tests of `tactum plan`."""

import json
import sys

import pytest

from tactum.cli import main

LIMITS = "--vmax 2 --amax 1 --jmax 1"


def run_plan(arguments):
    return main(["plan", *arguments.split()])


def test_plan_json_lists_seven_phases_and_trapezoid(capsys):
    assert run_plan(f"--target -10,5 {LIMITS} --trapezoid --json") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["duration"], report["trapezoid"]["duration"]) == pytest.approx((8, 7))
    assert [phase["jerk"] for phase in report["axes"][0]["phases"]] == [-1, 0, 1, 0, 1, 0, -1]
    assert report["axes"][1]["end"] == {"position": 5, "velocity": 0}


def test_plan_prints_table_for_target_velocity(capsys):
    assert run_plan(f"--target-velocity 2 {LIMITS}") == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "duration 3 s"
    assert lines[-1].split() == ["3", "-", "3", "2", "0", "-"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--target 1 --vmax 1 --amax -2 --jmax 1", "amax must be finite and above zero, got -2"),
        (f"--target 1,x {LIMITS}", "'1,x' is not a number"),
        (f"--target 1,2 --position 1,2,3 {LIMITS}", "target has 2 values but position has 3"),
        (f"--target-velocity 1 --trapezoid {LIMITS}", "Use it with --target"),
        (LIMITS, "--target"),
    ],
)
def test_plan_exits_with_one_error_line_for_invalid_arguments(arguments, message, capsys):
    assert run_plan(arguments) == 2
    printed = capsys.readouterr()
    assert message in printed.err and printed.err.count("\n") == 1 and not printed.out


def test_plan_plot_reports_missing_matplotlib(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert run_plan(f"--target 1 {LIMITS} --plot {tmp_path / 'move.png'}") == 2
    assert "--plot needs matplotlib" in capsys.readouterr().err
