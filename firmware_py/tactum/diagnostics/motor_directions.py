"""The interactive check of each motor's direction of rotation and each encoder's sign."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tactum.config.axes import AxisConfig
from tactum.config.rig import RigConfig
from tactum.diagnostics.check_result import CheckResult, parse_problem
from tactum.errors import RigError, UserError
from tactum.link.driver import CoreDriver
from tactum.machine import operations
from tactum.machine.machine import Machine
from tactum.machine.operations import COMMAND_EXPIRY_S, Operation
from tactum.system.rate_limiter import RateLimiter

Prompt = Callable[[str], str]
Interlock = Callable[[], str | None]  # Returns the reason that motion is not allowed, or None.
TEST_PULSE_S = 0.3  # A test pulse also ends at the distance that home_speed covers in this time.
NO_COUNT_TIMEOUT_S = 0.1  # Without encoder counts the distance is unknown, so a pulse ends sooner.
MIN_COUNTS = 3
# The faults that a test pulse diagnoses. Any other fault ends the check and stays latched.
_WIRING_FAULTS = {"dead_encoder", "reversed_encoder"}


def check_motors(
    rig: RigConfig, core: CoreDriver, effort: float, prompt: Prompt, interlock: Interlock
) -> Iterator[CheckResult]:
    """Pulse each axis after the operator confirms, and yield a result for its wiring.

    The rig is armed only during each pulse, and every servo is limited to `effort` throughout. An
    error ends the check.
    """
    warning = "Brakes release and servos are weak in this check. Prop up any axis that can fall."
    if prompt(f"{warning} Go on? [y/N]") != "y":
        yield CheckResult("directions", "skipped", "the motors were not tried")
        return
    limited_axes = {name: _limit_effort(axis, effort) for name, axis in rig.axes.items()}
    machine = Machine(replace(rig, axes=limited_axes), core)
    for index, (name, axis) in enumerate(limited_axes.items()):
        check_name, distance = f"axis {name}", f"{axis.creep_speed * TEST_PULSE_S:g} {axis.unit}"
        confirmation = f"Nudge {name} by {distance}? It coasts on, so leave room both ways. [y/N]"
        if prompt(confirmation) != "y":
            yield CheckResult(check_name, "skipped", "not nudged")
            continue
        try:
            counts = _run_test_pulse(machine, index, interlock)
        except (UserError, RigError) as error:
            yield CheckResult.from_error(check_name, error)
            return
        question = f"Which way did {name} go: its positive way, negative, or not at all? [+/-/0]"
        while (observed_direction := prompt(question)) not in ("+", "-", "0"):
            pass
        yield _evaluate_directions(name, axis, observed_direction, counts)


def _limit_effort(axis: AxisConfig, effort: float) -> AxisConfig:
    """Return `axis` with its servo, if any, limited to `effort`, and the default `stall_effort`."""
    if axis.servo is None:
        return axis
    limited_servo = replace(
        axis.servo, max_effort=min(effort, axis.servo.max_effort), stall_effort=None
    )
    return replace(axis, servo=limited_servo)


def _run_test_pulse(machine: Machine, axis_index: int, interlock: Interlock) -> int:
    """Arm, move one axis briefly, disarm, and return its signed displacement in counts.

    Encoder wiring faults of that axis are cleared afterwards.

    Raises:
        RigError: `interlock` forbids motion, or any other fault is latched.
    """
    if reason := interlock():
        raise parse_problem(reason)
    machine.update_core()
    if faults := machine.faults:
        raise parse_problem(f"{faults[0]} Then start 'tactum run' and run 'tactum reset'.")
    start_position = machine.readings[axis_index].position
    rate_limiter = RateLimiter(machine.core.port, machine.control_hz)
    try:
        for _ in _drive_axis(machine, axis_index):
            if reason := interlock():
                raise parse_problem(reason)
            machine.update_core()
            if machine.faults:
                break
            rate_limiter.wait_for_tick()
    finally:
        # Not a controlled stop, in which a servo with a reversed encoder runs away.
        machine.disarm_axes()
    displacement = machine.readings[axis_index].position - start_position
    counts = displacement * machine.axes[axis_index].counts_per_unit
    for fault in machine.faults:
        if fault.name not in _WIRING_FAULTS or list(fault.axes) != [machine.names[axis_index]]:
            raise parse_problem(str(fault))
    machine.core.wait_until_settled()
    machine.reset_faults(only_if=_WIRING_FAULTS)
    return round(counts)


def _drive_axis(machine: Machine, axis_index: int) -> Operation:
    """Arm and drive one axis in its positive direction, yielding once per control tick.

    A stepper jogs at its homing speed. A servo gets its `max_effort` open loop, until a distance or
    time limit.
    """
    axis, clock = machine.axes[axis_index], machine.core.port
    yield from operations.arm_machine(machine)
    if axis.servo is None:
        yield from operations.jog_axis(
            machine, machine.names[axis_index], axis.creep_speed, TEST_PULSE_S
        )
        return
    start_position, started_s, distance = machine.readings[axis_index].position, clock.now_s(), 0.0
    max_distance = max(axis.creep_speed * TEST_PULSE_S, MIN_COUNTS / axis.counts_per_unit)
    while distance < max_distance and clock.now_s() - started_s < (
        TEST_PULSE_S if distance else NO_COUNT_TIMEOUT_S
    ):
        machine.apply_effort(axis_index, axis.servo.max_effort, COMMAND_EXPIRY_S)
        yield
        distance = abs(machine.readings[axis_index].position - start_position)


def _evaluate_directions(
    name: str, axis: AxisConfig, observed_direction: str, counts: int
) -> CheckResult:
    """Return the result for an axis, with the `invert_*` settings that would correct it.

    Args:
        observed_direction: The operator's answer: "+", "-" or "0".
        counts: The signed encoder displacement during the test pulse.
    """
    check_name = f"axis {name}"
    if observed_direction == "0":
        hint = "Check its power, its enable and its wires."
        hint += " If it only strained, try more --effort." if axis.servo else ""
        return CheckResult(check_name, "failed", "the motor did not move", hint)
    corrections, problems = [], []
    if observed_direction == "-":
        problems.append("the motor turns backwards")
        corrections.append(f"Set axes.{name}.invert_motor to {str(not axis.invert_motor).lower()}.")
    if axis.servo and abs(counts) < MIN_COUNTS:
        problems.append("the encoder does not count")
        corrections.append("Check the encoder's power and both its signals.")
    elif axis.servo and (counts > 0) != (observed_direction == "+"):
        problems.append("the encoder counts backwards")
        inverted_setting = str(not axis.servo.invert_encoder).lower()
        corrections.append(f"Set axes.{name}.servo.invert_encoder to {inverted_setting}.")
    if problems:
        return CheckResult(check_name, "failed", " and ".join(problems), " ".join(corrections))
    return CheckResult(
        check_name, "ok", "it goes the right way" + ", and counts it" * bool(axis.servo)
    )
