"""Tests of the balancer on the compiled core, and of its parts against independent references."""

import json
import math
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tactum.behaviors.feedback.behavior import ExternalFeedbackBehavior
from tactum.behaviors.feedback.tilt import TiltFilter
from tactum.cli import main
from tactum.config.rig import load_rig
from tactum.errors import UserError
from tactum.events import EventLogger
from tactum.machine import operations
from tactum.recording import read_recording
from tactum.runlog import read_run_log
from tactum.runtime.control_loop import ControlLoop
from tactum.runtime.run import run_rig
from tactum.sensors import Sample, sensor_input
from tactum.sensors.sensor_input import SensorInput
from tactum.system.rate_limiter import WallClock
from tactum.units import GRAVITY_M_S2
from tactum_host.report.figure import draw_svgs
from tactum_host.report.summary import summarize_log
from tactum_sim.scenes.two_wheeler import RobotParameters, TwoWheeler
from tests.support.balancing_cases import run_balancer, write_rig
from tests.support.rig_bench import Bench, make_compiled_board


def test_balancer_recovers_from_push_and_holds_position(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    arguments = ["--socket", str(tmp_path / "s"), "--log", str(tmp_path / "run.mcap"), "--json"]
    assert main(["run", str(write_rig(tmp_path)), *arguments]) == 0
    status, truth = json.loads(capsys.readouterr().out), read_recording(tmp_path / "truth.csv")
    t_s, (lean_deg, position_m, gap_m) = truth.times_s, truth.samples.T
    assert t_s[-1] > 61
    assert lean_deg[0] == pytest.approx(10)
    assert abs(lean_deg[(t_s > 20) & (t_s < 21)]).max() > 5, "the push must tilt the robot"
    assert abs(lean_deg[t_s % 20 > 4]).max() < 2
    assert abs(position_m[t_s % 20 > 8]).max() < 0.15
    assert abs(position_m).max() < 0.3
    assert abs(gap_m).max() < 0.01
    assert status["gyro_bias_deg_s"] == pytest.approx(3.6, abs=0.3)
    log = read_run_log(tmp_path / "run.mcap")
    assert log.header.channels == ("tilt",)
    # Tilt is positive leaning back, and the IMU is skewed by a degree.
    assert np.median(log.values) == pytest.approx(-1, abs=0.3)


def test_core_disables_motors_on_stale_imu_before_host_timeout(tmp_path):
    log_path = tmp_path / "run.mcap"
    status, *_ = run_balancer(tmp_path, log_path, scene={"silent_from_s": 1.3, "duration_s": 1.5})
    assert status["failures"][0].startswith("stale_feedback on left, right")
    log = read_run_log(log_path)
    assert log.axes_t_s[log.efforts.any(axis=1)][-1] == pytest.approx(1.35, abs=0.01)
    summary = summarize_log(log)
    assert not summary.gestures and "following error" not in summary.to_text()
    assert draw_svgs(log, [8])


def test_balancer_disables_motors_on_fall(tmp_path):
    log_path = tmp_path / "run.mcap"
    scene = {"duration_s": 2, "lean_deg": 25}
    status, _, lean_deg, *_ = run_balancer(
        tmp_path, log_path, scene=scene, servo={"max_effort": 0.1}
    )
    assert status["failures"][0].startswith("feedback_limit on left, right")
    assert lean_deg[-1] > 75
    log = read_run_log(log_path)
    disabled_s = log.axes_t_s[log.efforts.any(axis=1)][-1]
    assert np.interp(disabled_s, log.sample_t_s, log.values[:, 0]) == pytest.approx(-35, abs=2)


def test_balancer_does_not_drive_when_armed_lying_down(tmp_path):
    status, _, _, position_m, _ = run_balancer(tmp_path, scene={"duration_s": 1.2, "lean_deg": -70})
    assert status["failures"][0].startswith("feedback_limit")
    assert not position_m.any()


class SpringSensor:
    """A fake force sensor on x against a 3 N/mm wall at 2 mm. Contact force is negative."""

    channels, units, duration_s, problem = ("depth_load",), (None,), None, None

    def __init__(self, board):
        self.board = board

    def read(self, elapsed_s):
        force_n = 3 * max(0, self.board.motors["position"][0] / 100 - 2)
        return [Sample(elapsed_s, np.array([-force_n]))]


PROBE = """
sensor = { kind = "spring" }
[axes.x]
unit = "mm"
driver = "pwm_dir"
counts_per_unit = 100
max_speed = 100
max_acceleration = 5000
max_jerk = 500000
travel = [-1, 10]
sim = { top_speed = 400, time_constant_s = 0.01, friction = 0.002 }
[axes.x.servo]
feedback = "depth_load"
feedback_target = -6
invert_feedback = true
kp = 0.02
max_following_error = 10
"""


@pytest.fixture
def probe(tmp_path, monkeypatch):
    (tmp_path / "rig.toml").write_text(PROBE)
    rig = load_rig(tmp_path / "rig.toml")
    bench = Bench(rig, make_compiled_board(rig))
    monkeypatch.setattr(
        sensor_input, "load_plugin", lambda *_: lambda *_: SpringSensor(bench.board)
    )
    sensor, journal = SensorInput(rig, "sim"), EventLogger(bench.board)
    behavior = ExternalFeedbackBehavior(bench.machine, sensor, journal)
    bench.pending_clients = []
    console = SimpleNamespace(
        poll_requests=lambda: [bench.pending_clients.pop()] if bench.pending_clients else []
    )
    bench.loop = ControlLoop(bench.machine, journal, sensor, behavior, console)
    return bench


def test_feedback_follows_any_channel_after_homing(probe):
    probe.update = probe.loop.tick
    probe.arm_axes().run_for(0.1)
    assert probe.get_true_position_mm() == 0
    probe.update = probe.machine.update_core
    probe.home_axes()
    probe.update = probe.loop.tick
    probe.run_for(0.5)
    assert probe.get_true_position_mm() == pytest.approx(4, abs=0.05)
    probe.loop.close()
    probe.run_for(0.1)
    assert not probe.fault_names, "a stop is not stale feedback"
    assert not probe.motor_pins


@pytest.mark.parametrize("command", ["arm", "reset"])
def test_feedback_loop_stays_closed_after_redundant_command(probe, command):
    probe.arm_axes().home_axes()
    probe.update, replies = probe.loop.tick, []
    probe.run_for(0.05)
    line, starts = json.dumps({"command": command}).encode(), probe.machine.start_count
    probe.pending_clients = [
        SimpleNamespace(
            request_line=line, send_reply=replies.append, send_acknowledgment=lambda: None
        )
    ]
    probe.run_for(0.05)
    assert replies[0]["state"] == "armed"
    assert probe.machine.follows_feedback and probe.machine.start_count == starts


def test_feedback_axis_accepts_effort_and_rejects_move(probe):
    probe.arm_axes().home_axes()
    with pytest.raises(UserError, match="x follows depth_load, and no path"):
        probe.move_to(x=1)
    probe.run_operation(operations.jog_axis_with_effort(probe.machine, "x", 0.1, 0.1))
    assert 2 < probe.get_true_position_mm() < 5
    assert not probe.fault_names


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"servo": {"max_following_error": None}}, "Add max_following_error"),
        ({"servo": {"ki": 1}}, "ki has no effect"),
        ({"servo": {"kv": None}}, "Add servo.kv"),
        ({"servo": {"feedback": "ax"}}, 'feedback = "tilt"'),
        ({"servo": {"invert_feedback": True}}, "must count up going forwards"),
        ({"servo": {"feedback": None, "feedback_target": 2}}, "needs servo.feedback"),
        ({"axis": {"unit": "deg"}}, "along the ground"),
        ({"balance": {"left": "lfet"}}, "Did you mean 'left'"),
        ({"balance": {"left": "right"}}, "Name both wheels"),
        ({"lead": {"axes": {"left": "fx"}}}, "takes no library, steps or lead"),
    ],
)
def test_balancer_rejects_invalid_rig_file(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        run_rig(write_rig(tmp_path, **changes))


def test_feedback_rejects_cpu_backend_before_opening_sensor(tmp_path):
    with pytest.raises(UserError, match="feedback needs motors"):
        run_rig(write_rig(tmp_path, sensor={"kind": "absent"}), "cpu")


@pytest.mark.parametrize("rate_hz", [50, 1000])
@pytest.mark.parametrize("bias_deg_s", [-20, 0, 5])
def test_tilt_filter_converges_with_bias_noise_and_acceleration(rate_hz, bias_deg_s):
    rng, tilt_filter, errors_deg = np.random.default_rng(1), TiltFilter(), []
    for t_s in np.arange(0, 12, 1 / rate_hz):
        sway_time_s = max(0, t_s - 1)
        tilt, rate = 0.3 - 0.2 * math.cos(3 * sway_time_s), 0.6 * math.sin(3 * sway_time_s)
        forward = 2 * math.sin(sway_time_s)
        ax = forward * math.cos(tilt) + GRAVITY_M_S2 * math.sin(tilt) + 0.1 * rng.normal()
        az = GRAVITY_M_S2 * math.cos(tilt) - forward * math.sin(tilt) + 0.1 * rng.normal()
        tilt_filter.update_estimate(t_s, ax, az, math.radians(bias_deg_s) - rate, forward / rate_hz)
        if tilt_filter.is_settled:
            errors_deg.append(math.degrees(tilt_filter.tilt_rad - tilt))
    assert len(errors_deg) > 10 * rate_hz
    assert np.abs(errors_deg).max() < 1.5
    assert math.degrees(tilt_filter.bias_rad_s) == pytest.approx(bias_deg_s, abs=0.2)


@pytest.mark.parametrize(
    "turns_deg",
    [{"y": 360}, {"y": 90, "x": 180, "-y": 90}, {"y": 90, "x": 90, "-y": 90}, {"x": 90}],
    ids=["somersault", "rolled over", "turned as it lay", "left on its side"],
)
def test_balancer_supplies_only_accurate_tilt_after_manual_rotation(tmp_path, turns_deg):
    rig, bias_rad_s = load_rig(write_rig(tmp_path)), 0.05
    wheel, supplied = SimpleNamespace(position=0), []
    machine = SimpleNamespace(
        rig=rig,
        axes=list(rig.axes.values()),
        readings=[wheel, wheel],
        reply=SimpleNamespace(request_time_s=0),
        is_travel_known=lambda _: True,
        supply_feedback=lambda _, tilt_error_deg, *__: supplied.append(tilt_error_deg),
    )
    imu = SimpleNamespace(channels=["ax", "az", "wy"], units=["m/s^2", "m/s^2", "rad/s"])
    behavior = ExternalFeedbackBehavior(machine, imu, EventLogger(WallClock()))
    attitude, sample_count = Rotation.identity(), 0
    for rotation_axis, deg in [("x", 0), ("x", 0), *turns_deg.items(), *[("armed", 0)] * 4]:
        rate = math.radians(deg) * np.array(
            [rotation_axis == "x", (rotation_axis == "y") - (rotation_axis == "-y"), 0]
        )
        for _ in range(50):
            attitude, sample_count = Rotation.from_rotvec(rate / 50) * attitude, sample_count + 1
            (ax, _, az), (_, wy, _) = attitude.inv().apply([[0, 0, GRAVITY_M_S2], rate])
            sample = Sample(sample_count / 50, np.array([ax, az, wy + bias_rad_s]))
            behavior.handle_samples([sample], 0, may_move=rotation_axis == "armed")
    assert bool(supplied) == (az > 9)
    assert np.abs(supplied).max(initial=0) < 5


def test_tilt_filter_resets_after_sample_gap():
    tilt_filter = TiltFilter()
    for t_s in np.arange(0, 2, 0.01):
        tilt_filter.update_estimate(t_s, 0, GRAVITY_M_S2, 0)
    tilt_filter.update_estimate(3, GRAVITY_M_S2, GRAVITY_M_S2, 0)
    assert not tilt_filter.is_settled
    assert tilt_filter.tilt_rad == pytest.approx(math.pi / 4)


def test_two_wheeler_matches_mujoco():
    build, step_s = RobotParameters(), 0.004
    inertia = build.body_kg * build.gyration_m**2
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco><option timestep="0.0002" integrator="RK4" gravity="0 0 -{GRAVITY_M_S2}"/>
          <worldbody><body><joint type="slide" axis="1 0 0"/>
            <inertial pos="0 0 0" mass="{3 * build.wheel_kg}" diaginertia="1 1 1"/>
            <body><joint axis="0 1 0"/><inertial pos="0 0 {build.centre_height_m}"
              mass="{build.body_kg}" diaginertia="{inertia} {inertia} {inertia}"/></body>
          </body></worldbody></mujoco>""")
    data, robot, rim_m_s = mujoco.MjData(model), TwoWheeler(build, 0.1), 0.0
    data.qpos[1] = 0.1
    for step in range(70):
        force_n, push_n = 3 * math.cos(step / 6), 2.0 * (step < 20)
        data.qfrc_applied[:] = force_n, -force_n * build.wheel_radius_m
        data.xfrc_applied[2, 0] = push_n
        mujoco.mj_step(model, data, 20)
        mass_kg, load_n = robot.compute_motor_load(push_n, step_s)
        speed_change_m_s = (force_n - load_n) / mass_kg * step_s
        robot.advance_body(
            push_n, step_s, (rim_m_s + speed_change_m_s / 2) * step_s, rim_m_s + speed_change_m_s
        )
        rim_m_s += speed_change_m_s
    assert abs(robot.lean_rad - 0.1) > 0.2
    assert [robot.position_m, robot.lean_rad] == pytest.approx(
        data.qpos.tolist(), rel=0.01, abs=1e-3
    )
