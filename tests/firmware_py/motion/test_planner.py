"""Tests of the continuous-time planner, against closed forms and Ruckig."""

import numpy as np
import pytest
import ruckig

from tactum import UserError, plan_move
from tactum.motion.planner import plan_trapezoid, plan_velocity
from tests.support.motion_cases import (
    check_move,
    generate_random_case,
    plan_with_ruckig,
    sample_log_uniform,
)

AT_TARGET = [-0.04895883258572608, 0.1992637939208025, -0.2914660630142018]
# Each value is (position, target, vmax, amax, jmax, velocity, acceleration) and the duration.
HARD_CASES = {
    "on the border of two shapes": ((0.0049921875, 0.005, 0.1, 2.5, 2000.0), 0.005),
    "very long": (([0, 0], [7599, 7599], 1, 1, 1), 7601.0),
    "at the target but for rounding": (
        (
            AT_TARGET,
            [-0.04895883258572691, *AT_TARGET[1:]],
            *(5, 10, 150),
            [1.425883388427091e-14, -9.520201039439915e-20, -9.656571194417352e-20],
            [-2.370282711878416e-12, 0.0, 3.469446951953614e-18],
        ),
        0.0,
    ),
    "moving away, just reaching the speed limit": (
        (0.02853333333333339, 0, 1, 10, 100, 0.6800000000000006, 7.999999999999993),
        0.58,
    ),
    "speed limit lowered": ((0.5384500000000001, 1.2, 0.1, 1, 2, 0.55), 6.034062329783177),
}


def compute_end_times(move):
    return [sum(phase.length for phase in move.phases(axis)) for axis in range(move.axes)]


def sample_move(move, count=50):
    return np.array([move.at(t) for t in np.linspace(0, move.duration, count)])


@pytest.mark.parametrize(("arguments", "duration"), HARD_CASES.values(), ids=HARD_CASES)
def test_plan_move_duration_and_end_state_in_edge_cases(arguments, duration):
    move = plan_move(*arguments)
    assert move.duration == pytest.approx(duration, rel=1e-9, abs=0)
    position, velocity, acceleration = move.at(move.duration)
    assert np.all(position == arguments[1]) and not velocity.any() and not acceleration.any()


@pytest.mark.parametrize("to_velocity", [False, True])
def test_planner_is_valid_synchronized_and_no_slower_than_ruckig(to_velocity):
    rng, compared_count = np.random.default_rng(1), 0
    for _ in range(4000):
        case = generate_random_case(rng, int(rng.choice([1, 1, 3])))
        if to_velocity:
            case["target"] = case["vmax"] * rng.uniform(-1, 1, len(case["vmax"]))
        move = (plan_velocity if to_velocity else plan_move)(**case, straight=False)
        check_move(move, case, to_velocity=to_velocity)
        assert compute_end_times(move) == pytest.approx([move.duration] * move.axes, rel=1e-8)
        if (peer := plan_with_ruckig(case, to_velocity=to_velocity)) is not None:
            assert move.duration <= peer.duration * (1 + 1e-6)
            compared_count += 1
    assert compared_count > 2500


def test_plan_move_samples_match_ruckig():
    rng = np.random.default_rng(2)
    for _ in range(200):
        names = ("position", "target", "velocity", "acceleration")
        case = dict(zip(names, rng.uniform(-3, 3, (4, 1)), strict=True))
        case |= dict(zip(("vmax", "amax", "jmax"), rng.uniform(1, 5, (3, 1)), strict=True))
        move, peer = plan_move(**case), plan_with_ruckig(case)
        expected = [peer.at_time(t) for t in np.linspace(0, move.duration, 50)]
        np.testing.assert_allclose(sample_move(move), expected, atol=1e-5)


def test_plan_move_from_rest_is_time_optimal_straight_line():
    rng = np.random.default_rng(3)
    for _ in range(500):
        case = generate_random_case(rng, 3, at_rest=True)
        move, distance = plan_move(**case), case["target"] - case["position"]
        check_move(move, case)
        assert (
            np.ptp((sample_move(move, 9)[:, 0] - case["position"]) / distance, axis=1).max() < 1e-9
        )
        line_limits = [min(case[name] / abs(distance)) for name in ("vmax", "amax", "jmax")]
        assert move.duration == pytest.approx(plan_move(0, 1, *line_limits).duration, rel=1e-9)


def test_plan_move_is_slower_only_where_ruckig_phase_mode_leaves_line():
    case = {"target": [1, 1], "vmax": [1, 9], "amax": [9, 1], "jmax": [50, 50]}
    case |= dict.fromkeys(("position", "velocity", "acceleration"), (0, 0))
    for vmax, is_line_optimal in (([1, 0.5], True), ([0.5, 9], False)):
        case["vmax"] = vmax
        peer = plan_with_ruckig(case, synchronization=ruckig.Synchronization.Phase)
        assert (np.ptp(peer.at_time(0.3)[0]) < 1e-9) == is_line_optimal
        assert (plan_move(**case).duration <= peer.duration * (1 + 1e-9)) == is_line_optimal
        assert plan_move(**case, straight=False).duration == pytest.approx(peer.duration)


def test_plan_move_replanned_mid_move_keeps_line_and_arrival_time():
    rng = np.random.default_rng(4)
    for _ in range(300):
        target, limits = rng.uniform(-5, 5, 3), sample_log_uniform(rng, 0.3, 10, (3, 3))
        move = plan_move(0, target, *limits)
        t = rng.uniform(0, 0.99) * move.duration
        position, velocity, acceleration = move.at(t)
        remainder = plan_move(position, target, *limits, velocity, acceleration)
        assert t + remainder.duration == pytest.approx(move.duration, rel=1e-6)
        np.testing.assert_allclose(
            remainder.at(remainder.duration / 2), move.at(t + remainder.duration / 2), atol=1e-5
        )


def test_move_at_before_start_and_after_end():
    move = plan_move(1, 4, 2, 3, 4, velocity=0.5, acceleration=-1)
    assert np.ravel(move.at(-1)).tolist() == np.ravel(move.at(0)).tolist() == [1, 0.5, -1]
    assert np.ravel(move.at(np.inf)).tolist() == [4, 0, 0]
    ramp = plan_velocity(0, 2, vmax=2, amax=1, jmax=1)
    assert ramp.duration == pytest.approx(3)
    assert np.ravel(ramp.at(5)) == pytest.approx([3 + 2 * 2, 2, 0])


@pytest.mark.parametrize(
    ("target", "velocity", "duration", "accelerations"),
    [(10, 0, 7, [1, 0, -1]), (-1, 0, 2, [-1, 1]), (9.5, 3, 5.5, [-1, 0, -1])],
)
def test_plan_trapezoid_duration_and_accelerations(target, velocity, duration, accelerations):
    move = plan_trapezoid(0, target, vmax=2, amax=1, velocity=velocity)
    assert move.duration == pytest.approx(duration)
    phases = [phase for phase in move.phases(0) if phase.length > 1e-9]
    assert [phase.acceleration for phase in phases] == accelerations
    assert not any(phase.jerk for phase in move.phases(0))


def test_plan_trapezoid_matches_plan_move_with_very_high_jerk():
    rng = np.random.default_rng(5)
    for _ in range(300):
        target, velocity = rng.uniform(-3, 3, (2, 2))
        vmax, amax = rng.uniform(1, 4, (2, 2))
        s_curve = plan_move(0, target, vmax, amax, 1e9, velocity)
        trapezoid = plan_trapezoid(0, target, vmax, amax, velocity)
        np.testing.assert_allclose(
            sample_move(trapezoid)[:, :2], sample_move(s_curve)[:, :2], atol=1e-6
        )


@pytest.mark.parametrize("name", ["vmax", "amax", "jmax"])
@pytest.mark.parametrize("value", [0, -1, np.inf, np.nan])
def test_plan_move_error_names_invalid_limit(name, value):
    limits = {"vmax": 1, "amax": 1, "jmax": 1, name: [1, value]}
    message = f"{name} of axis 1 must be finite and above zero, got {value}"
    with pytest.raises(UserError, match=message):
        plan_move(0, 1, **limits)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plan_move(0, np.nan, 1, 1, 1), "target must be finite, got nan"),
        (lambda: plan_move([0, 0], [1, 2, 3], 1, 1, 1), "target has 3 values but position has 2"),
        (lambda: plan_move([], [], [], [], []), r"position must be .*, got \[\]"),
        (lambda: plan_move(0, "far", 1, 1, 1), "target must be .*, got 'far'"),
        (lambda: plan_move(0, 1, None, 1, 1), "vmax must be .*, got None"),
        (lambda: plan_move(0, 1e300, 1e-300, 1, 1), "floating point"),
        (lambda: plan_move(0, 1, 1, 1, 1).at(np.nan), "t must be a time .*, got nan"),
        (
            lambda: plan_velocity(0, -3, 2, 1, 1),
            "target velocity must be from -vmax to vmax, got -3",
        ),
        (lambda: plan_trapezoid(0, 1, 1, 0), "amax must be .*, got 0"),
    ],
)
def test_planner_errors_name_invalid_argument(call, message):
    with pytest.raises(UserError, match=message):
        call()
