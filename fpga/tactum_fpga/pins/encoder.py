"""Quadrature decoding."""

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum_fpga.pins.filter import GlitchFilter


class QuadratureDecoder(wiring.Component):
    """Decode a quadrature encoder at four counts per period.

    Latency from a pin is `filter_cycles` + 3 cycles. A pulse that is shorter than `filter_cycles`
    is ignored.

    Ports:
        a, b: Asynchronous pins.
        count: Pulses for one cycle on each edge of one pin.
        down: Valid with `count`; high if B leads A.
        illegal: Pulses in place of `count` if both pins change in the same cycle.
    """

    def __init__(self, filter_cycles: int) -> None:
        """Declare the ports, and store `filter_cycles`, the length of each pin's glitch filter."""
        self._filter_cycles = filter_cycles
        super().__init__(
            {"a": In(1), "b": In(1), "count": Out(1), "down": Out(1), "illegal": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        """Build a glitch filter per pin, and the edge detector for count, direction and errors."""
        m = Module()
        m.submodules.a = a = GlitchFilter(self._filter_cycles)
        m.submodules.b = b = GlitchFilter(self._filter_cycles)
        m.d.comb += [a.i.eq(self.a), b.i.eq(self.b)]
        previous = Signal(2)
        changed = Cat(a.o, b.o) ^ previous
        m.d.sync += [
            previous.eq(Cat(a.o, b.o)),
            self.count.eq(changed.xor()),
            self.down.eq(a.o == previous[1]),
            self.illegal.eq(changed.all()),
        ]
        return m
