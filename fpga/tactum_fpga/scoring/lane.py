"""The pipeline that evaluates one Gaussian at a time. `tactum.wire.scores` has the equations."""

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire import scores as wire
from tactum_fpga.scoring.memories import BEAT_BITS, TERMS
from tactum_fpga.scoring.pipeline import add_delay_line, add_register

ROW_SUM_BITS = 36  # 33 products of 15 by 16 bits
MAGNITUDE_BITS = wire.OPERAND_BITS + wire.COARSE_BITS

# Cycles from a beat's arrival until each result is in its register.
BEAT_SUM_STAGE = 4
ROW_SUM_STAGE = 5
HALF_SQUARE_STAGE = 10
LATENCY = 11


class Lane(wiring.Component):
    """Compute each Gaussian's cost, the bitwise complement of its log-density, from its beats.

    The complement makes every step an addition: an iCE40 subtractor takes twice the cells.
    Throughput is one beat per cycle, with no gaps inside a Gaussian. A reset drops the beats in
    flight.

    Ports:
        beat, terms: One library beat, and the four signed 16-bit terms that it multiplies.
        starts_gaussian, ends_row, ends_gaussian: The beat's position in its Gaussian.
        done: Pulses LATENCY cycles after a Gaussian's last beat.
        cost: Signed, in 1/1024 nat. Valid with `done`.
        ends_state: The Gaussian is the last of its state. Valid with `done`.
    """

    def __init__(self) -> None:
        """Declare the ports of a pipeline that evaluates one Gaussian at a time.

        The inputs are a beat, a 64-bit word with four matrix coefficients, and the four feature
        terms that they multiply. The output `cost` is the bitwise complement of the log-density.
        """
        super().__init__(
            {
                "beat": In(BEAT_BITS),
                "terms": In(TERMS),
                "starts_gaussian": In(1),
                "ends_row": In(1),
                "ends_gaussian": In(1),
                "done": Out(1),
                "cost": Out(signed(wire.SCORE_BITS)),
                "ends_state": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build the pipeline for `cost`, the bitwise complement of a Gaussian's log-density.

        It multiplies each row of the whitening matrix by the features, and adds half the square of
        each result to the complement of the peak log-density.
        """
        m = Module()
        starts_gaussian = add_delay_line(
            m, self.starts_gaussian, HALF_SQUARE_STAGE, "starts_gaussian"
        )
        ends_row = add_delay_line(m, self.ends_row, HALF_SQUARE_STAGE, "ends_row")
        shift = add_delay_line(m, self.beat[wire.SHIFT.bits], ROW_SUM_STAGE, "shift")
        m.d.comb += self.done.eq(
            add_delay_line(m, self.ends_gaussian, LATENCY, "ends_gaussian")[-1]
        )

        beat_sum = self._compute_dot_product(m)
        row_sum = Signal(signed(ROW_SUM_BITS), reset_less=True)
        starts_row = starts_gaussian[BEAT_SUM_STAGE] | ends_row[BEAT_SUM_STAGE + 1]
        m.d.sync += row_sum.eq(Mux(starts_row, beat_sum, row_sum + beat_sum))
        half_square = _compute_half_square(m, *_compute_magnitude(m, row_sum, shift[ROW_SUM_STAGE]))

        # Gaussians are at least five cycles apart, so two registers delay a header by ten cycles.
        peak, ends_state = self.beat[wire.PEAK.bits].as_signed(), self.beat[wire.ENDS_STATE.bits]
        for stage in range(0, HALF_SQUARE_STAGE, wire.count_gaussian_beats(wire.MIN_ROWS)):
            with m.If(starts_gaussian[stage]):
                peak = add_register(m, peak, f"peak_{stage}")
                ends_state = add_register(m, ends_state, f"ends_state_{stage}")

        with m.If(ends_row[HALF_SQUARE_STAGE]):
            partial_cost = Mux(starts_gaussian[HALF_SQUARE_STAGE], ~peak, self.cost)
            m.d.sync += self.cost.eq(partial_cost + half_square)
        with m.If(starts_gaussian[HALF_SQUARE_STAGE]):
            m.d.sync += self.ends_state.eq(ends_state)
        return m

    def _compute_dot_product(self, m: Module) -> Value:
        """Return the dot product of the four coefficients in the word `beat` and the four `terms`.

        The terms are quantized features, or the bias's constant. Latency is four cycles.
        """
        products = []
        for slot, field in enumerate(wire.COEFFICIENTS):
            coefficient = add_register(m, self.beat[field.bits].as_signed(), f"coefficient_{slot}")
            term = add_register(m, self.terms[slot], f"term_{slot}")
            products.append(add_register(m, coefficient * term, f"product_{slot}"))
        # Each pair's adder is packed into a DSP block. Without `keep`, Yosys 0.71 assigns one
        # product's register to both blocks and silently drops a multiplier.
        for product in products:
            product.attrs["keep"] = 1
        low_pair = add_register(m, products[0] + products[1], "low_pair")
        high_pair = add_register(m, products[2] + products[3], "high_pair")
        return add_register(m, low_pair + high_pair, "beat_sum")


def _compute_magnitude(m: Module, row_sum: Value, shift: Value) -> tuple[Value, Value]:
    """Return the magnitude of `row_sum >> (MIN_SHIFT + shift)`, and whether it overflowed.

    Latency is two cycles: the first shifts by a multiple of four bits, the second by the rest.
    """
    intermediate_bits = MAGNITUDE_BITS + 3
    unsigned = Signal(ROW_SUM_BITS - 1 - wire.MIN_SHIFT)
    m.d.comb += unsigned.eq(Mux(row_sum[-1], ~row_sum, row_sum)[wire.MIN_SHIFT :])
    by_fours = unsigned >> (shift[2:] << 2)
    overflowed = add_register(m, by_fours[intermediate_bits:].any(), "overflowed_by_fours")
    by_ones = add_register(m, by_fours[:intermediate_bits], "by_fours") >> add_register(
        m, shift[:2], "ones"
    )
    return (
        add_register(m, by_ones[:MAGNITUDE_BITS], "magnitude"),
        add_register(m, overflowed | by_ones[MAGNITUDE_BITS:].any(), "overflowed"),
    )


def _compute_half_square(m: Module, magnitude: Value, overflowed: Value) -> Value:
    """Return half the square of a whitened residual's `magnitude`, in 1/1024 nat, 3 cycles later.

    This is one term of a Gaussian's negative log-density. It saturates if `overflowed` is high.
    """
    is_coarse = add_delay_line(m, overflowed | magnitude[wire.OPERAND_BITS :].any(), 2, "is_coarse")
    scaled = Mux(is_coarse[0], magnitude[wire.COARSE_BITS :], magnitude[: wire.OPERAND_BITS])
    # An OR, because a multiplexer would become a register's set input, which a DSP block lacks.
    operand = add_register(m, scaled | overflowed.replicate(wire.OPERAND_BITS), "operand")
    square = add_register(m, (operand * operand + operand)[: 2 * wire.OPERAND_BITS], "square")
    rescaled = Mux(is_coarse[2], square.shift_left(2 * wire.COARSE_BITS), square)
    return add_register(m, rescaled[wire.SQUARE_SHIFT :], "half_square")
