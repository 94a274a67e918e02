"""Unattended start-up and fault recovery, which the rig file's [start] table enables."""

from collections.abc import Callable

from tactum.events import EventLogger
from tactum.machine import operations
from tactum.machine.homing import home_axes
from tactum.machine.machine import Machine
from tactum.machine.operations import Operation
from tactum.runtime.scheduler import Task

SENSOR_FAULT = "sensor"
RECOVERABLE_FAULTS = {SENSOR_FAULT, "watchdog"}
RECOVERY_DELAY_S = 1.0  # how long the rig must be ready and settled before a recovery


def run_startup(machine: Machine, is_ready: Callable[[], bool]) -> Operation:
    """Wait for `is_ready`, arm, and home the unhomed axes if `start.home` is set."""
    while not is_ready():
        yield
    yield from operations.arm_machine(machine)
    unhomed_names = [
        name
        for name, reading in zip(machine.names, machine.readings, strict=True)
        if not reading.is_homed
    ]
    if machine.rig.start.home and unhomed_names:
        yield from home_axes(machine, unhomed_names)


class RecoveryPolicy:
    """Decides when to reset a recoverable fault and arm again without an operator.

    Only a fault that interrupted autonomous operation is recovered from.

    Attributes:
        remaining_count: The number of recoveries that are still allowed.
    """

    def __init__(
        self,
        machine: Machine,
        event_logger: EventLogger,
        is_ready: Callable[[], bool],
        resume_steps: Callable[[], None],
    ) -> None:
        """Store the callbacks, and allow no recoveries until `allow_recoveries` is called.

        Args:
            is_ready: Returns whether the enable switch is held and the sensor is valid.
            resume_steps: Called after a recovery if the fault interrupted the steps.
        """
        self._machine, self._event_logger = machine, event_logger
        self._is_ready, self._resume_steps = is_ready, resume_steps
        self.allow_recoveries(0)

    def allow_recoveries(self, count: int) -> None:
        """Allow `count` automatic fault resets from now on, and discard any pending one."""
        self.remaining_count = count
        self._was_autonomous = self._was_stepping = False
        self._ready_since_s: float | None = None

    def cancel_recovery(self) -> None:
        """Cancel the automatic reset of the current fault, so that the operator must reset it."""
        self._was_autonomous = False

    def cancel_step_resumption(self) -> None:
        """Keep the next recovery from resuming steps that a fault has paused."""
        self._was_stepping = False

    def is_recovery_pending(self) -> bool:
        """Return whether a fault is latched that may still be recovered from."""
        return bool(self.remaining_count and self._was_autonomous and self._machine.faults)

    def poll_recovery(self, is_idle: bool, is_stepping: bool, obeys_sensor: bool) -> Task | None:
        """Track the rig's state, and return the recovery task once one is due.

        Call on every control tick while `remaining_count` is above 0. A recovery that is due
        uses up one of that count, even if lost homing then prevents the recovery.

        Args:
            is_idle: Whether no task is active and the run is not shutting down.
            is_stepping: Whether the steps are running.
            obeys_sensor: False from a stop command until the next arm or go command.
        """
        machine = self._machine
        if not (faults := machine.faults):
            self._was_autonomous = machine.is_engaged and obeys_sensor and (is_idle or is_stepping)
            self._was_stepping, self._ready_since_s = is_stepping, None
            return None
        if not {fault.name for fault in faults} <= RECOVERABLE_FAULTS:
            self.cancel_recovery()
        if not self._has_delay_elapsed(is_idle):
            return None
        self.remaining_count -= 1
        if obstacle := find_recovery_obstacle(machine):
            self.cancel_recovery()
            self._event_logger.log_failure(obstacle)
            return None
        self._event_logger.log_event("state", f"recovering; {self.remaining_count} more allowed")
        on_done = self._resume_steps if self._was_stepping else None
        return Task(run_recovery(machine, self._is_ready), is_motion=True, on_done=on_done)

    def _has_delay_elapsed(self, is_idle: bool) -> bool:
        """Return whether an automatic fault reset has been possible for `RECOVERY_DELAY_S`.

        The timer restarts unless the fault interrupted autonomous operation, a recovery remains,
        `is_idle` is true, the enable switch and sensor are ready, and the axes have settled.
        """
        is_allowed = self._was_autonomous and self.remaining_count
        if not (is_allowed and is_idle and self._is_ready() and self._machine.is_settled):
            self._ready_since_s = None
            return False
        now_s = self._event_logger.time_s
        if self._ready_since_s is None:
            self._ready_since_s = now_s
        return now_s - self._ready_since_s >= RECOVERY_DELAY_S


def find_recovery_obstacle(machine: Machine) -> str | None:
    """Return a message if an axis that homes in place has lost its homing, or else None.

    Homing that axis automatically would take the position where it stopped as its home.
    """
    for name, axis, reading in zip(machine.names, machine.axes, machine.readings, strict=True):
        if machine.rig.start.home and axis.home == "here" and not reading.is_homed:
            return (
                f"cannot recover: {name} has lost its homing and has no home switch. Put it at "
                f"{axis.effective_home_position:g} {axis.unit}, and run 'tactum reset', 'arm' and "
                "'home'."
            )
    return None


def run_recovery(machine: Machine, is_ready: Callable[[], bool]) -> Operation:
    """Reset the faults if all are recoverable, then arm and home as at start-up.

    Arming waits until `is_ready` returns True.
    """
    machine.reset_faults(only_if=RECOVERABLE_FAULTS)
    yield from run_startup(machine, is_ready)
