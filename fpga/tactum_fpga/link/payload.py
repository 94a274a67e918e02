"""Sequential reading of a request from its buffer."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire.frames import LENGTH


class PayloadReader(wiring.Component):
    """Stream a request's payload from its buffer, at one word per cycle.

    Ports:
        start: Pulse to begin. The first payload word appears three cycles later.
        length: Number of payload words.
        address, buffer_word: The buffer's read port, with a latency of one cycle.
        word: The current payload word, or the request's header while idle.
        head_valid: `word` is the first payload word.
        tail_valid: `word` is any later payload word.
        done: Pulses three cycles after the last word, when its consumers have finished.
        head_valid_next, tail_valid_next, done_next: The same signals, one cycle earlier.
    """

    def __init__(self) -> None:
        """Declare the ports, with `address` initially 0, the request's header."""
        super().__init__(
            {
                "start": In(1),
                "length": In(LENGTH.width),
                "address": Out(LENGTH.width),
                "buffer_word": In(32),
                "word": Out(32),
                "head_valid": Out(1),
                "tail_valid": Out(1),
                "done": Out(1),
                "head_valid_next": Out(1),
                "tail_valid_next": Out(1),
                "done_next": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build the read address counter, the word register and the valid and done strobes."""
        m = Module()
        reading, draining = Signal(), Signal(3)
        m.d.sync += draining.eq(draining << 1)
        with m.If(self.start | reading):
            m.d.sync += [reading.eq(1), self.address.eq(self.address + 1)]
            with m.If(self.address == self.length):
                m.d.sync += [reading.eq(0), self.address.eq(0), draining.eq(1)]
        m.d.sync += [
            self.head_valid_next.eq(self.address == 1),
            self.tail_valid_next.eq(self.address > 1),
            self.head_valid.eq(self.head_valid_next),
            self.tail_valid.eq(self.tail_valid_next),
            self.word.eq(self.buffer_word),
            self.done_next.eq(draining[-1]),
            self.done.eq(self.done_next),
        ]
        return m
