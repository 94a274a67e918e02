"""The requests that a client can send to a running rig: parsing, admission and dispatch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from tactum.behaviors.sequencer import StepSequencer
from tactum.config.schema import Between, read_table
from tactum.config.toml_loader import MAX_TEXT_CHARACTERS
from tactum.errors import RigError, UserError
from tactum.ipc.command_socket import MAX_REQUEST_BYTES
from tactum.machine import operations
from tactum.machine.homing import home_axes
from tactum.machine.machine import Machine
from tactum.machine.operations import Operation
from tactum.machine.planning import LimitedPlan
from tactum.machine.playback import build_playback_plan, build_steering_plan, execute_plan
from tactum.runtime.scheduler import Task
from tactum.skills.axis_trajectory import AxisTrajectory
from tactum.system.json_document import parse_json


def build_enable_switch_error() -> UserError:
    """Return the `UserError` that rejects a motion because the enable switch is not held."""
    return UserError("the enable switch is not held.", hint="Hold it while the rig moves.")


ENABLE_SWITCH_MESSAGE = str(build_enable_switch_error())


@dataclass(frozen=True)
class Request:
    """A client's request. The field names are the keys of its JSON object."""

    command: Literal["status", "arm", "stop", "reset", "home", "move", "jog", "play", "steer", "go"]
    axes: tuple[str, ...] = ()  # the axes to home or to play on, or the one axis to jog
    targets: Mapping[str, float] = field(default_factory=dict)
    relative: bool = False
    speed_share: Annotated[float, Between(0.01, 1)] = 1.0
    value: float = 0.0  # a jog's velocity or effort
    is_effort: bool = False
    duration_s: float = 1.0
    disarm: bool = False
    points: str = ""  # a skill's encoded trajectory points

    @property
    def is_motion(self) -> bool:
        """Whether the command moves the axes."""
        return self.command in ("home", "move", "jog", "play", "steer", "go")

    @property
    def cli_command(self) -> str:
        """The command as it is typed after `tactum`."""
        return "play --steer" if self.command == "steer" else self.command

    @property
    def can_retarget(self) -> bool:
        """Whether the command may preempt another client's motion with a new target."""
        return self.command in ("move", "play", "steer")


def parse_request(line: bytes) -> Request:
    """Parse and validate one line of JSON. Raises `UserError` if it is not a valid request."""
    if len(line) > MAX_REQUEST_BYTES:
        raise UserError(
            f"the request must be at most {MAX_REQUEST_BYTES >> 10} KiB.",
            hint="Send a shorter one.",
        )
    try:
        table = parse_json(line)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(
            f"the request is not JSON: {error}.", hint="Send one line of JSON."
        ) from error
    request = read_table(Request, table, "request")
    if any(len(name) > MAX_TEXT_CHARACTERS for name in (*request.axes, *request.targets)):
        raise UserError(
            f"the request's axis names must be at most {MAX_TEXT_CHARACTERS} characters long.",
            hint="Check the names.",
        )
    if request.command == "jog" and len(request.axes) != 1:
        raise UserError(f"a jog takes one axis, got {len(request.axes)}.", hint="Name exactly one.")
    return request


def is_status_query(request: Request, machine: Machine, active_task: Task | None) -> bool:
    """Return whether `request` is answered with the status at once, without starting a task."""
    if request.command == "status":
        return True
    # A closed feedback loop has nothing to arm or reset, and starting a task would open the loop.
    is_loop_closed = machine.is_engaged and machine.follows_feedback and active_task is None
    return is_loop_closed and request.command in ("arm", "reset")


def check_admission(
    request: Request,
    machine: Machine,
    active_task: Task | None,
    steps: StepSequencer | None,
    *,
    is_closing: bool,
    is_enabled: bool,
    sensor_problem: str | None,
) -> None:
    """Raise `UserError` or `RigError` unless the rig can start `request` now. Change nothing.

    Args:
        is_closing: Whether the run is shutting down.
        is_enabled: Whether the enable switch is held, or the rig has none.
        sensor_problem: Why the sensor's samples are invalid, or None if they are valid.
    """
    if is_closing:
        raise RigError("the run is ending.", hint="Start it again.")
    # A new target may preempt a client's motion, and a stop may preempt any task.
    is_retarget = (
        request.can_retarget and active_task and active_task.is_motion and active_task.client
    )
    if active_task and request.command != "stop" and not is_retarget:
        raise UserError("the rig is busy.", hint="Wait for it, or run 'tactum stop'.")
    if request.is_motion and machine.follows_feedback:
        raise UserError(
            f"'{request.cli_command}' would open the feedback loop.",
            hint="Run 'tactum stop' first.",
        )
    # Validate before preempting, so that an invalid target interrupts no motion.
    if request.can_retarget and machine.is_running:
        check_target(machine, request)
    if request.command == "arm" and sensor_problem:
        raise RigError(f"cannot arm without the sensor: {sensor_problem}")
    if request.is_motion and not is_enabled:
        raise build_enable_switch_error()
    if request.command == "go":
        if steps is None:
            raise UserError("this run has no steps.", hint="Add [[steps]] to the rig file.")
        steps.check_can_start()


def check_target(machine: Machine, request: Request) -> None:
    """Raise `UserError` if a move, play or steer request is infeasible, without moving anything."""
    if request.command == "move":
        operations.resolve_targets(machine, request.targets, request.relative)
    else:
        machine.validate_plan(_build_skill_plan(machine, request))


def _build_skill_plan(machine: Machine, request: Request) -> LimitedPlan:
    """Return a motion plan that plays the trajectory in `request`, or redirects the current one.

    A "steer" request redirects the playing trajectory to end at `request.targets`.
    """
    if request.command == "steer":
        return build_steering_plan(machine, request.targets)
    trajectory = AxisTrajectory.decode_request(
        request.axes, request.points, request.duration_s, request.relative
    )
    return build_playback_plan(machine, trajectory)


def create_operation(machine: Machine, request: Request) -> Operation:
    """Return an unstarted generator that executes `request` on `machine`, yielding once per tick.

    The command must be arm, reset, home, move, play, steer, jog or stop, and not status or go.
    """
    match request.command:
        case "arm":
            return operations.arm_machine(machine)
        case "reset":
            return operations.reset_machine(machine)
        case "home":
            return home_axes(machine, request.axes)
        case "move":
            return operations.move_axes(
                machine, request.targets, request.relative, request.speed_share
            )
        case "play" | "steer":
            return execute_plan(machine, lambda: _build_skill_plan(machine, request))
        case "jog":
            jog = operations.jog_axis_with_effort if request.is_effort else operations.jog_axis
            return jog(machine, request.axes[0], request.value, request.duration_s)
        case _:
            return operations.stop_machine(machine, request.disarm)
