"""The move and play actions, which bindings and steps share."""

from tactum.config.actions import ActionConfig
from tactum.machine.operations import build_not_homed_error, resolve_targets
from tactum.machine.planning import PlanningMachine
from tactum.machine.playback import build_playback_plan
from tactum.skills.axis_trajectory import AxisTrajectory


def require_known_travel(machine: PlanningMachine, action: ActionConfig) -> None:
    """Raise `UserError` if an axis of `action` has travel limits and is not homed."""
    for name in action.axis_names:
        if not machine.is_travel_known(machine.names.index(name)):
            raise build_not_homed_error(name)


class MotionAction:
    """A move to targets, or the playback of a skill's trajectory.

    Resolving is separate from starting, so that a relative move keeps its targets when it is
    restarted.
    """

    def __init__(self, action: ActionConfig, trajectory: AxisTrajectory | None) -> None:
        """Store `action` and its skill's `trajectory` (None for a move), with no targets yet."""
        self._action, self.trajectory = action, trajectory
        self.targets: dict[int, float] = {}

    def resolve_targets(self, machine: PlanningMachine) -> None:
        """Validate the action's `to` or `by`, and store the absolute targets by axis index."""
        to, by = self._action.to, self._action.by
        self.targets = resolve_targets(machine, to or by or {}, relative=not to)

    def start_motion(self, machine: PlanningMachine) -> None:
        """Queue the playback of the trajectory if there is one, or else the move to the targets."""
        if self.trajectory:
            machine.submit_plan(build_playback_plan(machine, self.trajectory))
        else:
            machine.move_to(self.targets)
