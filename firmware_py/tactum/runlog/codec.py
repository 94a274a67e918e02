"""The binary encoding of records on the pipe from the control loop to the writer process.

The loop only packs structs, which is cheap. JSON encoding and compression run in the writer.
"""

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tactum.runlog.format import AXES_TOPIC, EVENT_TOPIC, SAMPLE_TOPIC, LogHeader

Message = tuple[str, dict[str, Any]]  # topic and fields

_SAMPLE, _AXES, _EVENT, _END = range(4)
_PREFIX_FORMAT = "=BII"  # record kind, and the byte lengths of the two strings after the floats
_NO_LABEL = b""


class RecordCodec:
    """Encodes log records to bytes, and decodes a stream of those bytes to messages.

    Attributes:
        has_ended: Whether `decode_chunk` has read the end-of-run record.
    """

    def __init__(self, header: LogHeader) -> None:
        """Compile a `struct` layout for each record kind from the column counts in `header`."""
        self._header = header
        float_counts = {
            _SAMPLE: 2 + len(header.channels) + len(header.outputs),
            _AXES: 1 + 3 * len(header.axes),
            _EVENT: 1,
            _END: 0,
        }
        self._layouts = [
            struct.Struct(f"{_PREFIX_FORMAT}{float_counts[kind]}d") for kind in sorted(float_counts)
        ]
        self._no_guidance = [math.nan] * len(header.outputs)
        self._partial_record = b""
        self.has_ended = False

    def encode_sample(
        self,
        t_s: float,
        values: Iterable[float],
        gesture: str,
        confidence: float,
        guidance: Iterable[float] | None,
        label: str | None,
    ) -> bytes:
        """Pack a sensor sample, its recognized gesture and guidance outputs into a binary record.

        A `guidance` of None is encoded as NaNs. `label` is the true gesture, if known.
        """
        gesture_bytes = _encode_utf8(gesture)
        label_bytes = _encode_utf8(label) if label else _NO_LABEL
        outputs = self._no_guidance if guidance is None else guidance
        pack = self._layouts[_SAMPLE].pack
        return (
            pack(_SAMPLE, len(gesture_bytes), len(label_bytes), t_s, confidence, *values, *outputs)
            + gesture_bytes
            + label_bytes
        )

    def encode_axes(self, t_s: float, *columns: Iterable[float]) -> bytes:
        """Encode one reading of all axes. `columns` are the set-points, positions and efforts."""
        setpoints, positions, efforts = columns
        return self._layouts[_AXES].pack(_AXES, 0, 0, t_s, *setpoints, *positions, *efforts)

    def encode_event(self, t_s: float, kind: str, text: str) -> bytes:
        """Encode an event of the given `kind` with its description `text`."""
        kind_bytes, text_bytes = _encode_utf8(kind), _encode_utf8(text)
        return (
            self._layouts[_EVENT].pack(_EVENT, len(kind_bytes), len(text_bytes), t_s)
            + kind_bytes
            + text_bytes
        )

    def encode_end(self) -> bytes:
        """Encode the end-of-run record. A pipe that closes without it indicates a killed run."""
        return self._layouts[_END].pack(_END, 0, 0)

    def decode_chunk(self, chunk: bytes) -> Iterator[Message]:
        """Decode the record stream's next bytes, and yield (topic, fields) per complete record.

        A trailing partial record is buffered for the next call. The end-of-run record only sets
        `has_ended`.
        """
        data, start = self._partial_record + chunk, 0
        while start < len(data):
            layout = self._layouts[data[start]]
            if (text_start := start + layout.size) > len(data):
                break
            kind, first_length, second_length, *numbers = layout.unpack_from(data, start)
            if (end := text_start + first_length + second_length) > len(data):
                break
            first_text = data[text_start : text_start + first_length]
            second_text = data[text_start + first_length : end]
            if kind == _END:
                self.has_ended = True
            else:
                yield self._build_message(kind, numbers, first_text.decode(), second_text.decode())
            start = end
        self._partial_record = data[start:]

    def _build_message(
        self, kind: int, numbers: list[float], first_text: str, second_text: str
    ) -> Message:
        """Return the topic and JSON fields of one decoded record, omitting non-finite values."""
        header, t_s = self._header, numbers[0]
        if kind == _EVENT:
            return EVENT_TOPIC, {"t_s": t_s, "kind": first_text, "text": second_text}
        if kind == _AXES:
            columns = {
                key: _zip_finite_values(header.axes, numbers[1 + index * len(header.axes) :])
                for index, key in enumerate(("setpoints", "positions", "efforts"))
            }
            return AXES_TOPIC, {"t_s": t_s, **columns}
        return SAMPLE_TOPIC, {
            "t_s": t_s,
            "values": _zip_finite_values(header.channels, numbers[2:]),
            "gesture": first_text,
            **_zip_finite_values(["confidence"], numbers[1:]),
            "guidance": _zip_finite_values(header.outputs, numbers[2 + len(header.channels) :]),
            **({"label": second_text} if second_text else {}),
        }


def _encode_utf8(text: str) -> bytes:
    """Encode `text` as UTF-8, replacing characters that cannot be encoded."""
    return str(text).encode(errors="replace")


def _zip_finite_values(names: Sequence[str], values: Sequence[float]) -> dict[str, float]:
    """Map `names` to the leading `values`, omitting NaN and infinity, which JSON lacks."""
    return {name: value for name, value in zip(names, values, strict=False) if math.isfinite(value)}
