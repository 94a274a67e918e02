"""Streaming of gestures and guidance as JSON lines, for the cpu back end."""

import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tactum.config.rig import RigConfig
from tactum.errors import UserError
from tactum.events import EventLogger
from tactum.guidance.pipeline import GuidancePipeline, RecognitionResult
from tactum.guidance.stream import GuidanceHold, compute_default_expiry_s
from tactum.guidance.triggers import WakeGate, check_gesture
from tactum.ipc.command_socket import CommandServer
from tactum.ipc.status import ExtraStatus, TimingStatus
from tactum.runtime.requests import ENABLE_SWITCH_MESSAGE
from tactum.runtime.sensor_loop import SensorLoop
from tactum.sensors import Sample
from tactum.sensors.sensor_input import SensorInput
from tactum.system.background_writer import BackgroundLineWriter
from tactum.system.gpio import GpioLines

MAX_SAMPLES_PER_TICK = 16


@contextmanager
def open_output(rig: RigConfig) -> Iterator[Callable[[str], None]]:
    """Yield a non-blocking function that sends one line to the rig's UDP output, or to stdout.

    A slow reader of stdout receives only the newest line.
    """
    host, port = rig.output.udp_host, rig.output.udp_port
    if port is None:
        with BackgroundLineWriter(sys.stdout, latest_only=True) as lines:

            def write_line(line: str) -> None:
                """Queue `line` for stdout, or raise the error of an earlier background write."""
                if lines.error:
                    raise lines.error
                lines.write(line)

            yield write_line
        return
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
        family, socket_type, _, _, address = addresses[0]
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"{rig.path}: output.udp_host: cannot resolve {host!r}: {error}.",
            hint="Check the name.",
        ) from error
    with socket.socket(family, socket_type) as sender:

        def send_datagram(line: str) -> None:
            """Send `line` as one UDP datagram without blocking, and ignore any `OSError`."""
            with suppress(OSError):  # a lost line is harmless, because guidance expires
                sender.sendto(line.encode(), socket.MSG_DONTWAIT, address)

        yield send_datagram


class GuidancePublisher:
    """Sends guidance as lines of JSON, and zeros under any condition that would stop motors."""

    def __init__(
        self,
        rig: RigConfig,
        event_logger: EventLogger,
        sensor: SensorInput,
        pipeline: GuidancePipeline,
        send_line: Callable[[str], None],
        gpio: GpioLines | None,
    ) -> None:
        """Prepare to stream the guidance of `pipeline`, and set it to score on the CPU.

        Creates the store that holds the latest guidance until it expires and, if the rig has a wake
        gesture, the gate that withholds guidance until that gesture. `send_line` outputs one line
        of JSON. `gpio` provides the enable switch and the status LED. Raises `UserError` if the
        wake gesture is not in the pipeline's library.
        """
        self._event_logger, self._sensor, self._pipeline = event_logger, sensor, pipeline
        self._send_line, self._gpio = send_line, gpio
        library = pipeline.library
        self._hold = GuidanceHold(
            library, compute_default_expiry_s(library, rig), rig.guidance.blend_s
        )
        self._wake_gate = WakeGate(rig.wake) if rig.wake else None
        self._motion_gestures = {
            binding.gesture for binding in rig.bindings if binding.action != "stop"
        }
        if rig.wake:
            check_gesture(rig.wake.gesture, library, f"{rig.path}: wake")
        # A replay processes every sample after a late tick. A live sensor skips the backlog.
        pipeline.attach_core(
            None, MAX_SAMPLES_PER_TICK if sensor.duration_s is None else sys.maxsize
        )
        self._expires_s, self._is_guiding = 0.0, False

    def publish_guidance(self, samples: list[Sample], origin_s: float, now_s: float) -> None:
        """Recognize and log `samples`, and send the guidance for the newest.

        Zeros are sent as soon as guidance is withheld, and whenever the last message expires.

        Args:
            origin_s: The event logger's time at which sensor time is 0.
            now_s: The current sensor time.
        """
        result = None
        for result in self._pipeline.process_samples(samples):
            self._event_logger.log_result(origin_s + result.sample.time_s, result)
        reason = self._update_interlocks(result)
        if result and not reason:
            sample, decision, values, is_overridden = result
            guidance = self._hold.update_guidance(
                float(sample.time_s), decision, values, is_overridden
            )
            self._is_guiding = True
        elif now_s > self._expires_s or (reason and self._is_guiding):
            if self._is_guiding:
                self._event_logger.log_event(
                    "no guidance", reason or "the sensor's samples stopped"
                )
            guidance, self._is_guiding = self._hold.clear_guidance(now_s), False
        else:
            return
        self._expires_s = guidance.expires_t
        self._send_line(guidance.to_json(now_s) + "\n")

    def _update_interlocks(self, result: RecognitionResult | None) -> str | None:
        """Update the wake state and status LED, and return why guidance must be zero, or None.

        The reasons are a sensor problem, an overload, a released enable switch, and waiting for the
        wake gesture, which enables guidance for a limited time.
        """
        reason = self._sensor.problem or self._sensor.overload
        if self._gpio:
            reason = reason if self._gpio.poll_enable_switch() else ENABLE_SWITCH_MESSAGE
            self._gpio.update_status_led("armed" if self._is_guiding else "disarmed")
        if self._wake_gate and reason:
            self._wake_gate.enter_sleep()
        elif self._wake_gate and result:
            is_awake = self._wake_gate.update_gesture(result.decision.gesture, result.sample.time_s)
            if is_awake and result.decision.gesture in self._motion_gestures:
                self._wake_gate.extend_timeout(result.sample.time_s)
            reason = None if is_awake else "asleep until the wake gesture"
        return reason

    def publish_zeros(self, now_s: float) -> None:
        """Send the unknown gesture and zero guidance, timestamped with sensor time `now_s`."""
        self._send_line(self._hold.clear_guidance(now_s).to_json(now_s) + "\n")


def build_stream_loop(
    rig: RigConfig,
    event_logger: EventLogger,
    sensor: SensorInput,
    pipeline: GuidancePipeline,
    send_line: Callable[[str], None],
    command_server: CommandServer | None = None,
    gpio: GpioLines | None = None,
    get_timing: Callable[[], TimingStatus] = TimingStatus,
) -> SensorLoop:
    """Build the loop of `tactum run` on the cpu back end, which streams guidance as JSON lines."""
    publisher = GuidancePublisher(rig, event_logger, sensor, pipeline, send_line, gpio)
    return SensorLoop(
        event_logger,
        sensor,
        command_server,
        state="streaming",
        on_samples=publisher.publish_guidance,
        may_move=True,
        on_close=publisher.publish_zeros,
        get_extra_status=lambda: ExtraStatus(**pipeline.get_status(), **get_timing()),
    )
