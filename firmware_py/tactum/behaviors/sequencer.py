"""Sequencing of a rig's steps: progress, pausing, resuming and timeouts."""

from collections.abc import Sequence

from tactum.behaviors.step import GestureHistory, StepExecutor
from tactum.errors import Failure, RigError, UserError
from tactum.events import EventLogger
from tactum.ipc.status import StepsState, StepsStatus
from tactum.machine import operations
from tactum.machine.machine import Machine
from tactum.machine.operations import Operation

TIMEOUT_FAULT = "step_timeout"
REJECTION_FAULT = "step_refused"
STEP_EVENT = "step"


class StepRejectedError(UserError):
    """A step cannot run from the axes' current state."""


class StepSequencer:
    """Runs the steps in order, and resumes from the interrupted step after a pause."""

    def __init__(
        self, executors: Sequence[StepExecutor], machine: Machine, event_logger: EventLogger
    ) -> None:
        """Index the steps' homing requirements, and start in the "waiting" state at step 1.

        `executors` has one executor per step, in execution order.
        """
        self._executors, self._machine, self._event_logger = executors, machine, event_logger
        # The index of the last step with each distinct homing requirement, because one tick is too
        # short to check thousands of steps.
        last_indices = {
            executor.homing_requirements: index for index, executor in enumerate(executors)
        }
        self._homing_check_indices = sorted(last_indices.values())
        self.gesture_history = GestureHistory()
        self.state: StepsState = "waiting"
        self._done_count = 0
        self._reason: str | None = None
        self._timeout_message: str | None = None  # latched as a fault once the axes have stopped

    @property
    def is_finished(self) -> bool:
        """Whether all steps are done or one has timed out."""
        return self.state in ("done", "timed_out")

    @property
    def current_title(self) -> str:
        """A label for the first step that is not done, such as "step 2 of 5 (move)"."""
        step = self._executors[self._done_count].step
        return f"step {self._done_count + 1} of {len(self._executors)} ({step.name or step.action})"

    def check_can_start(self) -> None:
        """Raise unless steps remain, their axes are homed, and the rig is armed with no fault."""
        if self.is_finished:
            raise UserError("the steps are over.", hint="Start the run again.")
        operations.require_engaged(self._machine)
        for index in (self._done_count, *self._homing_check_indices):
            if index >= self._done_count:
                self._executors[index].check_preconditions(self._machine)

    def start_steps(self) -> Operation:
        """Enter the running state, and return the operation that runs the remaining steps."""
        self.state, self._reason = "running", None
        return self._run_steps()

    def handle_interruption(self, cause: Failure) -> None:
        """Pause the steps because of `cause`, or complete a timeout that is in progress.

        A `StepRejectedError` also latches the `step_refused` fault.
        """
        if self._timeout_message:
            return self._latch_timeout(self._timeout_message)
        self.state, self._reason = "paused", str(cause)
        self._event_logger.log_event(STEP_EVENT, f"{self.current_title} paused: {cause}")
        if isinstance(cause, StepRejectedError):
            self._machine.latch_fault(REJECTION_FAULT, f"{self.current_title}: {cause}")
        return None

    def invalidate_origin(self) -> None:
        """Tell the current step that a core reset has discarded the axis positions."""
        if not self.is_finished:
            self._executors[self._done_count].invalidate_origin()

    def get_status(self) -> StepsStatus:
        """Return the sequencer's state and its reason, the step counts, and the current step."""
        has_current_step = self._done_count < len(self._executors)
        step = self._executors[self._done_count].step if has_current_step else None
        return {
            "state": self.state,
            "done": self._done_count,
            "total": len(self._executors),
            "name": step.name if step else None,
            "action": step.action if step else None,
            "reason": self._reason,
        }

    def _run_steps(self) -> Operation:
        """Stop the axes, then run each remaining step under its timeout.

        Raises `RigError` if a stop gesture is active, and `StepRejectedError` for any `UserError`
        from a step.
        """
        machine, clock = self._machine, self._machine.clock
        # Starting this task cancelled the stop binding's debouncer, so check for its gesture here.
        stop_bindings = [binding for binding in machine.rig.bindings if binding.action == "stop"]
        if any(
            self.gesture_history.is_gesture_active(stop.gesture, stop.release_s)
            for stop in stop_bindings
        ):
            raise RigError("stopped by a gesture.")
        yield from operations.stop_machine(machine)
        try:
            self.check_can_start()
            for executor in self._executors[self._done_count :]:
                self._event_logger.log_event(STEP_EVENT, self.current_title)
                deadline_s = clock.now_s() + executor.step.timeout_s
                for _ in executor.execute_step(machine, self.gesture_history):
                    if clock.now_s() > deadline_s:
                        yield from self._stop_after_timeout(executor)
                        return
                    yield
                    operations.require_engaged(machine)
                self._done_count += 1
        except UserError as error:
            raise StepRejectedError(str(error)) from error
        self.state = "done"
        self._event_logger.log_event(STEP_EVENT, f"all {self._done_count} done")

    def _stop_after_timeout(self, executor: StepExecutor) -> Operation:
        """Stop the axes through the planner, then latch the timeout fault.

        The stop comes first because the core's ramp on a fault has no jerk limit.
        """
        self._timeout_message = (
            f"{self.current_title} waited {executor.step.timeout_s:g} s for "
            f"{executor.pending_condition}. "
            "Find the cause, or raise its timeout_s."
        )
        yield from operations.stop_machine(self._machine)
        self._latch_timeout(self._timeout_message)

    def _latch_timeout(self, meaning: str) -> None:
        """Enter the timed-out state, and latch the `step_timeout` fault with the text `meaning`."""
        self.state, self._reason = "timed_out", meaning
        self._machine.latch_fault(TIMEOUT_FAULT, meaning)
