"""The control loop, which serves requests, reads the sensor and sends motion on every tick."""

from collections.abc import Callable

from tactum.behaviors.base import Behavior
from tactum.behaviors.sequencer import StepRejectedError, StepSequencer
from tactum.errors import Failure, RigError, UserError
from tactum.events import EventLogger
from tactum.ipc.command_socket import ClientConnection, CommandServer
from tactum.ipc.status import Status, TimingStatus
from tactum.link.driver import CoreResetError
from tactum.machine import operations
from tactum.machine.machine import Machine
from tactum.machine.status import build_machine_status
from tactum.runtime.recovery import SENSOR_FAULT, RecoveryPolicy, run_startup
from tactum.runtime.requests import (
    build_enable_switch_error,
    check_admission,
    create_operation,
    is_status_query,
    parse_request,
)
from tactum.runtime.scheduler import Task, TaskScheduler
from tactum.sensors.sensor_input import SensorInput
from tactum.system.gpio import GpioLines


class ControlLoop:
    """The per-tick logic of a rig that has a core.

    An active task (the steps, a client's request, start-up, recovery or shutdown) has priority over
    the behavior for control of the axes.
    """

    def __init__(
        self,
        machine: Machine,
        event_logger: EventLogger,
        sensor: SensorInput | None = None,
        behavior: Behavior | None = None,
        command_server: CommandServer | None = None,
        gpio: GpioLines | None = None,
        get_timing: Callable[[], TimingStatus] = TimingStatus,
        steps: StepSequencer | None = None,
    ) -> None:
        """Create an idle scheduler and a recovery policy, and attach `behavior` to the core.

        Args:
            command_server: The source of client requests.
            gpio: The rig's GPIO lines. If None, the enable switch counts as always held.
            get_timing: Returns the timing fields to add to the status.
            steps: The sequencer of the rig's steps, which start after start-up.
        """
        self.machine, self.event_logger = machine, event_logger
        self._sensor = sensor
        self._behavior = behavior
        self._command_server = command_server
        self._gpio = gpio
        self._get_timing, self._steps = get_timing, steps
        self._has_received_request = False
        self._scheduler = TaskScheduler(machine, self.get_status, event_logger.log_failure)
        self._recovery = RecoveryPolicy(machine, event_logger, self._is_ready, self._start_steps)
        self._origin_s: float | None = None  # the event logger's time at the first sensor read
        self._is_closing, self._is_enabled, self._obeys_sensor = False, gpio is None, True
        if behavior:
            behavior.attach_core()

    @property
    def sensor_time_s(self) -> float:
        """The time since the first sensor read, or 0 before it."""
        return 0.0 if self._origin_s is None else self.event_logger.time_s - self._origin_s

    @property
    def is_busy(self) -> bool:
        """Whether a task, a multi-tick operation such as homing or a move, is in progress."""
        return self._scheduler.active_task is not None

    @property
    def is_stepping(self) -> bool:
        """Whether the steps, the rig file's scripted sequence of actions, are running."""
        return self._steps is not None and self._steps.state == "running"

    @property
    def is_unrecoverable(self) -> bool:
        """Whether a failure has been logged and nothing is expected to resume the run.

        That is, no task is active, no automatic recovery is pending, and no client has sent a
        request.
        """
        can_resume = (
            self.is_busy or self._has_received_request or self._recovery.is_recovery_pending()
        )
        return bool(self.event_logger.failures) and not can_resume

    def begin_startup(self, max_recoveries: int = 0) -> None:
        """Start a task that arms, homes if `start.home` is set, and then starts any steps.

        Up to `max_recoveries` automatic recoveries are allowed from now on.
        """
        self._recovery.allow_recoveries(max_recoveries)
        operation = run_startup(self.machine, self._is_ready)
        self._preempt_task(Task(operation, is_motion=True, on_done=self._start_steps), "start-up")

    def close(self) -> None:
        """Start a task that stops and disarms, and reject every later request except for status.

        The caller must keep calling `tick` while `is_busy`.
        """
        self._is_closing = True
        self._preempt_task(
            Task(operations.stop_machine(self.machine, disarm=True)), "the end of the run"
        )

    def tick(self) -> None:
        """Run one control tick, and log the machine's state. Reconnect if the core was reset."""
        try:
            if self._gpio:
                self._poll_gpio(self._gpio)
            if self._command_server:
                for client in self._command_server.poll_requests():
                    self._handle_request(client)
            if self._sensor:  # read, check, recognize, and act on the bindings
                self._process_sensor(self._sensor)
            if self._recovery.remaining_count:
                self._recover_if_due()
            self._scheduler.advance_task()  # the steps, or a client's request
            self._update_machine()  # plan, and send the MOVE frame
        except CoreResetError as error:
            self._reconnect_core(error)
        self.event_logger.log_machine(self.machine)

    def get_status(self) -> Status:
        """Return the combined status of the machine, sensor, behavior, steps and session."""
        has_gesture_consumers = bool(self.machine.rig.bindings) or self.is_stepping
        obeys_gestures = self._obeys_sensor and self.machine.is_engaged and has_gesture_consumers
        status: Status = {
            **build_machine_status(self.machine),  # type: ignore[typeddict-item]  # no other keys
            "time_s": self.event_logger.time_s,
            "sensor_problem": self._get_sensor_problem(),
            "gesture": None,
            "obeys_gestures": obeys_gestures,
        }
        if self._behavior:
            status = {**status, **self._behavior.get_status()}
        if self._steps:
            status["steps"] = self._steps.get_status()
        return {**status, **self._get_timing()}

    def _get_sensor_problem(self) -> str | None:
        """Return why the sensor's samples are invalid, or None if valid or not yet read."""
        return self._sensor.problem if self._sensor and self._origin_s is not None else None

    def _is_ready(self) -> bool:
        """Return whether the enable switch is held and the sensor has no problem."""
        return self._is_enabled and not self._get_sensor_problem()

    def _poll_gpio(self, gpio: GpioLines) -> None:
        """Stop all motion if the enable switch was just released, and update the status LED."""
        was_enabled, self._is_enabled = self._is_enabled, gpio.poll_enable_switch()
        if was_enabled and not self._is_enabled:
            self._stop_motion(build_enable_switch_error())
            if self._behavior:
                self._behavior.cancel_motion()
        gpio.update_status_led(self.event_logger.state)

    def _handle_request(self, client: ClientConnection) -> None:
        """Parse a client's request, and either reply at once or start a task that replies later."""
        assert client.request_line is not None
        self._has_received_request = True
        try:
            request = parse_request(client.request_line)
            if is_status_query(request, self.machine, self._scheduler.active_task):
                return client.send_reply(self.get_status())
            check_admission(
                request,
                self.machine,
                self._scheduler.active_task,
                self._steps,
                is_closing=self._is_closing,
                is_enabled=self._is_enabled,
                sensor_problem=self._get_sensor_problem(),
            )
        except (UserError, RigError) as error:
            return client.send_reply(error)
        if request.command in ("arm", "go", "stop"):
            self._obeys_sensor = request.command != "stop"
        client.send_acknowledgment()
        self._recovery.cancel_recovery()
        if request.command == "go":
            self._start_steps()
            return client.send_reply(self.get_status())
        operation = create_operation(self.machine, request)
        task = Task(operation, client, request.is_motion, needs_heartbeat=request.command == "jog")
        return self._preempt_task(task, f"'tactum {request.cli_command}'")

    def _start_steps(self) -> None:
        """Start or resume the rig file's action sequence, if any, preempting the active task."""
        if steps := self._steps:
            task = Task(
                steps.start_steps(), is_motion=True, on_interruption=steps.handle_interruption
            )
            self._preempt_task(task, "the steps")

    def _preempt_task(self, task: Task, cause: str) -> None:
        """Interrupt the active task with `task`, and cancel any sensor-driven motion.

        `cause` names `task` in the interrupted task's error.
        """
        self._scheduler.replace_task(task, cause)
        if self._behavior:
            self._behavior.cancel_motion()

    def _process_sensor(self, sensor: SensorInput) -> None:
        """Read the sensor, latch any force-limit or sensor fault, and run the behavior."""
        machine = self.machine
        if self._origin_s is None:
            if self.is_busy and not self.is_stepping and sensor.duration_s is not None:
                return  # a replayed recording starts only after start-up
            self._origin_s = self.event_logger.time_s
        samples = sensor.read_samples(self.sensor_time_s, machine.is_engaged)
        if sensor.overload:
            machine.latch_fault("force_limit", sensor.overload)
        if sensor.problem and machine.is_engaged:
            machine.latch_fault(SENSOR_FAULT, sensor.problem)
        if self._behavior and not self._is_closing:
            is_motion_allowed = self._obeys_sensor and self._is_enabled and not self.is_busy
            may_move = is_motion_allowed and machine.is_running
            if self._behavior.handle_samples(samples, self._origin_s, may_move):
                self._stop_motion(RigError("stopped by a gesture."))

    def _stop_motion(self, cause: Failure) -> None:
        """Stop the axes, fail a moving task with `cause`, and keep recovery from resuming steps."""
        self._recovery.cancel_step_resumption()
        self._scheduler.stop_motion(cause)

    def _recover_if_due(self) -> None:
        """Start a task that resets the fault and rearms, if an automatic recovery is due."""
        is_idle = not self.is_busy and not self._is_closing
        if task := self._recovery.poll_recovery(is_idle, self.is_stepping, self._obeys_sensor):
            self._preempt_task(task, "recovery")

    def _update_machine(self) -> None:
        """Update the machine. If the pending plan is rejected, log it and send a stop instead."""
        try:
            self.machine.update_core()
        except UserError as error:  # the planner found the target unreachable
            self.event_logger.log_event("state", f"move rejected: {error}")
            self._scheduler.stop_motion(
                StepRejectedError(str(error)) if self.is_stepping else error
            )
            self.machine.update_core()

    def _reconnect_core(self, error: CoreResetError) -> None:
        """Fail the active task and set up the core again after a core reset.

        The rig is left disarmed and unhomed, with a `core_reset` fault that the user must reset.
        """
        self._scheduler.fail_task(error)
        self.machine.core.connect()
        self.machine.configure_core()
        self.machine.latch_fault("core_reset", str(error))
        if self._steps:
            self._steps.invalidate_origin()
        if self._behavior:
            self._behavior.attach_core()
