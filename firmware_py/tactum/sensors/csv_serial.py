"""Driver for a device that prints lines of numbers on a serial port."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from tactum.config.rig import RigConfig
from tactum.config.schema import Between, read_table
from tactum.sensors.csv_lines import MAX_LINE_BYTES, CsvLineParser, CsvOptions
from tactum.sensors.serial_sensor import SerialSensor


@dataclass(frozen=True, kw_only=True)
class _Options(CsvOptions):
    """The `[sensor]` keys of kind `csv_serial`."""

    device: str
    baud: Annotated[int, Between(300, 12_000_000)] = 115_200


class CsvSerialSensor(SerialSensor):
    """A sensor that reads one sample per text line from a serial port."""

    def __init__(self, device: str, options: _Options) -> None:
        """Build the line parser from `options`. The port `device` is not opened until `start`."""
        self._line_parser = CsvLineParser(options, device)
        hint = "Check that its program runs. A board that resets on opening takes two seconds."
        super().__init__(device, options.baud, self._line_parser.units, hint)

    def stream(self) -> None:
        """Open the port and parse lines, back-dating each by its transmission time."""
        with self.open_port() as port:
            # Discard the first line: it may be partial, with a truncated first number.
            pending, is_partial_line = b"", True
            while True:
                chunk, arrived_s = self.receive_bytes(port)
                pending += chunk.replace(b"\r", b"\n")
                remaining_bytes = len(pending)
                *lines, pending = pending.split(b"\n")
                for line in lines:
                    if not is_partial_line:
                        self._line_parser.process_line(
                            line, arrived_s - remaining_bytes * self.byte_duration_s, self
                        )
                    remaining_bytes, is_partial_line = remaining_bytes - len(line) - 1, False
                if len(pending) > MAX_LINE_BYTES:
                    pending, is_partial_line = b"", True
                    self.complain(
                        f"{self.device} sends no ends of lines. Check sensor.baud, and end each "
                        "sample with a newline."
                    )


def open_sensor(
    options: Mapping[str, object], rig: RigConfig, channels: Sequence[str] | None
) -> CsvSerialSensor:
    """Validate the `[sensor]` keys in `options` and start reading the serial port."""
    config = read_table(_Options, options, "sensor")
    sensor = CsvSerialSensor(str(rig.resolve_path(config.device)), config)
    sensor.start()
    return sensor
