"""Synchronization and glitch filtering of an external input."""

from amaranth import Module, Signal
from amaranth.lib import cdc, wiring
from amaranth.lib.wiring import In, Out

SYNCHRONIZER_CYCLES = 2


class GlitchFilter(wiring.Component):
    """Copy the asynchronous bit `i` to `o` once it has held a new level for `cycles` cycles.

    Latency is `cycles` + SYNCHRONIZER_CYCLES. Pulses shorter than `cycles` are ignored.
    """

    def __init__(self, cycles: int) -> None:
        """Declare `i`, `o` (initially low) and the counter of up to `cycles` stable cycles."""
        self._cycles = cycles
        super().__init__({"i": In(1), "o": Out(1)})
        self.stable_cycles = Signal(range(cycles))

    def elaborate(self, platform: object) -> Module:
        """Build the synchronizer, and the counter that updates `o` once a new level is stable."""
        m = Module()
        level, stable_cycles = Signal(), self.stable_cycles
        m.submodules.synchronizer = cdc.FFSynchronizer(self.i, level, stages=SYNCHRONIZER_CYCLES)
        m.d.sync += stable_cycles.eq(0)
        with m.If(level != self.o):
            with m.If(stable_cycles == self._cycles - 1):
                m.d.sync += self.o.eq(level)
            with m.Else():
                m.d.sync += stable_cycles.eq(stable_cycles + 1)
        return m
