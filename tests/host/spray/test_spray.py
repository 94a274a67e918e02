"""The spray example on the simulated core, with the coat computed from the logged positions."""

from pathlib import Path

import numpy as np
import pytest

from tactum.cli import main
from tactum.runlog import read_run_log
from tactum.skills.file import load_skill
from tactum_host.spray.coat import simulate_motion_coat, simulate_skill_coat
from tactum_host.spray.job import load_job
from tests.support.paths import EXAMPLES

EXAMPLE = EXAMPLES / "spray"


def test_spray_example_deposits_planned_coat(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TACTUM_SOCKET", "rig.sock")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with Path("/dev/null").open() as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert main(["run", str(EXAMPLE / "rig.toml"), "--log", "run.mcap"]) == 0
    log, job = read_run_log("run.mcap"), load_job(EXAMPLE / "panel.toml")
    is_open = log.positions[:, 5] > job.trigger.open / 10
    assert not is_open[0] and not is_open[-1]
    coat = simulate_motion_coat(job, log.positions[is_open, :5], np.gradient(log.axes_t_s)[is_open])
    planned = simulate_skill_coat(job, load_skill(EXAMPLE / "panel.skill"))
    assert coat.mean_um == pytest.approx(job.coat.thickness_um, rel=0.005)
    assert coat.thickness_um == pytest.approx(planned.thickness_um, rel=0.01)
    assert coat.variation_percent < 1
    assert coat.stand_off_error_mm < 0.2 and coat.normal_error_deg < 0.1
