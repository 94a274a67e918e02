"""Verification of the checksum that `tactum.wire.scores.compute_library_checksum` defines."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

POLYNOMIAL = 0xEDB88320  # zlib's, reflected


def _reverse_crc_byte(remainder: int) -> int:
    """Return the CRC-32 `remainder` as it was eight shifts earlier, with zero input."""
    for _ in range(8):
        low_bit = remainder >> 31
        remainder = (remainder ^ POLYNOMIAL * low_bit) << 1 | low_bit
    return remainder


class Checksum(wiring.Component):
    """Run zlib's CRC-32 in reverse, one byte per cycle, from a checksum back to its seed.

    Running in reverse needs no register for the expected checksum.

    Ports:
        start, checksum: Load the final CRC value.
        valid, byte: The next byte, in the reverse of the order in which the CRC consumed them.
        seed: The CRC value before the bytes so far, one cycle after the last.
    """

    def __init__(self) -> None:
        """Declare the ports for the 32-bit checksum, the byte stream and the 32-bit seed."""
        super().__init__(
            {
                "start": In(1),
                "checksum": In(32),
                "valid": In(1),
                "byte": In(8),
                "seed": Out(32),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build the CRC register, and the XOR network that reverses one byte of the CRC."""
        m = Module()
        crc = Signal(32, reset_less=True)
        # zlib complements the remainder before and after. The step is linear in its top byte.
        remainder = ~crc
        previous = Cat(self.byte, remainder[:24])
        for bit in range(24, 32):
            previous ^= Mux(remainder[bit], _reverse_crc_byte(1 << bit), 0)

        with m.If(self.start):
            m.d.sync += crc.eq(self.checksum)
        with m.Elif(self.valid):
            m.d.sync += crc.eq(~previous)
        m.d.comb += self.seed.eq(crc)
        return m
