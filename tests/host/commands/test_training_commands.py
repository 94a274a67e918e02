"""The `tactum train`, `recognize` and `evaluate` commands."""

import csv
import io
import json
import re

import numpy as np
import pytest

from tactum.cli import main
from tactum.recording import Recording, write_recording

CENTERS_N = {"-z": (0, -5), 'tap, "hard"': (5, 0), "drück": (0, 5)}


@pytest.fixture
def tactum(capsys):
    """A function that runs a command, checks its exit status, and returns stdout or the error."""

    def run_command(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run_command


@pytest.fixture
def training_report(tactum, tmp_path, monkeypatch):
    """The JSON report of training `a.tactum` on `data`, which has a directory per gesture."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name, center in CENTERS_N.items():
        for trial in range(2):
            samples = np.column_stack([rng.normal(center, 0.5, (80, 2)), np.arange(80)])
            recording = Recording(np.arange(80) / 50, ("fx", "fz", "x"), ("N", "N", "mm"), samples)
            write_recording(f"data/{name}/{trial}.csv", recording)
    (tmp_path / "data" / "-z" / "._0.csv").write_bytes(b"\x00\x05\x16\x07")
    return json.loads(tactum("train", "data", "-o", "a.tactum", "--guide", "dx/dt", "--json"))


def test_train_reports_channels_outputs_and_gesture_sizes(tactum, training_report):
    assert (training_report["channels"], training_report["rate_hz"], training_report["method"]) == (
        ["fx", "fz"],
        50,
        "auto",
    )
    assert (training_report["outputs"], training_report["output_units"]) == (["dx/dt"], ["mm/s"])
    sizes = {fit["gesture"]: fit["samples"] for fit in training_report["gestures"]}
    assert sizes == dict.fromkeys(CENTERS_N, 160)
    report = tactum("train", "data", "-o", "b.tactum", "--gaussians", 2, "--channels", "FZ")
    assert report.splitlines()[1].split()[:3] == ["-z", "160", "2"]
    assert "from fz at 50 Hz" in report


def test_train_writes_identical_file_for_same_data(tactum, training_report, tmp_path):
    files = sorted(tmp_path.glob("data/*/?.csv"), reverse=True)
    tactum("train", *files, "data/-z", "-o", "b.tactum", "--guide", "dx/dt", "--jobs", 1)
    assert (tmp_path / "a.tactum").read_bytes() == (tmp_path / "b.tactum").read_bytes()


def test_recognize_converts_units_and_keeps_names_as_text(tactum, training_report, tmp_path):
    (tmp_path / "new.csv").write_text(
        "fz [mN],t,fx [N]\n-5000,1,0\n0,1.02,5\nnan,1.04,0\n5000,1.06,0\n0,1.08,-40\n"
    )
    assert list(csv.reader(io.StringIO(tactum("recognize", "a.tactum", "new.csv")))) == [
        ["t", "gesture", "confidence"],
        ["1.0", "'-z", "1.0000"],
        ["1.02", 'tap, "hard"', "1.0000"],
        ["1.04", "unknown", "0.0000"],
        ["1.06", "drück", "1.0000"],
        ["1.08", "unknown", "0.0000"],
    ]
    assert tactum("recognize", "a.tactum", "new.csv", "--no-reject").count("unknown") == 1


def test_evaluate_prints_accuracy_and_confusion(tactum, training_report):
    report = tactum("evaluate", "a.tactum", "data", "--no-reject")
    lines = [line.split() for line in report.splitlines()]
    assert lines[0] == ["Accuracy", "100.00%", "of", "480", "samples"]
    assert ["drück", "0", "160", "0", "0", "100.0%"] in lines


def test_train_and_evaluate_report_confused_gestures_and_outlier_demonstration(
    tactum, training_report, tmp_path
):
    rng = np.random.default_rng(1)
    trials = {
        "twin/0": (0, 5),
        "twin/1": (0, 5),
        "-z/2": (0, -5),
        "-z/3": (0, -5),
        "-z/$x^": (3, -8),
    }
    for name, center in trials.items():
        samples = rng.normal(center, 0.5, (80, 2))
        recording = Recording(np.arange(80) / 50, ("fx", "fz"), ("N", "N"), samples)
        write_recording(f"data/{name}.csv", recording)
    reports = [tactum("train", "data", "-o", "b.tactum", "--gaussians", 1, "--plot", "b.png")]
    reports.append(tactum("evaluate", "a.tactum", "data", "--plot", "b.svg"))
    for report in reports:
        assert re.search("of (twin is taken for drück|drück is taken for twin)", report)
        assert "Odd ones out    -z in data/-z/$x^.csv" in report
        assert report.count("oddness") == 1
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")
    assert "-z, $x^.csv" in (tmp_path / "b.svg").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere -o b", "nowhere: there is no such file"),
        ("train data -o data/-z/0.csv", "this names a recording"),
        ("train data -o b --channels fx,fy", "no channel 'fy'"),
        ("train data -o b --guide y_rate", "cannot guide 'y_rate'"),
        ("train data -o b --guide fx --channels fx,fz", "'fx' appears twice"),
        ("train data -o b --guide dx,x_rate", "'x_rate' appears twice"),
        ("train data -o b --gaussians 0", "--gaussians is 0"),
        ("train data -o b --gaussians 99999", "icebreaker board holds 1 to"),
        ("train data -o b --gaussians 11 --method hmm", "holds 1 to 10"),
        ("train data -o b --background druck", "Did you mean 'drück'"),
        ("train data -o b --seed -1", "--seed must be 0 to 4294967295, got -1"),
        ("train data -o b --jobs 0", "--jobs must be 1 to 1,024, or -1 for one per core, got 0"),
        ("train data -o b --board icebraker", "Did you mean 'icebreaker'"),
        ("train data odd.csv -o b", "odd.csv, channel 'fx': cannot convert 'mm' to 'N'"),
        ("recognize a.tactum odd.csv", "cannot convert 'mm' to 'N'"),
        ("recognize odd.csv a.tactum", "odd.csv: this is not a library"),
        ("evaluate a.tactum unlabelled.csv", "no label in the recordings"),
    ],
)
def test_commands_print_one_error_line_for_invalid_input(
    tactum, training_report, tmp_path, command, message
):
    (tmp_path / "odd.csv").write_text("t,fx [mm],fz\n0,1,2\n")
    (tmp_path / "unlabelled.csv").write_text("t,fx,fz\n0,1,2\n")
    error = tactum(*command.split(), status=2)
    assert message in error
    assert error.count("\n") == 1
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize("options", [[], ["--guide", "x_rate,y_rate,z_rate"]])
def test_recognize_and_evaluate_agree_and_are_accurate_on_real_data(
    tactum, real_data, tmp_path, options
):
    directory, library = real_data / "hiro_snap", tmp_path / "snap.tactum"
    tactum("train", directory / "train", "-o", library, *options)
    is_correct = []
    for path in directory.glob("test/*.csv"):
        labeled_rows = csv.DictReader(io.StringIO(path.read_text()))
        decided_rows = csv.DictReader(io.StringIO(tactum("recognize", library, path)))
        is_correct += [
            a["label"] == b["gesture"] for a, b in zip(labeled_rows, decided_rows, strict=True)
        ]
    report = json.loads(tactum("evaluate", library, directory / "test", "--json"))
    assert report["accuracy"] == pytest.approx(np.mean(is_correct))
    assert report["accuracy"] >= 0.985
