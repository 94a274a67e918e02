"""Assembly of a reply in the reply buffer."""

from amaranth import Array, Const, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire.boards import MAX_AXES, MAX_STATES, CoreSpec
from tactum.wire.frames import (
    LENGTH,
    MAGIC,
    PROTOCOL_VERSION,
    REPLY_PREAMBLE_WORDS,
    SEQUENCE,
    Identity,
)
from tactum.wire.registers import Telemetry

BODY_START = 1 + REPLY_PREAMBLE_WORDS
MAX_BODY_WORDS = max(MAX_STATES, MAX_AXES * len(Telemetry), len(Identity))


class ReplyWriter(wiring.Component):
    """Write a reply's header, status, tick and body to the buffer, at one word per cycle.

    The first write is two cycles after `start`. `SpiTarget` adds the marker and the CRC.

    Ports:
        start: Pulse to begin.
        sequence: The header's sequence number.
        status, tick: The two words after the header.
        is_identify: The body is the core's identity, which includes `last_sequence`.
        body_length: Number of body words.
        body_index, body_word: The body's read port, which must have a latency of one cycle.
        address, word, write: The buffer's write port.
        done: Pulses with the last write.
    """

    def __init__(self, spec: CoreSpec) -> None:
        """Declare the ports, and store `spec`, whose values the IDENTIFY reply reports."""
        self._spec = spec
        super().__init__(
            {
                "start": In(1),
                "sequence": In(SEQUENCE.width),
                "last_sequence": In(SEQUENCE.width),
                "status": In(32),
                "tick": In(32),
                "is_identify": In(1),
                "body_length": In(range(MAX_BODY_WORDS + 1)),
                "body_index": Out(range(MAX_BODY_WORDS)),
                "body_word": In(32),
                "address": Out(range(BODY_START + MAX_BODY_WORDS)),
                "word": Out(32),
                "write": Out(1),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build the write address counter, the identity table and the reply word multiplexer."""
        m = Module()
        spec = self._spec
        identity = {
            Identity.MAGIC: Const(MAGIC),
            Identity.VERSION: Const(PROTOCOL_VERSION),
            Identity.CLOCK_HZ: Const(spec.clock_hz),
            Identity.TICK_CYCLES: Const(spec.tick_cycles),
            Identity.AXES: Const(spec.axes),
            Identity.LIBRARY_WORDS: Const(spec.library_words),
            Identity.LAST_SEQUENCE: self.last_sequence,
            Identity.LANES: Const(spec.lanes),
            Identity.WIRING_CHECKSUM: Const(spec.wiring_checksum),
        }
        writing, position, length = Signal(), Signal.like(self.address), Signal.like(self.address)
        m.d.sync += [
            length.eq(REPLY_PREAMBLE_WORDS + self.body_length),
            self.address.eq(position),
            self.write.eq(writing),
            self.done.eq(0),
        ]
        with m.If(self.start):
            m.d.sync += [writing.eq(1), position.eq(0), self.body_index.eq(1 - BODY_START)]
        with m.If(writing):
            m.d.sync += [position.eq(position + 1), self.body_index.eq(self.body_index + 1)]
            with m.If(position == length):
                m.d.sync += [writing.eq(0), self.done.eq(1)]

        identity_word = Signal(32)
        identity_index = self.body_index[: max(Identity).bit_length()]
        m.d.sync += identity_word.eq(Array(identity[word] for word in Identity)[identity_index])
        with m.Switch(position):
            with m.Case(0):
                m.d.sync += self.word.eq(length << LENGTH.offset | self.sequence)
            with m.Case(1):
                m.d.sync += self.word.eq(self.status)
            with m.Case(2):
                m.d.sync += self.word.eq(self.tick)
            with m.Default():
                with m.If(self.is_identify):
                    m.d.sync += self.word.eq(identity_word)
                with m.Else():
                    m.d.sync += self.word.eq(self.body_word)
        return m
