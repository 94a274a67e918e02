"""Tests of spline paths and retiming, checked tick by tick with the integer integrator."""

import numpy as np
import pytest

from tactum.errors import UserError
from tactum.motion.integrator import SetPoint, integrate_segments
from tactum.motion.limits import ONE_COUNT
from tactum.motion.path import Limits, Path
from tactum.skills.retiming import MAX_POINTS, retime_trajectory
from tactum.skills.spline_path import OutOfTravelError, plan_spline_path
from tests.support.skill_cases import compute_curve_distances, letter_spline

LETTER_MM = letter_spline(np.linspace(0, 1, 700))


def integrate_and_check(paths, counts, limits):
    """Integrate each path until the next starts, asserting `limits`. Return (ticks, axes)
    counts.
    """
    end_ticks, columns = [*(path.start_tick for path in paths[1:]), paths[-1].end_tick], []
    for axis, (vmax, amax, jmax, low, high) in enumerate(limits.integers.tolist()):
        state, positions = SetPoint.at_rest(counts[axis]), []
        for path, end_tick in zip(paths, end_ticks, strict=True):
            for next_state in integrate_segments(state, *path.segments(axis), end_tick):
                assert abs(next_state.acceleration - state.acceleration) <= jmax
                assert abs(next_state.acceleration) <= amax and abs(next_state.velocity) <= vmax
                assert low * ONE_COUNT <= next_state.position <= high * ONE_COUNT
                positions.append((state := next_state).position / ONE_COUNT)
        assert state == SetPoint.at_rest(paths[-1].end_counts[axis])
        columns.append(positions)
    return np.array(columns).T


def plan_with_narrowest_travel(start, points, step_ticks, rates):
    """Return the spline path, and the limits with the narrowest travel that accepts it."""
    low, high = np.ceil(points.min(axis=0)) + 1, np.floor(points.max(axis=0)) - 1
    while True:
        limits = Limits(*rates, low, high)
        try:
            return plan_spline_path(start, 0, [0, 1], points, step_ticks, False, limits), limits
        except OutOfTravelError as error:
            low[error.axis] = min(low[error.axis], np.floor(error.counts))
            high[error.axis] = max(high[error.axis], np.ceil(error.counts))


@pytest.mark.parametrize("seed", range(40))
def test_spline_path_respects_limits_with_random_points_and_interruptions(seed):
    rng = np.random.default_rng(seed)
    points = np.cumsum(rng.normal(0, 300, (rng.integers(3, 20), 2)), axis=0)
    rates = rng.uniform((10, 0.3, 0.003), (60, 3, 0.05), (2, 3)).T
    counts = np.rint(points.mean(axis=0))
    path, limits = plan_with_narrowest_travel(
        Path.at_rest(0, counts), points, rng.uniform(1, 40), rates
    )
    assert integrate_and_check([path], counts, limits)[-1].tolist() == np.rint(points[-1]).tolist()
    for tick in rng.integers(path.end_tick, size=2).tolist():
        integrate_and_check([path, path.stop(tick, limits)], counts, limits)
        integrate_and_check([path, path.move_to(tick, counts, limits)], counts, limits)
    replay = plan_spline_path(path, tick, [0, 1], points, 200, False, limits)
    integrate_and_check([path, replay], counts, limits)
    for tick in range(0, path.end_tick, 3):
        stop = path.stop(tick, limits)
        assert (limits.low <= stop.end_counts).all() and (stop.end_counts <= limits.high).all()


@pytest.mark.parametrize("progress", [0.0, 0.05, 0.3, 0.6, 0.97, 0.9999])
def test_steer_to_is_continuous_and_ends_on_new_goal(progress):
    points, step_s = retime_trajectory(
        LETTER_MM * 100, 0.1, np.array([[2e4] * 2, [5e5] * 2, [2e7] * 2])
    )
    limits = Limits([20, 20], 0.5, 0.02, 0, 9000)
    path = plan_spline_path(
        Path.at_rest(0, [0, 0]), 0, [0, 1], points, step_s * 1000, False, limits
    )
    tick = int(progress * path.end_tick)
    steered = path.steer_to(tick, {0: 7000.2}, limits)
    assert integrate_and_check([path, steered], [0, 0], limits)[-1].tolist() == [7000, 1500]
    with pytest.raises(UserError):
        path.steer_to(tick, {0: 9001}, limits)


def test_spline_path_reserves_travel_for_stop_before_reversal():
    swing = 20_000 * np.sin(np.linspace(0, 2 * np.pi, 400)) ** 4
    points, counts = np.column_stack([swing, -swing]), [5, -5]
    start = Path.at_rest(0, counts)
    path, limits = plan_with_narrowest_travel(start, points, 1, ([100, 100], 8, 0.004))
    positions = [path.state_at(tick)[0][0] for tick in range(path.end_tick // 2)]
    turn_tick, max_position = int(np.argmax(positions)), 0
    for tick in range(turn_tick - 150, turn_tick, 10):
        stopped = integrate_and_check([path, path.stop(tick, limits)], counts, limits)
        max_position = max(max_position, stopped[:, 0].max())
    assert max_position > swing.max() + 2  # The spline's own extent would not have sufficed.


def test_spline_path_relative_starts_at_stop_position_and_only_stops_other_axes():
    limits = Limits([20] * 3, 0.5, 0.02)
    moving = Path.at_rest(0, [0, 5, 9]).follow(0, [10, 0, -3], 1000, limits)
    stop_counts = moving.stop(50, limits).end_counts
    path = plan_spline_path(moving, 50, [2, 1], LETTER_MM[::233] * 10, 10, True, limits)
    assert (integrate_and_check([moving, path], [0, 5, 9], limits)[-1] - stop_counts).tolist() == [
        0,
        -230,
        120,
    ]


def test_spline_path_can_span_full_travel():
    line = np.linspace([0, 0], [1000, 0], 300)
    points, step_s = retime_trajectory(line, 0.5, np.array([[2e4] * 2, [5e5] * 2, [2e7] * 2]))
    limits = Limits([20, 20], 0.5, 0.02, 0, 1000)
    path = plan_spline_path(
        Path.at_rest(0, [7, 7]), 0, [0, 1], points, step_s * 1000, False, limits
    )
    assert integrate_and_check([path], [7, 7], limits)[-1].tolist() == [1000, 0]


def test_spline_path_ends_exactly_after_1000_s_at_20_khz():
    points, step_s = retime_trajectory(LETTER_MM * 1e6, 1000, np.full((3, 2), 2e6))
    limits = Limits([100, 100], 0.005, 2.5e-7)
    path = plan_spline_path(
        Path.at_rest(0, [0, 0]), 0, [0, 1], points, step_s * 20_000, False, limits
    )
    assert len(points) <= MAX_POINTS
    ticks, jerks = (column.tolist() for column in path.segments(0))
    p = v = a = 0
    for n, jerk in zip(np.diff(ticks).tolist(), jerks, strict=False):
        p += n * v + a * n * (n + 1) // 2 + jerk * n * (n + 1) * (n + 2) // 6
        v, a = v + n * a + jerk * n * (n + 1) // 2, a + n * jerk
    assert (p, v, a) == (50_000_000 * ONE_COUNT, 0, 0)


def test_retime_trajectory_slows_only_where_needed_and_stays_on_path():
    high_limits, low_limits = np.array([[500, 5e4, 5e6]] * 2).T, np.array([[20, 5e4, 5e6]] * 2).T
    points, step_s = retime_trajectory(LETTER_MM, 5, high_limits)
    assert 5 <= len(points) * step_s < 5.2
    points, step_s = retime_trajectory(LETTER_MM, 0.1, low_limits)
    assert compute_curve_distances(LETTER_MM, points).max() < 0.01
    # The lower bound has one axis at full speed throughout. Uniform slowing would take twice as
    # long.
    steps_mm = np.abs(np.diff(LETTER_MM, axis=0)).max(axis=1)
    assert steps_mm.sum() / 20 < len(points) * step_s < 1.25 * steps_mm.sum() / 20
