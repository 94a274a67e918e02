"""Rows that compare the planner with Ruckig."""

import json
from collections import deque
from collections.abc import Iterator

import numpy as np
import ruckig

from benchmarks.speed.candidates import (
    build_numba_call_bound,
    build_numba_import_bound,
    build_peer_process,
    build_tactum_process,
)
from benchmarks.speed.checks import assert_true, build_tolerance_check
from benchmarks.speed.comparison import BenchmarkCase, Comparison
from benchmarks.speed.rows import register_row
from tactum import plan_move
from tactum.motion.path import Limits, Path
from tactum.motion.phases import FIELD_COUNT, PHASE_COUNT, fill_plan
from tactum.motion.replan import plan_follow, plan_move_to

SERVO_HZ, REPLAN_COUNT = 20_000, 64
COUNTS_PER_UNIT = 100_000
UNITS_TO_TICKS = COUNTS_PER_UNIT / float(SERVO_HZ) ** np.arange(4)
EXACT_STOP_BOUND = "the compiled plan in whole ticks, down to rest on an exact count"
SIZE = "6 axes, from a moving state"


@register_row("`tactum plan`", "3 axes")
def prepare_plan_command(case: BenchmarkCase) -> Comparison:
    targets = ",".join(map(str, case.rng.uniform(1, 100, 3 * case.scale)))
    limits = "--vmax", 50, "--amax", 100, "--jmax", 400
    return Comparison(
        build_tactum_process("plan", "--target", targets, *limits, "--json"),
        {"Ruckig": build_peer_process("plan", targets, *limits[1::2])},
        lambda actual, expected: build_tolerance_check(1e-6)(
            json.loads(actual)["duration"], float(expected.split()[0])
        ),
        build_numba_import_bound(),
    )


class ReplanCases:
    """Random moves from a moving state to new targets, in Tactum's and in Ruckig's representation.

    Attributes:
        cases_in_ticks: (path, start tick, target counts) for each move.
        cases_in_units: [position, velocity, acceleration, target] for each move, as lists.
    """

    def __init__(self, case: BenchmarkCase):
        self.axes = axes = 6 * case.scale
        bounds = case.rng.uniform(0.5, 1.5, (3, axes)) * [[1.0], [4.0], [40.0]]
        self.bounds, self.limits = bounds.tolist(), Limits(*bounds * UNITS_TO_TICKS[1:, None])
        self.cases_in_ticks: list[tuple[Path, int, np.ndarray]] = []
        self.cases_in_units: list[list[list[float]]] = []
        path, tick = Path.at_rest(0, [0] * axes), 0
        for _ in range(REPLAN_COUNT):
            targets = np.round(case.rng.uniform(-1, 1, axes) * COUNTS_PER_UNIT)
            self.cases_in_ticks.append((path, tick, targets))
            state = np.array([*path.state_at(tick), targets])
            self.cases_in_units.append((state / UNITS_TO_TICKS[[0, 1, 2, 0], None]).tolist())
            path = path.move_to(tick, targets, self.limits)
            tick = int(case.rng.integers(tick + 1, path.end_tick))
        self.peer, self.request = ruckig.Ruckig(axes), ruckig.InputParameter(axes)
        self.trajectory = ruckig.Trajectory(axes)
        request = self.request
        request.max_velocity, request.max_acceleration, request.max_jerk = self.bounds

    def plan_with_ruckig(self, velocities=None):
        """Plan each case to its target, or to `velocities[index]`, and return the durations."""
        peer, request, trajectory, durations_s = self.peer, self.request, self.trajectory, []
        for index, (position, velocity, acceleration, target) in enumerate(self.cases_in_units):
            request.current_position = position
            request.current_velocity = velocity
            request.current_acceleration = acceleration
            if velocities:
                request.target_velocity = velocities[index]
            else:
                request.target_position = target
            peer.calculate(request, trajectory)
            durations_s.append(trajectory.duration)
        return durations_s

    def build_comparison(self, subject, check, peer=None, *, lower_bound) -> Comparison:
        return Comparison(
            subject, {"Ruckig": peer or self.plan_with_ruckig}, check, lower_bound, REPLAN_COUNT
        )


def keep_last(paths):
    """Consume `paths` and keep only the last, as the control loop and Ruckig both do."""
    return deque(paths, maxlen=1)


def assert_durations_agree(durations_s, peer_durations_s):
    """Assert that the median ratio of the durations is 1, within 0.02.

    The median ignores the first move, which starts from rest and so, unlike Ruckig's, is straight.
    """
    build_tolerance_check(0.01)(np.median(np.divide(durations_s, peer_durations_s)), 1)


@register_row("`plan_move`", SIZE)
def prepare_plan_move(case: BenchmarkCase) -> Comparison:
    replans = ReplanCases(case)
    bounds, plan = replans.bounds, np.empty((replans.axes, PHASE_COUNT, FIELD_COUNT))

    def run_solver():
        for state in replans.cases_in_units:
            fill_plan(plan, np.array((*state, *bounds), np.float64), True, True)

    return replans.build_comparison(
        lambda: [
            plan_move(x, target, *bounds, v, a).duration
            for x, v, a, target in replans.cases_in_units
        ],
        assert_durations_agree,
        lower_bound=("lists into an array, and the compiled solver", run_solver),
    )


@register_row("`Move.at`", "6 axes")
def prepare_move_at(case: BenchmarkCase) -> Comparison:
    replans = ReplanCases(case)
    position, velocity, acceleration, target = replans.cases_in_units[-1]
    move = plan_move(position, target, *replans.bounds, velocity, acceleration)
    times_s = np.linspace(
        0, max(move.duration, replans.plan_with_ruckig()[-1]), REPLAN_COUNT
    ).tolist()
    return replans.build_comparison(
        lambda: [move.at(time_s) for time_s in times_s],
        lambda *samples: build_tolerance_check(1e-6)(
            *([states[0][0], states[-1][0]] for states in samples)
        ),
        lambda: [replans.trajectory.at_time(time_s) for time_s in times_s],
        lower_bound=build_numba_call_bound(
            [targets for *_, targets in replans.cases_in_ticks], results=3
        ),
    )


@register_row("`Path.move_to`", SIZE)
def prepare_path_move_to(case: BenchmarkCase) -> Comparison:
    replans = ReplanCases(case)
    limits, ticks = replans.limits, np.array([tick for _, tick, _ in replans.cases_in_ticks])
    buffer = replans.cases_in_ticks[0][0].tables.copy()

    def run_kernel():
        for path, tick, target in replans.cases_in_ticks:
            plan_move_to(buffer, path.tables, tick, target, limits.integers)

    def generate_paths() -> Iterator[Path]:
        return (path.move_to(tick, target, limits) for path, tick, target in replans.cases_in_ticks)

    return replans.build_comparison(
        lambda: keep_last(generate_paths()),
        lambda _, peer_durations_s: assert_durations_agree(
            ([x.end_tick for x in generate_paths()] - ticks) / SERVO_HZ, peer_durations_s
        ),
        lower_bound=(EXACT_STOP_BOUND, run_kernel),
    )


@register_row("`Path.follow`", SIZE)
def prepare_path_follow(case: BenchmarkCase) -> Comparison:
    replans = ReplanCases(case)
    limits, duration_ticks = replans.limits, 2 * SERVO_HZ
    references = case.rng.uniform(-0.9, 0.9, (REPLAN_COUNT, replans.axes)) * limits.velocity
    pairs = list(zip(replans.cases_in_ticks, references, strict=True))
    replans.request.control_interface = ruckig.ControlInterface.Velocity
    replans.request.synchronization = ruckig.Synchronization.No
    velocities = (references / UNITS_TO_TICKS[1]).tolist()

    buffer = replans.cases_in_ticks[0][0].tables.copy()

    def run_kernel():
        for (path, tick, _), velocity in pairs:
            plan_follow(buffer, path.tables, tick, velocity, duration_ticks, limits.integers)

    def check_velocity(paths: deque[Path], _):
        reached = (
            paths[-1].state_at(replans.cases_in_ticks[-1][1] + duration_ticks - 1)[1]
            / UNITS_TO_TICKS[1]
        )
        build_tolerance_check(1e-3)(reached, replans.trajectory.at_time(2.0)[1])

    return replans.build_comparison(
        lambda: keep_last(
            path.follow(tick, velocity, duration_ticks, limits)
            for (path, tick, _), velocity in pairs
        ),
        check_velocity,
        lambda: replans.plan_with_ruckig(velocities),
        lower_bound=(EXACT_STOP_BOUND, run_kernel),
    )


@register_row("`Path.segments`", "1,000 ticks of one axis")
def prepare_path_segments(case: BenchmarkCase) -> Comparison:
    tick_count, cases = 1000 * case.scale, ReplanCases(case).cases_in_ticks[1:]
    return Comparison(
        lambda: [path.segments(0, tick, tick + tick_count) for path, tick, _ in cases],
        check=lambda results: assert_true(
            all(len(starts) == len(jerks) for starts, jerks in results)
        ),
        lower_bound=build_numba_call_bound([targets for *_, targets in cases]),
        jobs_per_call=len(cases),
    )
