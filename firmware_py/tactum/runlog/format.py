"""The run log's format: its header, topics and JSON schemas."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tactum.backend_names import SIM_BACKEND

FORMAT_VERSION = 1
METADATA_NAME = "tactum.run"
UNFINISHED_METADATA_NAME = "tactum.unfinished"  # the run was killed, or continues in another file

DEFAULT_FILE_MB = 50.0
DEFAULT_KEEP_FILES = 10

SAMPLE_TOPIC = "/sample"
AXES_TOPIC = "/axes"
EVENT_TOPIC = "/event"

FAULT_EVENT = "fault"
GAP_EVENT = "gap"  # logged by the writer when it has dropped records


@dataclass(frozen=True)
class LogHeader:
    """The rig, back end, gestures, and column names and units of a log.

    An unknown unit is "" or None.
    """

    rig_name: str
    backend: str
    channels: Sequence[str]
    channel_units: Sequence[str | None]
    gestures: Sequence[str]
    outputs: Sequence[str]
    axes: Sequence[str]
    axis_units: Sequence[str | None]
    output_units: Sequence[str | None] = ()  # optional; defaults to None for each output

    def __post_init__(self) -> None:
        """Convert the sequence fields to tuples, and default `output_units` to None per output.

        Raises:
            ValueError: The channels, outputs or axes do not have exactly one unit each.
        """
        # Convert to tuples, so that a header is equal to its JSON round trip.
        for field in ("channels", "channel_units", "gestures", "outputs", "axes", "axis_units"):
            object.__setattr__(self, field, tuple(getattr(self, field)))
        object.__setattr__(
            self, "output_units", tuple(self.output_units or [None] * len(self.outputs))
        )
        names = self.channels, self.outputs, self.axes
        units = self.channel_units, self.output_units, self.axis_units
        if list(map(len, names)) != list(map(len, units)):
            raise ValueError(
                "LogHeader needs one unit for each channel, output and axis, got "
                f"{list(map(len, units))} units for {list(map(len, names))} names"
            )

    @property
    def simulated(self) -> bool:
        """Whether the run used the simulator back end."""
        return self.backend == SIM_BACKEND


def build_topic_schemas(header: LogHeader) -> dict[str, dict[str, Any]]:
    """Return the JSON schema of each topic. Columns are named fields, so viewers can plot them."""
    number_schema, string_schema = {"type": "number"}, {"type": "string"}

    def build_object_schema(**properties: dict[str, Any]) -> dict[str, Any]:
        """Return the JSON schema of an object, given the schema of each property."""
        return {"type": "object", "properties": properties}

    def build_columns_schema(names: Sequence[str]) -> dict[str, Any]:
        """Return the JSON schema of an object with a numeric property for each of `names`."""
        return build_object_schema(**dict.fromkeys(names, number_schema))

    return {
        SAMPLE_TOPIC: build_object_schema(
            t_s=number_schema,
            values=build_columns_schema(header.channels),
            gesture=string_schema,
            confidence=number_schema,
            guidance=build_columns_schema(header.outputs),
            label=string_schema,
        ),
        AXES_TOPIC: build_object_schema(
            t_s=number_schema,
            setpoints=build_columns_schema(header.axes),
            positions=build_columns_schema(header.axes),
            efforts=build_columns_schema(header.axes),
        ),
        EVENT_TOPIC: build_object_schema(t_s=number_schema, kind=string_schema, text=string_schema),
    }
