"""Plans that play a skill on a rig's axes, or steer it to a new goal."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict

from tactum.config.actions import ActionConfig
from tactum.config.rig import RigConfig
from tactum.errors import UserError, add_context
from tactum.machine.machine import Machine
from tactum.machine.operations import (
    Operation,
    find_axis,
    require_homed,
    resolve_targets,
    wait_until,
)
from tactum.machine.planning import LimitedPlan, PlanningMachine
from tactum.motion.path import Limits, Path
from tactum.skills.axis_trajectory import AxisTrajectory, ChannelAxisMap, extract_axis_limits
from tactum.skills.file import load_skill
from tactum.skills.spline_path import OutOfTravelError, SplinePath, plan_spline_path


def load_action_trajectory(
    action: ActionConfig, rig: RigConfig, error_context: str
) -> AxisTrajectory | None:
    """Load the learned motion `action.skill`, and return it retimed to the rig's axis limits.

    Returns None if the binding or step `action` has no skill. This is slow, so call it before the
    control loop starts.
    """
    if action.skill is None:
        return None
    axis_limits = {name: extract_axis_limits(asdict(axis)) for name, axis in rig.axes.items()}
    try:
        skill = load_skill(rig.resolve_path(action.skill))
        channel_map = ChannelAxisMap(skill, axis_limits, action.axes or {})
        return channel_map.build_trajectory(speed=action.speed)
    except UserError as error:
        raise add_context(error_context, error) from error


def build_playback_plan(machine: PlanningMachine, trajectory: AxisTrajectory) -> LimitedPlan:
    """Return a planning function that makes the axes follow `trajectory` as a spline.

    Raises `UserError` if one of its axes is unknown, unhomed or on its limit switch.
    """
    axis_indices = _resolve_playback_axes(machine, trajectory.axes)
    counts_per_unit = [machine.axes[axis].counts_per_unit for axis in axis_indices]
    points_counts = trajectory.points * counts_per_unit
    step_ticks = trajectory.step_s * machine.spec.servo_hz

    def plan_playback(path: Path, tick: int, limits: Limits) -> Path:
        """Return a motion path that leaves `path` at `tick` and plays the trajectory's spline."""
        return plan_spline_path(
            path, tick, axis_indices, points_counts, step_ticks, trajectory.relative, limits
        )

    return _translate_travel_errors(machine, plan_playback)


def build_steering_plan(machine: PlanningMachine, targets: Mapping[str, float]) -> LimitedPlan:
    """Build a plan that redirects the playing skill to end at `targets`, keyed by axis name.

    The plan raises `UserError` if no skill is playing when it is evaluated.
    """
    goals_counts = {
        axis: target * machine.axes[axis].counts_per_unit
        for axis, target in resolve_targets(machine, targets, relative=False).items()
    }

    def plan_steering(path: Path, tick: int, limits: Limits) -> Path:
        """Steer the motion path to the goals from `tick`. Raise `UserError` if no skill plays."""
        if not isinstance(path, SplinePath) or path.end_tick <= machine.tick:
            raise UserError("no skill is playing, so there is none to steer.", hint="Omit --steer.")
        return path.steer_to(tick, goals_counts, limits)

    return _translate_travel_errors(machine, plan_steering)


def execute_plan(machine: Machine, build_plan: Callable[[], LimitedPlan]) -> Operation:
    """Once running, submit the plan that `build_plan` returns, and yield until at rest."""
    yield from wait_until(machine, lambda: machine.is_running)
    machine.submit_plan(build_plan())
    yield from wait_until(machine, lambda: machine.is_at_rest)


def _resolve_playback_axes(machine: PlanningMachine, names: Iterable[str]) -> list[int]:
    """Return the indices of the axes `names`, which must be homed and off their switches."""
    axis_indices = [find_axis(machine, name) for name in names]
    for axis_index in axis_indices:
        require_homed(machine, axis_index)
        if machine.readings[axis_index].is_on_switch:
            raise UserError(
                f"{machine.names[axis_index]} is on its limit switch.",
                hint="Jog it off the switch first.",
            )
    return axis_indices


def _translate_travel_errors(machine: PlanningMachine, plan: LimitedPlan) -> LimitedPlan:
    """Wrap `plan` so that `OutOfTravelError` becomes a `UserError` in the axis's name and unit."""

    def evaluate_plan(path: Path, tick: int, limits: Limits) -> Path:
        """Return the motion path from `plan`, and reraise `OutOfTravelError` as `UserError`."""
        try:
            return plan(path, tick, limits)
        except OutOfTravelError as error:
            axis = machine.axes[error.axis]
            low, high = limits.integers[error.axis, -2:] / axis.counts_per_unit
            raise UserError(
                f"the skill needs {machine.names[error.axis]} to reach "
                f"{error.counts / axis.counts_per_unit:g} {axis.unit}, but its travel is {low:g} "
                f"to {high:g}.",
                hint="Give the skill another start or goal.",
            ) from error

    return evaluate_plan
