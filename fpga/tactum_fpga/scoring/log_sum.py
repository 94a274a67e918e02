"""The log-sum-exp of each state's Gaussians, which is the state's score."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire import scores as wire
from tactum_fpga.rom import add_rom
from tactum_fpga.scoring.pipeline import add_delay_line, add_register

LATENCY = 4


class LogSum(wiring.Component):
    """Accumulate log(e^score + e^gaussian), as the larger of the two plus a correction from a ROM.

    Throughput is one Gaussian every five cycles, or every four with `overlap`, which costs a
    multiplexer. One adder first raises the score to the Gaussian, if that is higher, and then adds
    the correction.

    Ports:
        valid: A Gaussian is on `cost` and `ends_state`.
        cost: The complement of the Gaussian's log-density, signed, in 1/1024 nat.
        ends_state: The Gaussian is the last of its state.
        done: Pulses LATENCY cycles after a state's last Gaussian.
        score: Signed, in 1/1024 nat. Valid with `done`, and then cleared.
    """

    def __init__(self, overlap: bool) -> None:
        """Declare the ports of the log-sum-exp accumulator of Gaussian log-densities.

        `overlap` allows the next mixture's first Gaussian to arrive while `done` is high.
        """
        self._overlap = overlap
        super().__init__(
            {
                "valid": In(1),
                "cost": In(signed(wire.SCORE_BITS)),  # ~gaussian
                "ends_state": In(1),
                "done": Out(1),
                "score": Out(signed(wire.SCORE_BITS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build the accumulator that updates `score` to log(e^score + e^x) for each log-density x.

        Its four phases compute x - score, set `score` to the larger of the two, look up log(1 +
        e^-|x - score|) in a ROM, and add that correction.
        """
        m = Module()
        table_index = Signal(range(len(wire.LOG_SUM_TABLE)))
        correction = add_rom(m, "table", wire.LOG_SUM_TABLE, table_index)
        comparing, raising, looking_up, correcting = add_delay_line(
            m, self.valid, LATENCY - 1, "phase"
        )
        m.d.comb += self.done.eq(
            add_delay_line(m, self.valid & self.ends_state, LATENCY, "ends")[-1]
        )

        is_first = Signal(init=1)
        addend = Signal(signed(wire.SCORE_BITS), reset_less=True)
        difference = ~(self.cost + self.score)  # gaussian - score
        if self._overlap:  # a state's first Gaussian may arrive before the last score is cleared
            difference = Mux(self.done, ~self.cost, difference)
        with m.If(comparing | looking_up):
            m.d.sync += addend.eq(Mux(comparing, difference, correction))

        scaled_difference = addend[wire.LOG_SUM_SHIFT :]
        upper_bits = scaled_difference[len(table_index) :]
        m.d.comb += table_index.eq(Mux(addend[-1], ~scaled_difference, scaled_difference))
        with m.If(raising):
            is_near = add_register(m, upper_bits.all() | ~upper_bits.any(), "is_near")
        corrects = add_register(m, looking_up & is_near & ~is_first, "corrects")

        with m.If(raising & (is_first | ~addend[-1]) | correcting & corrects):
            m.d.sync += self.score.eq(self.score + addend)
        with m.If(correcting):
            m.d.sync += is_first.eq(0)
        with m.If(self.done):
            m.d.sync += [self.score.eq(0), is_first.eq(1)]
        return m
