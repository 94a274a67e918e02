"""The loop of the cpu back end, which reads a sensor and has no core or axes."""

from collections.abc import Callable

from tactum.errors import UserError
from tactum.events import EventLogger
from tactum.ipc.command_socket import CommandServer
from tactum.ipc.status import Status, TimingStatus
from tactum.runtime.requests import parse_request
from tactum.sensors import Sample
from tactum.sensors.sensor_input import SensorInput

# Takes the new samples, then `origin_s` and `sensor_time_s` as `SensorLoop` defines them.
SampleCallback = Callable[[list[Sample], float, float], object]


class SensorLoop:
    """A loop that answers status requests and passes each tick's samples to a callback."""

    is_busy = False

    def __init__(
        self,
        event_logger: EventLogger,
        sensor: SensorInput,
        command_server: CommandServer | None,
        *,
        state: str,
        on_samples: SampleCallback,
        may_move: bool,
        on_close: Callable[[float], None] | None = None,
        get_extra_status: Callable[[], TimingStatus],
    ) -> None:
        """Store the sensor and the callbacks. Sensor time starts from 0 at the first tick.

        Args:
            state: The `state` that the status reports.
            on_samples: Called on every tick, even with no new samples.
            may_move: Whether the samples can move a robot, in which case the force limits apply.
            on_close: Called with the sensor time when the run ends.
            get_extra_status: Returns the fields to add to the status.
        """
        self.event_logger, self._sensor, self._command_server = event_logger, sensor, command_server
        self._state, self._may_move = state, may_move
        self._origin_s: float | None = None  # the event logger's time at the first tick
        self._on_samples, self._on_close = on_samples, on_close
        self._get_extra_status = get_extra_status
        self.sensor_time_s = 0.0

    def tick(self) -> None:
        """Answer pending requests, read the sensor, and call `on_samples`."""
        if self._command_server:
            self._serve_requests(self._command_server)
        if self._origin_s is None:
            self._origin_s = self.event_logger.time_s
        now_s = self.sensor_time_s = self.event_logger.time_s - self._origin_s
        self._on_samples(self._sensor.read_samples(now_s, self._may_move), self._origin_s, now_s)

    def close(self) -> None:
        """Report the end of the run by passing the sensor time to any `on_close` callback."""
        if self._on_close:
            self._on_close(self.sensor_time_s)

    def get_status(self) -> Status:
        """Return the status of a rig with no axes and no faults."""
        status: Status = {
            "state": self._state,
            "faults": [],
            "axes": {},
            "time_s": self.event_logger.time_s,
            "sensor_problem": self._sensor.problem,
            "gesture": None,
            "obeys_gestures": True,
        }
        return {**status, **self._get_extra_status()}

    def _serve_requests(self, command_server: CommandServer) -> None:
        """Answer each status request, and reject every other command."""
        for client in command_server.poll_requests():
            try:
                if parse_request(client.request_line or b"").command != "status":
                    raise UserError(
                        "the cpu back end has no motors.", hint="Run with --backend sim or spi."
                    )
                client.send_reply(self.get_status())
            except UserError as error:
                client.send_reply(error)
