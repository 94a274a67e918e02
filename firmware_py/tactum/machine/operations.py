"""Operations that span many control ticks. Each is a generator that yields once per tick."""

import math
from collections.abc import Callable, Generator, Mapping

from tactum.errors import RigError, UserError, suggest_name
from tactum.machine.core_settings import MAX_POSITION_COUNTS
from tactum.machine.machine import Machine
from tactum.machine.planning import PlanningMachine

Operation = Generator[None, None, None]
COMMAND_EXPIRY_S = 0.1  # how long a jog or a direct effort continues after its last renewal
HOMING_HINT = "Run 'tactum home'."


def find_axis(machine: PlanningMachine, name: str) -> int:
    """Return the index of the axis `name`. Raises `UserError` if there is no such axis."""
    if name not in machine.names:
        raise UserError(f"there is no axis {name!r}.", hint=suggest_name(name, machine.names))
    return machine.names.index(name)


def build_not_homed_error(axis_name: str, hint: str = HOMING_HINT) -> UserError:
    """Build the error for a motion that needs the axis to be homed."""
    return UserError(f"{axis_name} is not homed.", hint=hint)


def require_homed(machine: PlanningMachine, axis_index: int, hint: str = HOMING_HINT) -> None:
    """Raise `UserError` with `hint` unless the axis is homed."""
    if not machine.readings[axis_index].is_homed:
        raise build_not_homed_error(machine.names[axis_index], hint)


def require_engaged(machine: Machine) -> None:
    """Raise `RigError` if a fault is latched, or `UserError` if the machine is not engaged."""
    if faults := machine.faults:
        raise RigError(faults[0], hint="Then run 'tactum reset' and 'tactum arm'.")
    if not machine.is_engaged:
        raise UserError("the rig is not armed.", hint="Run 'tactum arm' first.")


def wait_until(machine: Machine, condition: Callable[[], bool]) -> Operation:
    """Yield until `condition` is true. Raise as soon as the machine faults or is not engaged."""
    require_engaged(machine)
    while not condition():
        yield
        require_engaged(machine)


def arm_machine(machine: Machine) -> Operation:
    """Request arming, and yield until the core is running and the axes report their new mode."""
    machine.arm_axes()
    yield from wait_until(machine, lambda: machine.is_running)
    yield  # so that the axes report their new mode


def stop_machine(machine: Machine, disarm: bool = False) -> Operation:
    """Stop all motion and yield until at rest, then disarm if `disarm`. Valid in every state."""
    machine.stop_motion()
    while not (machine.is_at_rest or (machine.is_settled and not machine.is_engaged)):
        yield
    if disarm:
        machine.disarm_axes()
        while not machine.is_settled:
            yield


def reset_machine(machine: Machine) -> Operation:
    """Wait for the axes to settle, then clear the faults. Raises `RigError` if one remains."""
    # An axis that is still ramping down needs the fault latched to select its rest mode.
    while machine.faults and not machine.is_settled:
        yield
    machine.reset_faults()
    yield
    if faults := machine.faults:
        raise RigError(faults[0], hint="Then reset again.")


def resolve_targets(
    machine: PlanningMachine, values: Mapping[str, float], relative: bool
) -> dict[int, float]:
    """Validate a move, and return its absolute targets by axis index.

    Args:
        values: Axis name to position or, if `relative`, to distance, in the axis's unit.

    Raises:
        UserError: If an axis is unknown, is unhomed in an absolute move, would leave its travel, or
            would move into its open limit switch.
    """
    targets = {}
    for name, value in values.items():
        index = find_axis(machine, name)
        axis, reading = machine.axes[index], machine.readings[index]
        if not relative:
            require_homed(machine, index, hint="Run 'tactum home', or move by a distance.")
        target = targets[index] = value + (machine.get_nominal_position(index) if relative else 0)
        max_position = MAX_POSITION_COUNTS / axis.counts_per_unit
        low, high = (
            axis.travel if axis.travel and reading.is_homed else (-max_position, max_position)
        )
        tolerance = 0.5 / axis.counts_per_unit
        # An axis that a fault left outside its travel may move part of the way back.
        min_target = min(low - tolerance, reading.setpoint)
        max_target = max(high + tolerance, reading.setpoint)
        if not min_target < target < max_target:
            raise UserError(
                f"the target of {name} must be from {low:g} to {high:g} {axis.unit}, got "
                f"{target:g}."
            )
        _require_unblocked(machine, index, target - reading.setpoint)
    return targets


def _require_unblocked(machine: PlanningMachine, index: int, direction: float) -> None:
    """Raise `UserError` if the sign of `direction` points into the axis's open limit switch."""
    if direction * machine.readings[index].blocked_direction > 0:
        raise UserError(
            f"{machine.names[index]} is on its limit switch.", hint="Move it the other way."
        )


def move_axes(
    machine: Machine, values: Mapping[str, float], relative: bool = False, speed_fraction: float = 1
) -> Operation:
    """Move the named axes to `values`, or by them if `relative`, and yield until at rest."""
    yield from wait_until(machine, lambda: machine.is_running)
    machine.move_to(resolve_targets(machine, values, relative), speed_fraction)
    yield from wait_until(machine, lambda: machine.is_at_rest)


def jog_axis(machine: Machine, name: str, velocity: float, duration_s: float) -> Operation:
    """Move the axis `name` at `velocity`, in units per second, for `duration_s`, then stop."""
    index = find_axis(machine, name)
    axis = machine.axes[index]
    if not abs(velocity) <= axis.max_speed:
        raise UserError(
            f"the jog speed of {name} must be at most max_speed = {axis.max_speed:g} in "
            f"magnitude, got {velocity:g}."
        )
    _require_unblocked(machine, index, velocity)
    yield from _repeat_command(
        machine, duration_s, lambda: machine.follow_velocities({index: velocity}, COMMAND_EXPIRY_S)
    )


def jog_axis_with_effort(
    machine: Machine, name: str, effort: float, duration_s: float
) -> Operation:
    """Stop, drive the servo `name` open loop with `effort` for `duration_s`, then stop again."""
    index = find_axis(machine, name)
    axis = machine.axes[index]
    if axis.servo is None:
        raise UserError(
            f"{name} is a stepper, which takes no direct effort.", hint="Jog it at a speed."
        )
    if not abs(effort) <= axis.servo.max_effort:
        raise UserError(
            f"the effort of {name} must be at most servo.max_effort = {axis.servo.max_effort:g} "
            f"in magnitude, got {effort:g}."
        )
    if not machine.is_travel_known(index):
        raise build_not_homed_error(name, hint="Run 'tactum home' to locate its travel limits.")
    yield from stop_machine(machine)
    yield from _repeat_command(
        machine, duration_s, lambda: machine.apply_effort(index, effort, COMMAND_EXPIRY_S)
    )


def _repeat_command(machine: Machine, duration_s: float, command: Callable[[], None]) -> Operation:
    """Once running, call `command` on every tick for `duration_s`, then stop."""
    if not 0 < duration_s < math.inf:
        raise UserError(f"the duration must be finite and above 0 s, got {duration_s:g}.")
    yield from wait_until(machine, lambda: machine.is_running)
    end_s = machine.clock.now_s() + duration_s
    while machine.clock.now_s() < end_s:
        command()
        yield
        require_engaged(machine)
    yield from stop_machine(machine)
    require_engaged(machine)
