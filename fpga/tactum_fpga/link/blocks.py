"""Conversion of the blocks in a MOVE or CONFIGURE payload into writes to the axes' pages."""

from amaranth import Cat, Const, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire.frames import BLOCK_AXIS, BLOCK_COUNT, BLOCK_OFFSET
from tactum.wire.registers import ORDERS, QUEUE, QUEUE_TAIL, SETTINGS

RING_BITS = (len(QUEUE) - 1).bit_length()


def _is_in_region(offset: Value, region: range) -> Value:
    """Return a bit that is high when `offset` is in `region`."""
    return offset.matches(*region)


class BlockUnpacker(wiring.Component):
    """Decode block headers and data words into page writes, and validate them.

    Throughput is one word per cycle, and latency is one cycle. The header of a block of segments
    also writes QUEUE_TAIL. Invalid blocks produce writes too, so the executor checks `well_formed`
    in a first pass. No MOVE can therefore change a setting.

    Ports:
        clear: Starts a new payload.
        is_configure: Permits writes to SETTINGS, in place of ORDERS and QUEUE.
        valid, word: The next payload word.
        write, axis, offset, data: The page write.
        well_formed: Every block since `clear` was complete, addressed an existing axis, stayed in
            the permitted region and split no segment.
    """

    def __init__(self, axis_count: int) -> None:
        """Declare the ports of an unpacker that accepts axis indices below `axis_count`."""
        self._axis_count = axis_count
        super().__init__(
            {
                "clear": In(1),
                "is_configure": In(1),
                "valid": In(1),
                "word": In(32),
                "write": Out(1),
                "axis": Out(BLOCK_AXIS.width),
                "offset": Out(BLOCK_OFFSET.width),
                "data": Out(32),
                "well_formed": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build the decoder that converts payload blocks into writes to the axes' registers.

        A block is a header (axis, offset and word count) and then its data words. An invalid block
        holds `well_formed` low until `clear`.
        """
        m = Module()
        remaining_words, offset = Signal(BLOCK_COUNT.width), Signal(BLOCK_OFFSET.width)
        invalid = Signal()
        m.d.sync += [self.write.eq(0), self.data.eq(self.word), self.offset.eq(offset)]
        with m.If(self.valid & (remaining_words == 0)):
            start, count = self.word[BLOCK_OFFSET.bits], self.word[BLOCK_COUNT.bits]
            m.d.sync += [self.axis.eq(self.word[BLOCK_AXIS.bits]), offset.eq(start)]
            m.d.sync += remaining_words.eq(count)
            with m.If(_is_in_region(start, QUEUE)):
                tail = Cat((start + count)[1:RING_BITS], Const(0, 1)) << 1
                m.d.sync += [self.write.eq(1), self.offset.eq(QUEUE_TAIL), self.data.eq(tail)]
            splits_segment = _is_in_region(start, QUEUE) & (start[0] | count[0])
            with m.If(splits_segment | (self.word[BLOCK_AXIS.bits] >= self._axis_count)):
                m.d.sync += invalid.eq(1)
        with m.Elif(self.valid):
            m.d.sync += [self.write.eq(1), remaining_words.eq(remaining_words - 1)]
            m.d.sync += offset[:RING_BITS].eq(offset + 1)
            in_move_region = _is_in_region(offset, QUEUE) | _is_in_region(offset, ORDERS)
            with m.If(self.is_configure & ~_is_in_region(offset, SETTINGS)):
                m.d.sync += invalid.eq(1)
            with m.If(~self.is_configure & ~in_move_region):
                m.d.sync += invalid.eq(1)
        with m.If(self.clear):
            m.d.sync += [remaining_words.eq(0), invalid.eq(0)]
        m.d.comb += self.well_formed.eq(~invalid & (remaining_words == 0))
        return m
