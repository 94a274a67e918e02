"""The resources of one run of a rig, and the driver that ticks its loop until the run ends."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

from tactum.backend_names import CPU_BACKEND, SIM_BACKEND, SPI_BACKEND
from tactum.behaviors.base import Behavior
from tactum.behaviors.sequencer import StepSequencer
from tactum.config.rig import RigConfig
from tactum.events import EventLogger
from tactum.ipc.command_socket import open_command_server
from tactum.ipc.status import Status, TimingStatus
from tactum.link.backends import check_backend, open_core
from tactum.link.bandwidth import check_bandwidth, compute_samples_per_tick
from tactum.machine.machine import Machine
from tactum.recognition.library import Library
from tactum.runlog import LogHeader, RunLogWriter
from tactum.runtime.control_loop import ControlLoop
from tactum.sensors.sensor_input import SensorInput
from tactum.system.background_writer import BackgroundLineWriter
from tactum.system.gpio import GpioLines, open_gpio
from tactum.system.rate_limiter import Clock, LoopStatus, RateLimiter, RealTimeThrottle
from tactum.system.realtime import SystemdNotifier, collect_garbage_if_due, enter_real_time_mode
from tactum.wire.boards import get_core_spec


class Loop(Protocol):
    """The interface that `Session.run_loop` needs from a loop."""

    event_logger: EventLogger

    @property
    def sensor_time_s(self) -> float:
        """The time on the sensor's clock."""

    @property
    def is_busy(self) -> bool:
        """Whether a task is active, so that the loop needs more ticks after `close`."""

    def tick(self) -> None:
        """Run one iteration: read and process new sensor samples, and serve client requests."""

    def close(self) -> None:
        """Begin the shutdown. The caller must keep calling `tick` while `is_busy` is true."""

    def get_status(self) -> Status:
        """Return the rig's status."""


@dataclass
class Session:
    """The resources that `tactum run` and `tactum record` share. `stack` closes all of them.

    With a `socket_path`, the session listens there for commands, and prints events to stderr.
    """

    stack: ExitStack
    rig: RigConfig
    backend: str
    socket_path: Path | None = None
    sensor: SensorInput | None = None

    def __post_init__(self) -> None:
        """Validate `backend`. With `socket_path`, open the command server and a stderr writer."""
        check_backend(self.backend)
        self.command_server, self._write_line = None, None
        if self.socket_path:
            self.command_server = self.stack.enter_context(open_command_server(self.socket_path))
            self._write_line = self.stack.enter_context(BackgroundLineWriter(sys.stderr)).write
        self._rate_limiter: RateLimiter | None = None
        self._has_priority = False

    def open_sensor(self, channels: tuple[str, ...] | None) -> SensorInput:
        """Open the rig's sensor, asking for `channels` or, with None, all channels."""
        self.sensor = self.stack.enter_context(
            closing(SensorInput(self.rig, self.backend, channels))
        )
        if self._write_line and self.backend == SIM_BACKEND and self.rig.sim.sensor:
            self._write_line(
                "[sim.sensor] replaces [sensor]. --backend cpu or spi reads [sensor].\n"
            )
        return self.sensor

    def open_machine(self, library: Library | None) -> Machine:
        """Open and configure the core, and attach a simulated sensor to it.

        Raises `UserError` if the SPI traffic, including scoring for `library`, exceeds a tick's
        budget.
        """
        rig = self.rig
        if self.backend == SPI_BACKEND:  # check before opening the hardware
            check_bandwidth(rig, get_core_spec(rig.board), library, rig.link.control_hz)
        machine = Machine(rig, self.stack.enter_context(open_core(self.backend, rig)))
        if self.backend != SPI_BACKEND:
            rate_hz = machine.control_hz
            check_bandwidth(
                rig, machine.core.spec, library, rate_hz, compute_samples_per_tick(rig, rate_hz)
            )
        if self.sensor:
            self.sensor.attach_port(machine.core.port)
        return machine

    def open_gpio(self) -> GpioLines | None:
        """Open the rig's GPIO lines, or return None if it has none or is simulated."""
        pins = self.rig.gpio
        lines = pins.teach_button, pins.enable_switch, pins.status_led
        is_wired = self.backend != SIM_BACKEND and any(line is not None for line in lines)
        return self.stack.enter_context(open_gpio(*lines)) if is_wired else None

    def open_event_logger(
        self,
        clock: Clock,
        log_path: Path | None,
        library: Library | None,
        feedback_units: Mapping[str, str | None] | None = None,
    ) -> EventLogger:
        """Create the event logger, with a log file if `log_path` is given.

        The log's channels are the library's or, without a library, the keys of `feedback_units`.
        """
        log_writer = None
        if log_path:
            header = self._build_log_header(library, feedback_units or {})
            writer = RunLogWriter(log_path, header, **asdict(self.rig.log))
            log_writer = self.stack.enter_context(writer)
        return EventLogger(clock, log_writer, self._write_line)

    def create_control_loop(
        self,
        machine: Machine,
        event_logger: EventLogger,
        behavior: Behavior | None,
        gpio: GpioLines | None,
        steps: StepSequencer | None = None,
    ) -> ControlLoop:
        """Create a control loop that uses this session's sensor, command server and timing."""
        return ControlLoop(
            machine,
            event_logger,
            self.sensor,
            behavior,
            self.command_server,
            gpio,
            self.get_timing,
            steps,
        )

    def is_auto_arm_enabled(self) -> bool:
        """Return whether `start.arm` arms the rig at start-up on this back end."""
        return self.rig.start.arm in ("always", self.backend)

    def get_timing(self) -> TimingStatus:
        """Return the status fields for the back end's name and the loop's timing."""
        statistics: LoopStatus = self._rate_limiter.get_status() if self._rate_limiter else {}
        return {"backend": self.backend, "loop": {**statistics, "real_time": self._has_priority}}

    def run_loop(
        self,
        loop: Loop,
        clock: Clock,
        rate_hz: float,
        should_stop: Callable[[], bool],
        on_progress: Callable[[float], None] | None = None,
        is_idle: Callable[[], bool] = lambda: True,
    ) -> Status:
        """Tick `loop` at `rate_hz` until `should_stop` or the sensor ends, then close the loop.

        Closing, which a `KeyboardInterrupt` also triggers, leaves the rig stopped and disarmed. A
        simulation without a finite sensor is throttled to the wall clock: always if the sensor is
        live, and otherwise while `is_idle`.

        Args:
            on_progress: Receives the fraction of a finite sensor's duration that has elapsed.

        Returns:
            The final status, including `failures`.
        """
        sensor = self.sensor
        duration_s = sensor.duration_s if sensor else None
        is_simulated, notifier = self.backend == SIM_BACKEND, SystemdNotifier()
        # A simulator never sleeps, so at real-time priority it would starve other processes.
        with enter_real_time_mode(request_priority=not is_simulated) as self._has_priority:
            rate_limiter = self._rate_limiter = RateLimiter(clock, rate_hz)
            throttle = RealTimeThrottle(rate_hz) if is_simulated and duration_s is None else None
            is_live = sensor is not None and not sensor.is_simulated
            notifier.send_notification("READY=1")
            try:
                is_over = False
                while not (is_over or should_stop()):
                    duration_s = sensor.duration_s if sensor and duration_s else duration_s
                    is_over = duration_s is not None and loop.sensor_time_s > duration_s
                    loop.tick()
                    notifier.notify_watchdog()
                    collect_garbage_if_due()
                    rate_limiter.wait_for_tick()
                    if throttle and (is_live or is_idle()):
                        throttle.wait_for_tick()
                    if on_progress and duration_s:
                        on_progress(min(1.0, loop.sensor_time_s / duration_s))
            except KeyboardInterrupt:
                self._shut_down_loop(loop, rate_limiter, notifier)
                raise
            self._shut_down_loop(loop, rate_limiter, notifier)
        return {**loop.get_status(), "failures": loop.event_logger.failures}

    def _shut_down_loop(
        self, loop: Loop, rate_limiter: RateLimiter, notifier: SystemdNotifier
    ) -> None:
        """Notify systemd, close `loop`, and tick it until its shutdown task ends."""
        notifier.send_notification("STOPPING=1")
        loop.close()
        while loop.is_busy:
            loop.tick()
            rate_limiter.wait_for_tick()

    def _build_log_header(
        self, library: Library | None, feedback_units: Mapping[str, str | None]
    ) -> LogHeader:
        """Build the log header, with the channels of `library` or else of `feedback_units`."""
        axes = {} if self.backend == CPU_BACKEND else self.rig.axes
        return LogHeader(
            rig_name=self.rig.path.name,
            backend=self.backend,
            channels=library.channels if library else list(feedback_units),
            channel_units=library.units if library else list(feedback_units.values()),
            gestures=library.gestures if library else (),
            outputs=library.outputs if library else (),
            output_units=library.output_units if library else (),
            axes=list(axes),
            axis_units=[axis.unit for axis in axes.values()],
        )
