"""Tests of the camera assistant example, and of the field-of-view geometry that evaluates it."""

import numpy as np
import pytest

from tactum.config.rig import load_rig
from tactum.recording import Recording
from tactum.runlog import read_run_log
from tactum.runtime.run import run_rig
from tactum_host.training import train
from tactum_sim.scenes import camera
from tactum_sim.scripted_sensor import open_sensor
from tests.support.paths import EXAMPLES

EXAMPLE = EXAMPLES / "camera_assistant/rig.toml"


@pytest.mark.parametrize(
    ("pose", "is_seen"),
    [((0, 0, 1), True), ((0, 0, 1.3), False), ((30, 0, 5), True), ((30, 10, 5), False)],
)
def test_is_in_view_for_tip_30_degrees_off_axis(pose, is_seen):
    tip_mm = np.array([[camera.HEIGHT_MM * np.tan(np.radians(30)), 0, 0]])
    assert camera.is_in_view(tip_mm, np.array(pose)).tolist() == [is_seen]


def record_scripted_demonstration(rig):
    sensor = open_sensor(
        {key: value for key, value in rig.sim.sensor.items() if key != "kind"} | {"seed": 0},
        rig,
        None,
    )
    times_s, values, labels, _ = map(np.array, zip(*sensor.read(sensor.duration_s), strict=True))
    return Recording(times_s, tuple(sensor.channels), tuple(sensor.units), values, labels)


def test_camera_assistant_keeps_tools_in_view_longer_than_fixed_camera(tmp_path):
    rig = load_rig(EXAMPLE)
    train([record_scripted_demonstration(rig)], method="gmm", gaussians=3).library.save(
        tmp_path / rig.library
    )
    rig_text = EXAMPLE.read_text().replace("repeat = 3", "repeat = 1\nseed = 1")
    (tmp_path / "rig.toml").write_text(rig_text)
    assert not run_rig(tmp_path / "rig.toml", log_path=tmp_path / "run.mcap")["failures"]
    log = read_run_log(tmp_path / "run.mcap")
    poses = camera.interpolate_poses(log)
    fixed_coverage = camera.compute_best_fixed_coverage(log.values, poses[:, 2].mean())
    assert camera.is_in_view(log.values, poses).mean() > fixed_coverage + 0.2
