"""Tests of the two-peg example on the simulated core: only the planned order succeeds."""

import json
import re
import runpy
import shlex
import tomllib

import numpy as np
import pytest

from tactum.cli import main
from tactum.recognition.library import Library
from tactum.runlog import read_run_log
from tactum.skills.file import load_skill
from tactum_host.task_planning.step_toml import format_steps, replace_steps
from tests.support.ontology_builders import EXAMPLE_DIRECTORY, copy_two_pegs_example

RIG = (EXAMPLE_DIRECTORY / "rig.toml").read_text()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run_rig_file(rig):
        exit_code = main(["run", str(rig), "--json", "--socket", "rig.sock", "--log", "run.mcap"])
        return exit_code, json.loads(capsys.readouterr().out)

    return run_rig_file


def test_two_pegs_example_inserts_pegs_and_flips_switch(run):
    exit_code, status = run(EXAMPLE_DIRECTORY / "rig.toml")
    assert (exit_code, status["steps"]["state"], status["steps"]["done"]) == (0, "done", 17)
    x_mm, z_mm = read_run_log("run.mcap").positions.T
    # The hole positions, 41 and 54 mm, come from guidance and are not in the plan.
    assert set(np.round(x_mm[z_mm < -14])) == {41, 54}
    assert z_mm[abs(x_mm - 75) < 1].min() == pytest.approx(-10, abs=0.5)


@pytest.mark.parametrize(
    ("order", "fault"),
    [
        ([15, 17], "force_limit"),  # the switch before the pegs
        ([1, 2, 4], "force_limit"),  # traverses without lifting
        ([15, 16], "step_timeout"),  # waits for approval before the pegs are inserted
    ],
)
def test_two_pegs_example_faults_with_wrong_step_order(run, tmp_path, order, fault):
    copy_two_pegs_example(tmp_path)
    steps = [tomllib.loads(RIG)["steps"][number - 1] for number in order]
    steps = [step | {"timeout_s": 1.2} if step["action"] == "wait" else step for step in steps]
    (tmp_path / "rig.toml").write_text(replace_steps(RIG, format_steps(steps)))
    exit_code, status = run("rig.toml")
    assert exit_code == 1 and [item["name"] for item in status["faults"]] == [fault]
    assert status["steps"]["done"] == len(order) - 1


def test_two_pegs_header_commands_regenerate_example_files(tmp_path, monkeypatch):
    monkeypatch.chdir(copy_two_pegs_example(tmp_path).parent)
    for name in ("pegs.tactum", "flick.skill"):
        (tmp_path / name).unlink()
    (tmp_path / "rig.toml").write_text(RIG.partition("[[steps]]")[0])
    runpy.run_path("lessons.py")
    for command in re.findall(r"^#     tactum ((?!run).*)", RIG, re.MULTILINE):
        assert main(shlex.split(command)) == 0
    assert (tmp_path / "rig.toml").read_text() == RIG
    regenerated, expected = (
        load_skill(item / "flick.skill").trace().samples for item in (tmp_path, EXAMPLE_DIRECTORY)
    )
    assert regenerated == pytest.approx(expected, abs=0.01)
    regenerated, expected = (
        Library.load(item / "pegs.tactum") for item in (tmp_path, EXAMPLE_DIRECTORY)
    )
    assert (regenerated.gestures, regenerated.outputs) == (expected.gestures, expected.outputs)
