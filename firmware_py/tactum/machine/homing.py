"""The homing operation, which references each axis to a limit switch or its current position."""

import math
from collections.abc import Callable, Sequence

from tactum.config.axes import AxisConfig
from tactum.errors import RigError, UserError
from tactum.machine.core_settings import OVERSPEED_RATIO
from tactum.machine.machine import Machine
from tactum.machine.operations import (
    COMMAND_EXPIRY_S,
    Operation,
    find_axis,
    require_engaged,
    stop_machine,
    wait_until,
)
from tactum.wire.registers import Homing

MAX_SEEK_TRAVEL_RATIO = 1.5  # of the travel: the distance after which the search fails
SWITCH_HYSTERESIS_FRACTION = 0.02  # of the travel, between a switch's opening and closing
SWITCH_LATENCY_S = 0.05  # the switch's debounce time plus the delay until the Pi reads it


def home_axes(machine: Machine, names: Sequence[str] = ()) -> Operation:
    """Home the axes `names` one at a time, in that order, or all axes in the rig file's order."""
    indices = [find_axis(machine, name) for name in names or machine.names]
    require_engaged(machine)
    for index in indices:
        yield from stop_machine(machine)
        yield from _home_axis(machine, index)


def _home_axis(machine: Machine, index: int) -> Operation:
    """Set one axis's home, at its current position or by seeking its switch and backing off.

    An axis with a travel and no external feedback then moves to the nearest point within the
    travel.
    """
    axis, name = machine.axes[index], machine.names[index]
    if axis.home != "here" and machine.readings[index].is_on_switch:
        if sum(reading.is_on_switch for reading in machine.readings) > 1:
            raise UserError(
                "several axes report an open switch, so it is unknown whose switch is open.",
                hint="Jog that axis off its switch, or check the wiring, and home again.",
            )
        yield from _back_off_switch(machine, index, OVERSPEED_RATIO * axis.max_speed)

    # The core sets the position and halts on the servo tick in which the switch opens.
    start_count = machine.start_count
    machine.queue_homing_order(index, Homing.HERE if axis.home == "here" else Homing.SEEK)
    if axis.home != "here":
        direction = -1 if axis.home == "low" else 1
        failure = (f"{name} found no switch.", "Check the switch, and home and invert_motor.")
        max_distance = MAX_SEEK_TRAVEL_RATIO * _get_travel_length(axis)
        yield from _creep_until(
            machine, index, direction * max_distance, failure, lambda: not machine.is_running
        )
    yield from wait_until(machine, lambda: machine.start_count > start_count)
    if axis.home != "here":
        yield from _back_off_switch(machine, index, axis.creep_speed)

    if axis.travel and not axis.feedback:
        low, high = axis.travel
        machine.move_to({index: min(max(machine.readings[index].setpoint, low), high)})
        yield from wait_until(machine, lambda: machine.is_at_rest)


def _back_off_switch(machine: Machine, index: int, approach_speed: float) -> Operation:
    """Creep away from an open limit switch until it closes, then stop.

    The distance is bounded by the worst overrun at `approach_speed`, in units per second, because
    no other guard protects the axis meanwhile.
    """
    axis, name = machine.axes[index], machine.names[index]
    if not (blocked_direction := machine.readings[index].blocked_direction):
        raise UserError(
            f"{name}'s switch is open, and it is unknown which end of the travel it is at.",
            hint="Jog the axis off the switch, or check its wiring, and home again.",
        )
    overrun = approach_speed**2 / (2 * (axis.stop_acceleration or axis.max_acceleration))
    max_distance = (
        overrun
        + approach_speed * SWITCH_LATENCY_S
        + SWITCH_HYSTERESIS_FRACTION * _get_travel_length(axis)
    )
    failure = (f"{name}'s switch does not close again.", "Check the switch and its wiring.")
    yield from _creep_until(
        machine,
        index,
        -blocked_direction * max_distance,
        failure,
        lambda: not machine.readings[index].is_on_switch,
    )
    yield from stop_machine(machine)
    require_engaged(machine)


def _get_travel_length(axis: AxisConfig) -> float:
    """Return the distance between the travel limits of `axis`, in the axis's unit."""
    assert axis.travel is not None  # the rig file requires it for an axis that homes to a switch
    return axis.travel[1] - axis.travel[0]


def _creep_until(
    machine: Machine,
    index: int,
    max_distance: float,
    failure: tuple[str, str],
    has_arrived: Callable[[], bool],
) -> Operation:
    """Move an axis at its creep speed, in the direction of `max_distance`, until `has_arrived`.

    Raises `RigError` with the (message, hint) in `failure` if the axis moves further than
    `max_distance`, or takes twice the time needed for it.
    """
    axis, start_position = machine.axes[index], machine.readings[index].position
    clock = machine.clock
    # A soft limit can stop the axis short of the distance, so the time is bounded too.
    acceleration_time_s = (
        axis.creep_speed / axis.max_acceleration + axis.max_acceleration / axis.max_jerk
    )
    deadline_s = clock.now_s() + 2 * (abs(max_distance) / axis.creep_speed + acceleration_time_s)
    while not has_arrived():
        distance_moved = abs(machine.readings[index].position - start_position)
        if distance_moved > abs(max_distance) or clock.now_s() > deadline_s:
            raise RigError(*failure)
        machine.follow_velocities(
            {index: math.copysign(axis.creep_speed, max_distance)}, COMMAND_EXPIRY_S
        )
        yield
        require_engaged(machine)
