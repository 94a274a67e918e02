"""Tests of `Path` against the integer integrator, at two servo rates."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import linprog

from tactum import UserError, plan_move
from tactum.motion.integrator import SetPoint, integrate_segments
from tactum.motion.limits import LIMIT_RANGES
from tactum.motion.path import Limits, Path
from tactum.wire.segments import MAX_COUNTS, MAX_SEGMENT_TICKS
from tests.support.motion_cases import (
    ONE_COUNT,
    advance_ticks,
    check_axis,
    check_random_move_chain,
    generate_random_limits,
    sample_log_uniform,
)

# Nearly the same axis at servo rates of 1 kHz and 20 kHz. `period` is the ticks between replans.
LIMITS_1KHZ = Limits([40.0], 0.5, 0.02, -20_000, 20_000)
LIMITS_20KHZ = Limits([2.0], 1.25e-3, 2.5e-6, -20_000, 20_000)
at_both_servo_rates = pytest.mark.parametrize(
    ("limits", "period"), [(LIMITS_1KHZ, 1), (LIMITS_20KHZ, 20)], ids=["1k", "20k"]
)


def integrate_path(path, axis=0, end_tick=None):
    """Return the position, velocity and acceleration on every tick, as exact Python integers."""
    start = path.exact_state_at(path.start_tick, axis)
    states = integrate_segments(start, *path.segments(axis), end_tick or path.end_tick)
    return np.array([start, *states], dtype=object).T


def replan_periodically(path, period, ticks, plan):
    """Call `plan` every `period` ticks. Return the last path, and axis 0's state on every tick."""
    states = [path.exact_state_at(path.start_tick, 0)]
    for tick in range(path.start_tick, path.start_tick + ticks, period):
        path = plan(path, tick)
        states += integrate_segments(states[-1], *path.segments(0), tick + period)
    return path, np.array(states, dtype=object).T


def find_arrival_tick(positions, counts):
    """Return the tick from which the position stays exactly on `counts`."""
    assert positions[-1] == counts * ONE_COUNT
    return np.flatnonzero(positions != counts * ONE_COUNT)[-1] + 1


def test_integrator_adds_jerk_then_acceleration_then_velocity():
    states = list(integrate_segments(SetPoint(100), [7, 9, 50], [1, -3, 9], end_tick=11))
    assert states == [(101, 1, 1), (104, 3, 2), (106, 2, -1), (104, -2, -4)]
    assert (
        advance_ticks(SetPoint(5, -7, 3), 2, 90)
        == list(integrate_segments(SetPoint(5, -7, 3), [0], [2], 90))[-1]
    )


def test_segments_of_stationary_axis_are_one_rest_segment():
    path = Path.at_rest(2**50, [7, -MAX_COUNTS])
    assert path.end_tick == 2**50 and path.end_counts.tolist() == [7, -MAX_COUNTS]
    moved = path.move_to(2**50 + 9, [900, -MAX_COUNTS], Limits([1, 1], 0.1, 0.01))
    assert [array.tolist() for array in moved.segments(1)] == [[2**50 + 9], [0]]


def test_path_state_matches_integrator_on_every_tick():
    first = Path.at_rest(10, [-15_000]).move_to(12, [9000], LIMITS_1KHZ)
    before = first.segments(0)
    second = first.move_to(300, [-4321], LIMITS_1KHZ)
    assert np.array_equal(first.segments(0), before)
    assert second.exact_state_at(300, 0) == tuple(integrate_path(first)[:, 300 - 12])
    for tick, state in enumerate(integrate_path(second, end_tick=second.end_tick + 3).T, 300):
        assert second.exact_state_at(tick, 0) == tuple(state)
        assert np.ravel(second.state_at(tick)) == pytest.approx(
            [x / ONE_COUNT for x in state], abs=1e-10
        )
    assert tuple(state) == (-4321 * ONE_COUNT, 0, 0)


def test_path_ends_exactly_and_respects_limits_in_random_chains():
    rng = np.random.default_rng(1)
    for _ in range(150):
        check_random_move_chain(rng, generate_random_limits(rng, int(rng.integers(1, 5))), 30)


@pytest.mark.parametrize("rates", list(product(*LIMIT_RANGES.values())))
def test_path_respects_limits_at_ends_of_valid_range(rates):
    half_travel = 3 if rates[0] < 1 else 100_000
    check_random_move_chain(
        np.random.default_rng(2), Limits(*rates, [-half_travel] * 2, half_travel), 25
    )


def test_move_to_is_exact_over_hours_and_full_position_range():
    limits = Limits([9.0, 1.0], 1e-3, 1e-7)
    path = Path.at_rest(0, [-MAX_COUNTS, 0]).move_to(0, [MAX_COUNTS, 1], limits)
    assert path.end_tick == pytest.approx(
        plan_move(0, 2 * MAX_COUNTS, 9, 1e-3, 1e-7).duration, abs=500
    )
    for axis, counts in enumerate([-MAX_COUNTS, 0]):
        state = check_axis(path, axis, SetPoint.at_rest(counts), limits, 300_000_000)
        assert state == path.exact_state_at(300_000_000, axis)


def test_segments_window_contains_only_active_segments():
    path = Path.at_rest(0, [0]).move_to(0, [500_000], Limits([2.0], 1e-3, 1e-6))
    starts, jerks = path.segments(0)
    assert np.diff(starts).max() == MAX_SEGMENT_TICKS
    for start in [*starts, *starts + 1, *starts[1:] - 1000 * (starts[1:] > 1000)]:
        inside = (start < starts) & (starts < start + 1000)
        window_starts, window_jerks = path.segments(0, start, start + 1000)
        assert window_starts.tolist() == [start, *starts[inside]]
        assert window_jerks.tolist() == [jerks[starts <= start][-1], *jerks[inside]]


def test_move_to_is_synchronized_and_near_optimal_with_few_segments():
    rng = np.random.default_rng(3)
    rates = np.array([[2.0], [1.25e-3], [2.5e-6]]) * rng.uniform(0.7, 1.4, (3, 4))
    limits, path, tick = Limits(*rates), Path.at_rest(0, [0] * 4), 0
    for _ in range(300):
        targets = np.round(rng.uniform(-1, 1, 4) * sample_log_uniform(rng, 3e3, 1e5))
        position, velocity, acceleration = path.state_at(tick)
        path = path.move_to(tick, targets, limits)
        optimal_move = plan_move(
            position - velocity, targets, *rates, velocity - acceleration / 2, acceleration
        )
        for axis in range(4):
            starts = path.segments(axis)[0]
            assert starts[-1] - tick == pytest.approx(optimal_move.duration, abs=12)
            assert len(starts) <= 22
        tick = int(rng.integers(tick, path.end_tick))


def test_move_to_is_straight_from_rest_and_when_extended():
    limits = Limits([2, 0.5, 1], [1e-3, 1e-2, 1e-3], [1e-5, 1e-5, 1e-6])
    target = np.array([9000, -4000, 3])
    first = Path.at_rest(0, [0, 0, 0]).move_to(0, target, limits)
    for path in (first, first.move_to(700, 2 * target, limits)):
        for tick in range(path.start_tick, path.end_tick, 37):
            position = path.state_at(tick)[0]
            np.testing.assert_allclose(position, target * position[0] / target[0], atol=1e-3)


@at_both_servo_rates
def test_move_to_is_idempotent(limits, period):
    baseline = Path.at_rest(0, [0]).move_to(0, [7000], limits)
    _, states = replan_periodically(
        baseline, period, baseline.end_tick, lambda path, tick: path.move_to(tick, [7000], limits)
    )
    assert np.array_equal(states[:, : baseline.end_tick + 1], integrate_path(baseline))


@at_both_servo_rates
@pytest.mark.parametrize("target", [3, 150, 7000])
def test_move_to_replanned_every_period_adds_no_delay_overshoot_or_chatter(limits, period, target):
    two_axis_limits = Limits(
        *(np.repeat(x, 2) for x in (limits.velocity, limits.acceleration, limits.jerk))
    )
    baseline = Path.at_rest(0, [0]).move_to(0, [target], limits)

    def plan_step(path, tick):  # The other axis's target alternates, so that no plan can be reused.
        return path.move_to(tick, [target, tick // period % 2], two_axis_limits)

    _, (p, v, a) = replan_periodically(
        Path.at_rest(0, [0, 0]), period, 2 * baseline.end_tick, plan_step
    )
    assert np.flatnonzero(abs(p - target * ONE_COUNT) > ONE_COUNT // 2)[-1] <= baseline.end_tick
    assert p.max() <= target * ONE_COUNT and v.min() >= 0
    assert abs(np.diff(a)).sum() <= 1.1 * abs(np.diff(integrate_path(baseline)[2])).sum()


@at_both_servo_rates
def test_move_to_reaches_alternating_target_on_time(limits, period):
    baseline = Path.at_rest(0, [0]).move_to(0, [7000], limits)

    def plan_step(path, tick):
        return path.move_to(tick, [7000 - tick // period % 2], limits)

    _, (p, _, _) = replan_periodically(Path.at_rest(0, [0]), period, baseline.end_tick, plan_step)
    assert p[-1] >= 6999 * ONE_COUNT - ONE_COUNT // 100 and p.max() <= 7000 * ONE_COUNT


@at_both_servo_rates
def test_follow_cruises_without_jerk_while_renewed_and_then_expires(limits, period):
    target_velocity, hold_ticks = 0.37 * limits.velocity[0], 50 * period
    path, (_, v, a) = replan_periodically(
        Path.at_rest(0, [0]),
        period,
        200 * period,
        lambda path, tick: path.follow(tick, [target_velocity], hold_ticks, limits),
    )
    assert v[100 * period :] / ONE_COUNT == pytest.approx(target_velocity, rel=1e-9)
    assert not a[100 * period :].any() and np.diff(v).min() >= 0
    v = integrate_path(path)[1]
    assert v[hold_ticks] == v[0] and v[hold_ticks + 2] < v[0]


@at_both_servo_rates
def test_follow_tracks_smooth_reference_within_one_percent(limits, period):
    def compute_reference(tick):
        return 0.2 * limits.velocity * np.sin(tick / period / 100)

    def plan_step(path, tick):
        return path.follow(tick, compute_reference(tick), 50 * period, limits)

    _, (_, v, _) = replan_periodically(Path.at_rest(0, [0]), period, 900 * period, plan_step)
    error = v / ONE_COUNT - compute_reference(np.arange(len(v)))
    assert abs(error).max() < 0.01 * limits.velocity[0]


@at_both_servo_rates
@pytest.mark.parametrize("sign", [1, -1])
def test_follow_stops_exactly_on_travel_limit(limits, period, sign):
    rng, start = np.random.default_rng(4), Path.at_rest(0, [sign * 14_000])

    def plan_step(path, tick):  # Above the speed limit, and different on every call.
        return path.follow(tick, sign * limits.velocity * rng.uniform(1, 2), 50 * period, limits)

    optimal_ticks = start.move_to(0, [sign * 20_000], limits).end_tick
    _, (p, v, _) = replan_periodically(start, period, 2 * optimal_ticks, plan_step)
    assert find_arrival_tick(p, sign * 20_000) <= optimal_ticks + 3
    assert (sign * v).min() >= 0


@at_both_servo_rates
def test_follow_respects_limits_with_random_velocity(limits, period):
    rng = np.random.default_rng(5)
    narrow_limits = Limits(limits.velocity, limits.acceleration, limits.jerk, -300, 300)
    references = np.repeat(rng.normal(size=100), 30) + 0.2 * rng.normal(size=3000)

    def plan_step(path, tick):
        return path.follow(
            tick, references[tick // period] * limits.velocity, 20 * period, narrow_limits
        )

    _, (p, _, a) = replan_periodically(Path.at_rest(0, [0]), period, 3000 * period, plan_step)
    assert (
        -300 * ONE_COUNT <= p.min() < -299 * ONE_COUNT
        and 299 * ONE_COUNT < p.max() <= 300 * ONE_COUNT
    )
    assert abs(np.diff(a)).max() <= limits.jerk[0] * ONE_COUNT


@at_both_servo_rates
def test_stop_is_unchanged_by_repetition_or_zero_velocity_follow(limits, period):
    moving = Path.at_rest(0, [0]).follow(0, [np.inf], 10**6, limits)
    baseline = moving.stop(40 * period, limits)
    for plan in (
        lambda path, tick: path.stop(tick, limits),
        lambda path, tick: path.follow(tick, [0], 50 * period, limits),
    ):
        path, _ = replan_periodically(
            baseline, period, baseline.end_tick - baseline.start_tick - period, plan
        )
        assert (path.end_tick, path.end_counts) == (baseline.end_tick, baseline.end_counts)


def test_follow_does_not_drift_with_repeated_subcount_jogs():
    path = Path.at_rest(0, [5])
    for _ in range(20):
        path = path.follow(path.end_tick, [1e-5], 1000, LIMITS_20KHZ)
    assert path.end_counts == 5


def test_path_outside_travel_moves_only_inward():
    outside = Path.at_rest(0, [20_100])
    assert outside.follow(0, [1.0], 500, LIMITS_1KHZ).end_tick == 0
    assert outside.move_to(0, [20_100], LIMITS_1KHZ).end_tick == 0
    for path in (
        outside.follow(0, [-0.001], 100, LIMITS_1KHZ),
        outside.move_to(0, [20_050], LIMITS_1KHZ),
    ):
        assert integrate_path(path)[1].max() <= 0 and path.end_counts < 20_100
    with pytest.raises(UserError, match="target must be from -20000 to 20000 counts, got 20101"):
        outside.move_to(0, [20_101], LIMITS_1KHZ)


def test_stop_distance_matches_linear_program():
    rng, ticks = np.random.default_rng(6), 150
    sums = np.tril(np.ones((ticks, ticks)))
    for _ in range(15):
        tick = int(rng.integers(10, 130))
        moving = Path.at_rest(0, [0]).follow(0, [rng.uniform(5, 40)], 1000, LIMITS_1KHZ)
        p, v, a = np.ravel(moving.state_at(tick))
        drift = v + a * np.arange(1, ticks + 1)
        solution = linprog(
            (sums @ sums @ sums)[-1],
            A_ub=np.vstack([-sums, -sums @ sums]),
            b_ub=np.concatenate([np.full(ticks, 0.5 + a), drift]),
            bounds=(-0.02, 0.02),
            A_eq=[sums[-1], (sums @ sums)[-1]],
            b_eq=[-a, -drift[-1]],
        )
        assert moving.stop(tick, LIMITS_1KHZ).end_counts == np.ceil(p + drift.sum() + solution.fun)


def test_move_to_with_lower_speed_limit_decelerates_without_reversing():
    slow_limits = Limits([3.0], 0.5, 0.02)
    path = (
        Path.at_rest(0, [0]).move_to(0, [15_000], LIMITS_1KHZ).move_to(150, [15_000], slow_limits)
    )
    p, v, _ = integrate_path(path)
    assert v[0] > 39 * ONE_COUNT and np.diff(v[:-9]).max() <= 0 and v[110:].max() <= 3 * ONE_COUNT
    assert v.min() >= 0 and p[-1] == 15_000 * ONE_COUNT


def test_path_respects_travel_and_speed_when_limits_change_mid_move():
    min_rates = np.array([[low] for low, _ in LIMIT_RANGES.values()])
    for seed in range(470, 830):
        rng = np.random.default_rng(seed)
        full_limits = generate_random_limits(rng, 2)
        rates = np.array([full_limits.velocity, full_limits.acceleration, full_limits.jerk])
        path, tick = Path.at_rest(0, full_limits.low), 0
        states = [SetPoint.at_rest(counts) for counts in full_limits.low]
        for _ in range(25):
            fractions = sample_log_uniform(rng, 0.003, 1, (3, 2)) ** rng.integers(2, size=(3, 1))
            reduced_limits = Limits(
                *np.maximum(rates * fractions, min_rates), full_limits.low, full_limits.high
            )
            match rng.integers(3):
                case 0:
                    ends = np.where(rng.random(2) < 0.5, full_limits.low, full_limits.high)
                    path = path.move_to(tick, ends, reduced_limits)
                case 1:
                    path = path.follow(
                        tick, rng.normal(size=2) * full_limits.velocity, 10**7, reduced_limits
                    )
                case 2:
                    path = path.stop(tick, reduced_limits)
            ticks = path.end_tick - tick
            offset_ticks = int(sample_log_uniform(rng, 1, ticks + 2)) - 1
            tick += offset_ticks if rng.random() < 0.5 else ticks - offset_ticks
            states = [check_axis(path, axis, states[axis], full_limits, tick) for axis in range(2)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: Limits([1, 0], 1, 0.1), r"velocity limit of axis 1 must be .*, got 0\."),
        (lambda path: Limits(1, np.nan, 0.1), "acceleration limit must be .*, got nan"),
        (lambda path: Limits(1, 1, 0.5), "jerk limit must be .*, got 0.5"),
        (lambda path: Limits(1, 1, 0.1, 0.2, 0.8), "low travel limit must be .*, got 0.2"),
        (lambda path: Path.at_rest(0, [0.5]), "position must be a whole count .*, got 0.5"),
        (lambda path: path.move_to(5, [np.nan], LIMITS_1KHZ), "target must be .*, got nan"),
        (lambda path: path.move_to(5, [2**31], Limits(1, 1, 0.1)), "target .*, got 2147483648"),
        (lambda path: path.move_to(5, [1, 2], LIMITS_1KHZ), "the path has 1 axes"),
        (lambda path: path.stop(5, Limits([1, 1], 1, 0.1)), "limits for 2"),
        (
            lambda path: path.follow(5, [np.nan], 9, LIMITS_1KHZ),
            "velocity must be a number, got nan",
        ),
        (lambda path: path.follow(5, [1], -1, LIMITS_1KHZ), "hold_ticks must be .*, got -1"),
    ],
)
def test_path_and_limits_errors_name_invalid_argument(call, message):
    with pytest.raises(UserError, match=message):
        call(Path.at_rest(5, [0]))


def test_path_rejects_tick_before_start():
    with pytest.raises(ValueError, match="tick 4 is before the path's start at 5"):
        Path.at_rest(5, [0]).stop(4, LIMITS_1KHZ)
