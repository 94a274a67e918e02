"""End-to-end tests of `tactum demo`."""

import shlex
from dataclasses import astuple

import pytest

from tactum import Library
from tactum.cli import main
from tactum.config.rig import load_rig
from tactum.recording import read_recording
from tactum.runlog import read_run_log
from tactum_host.report import summarize_log
from tactum_sim.scenes.peg_sensor import simulate_guided_trial
from tactum_sim.scenes.peg_training import DEMONSTRATION_COUNT, FIRST_TEST_SEED
from tactum_sim.scenes.peg_trial import TrialOutcome


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MUJOCO_GL", "disable")  # so that monkeypatch reverts the command's setting


def test_demo_guides_insertion_and_suggested_commands_succeed(tmp_path, monkeypatch, capsys):
    assert main(["demo"]) == 0
    printed, output_directory = capsys.readouterr(), tmp_path / "tactum-demo"
    assert "Simulated run" in printed.out and "[4/4]" in printed.err
    assert "This run was simulated" in (output_directory / "report.html").read_text()

    unguided_csv = (output_directory / "unseen.csv").read_bytes()
    training_csvs = {path.read_bytes() for path in (output_directory / "recordings").iterdir()}
    assert len(training_csvs) == DEMONSTRATION_COUNT and unguided_csv not in training_csvs

    summary = summarize_log(read_run_log(output_directory / "run.mcap"))
    assert summary.agreement > 0.85 and not summary.faults
    assert max(axis.worst_error for axis in summary.axes) < 0.5

    # The two trials are identical until first contact, after which guidance reduces the force.
    unguided, guided = (
        read_recording(output_directory / name) for name in ("unseen.csv", "guided.csv")
    )
    assert unguided.samples[:100] == pytest.approx(guided.samples[:100], abs=0.01)
    outcome = TrialOutcome.from_recording(guided)
    unguided_outcome = TrialOutcome.from_recording(unguided)
    assert outcome.seated
    assert (
        not unguided_outcome.seated
        or outcome.peak_side_force_n < 0.7 * unguided_outcome.peak_side_force_n
    )
    assert outcome.to_text() in printed.out and unguided_outcome.to_text() in printed.out

    rig = load_rig(output_directory / "rig.toml")
    library = Library.load(output_directory / "peg.tactum")
    coreless_outcome = TrialOutcome.from_recording(
        simulate_guided_trial(rig, library, FIRST_TEST_SEED)
    )
    assert astuple(coreless_outcome) == pytest.approx(astuple(outcome), rel=0.1)

    cd_command, *commands = map(shlex.split, printed.out.split("Try next:\n")[1].splitlines())
    monkeypatch.chdir(cd_command[1])
    assert [main(arguments[1:]) for arguments in commands] == [0] * 4


def test_demo_refuses_to_replace_user_file_before_starting(tmp_path, capsys):
    (tmp_path / "rig.toml").write_text("mine")
    assert main(["demo", "--out", "."]) == 2
    message = capsys.readouterr().err
    assert "rig.toml" in message and "[1/4]" not in message
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
