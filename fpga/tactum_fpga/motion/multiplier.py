"""The servo processor's multiplier."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire.registers import GAIN_EXPONENT, GAIN_MANTISSA, PRODUCT_LIMIT


class GainMultiplier(wiring.Component):
    """product = value * mantissa / 256^exponent, rounded down and saturating.

    The result equals the software model's in `tactum.motion.servo`, bit for bit. Latency is four
    cycles, and `product` then holds until the next result.

    Ports:
        start: Captures `value` and `gain`.
        value: 32-bit two's complement.
        gain: A gain word, with the fields GAIN_MANTISSA and GAIN_EXPONENT.
        product: Signed, from -PRODUCT_LIMIT to PRODUCT_LIMIT - 1.
    """

    def __init__(self) -> None:
        """Declare the `start` strobe, the two 32-bit operand ports and the signed product port."""
        super().__init__(
            {"start": In(1), "value": In(32), "gain": In(32), "product": Out(signed(32))}
        )

    def elaborate(self, platform: object) -> Module:
        """Build the four pipeline stages: capture, multiply the halves, sum, shift and saturate."""
        m = Module()

        def make_register(width: object, name: str) -> Signal:
            """Return a reset-less signal called `name`; `width` is a bit count or a shape."""
            return Signal(width, name=name, reset_less=True)

        value = make_register(32, "held_value")
        mantissa = make_register(GAIN_MANTISSA.width, "mantissa")
        exponent = make_register(GAIN_EXPONENT.width, "exponent")
        negative = make_register(1, "negative")
        with m.If(self.start):
            m.d.sync += [
                value.eq(self.value),
                negative.eq(self.value[-1]),
                mantissa.eq(self.gain[GAIN_MANTISSA.bits]),
                exponent.eq(self.gain[GAIN_EXPONENT.bits]),
            ]

        # Each half is one unsigned DSP block. Read as unsigned, a negative value is 2^32 too large;
        # `correction` subtracts the excess.
        low = make_register(32, "low")
        high = make_register(32, "high")
        correction = make_register(16, "correction")
        m.d.sync += [
            low.eq(value[:16] * mantissa),
            high.eq(value[16:] * mantissa),
            correction.eq(Mux(negative, -mantissa, 0)),
        ]
        # Without `keep`, Yosys packs one register into both blocks and drops a product.
        low.attrs["keep"] = high.attrs["keep"] = 1
        full_product = make_register(signed(48), "full_product")
        m.d.sync += full_product.eq(Cat(low[:16], high + Cat(low[16:], correction)))

        result = make_register(signed(PRODUCT_LIMIT.bit_length()), "result")
        with m.Switch(exponent):
            for bytes_dropped in range(GAIN_EXPONENT.max_value + 1):
                with m.Case(bytes_dropped):
                    shifted = full_product >> 8 * bytes_dropped
                    upper_bits = shifted[len(result) - 1 :]
                    saturated = Mux(full_product[-1], -PRODUCT_LIMIT, PRODUCT_LIMIT - 1)
                    m.d.sync += result.eq(
                        Mux(upper_bits.all() | ~upper_bits.any(), shifted, saturated)
                    )
        m.d.comb += self.product.eq(result)
        return m
