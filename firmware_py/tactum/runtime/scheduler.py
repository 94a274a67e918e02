"""Scheduling of a rig's one active task: steps, a request, start-up, recovery or shutdown."""

from collections.abc import Callable
from dataclasses import dataclass

from tactum.errors import Failure, RigError, UserError
from tactum.ipc.command_socket import ClientConnection
from tactum.ipc.status import Status
from tactum.link.transport import LinkError
from tactum.machine.machine import Machine
from tactum.machine.operations import Operation

HEARTBEAT_TIMEOUT_S = 0.3  # a jog ends when its client has been silent this long


@dataclass
class Task:
    """An operation, and the recipients of its result.

    Attributes:
        client: The connection that receives the status on completion, or the error on failure.
        is_motion: Whether the operation moves the axes, which must then stop if it fails.
        needs_heartbeat: Whether the task fails after `HEARTBEAT_TIMEOUT_S` of client silence.
        on_done: Called when the operation completes.
        on_interruption: Receives the error of a task with no client. The error then does not count
            as a failure of the run.
    """

    operation: Operation
    client: ClientConnection | None = None
    is_motion: bool = False
    needs_heartbeat: bool = False
    on_done: Callable[[], None] | None = None
    on_interruption: Callable[[Failure], None] | None = None


class TaskScheduler:
    """Holds at most one task, and advances it by one step per control tick."""

    def __init__(
        self,
        machine: Machine,
        get_status: Callable[[], Status],
        on_failure: Callable[[str], None],  # for a task with no other error handler
    ) -> None:
        """Store the machine and the callbacks, and start with no active task.

        Args:
            get_status: Returns the status that is sent to a task's client when the task completes.
            on_failure: Receives the error message of a task that has no other error handler.
        """
        self._machine, self._get_status, self._on_failure = machine, get_status, on_failure
        self.active_task: Task | None = None

    def replace_task(self, task: Task, cause: str) -> None:
        """Make `task` the active task, and report the previous one as interrupted by `cause`.

        If there was a previous task, or `task` is a motion, a stop is queued, which a new target in
        the same tick supersedes.
        """
        if self.active_task or task.is_motion:
            self._machine.stop_motion()
        if self.active_task and (self.active_task.client or self.active_task.on_interruption):
            self.fail_task(RigError(f"interrupted by {cause}."))
        self.active_task = task

    def advance_task(self) -> None:
        """Run the active task for one tick, and report its completion or failure.

        A motion fails if its client disconnects or misses a required heartbeat. A `LinkError`
        propagates.
        """
        if (task := self.active_task) is None:
            return
        try:
            if task.client and task.is_motion:
                task.client.receive_data()
                is_silent = task.needs_heartbeat and task.client.silence_s > HEARTBEAT_TIMEOUT_S
                if task.client.is_disconnected or is_silent:
                    raise RigError("stopped, because the client stopped renewing the request.")
            next(task.operation)
        except StopIteration:
            self.active_task = None
            if task.client:
                task.client.send_reply(self._get_status())
            if task.on_done:
                task.on_done()
        except LinkError:
            raise
        except (UserError, RigError) as error:
            if task.is_motion:
                self._machine.stop_motion()
            self.fail_task(error)

    def stop_motion(self, cause: Failure) -> None:
        """Queue a stop, and fail the active task with `cause` if that task is a motion."""
        self._machine.stop_motion()
        if self.active_task and self.active_task.is_motion:
            self.fail_task(cause)

    def fail_task(self, error: Failure) -> None:
        """End the active task, passing `error` to its client, `on_interruption` or `on_failure`."""
        task, self.active_task = self.active_task, None
        if task and task.client:
            task.client.send_reply(error)
        elif task and task.on_interruption:
            task.on_interruption(error)
        elif task:
            self._on_failure(str(error))
