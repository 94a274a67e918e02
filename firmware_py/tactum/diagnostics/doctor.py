"""The sequence of checks that `tactum doctor` runs, in dependency order."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from tactum.backend_names import CPU_BACKEND, SIM_BACKEND, SPI_BACKEND
from tactum.config.rig import RigConfig
from tactum.diagnostics import link_checks
from tactum.diagnostics.check_result import CheckResult, parse_problem
from tactum.diagnostics.jitter import evaluate_jitter, measure_jitter
from tactum.diagnostics.motor_directions import Prompt, check_motors
from tactum.diagnostics.rig_detection import is_link_locked, query_running_status
from tactum.diagnostics.sensor_checks import SensorMonitor, check_sensor
from tactum.diagnostics.sensor_directions import check_sensor_axes
from tactum.errors import RigError, UserError
from tactum.ipc.status import Status
from tactum.link.bandwidth import check_bandwidth
from tactum.link.driver import CoreDriver
from tactum.plugins import load_plugin
from tactum.recognition.library import Library
from tactum.runtime.requests import ENABLE_SWITCH_MESSAGE
from tactum.sensors.sensor_input import SensorInput
from tactum.system.gpio import DEBOUNCE_S, GpioLines, open_gpio
from tactum.system.rate_limiter import WallClock
from tactum.wire.boards import get_core_spec

_STOP_RIG_HINT = "Stop the rig to run the remaining checks."


@dataclass
class Doctor:
    """Runs the checks of a rig's library, link, GPIO lines, sensor and scheduling.

    Attributes:
        socket_path: Where a running rig would listen.
        duration_s: Duration of the sensor and jitter measurements, each.
        prompt: Asks the operator a question. If set, the direction checks run last. They are the
            only checks that move anything.
        effort: Servo effort limit in the direction checks.
    """

    rig: RigConfig
    backend: str
    socket_path: Path
    duration_s: float
    prompt: Prompt | None = None
    effort: float = 0.0

    def __post_init__(self) -> None:
        """Start with no library, core, sensor monitor or GPIO lines, which the checks open."""
        self._library: Library | None = None
        self._core: CoreDriver | None = None
        self._sensor_monitor: SensorMonitor | None = None
        self._gpio: GpioLines | None = None

    def run_checks(self) -> Iterator[CheckResult]:
        """Yield each check's result as soon as it is known.

        If a rig is already running, no device is opened, and only its status is evaluated.
        """
        if (status := query_running_status(self.socket_path)) is not None:
            yield from self._check_running_rig(status)
            return
        if self.backend == SPI_BACKEND and is_link_locked(self.rig):
            detail = f"another Tactum process owns {self.rig.link.device}"
            yield CheckResult(
                "running rig", "failed", detail, f"{_STOP_RIG_HINT} Or name its --socket."
            )
            return
        with ExitStack() as stack:
            has_no_failures = True
            for result in self._run_static_checks(stack):
                has_no_failures &= result.verdict != "failed"
                yield result
            if self.prompt and has_no_failures:
                yield from self._check_directions(self.prompt)
            elif self.prompt:
                yield CheckResult("directions", "skipped", "fix the failures first")

    def _check_running_rig(self, status: Status) -> Iterator[CheckResult]:
        """Yield results for the faults, sensor problem and jitter in a running rig's `status`."""
        detail = "a rig is running, so the following results come from its status"
        yield CheckResult(
            "running rig", "failed" if self.prompt else "warning", detail, _STOP_RIG_HINT
        )
        for fault in status.get("faults", ()):
            error = parse_problem(f"{fault['name']}: {fault['meaning']}")
            yield CheckResult.from_error("faults", error)
        if problem := status.get("sensor_problem"):
            yield CheckResult.from_error("sensor", parse_problem(problem))
        if status.get("backend") != SIM_BACKEND and "ticks" in status.get("loop", ()):
            yield from evaluate_jitter(status["loop"], self.rig, status["backend"] != CPU_BACKEND)

    def _run_static_checks(self, stack: ExitStack) -> Iterator[CheckResult]:
        """Yield the results of all checks that move nothing. Opened devices stay on `stack`."""
        rig = self.rig
        if rig.library:
            yield self._check_library(rig.resolve_path(rig.library))
        if self.backend != CPU_BACKEND:
            yield from self._check_link(stack)
        lines = rig.gpio.teach_button, rig.gpio.enable_switch, rig.gpio.status_led
        if self.backend != SIM_BACKEND and any(line is not None for line in lines):
            try:
                self._gpio = stack.enter_context(open_gpio(*lines))
                yield CheckResult("gpio", "ok", "its pins are free")
            except UserError as error:
                yield CheckResult.from_error("gpio", error)
        if rig.sensor is not None:
            try:
                sensor = stack.enter_context(closing(SensorInput(rig, self.backend, None)))
                if self._core:
                    sensor.attach_port(self._core.port)
                self._sensor_monitor = SensorMonitor(sensor)
                yield check_sensor(self._sensor_monitor, self._library, self.duration_s)
            except UserError as error:
                yield CheckResult.from_error("sensor", error)
        jitter = measure_jitter(rig.link.control_hz, self.duration_s)
        yield from evaluate_jitter(jitter, rig, self.backend not in (CPU_BACKEND, SIM_BACKEND))

    def _check_library(self, path: Path) -> CheckResult:
        """Load and store the library. A missing file is a warning, and an invalid one a failure."""
        try:
            library = self._library = Library.load(path)
        except UserError as error:
            return CheckResult.from_error(
                "library", error, "failed" if path.exists() else "warning"
            )
        return CheckResult("library", "ok", ", ".join(library.gestures))

    def _check_link(self, stack: ExitStack) -> Iterator[CheckResult]:
        """Check that the SPI traffic fits a tick, the device opens and the core matches the rig.

        Yields each result, and stores the core's driver. The port stays open on `stack`.
        """
        rig, check_name = self.rig, "spi"
        try:
            check_bandwidth(rig, get_core_spec(rig.board), self._library, rig.link.control_hz)
            yield CheckResult("traffic", "ok", "it fits in a control tick")
        except UserError as error:
            yield CheckResult.from_error("traffic", error)
        if self.backend == SPI_BACKEND:
            yield (device_result := link_checks.check_spi_device(rig))
            if device_result.verdict == "failed":
                return
        try:
            port = stack.enter_context(load_plugin("backends", self.backend)(rig))
            self._core = link_checks.connect_core(port)
            yield CheckResult(check_name, "ok", "the core answers")
            yield from link_checks.check_connected_core(self._core, rig)
        except (UserError, RigError) as error:
            yield CheckResult.from_error(check_name, error)

    def _check_directions(self, prompt: Prompt) -> Iterator[CheckResult]:
        """Check the motor directions, then a live sensor's axes, with the operator's help.

        Yields each result. `prompt` asks the operator a question and returns the answer.
        """
        if self._core and self.rig.axes:

            def prompt_and_debounce(question: str) -> str:
                """Ask `question`, then give the enable switch time to debounce."""
                answer = prompt(question)
                if self._gpio:
                    self._gpio.poll_enable_switch()
                    WallClock().sleep(2 * DEBOUNCE_S)
                return answer

            yield from check_motors(
                self.rig, self._core, self.effort, prompt_and_debounce, self._check_interlocks
            )
        is_sensor_simulated = self.backend == SIM_BACKEND and self.rig.sim.sensor is not None
        if (
            self._sensor_monitor
            and self._sensor_monitor.sensor.duration_s is None
            and not is_sensor_simulated
        ):
            mounting_deg = (self.rig.sensor or {}).get("mounting_deg", (0, 0, 0))
            yield from check_sensor_axes(self._sensor_monitor, mounting_deg, prompt)

    def _check_interlocks(self) -> str | None:
        """Poll the enable switch and a live sensor, and return why motion is blocked, or None."""
        if self._gpio and not self._gpio.poll_enable_switch():
            return ENABLE_SWITCH_MESSAGE
        if self._sensor_monitor and self._sensor_monitor.sensor.duration_s is None:
            self._sensor_monitor.poll_samples()
            return self._sensor_monitor.problem
        return None
