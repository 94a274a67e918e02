"""Schema of a library file: versioned JSON, in which every float round-trips exactly."""

from typing import TypedDict

from tactum.system.json_document import ChannelEntry, DocumentFormat
from tactum.system.validation import Text

LIBRARY_FORMAT = DocumentFormat("library", version=1, command="train")


class _ZeroingEntry(TypedDict):
    bands: tuple[float, ...]
    limits: tuple[float, ...]
    zeroes: bool
    gestures: tuple[Text, ...]


class _FeaturesEntry(TypedDict):
    knees: tuple[float, ...]
    time_constants_s: tuple[float, ...]
    deviation_floors: tuple[float, ...]


class _RejectionEntry(TypedDict):
    usual_nats: float
    tolerance_nats: float


class _StateEntry(TypedDict):
    gesture: Text
    weights: list[float]
    means: list[list[float]]
    covariances: list[list[list[float]]]


class LibraryDocument(TypedDict):
    """Keys and types of a library file. `Library` checks the shapes and ranges of the values."""

    rate_hz: float
    channels: list[ChannelEntry]
    outputs: list[ChannelEntry]
    rest: _ZeroingEntry | None
    features: _FeaturesEntry
    low: list[float]
    high: list[float]
    background: tuple[Text, ...]
    evidence_weight: float
    evidence_cap_nats: float
    threshold_nats: float
    doubt: _RejectionEntry | None
    transitions: list[list[float]]
    states: list[_StateEntry]
