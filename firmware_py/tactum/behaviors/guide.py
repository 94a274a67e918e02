"""Application of guidance to a rig's axes, as velocities or as efforts on a haptic handle."""

from collections.abc import Sequence
from typing import NamedTuple

from tactum.config.actions import ActionConfig
from tactum.config.rig import RigConfig
from tactum.errors import UserError
from tactum.guidance.scaling import GuidanceBlender, find_output
from tactum.guidance.stream import compute_default_expiry_s
from tactum.machine.core_settings import get_stall_effort
from tactum.machine.planning import PlanningMachine
from tactum.recognition.library import Library
from tactum.scalars import clamp_symmetric
from tactum.units import conversion_factor, derive_rate_unit

_DWELL_BLEND_KEY = ""  # blend key while a guiding gesture has not yet lasted its dwell
END_ZONE_FRACTION = 0.1  # of the travel; see `_compute_effort_scale`


class _Route(NamedTuple):
    """The mapping from one library output to one axis: multiply by `factor`, clamp to `limit`."""

    slot: int  # index among the guided axes
    output_index: int
    factor: float
    limit: float


class GuidanceController:
    """Routes the guidance of several gestures to axes, cross-fading from one gesture to the next.

    Attributes:
        is_haptic_handle: Whether guidance is applied as effort instead of velocity.
    """

    def __init__(
        self, rig: RigConfig, library: Library, guides: Sequence[tuple[str, ActionConfig, str]]
    ) -> None:
        """Map each gesture's guidance outputs to the axes that they drive, and create a cross-fade.

        `guides` is a sequence of (gesture, guide action, error context).
        """
        self._names = [
            name
            for name in rig.axes
            if any(name in guide_action.axis_names for _, guide_action, _ in guides)
        ]
        self._axis_indices = [list(rig.axes).index(name) for name in self._names]
        self._routes = {
            gesture: self._build_routes(action, rig, library, error_context)
            for gesture, action, error_context in guides
        }
        self.is_haptic_handle = any(action.effort for _, action, _ in guides)
        self.blend = GuidanceBlender(len(self._axis_indices), rig.guidance.blend_s)
        self._expiry_s = compute_default_expiry_s(library, rig)

    def _build_routes(
        self, action: ActionConfig, rig: RigConfig, library: Library, error_context: str
    ) -> list[_Route]:
        """Return, per axis of `action`, the library output that drives it, a factor and a limit.

        The factor includes the gain and the unit conversion. Raises `UserError` for an unknown
        output, incompatible units, or an effort that is not below a servo's stall effort.
        """
        routes = []
        for name, output in (action.axes or {}).items():
            axis, output_index = rig.axes[name], find_output(library, output, error_context)
            factor = action.gain * conversion_factor(
                library.output_units[output_index],
                derive_rate_unit(axis.unit),
                f"{error_context}, {output}",
            )
            limit = action.effort or axis.max_speed
            if action.effort and (axis.servo is None or limit >= get_stall_effort(axis.servo)):
                raise UserError(
                    f"{error_context}.effort is {action.effort:g}, but a hand must be able to hold "
                    f"{name} still.",
                    hint="Use a servo, and keep the effort under its stall_effort.",
                )
            factor = factor * limit / axis.max_speed  # for a haptic handle, from speed to effort
            routes.append(_Route(self._names.index(name), output_index, factor, limit))
        return routes

    def keeps_control(self, gesture: str) -> bool:
        """Return whether guidance continues to command the axes during `gesture`.

        It does if `gesture` has a guide action. A haptic handle, whose axes are driven by effort,
        is always commanded, because a stop would lock it in position.
        """
        return self.is_haptic_handle or gesture in self._routes

    def can_free_handle(self, machine: PlanningMachine) -> bool:
        """Return whether the guided axes may be given zero effort, so that a hand can move them.

        They must be effort-driven (a haptic handle), and each must be homed or have no travel
        limits.
        """
        return self.is_haptic_handle and all(map(machine.is_travel_known, self._axis_indices))

    def reset_blend(self) -> None:
        """Reset the cross-fade between gestures' commands to zero, without commanding the axes."""
        self.blend.reset_state()

    def apply_guidance(
        self, machine: PlanningMachine, gesture: str, guidance: Sequence[float], time_s: float
    ) -> None:
        """Command the axes of `gesture` with `guidance`, which has one value per library output.

        Each value is scaled to a velocity or effort, clamped, and cross-faded from the previous
        gesture's command.
        """
        commands = [0.0] * len(self._axis_indices)
        for slot, output_index, factor, limit in self._routes[gesture]:
            commands[slot] = clamp_symmetric(guidance[output_index] * factor, limit)
        self._command_axes(machine, self.blend.blend_values(gesture, commands, time_s))

    def fade_guidance(self, machine: PlanningMachine, gesture: str, time_s: float) -> None:
        """Command zero velocity or effort on the guided axes, while no guide action is active.

        The command fades to zero if `gesture` has a guide action that may yet start, and is
        otherwise zero at once.
        """
        if gesture in self._routes:
            zeros = [0.0] * len(self._axis_indices)
            self._command_axes(machine, self.blend.blend_values(_DWELL_BLEND_KEY, zeros, time_s))
        else:
            self._command_axes(machine, self.blend.reset_state())

    def _command_axes(self, machine: PlanningMachine, values: list[float]) -> None:
        """Send one value per guided axis: an effort for a haptic handle, or else a velocity."""
        if self.is_haptic_handle:
            for axis_index, effort in zip(self._axis_indices, values, strict=True):
                scale = _compute_effort_scale(machine, axis_index, effort)
                machine.apply_effort(axis_index, scale * effort, self._expiry_s)
        else:
            machine.follow_velocities(
                dict(zip(self._axis_indices, values, strict=True)), self._expiry_s
            )


def _compute_effort_scale(machine: PlanningMachine, axis_index: int, effort: float) -> float:
    """Return a factor in [0, 1] that attenuates `effort` near the travel limit it pushes toward.

    The factor falls linearly from 1 to 0 between 20% and 10% of the travel from that limit, so that
    guidance cannot drive an unattended handle out of its travel.
    """
    if (travel := machine.axes[axis_index].travel) is None:
        return 1.0
    distance_to_limit = travel[1] - machine.readings[axis_index].position
    if effort < 0:
        distance_to_limit = travel[1] - travel[0] - distance_to_limit
    return min(1.0, max(0.0, distance_to_limit / (END_ZONE_FRACTION * (travel[1] - travel[0])) - 1))
