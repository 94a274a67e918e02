"""Tests of the tuner's components against independent reference implementations."""

import math
from dataclasses import replace

import control
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from tactum.cli import main
from tactum.config.axes import ServoConfig
from tactum.config.rig import load_rig
from tactum.errors import UserError
from tactum.wire.boards import get_core_spec
from tactum_host.tuning.design import OptimizerOptions, design_gains, evaluate_core_response
from tactum_host.tuning.gain_writer import write_gains
from tactum_host.tuning.identify import PlantFit
from tactum_host.tuning.margins import LinearLoop
from tactum_host.tuning.motor import Plant, advance_motor
from tactum_host.tuning.optimizers import METHODS, minimize_cost
from tactum_host.tuning.problem import TuningGoal
from tactum_host.tuning.trial import Trace, Trial, compute_criterion, compute_overshoot
from tactum_host.tuning.trial_planning import plan_full_trial
from tests.support.tuning_cases import ARM_FILE, STAGE

BOARD_CORE = get_core_spec("icebreaker")
SLOW_CORE = replace(BOARD_CORE, clock_hz=1_000_000, tick_cycles=1000)
STAGE_PLANT = Plant(200_000, 0.02, 0.12)


def test_advance_motor_matches_pendulum_for_unpowered_arm():
    arm = Plant(4.0, 0.1, gravity=0.3, level_at=0.2, rad_per_count=1)
    motor = arm.create_state(0.5)[0]
    for _ in range(10_000):
        advance_motor(motor, 0.0, 0.0, 0.0, 1e-4)
    expected = solve_ivp(lambda _, y: [y[1], -12 * np.cos(y[0] - 0.2)], (0, 1), [0.5, 0], rtol=1e-8)
    assert motor["position"] == pytest.approx(expected.y[0, -1], abs=1e-3)


def build_reference_plant(speed, lag_s, servo_hz):
    delay = control.tf([1], [1, 0], 1 / servo_hz)
    return control.c2d(control.tf([speed], [lag_s, 1, 0]), 1 / servo_hz) * delay


def build_reference_loop(speed, lag_s, servo_hz, servo):
    z = control.tf([1, 0], [1], 1 / servo_hz)
    filter_coefficient = 1 / (1 + servo.derivative_filter_s * servo_hz)
    pid = (
        servo.kp
        + servo.ki / servo_hz / (z - 1)
        + servo.kd * filter_coefficient * servo_hz * (z - 1) / (z - 1 + filter_coefficient)
    )
    return pid * build_reference_plant(speed, lag_s, servo_hz)


def compute_reference_margins(loop):
    response = control.frd(loop, np.geomspace(1, 3000, 1000))
    gains, phases, *_ = control.stability_margins(response, returnall=True)
    return min(phases), np.abs(20 * np.log10(gains)).min()


@pytest.mark.parametrize(
    ("lag_s", "servo"),
    [
        (0.03, ServoConfig(1.2, 15, 0.012)),
        (0.4, ServoConfig(9, 300, 0.2)),
        (0.03, ServoConfig(9, 15, 0.001)),
    ],
)
def test_compute_margins_matches_python_control(lag_s, servo):
    margins = LinearLoop(Plant(200, lag_s), 1, 1000).compute_margins(servo)
    loop = build_reference_loop(200, lag_s, 1000, servo)
    assert margins == pytest.approx(compute_reference_margins(loop), abs=0.3)
    assert (margins.phase_deg > 0) == (abs(control.feedback(loop).poles()).max() < 1)


def test_compute_ultimate_gain_puts_poles_on_unit_circle():
    gain, period_s = LinearLoop(Plant(200, 0.03), 1, 1000).compute_ultimate_gain()
    pole = max(control.feedback(gain * build_reference_plant(200, 0.03, 1000)).poles(), key=abs)
    assert abs(pole) == pytest.approx(1, abs=1e-4)
    assert period_s == pytest.approx(math.tau / abs(np.angle(pole)) / 1000, rel=0.005)


@pytest.mark.parametrize("method", METHODS)
def test_minimize_cost_finds_global_minimum_within_budget(method):
    optimum, evaluated_points = np.array([0.7, 0.2, 0.9]), []

    def compute_cost(point):
        evaluated_points.append(point)
        return float(np.sum(30 * (point - optimum) ** 2 + 1 - np.cos(30 * (point - optimum))))

    assert minimize_cost(method, compute_cost, np.zeros(3), 1501, seed=1)[1] == pytest.approx(
        optimum, abs=0.005
    )
    assert len(evaluated_points) == (1488 if method == "de" else 1501)  # whole generations of 24
    assert np.min(evaluated_points) >= 0
    assert np.max(evaluated_points) <= 1


def test_criteria_and_overshoot_match_analytic_response():
    t_s = np.linspace(0, 30, 30_001)
    outbound = Trace(t_s, np.full_like(t_s, 10), 10 - 10 * np.exp(-t_s), t_s)
    assert [
        compute_criterion(name, [outbound]) for name in ("iae", "ise", "itae", "itse")
    ] == pytest.approx([10, 50, 10, 25], rel=1e-4)
    inbound = Trace(t_s, 0 * t_s, 10 * np.exp(-t_s) * np.cos(t_s), t_s)
    expected_overshoot = math.exp(-0.75 * math.pi) / math.sqrt(2)
    assert compute_overshoot(Trial(0, (10,), (1, 1, 1)), [outbound, inbound]) == pytest.approx(
        expected_overshoot, rel=1e-4
    )


def design_stage_gains(goal, axis=STAGE):
    trial = plan_full_trial("x", axis, 0, None, STAGE_PLANT)
    return design_gains(
        axis,
        PlantFit(STAGE_PLANT, 0, 0),
        trial,
        [SLOW_CORE, BOARD_CORE],
        goal,
        OptimizerOptions(["abc"], 500),
    )


def test_design_gains_meets_margins_and_is_stable_with_perturbed_inertia():
    result = design_stage_gains(TuningGoal("ise", phase_margin_deg=50, gain_margin_db=10))
    assert not result.failures
    phase_deg, gain_db = compute_reference_margins(
        build_reference_loop(200, 0.02, 1000, result.servo)
    )
    assert phase_deg > 49.7
    assert gain_db > 9.7
    for servo_hz in (1000, 20_000):
        for lag_s in (0.014, 0.026):
            assert (
                abs(
                    control.feedback(
                        build_reference_loop(200, lag_s, servo_hz, result.servo)
                    ).poles()
                ).max()
                < 1
            )

    move_traces = result.responses["tuned"].move_traces
    assert not evaluate_core_response(result, move_traces, TuningGoal()).failures
    ringing = [
        trace._replace(position=trace.position + 100 * np.sin(300 * trace.t_s))
        for trace in move_traces
    ]
    assert len(evaluate_core_response(result, ringing, TuningGoal()).failures) == 3


def test_design_gains_names_infeasible_constraint():
    axis = replace(STAGE, servo=replace(STAGE.servo, max_following_error=0.003))
    assert "following error" in design_stage_gains(TuningGoal(), axis).failures[0]


def test_design_gains_fails_if_full_rate_move_would_newly_fault():
    fast_axis = replace(STAGE, max_acceleration=7900, max_jerk=4e5, max_speed=95)
    underpowered_axis = replace(fast_axis, servo=ServoConfig(kp=0.04, kv=0.005, max_effort=0.5))
    assert "max_speed" in design_stage_gains(TuningGoal(), underpowered_axis).failures[0]


def test_tune_write_refuses_default_simulated_motor(tmp_path, capsys):
    path = tmp_path / "rig.toml"
    assert main(["init", str(path)]) == 0
    before = path.read_bytes()
    assert main(["tune", str(path), "--write"]) == 2
    assert "--backend spi" in capsys.readouterr().err
    assert path.read_bytes() == before


RIG_HEADER = """\
# Grüße
[axes."x 1"]
unit = "mm"  # as measured
driver = "bridge"
counts_per_unit = 2_00
max_speed = 20
max_acceleration = 200
max_jerk = 4e3
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "tail",
    [
        "servo = { kp = 1, max_effort = 0.5 }  # a guess\n",
        "servo.kp = 1  # a guess\nswitch = true\nservo.max_effort = 0.5\n",
        '[link]\n[axes."x 1".servo]\nkp = 1  # a guess\nmax_effort = 0.5\n\n# Logs\n[log]\n',
        '[axes."x 1".servo]\nmax_effort = 0.5\nkp = 1  # a guess',
    ],
)
def test_write_gains_changes_only_gain_keys(tmp_path, tail, newline):
    path = tmp_path / "rig.toml"
    path.write_text(RIG_HEADER + tail, encoding="utf-8-sig", newline=newline)
    rig = load_rig(path)
    servo = ServoConfig(2.5, 30.0, 0.01, 0.005, 1.5e-5, 0.002, max_effort=0.5)
    write_gains(rig, {"x 1": replace(servo, max_effort=0.2)})
    assert load_rig(path) == replace(rig, axes={"x 1": replace(rig.axes["x 1"], servo=servo)})
    content = path.read_bytes()
    assert content.startswith(RIG_HEADER.replace("\n", newline).encode())
    assert content.count(b"#") == (RIG_HEADER + tail).count("#")
    assert ("# Logs" in tail) == (f"# Logs{newline}[log]".encode() in content)
    assert content.count(b"\n") == content.count(newline.encode())
    with pytest.raises(UserError, match="edited during tuning"):
        write_gains(rig, {"x 1": servo})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--overshoot 5", "from 0.001 to 1"),
        ("--effort nan", "--effort must be from 0.01 to 1, got nan"),
        ("--distance 0", "must be finite and nonzero"),
        ("--axis elbo", "Did you mean 'elbow'"),
        ("--backend cpu", "no motors"),
        ("--plot out.txt", "must end in .png, .svg or .pdf, got out.txt"),
        ("--log absent.mcap", "absent.mcap"),
    ],
)
def test_tune_reports_invalid_options(capsys, options, message):
    assert main(["tune", str(ARM_FILE), *options.split()]) == 2
    assert message in capsys.readouterr().err
