"""The SPI target. SCK clocks it, so its maximum rate does not depend on the core's clock."""

from amaranth import Cat, ClockDomain, Const, Module, Mux, Signal, Value
from amaranth.lib import cdc, memory, wiring
from amaranth.lib.wiring import In, Out

from tactum.wire.fields import WORD_BITS, WORD_MASK
from tactum.wire.frames import (
    CRC_POLYNOMIAL,
    CRC_RESIDUE,
    KIND,
    LENGTH,
    MARKER_BUSY,
    MARKER_READY,
)

BUFFER_WORDS = LENGTH.max_value + 1

# The core's interface to the buffers. While `pending` is high, the request buffer holds a complete
# frame with a valid CRC, and the core owns both buffers until it pulses `release`.
MAILBOX_SIGNATURE = wiring.Signature(
    {
        "pending": In(1),
        "release": Out(1),
        "request_address": Out(range(BUFFER_WORDS)),
        "request_word": In(WORD_BITS),  # one cycle after its address
        "reply_address": Out(range(BUFFER_WORDS)),
        "reply_word": Out(WORD_BITS),
        "reply_write": Out(1),
    }
)


def _update_crc(crc: Value, bit: Value) -> Value:
    """Return the CRC-32/BZIP2 shift register `crc` after shifting in one data bit."""
    return Cat(0, crc[:-1]) ^ Mux(crc[-1] ^ bit, CRC_POLYNOMIAL, 0)


class _FrameState:
    """The registers that track one direction's frame: its length, current section and CRC."""

    def __init__(self, name: str) -> None:
        """Create the signals, prefixed with `name`; `in_body` starts high and `crc` all ones."""
        self.length = Signal(LENGTH.width, name=f"{name}_length")
        self.in_body = Signal(init=1, name=f"{name}_in_body")
        self.in_crc = Signal(name=f"{name}_in_crc")
        self.crc = Signal(WORD_BITS, init=WORD_MASK, name=f"{name}_crc")


class SpiTarget(wiring.Component):
    """An SPI mode 0 target. Each transfer can deliver one request, and returns the last reply.

    A request is buffered, and passed to the core only if its CRC is valid. From then until the core
    releases the buffers, transfers read the busy marker and their data is ignored.

    Ports:
        sck, cs_n, mosi, miso: The SPI pins, asynchronous to `sync`. MOSI is sampled on the rising
            edge of SCK, and MISO changes on the falling edge.
        mailbox: The buffers, in `sync`. `pending` rises about three cycles after `cs_n` does.
    """

    def __init__(self) -> None:
        """Declare the ports, and the handshake, bit and word index, and frame registers."""
        super().__init__(
            {
                "sck": In(1),
                "cs_n": In(1),
                "mosi": In(1),
                "miso": Out(1),
                "mailbox": In(MAILBOX_SIGNATURE),
            }
        )
        # The handshake: each toggle has a two-stage synchronizer in the other clock domain. The
        # toggles differ while a request is pending, so no reset may change them.
        self.request_toggle, self.request_sync = Signal(reset_less=True), Signal(2, reset_less=True)
        self.release_toggle, self.release_sync = Signal(reset_less=True), Signal(2, reset_less=True)
        self.buffers_free = Signal()  # sampled at the start of each transfer
        self.bit_index, self.word_index = Signal(range(WORD_BITS)), Signal(range(2 * BUFFER_WORDS))
        self.request_frame, self.reply_frame = _FrameState("request"), _FrameState("reply")
        self.store_enable = Signal()

    def elaborate(self, platform: object) -> Module:
        """Build the two SCK domains, the receiver, the transmitter and the handshake to `sync`."""
        m = Module()
        m.domains.rise = rise = ClockDomain(async_reset=True, local=True)
        m.domains.fall = fall = ClockDomain(clk_edge="neg", async_reset=True, local=True)
        for domain in (rise, fall):
            m.d.comb += [domain.clk.eq(self.sck), domain.rst.eq(self.cs_n)]

        # The word index saturates at its maximum, which is past the end of any frame.
        word_ends = self.bit_index.all()
        m.d.rise += self.bit_index.eq(self.bit_index + 1)
        with m.If(word_ends & ~self.word_index.all()):
            m.d.rise += self.word_index.eq(self.word_index + 1)

        m.d.rise += self.release_sync.eq(Cat(self.release_toggle, self.release_sync))
        with m.If((self.word_index == 0) & (self.bit_index == 2)):
            m.d.rise += self.buffers_free.eq(self.release_sync[-1] == self.request_toggle)

        self._receive_request(m, self.buffers_free)
        self._send_reply(m, self.buffers_free)

        # Also wait for the end of the transfer, which may still be reading the previous reply.
        requested, deselected = self.request_sync[-1], Signal()
        m.d.sync += self.request_sync.eq(Cat(self.request_toggle, self.request_sync))
        m.submodules.deselected = cdc.FFSynchronizer(self.cs_n, deselected)
        with m.If((requested != self.release_toggle) & deselected):
            m.d.sync += self.mailbox.pending.eq(1)
        with m.If(self.mailbox.release):
            m.d.sync += [self.release_toggle.eq(requested), self.mailbox.pending.eq(0)]
        return m

    def _track_frame(
        self, m: Module, line: Value, frame: _FrameState
    ) -> tuple[Signal, Signal, Signal]:
        """Capture the frame's length from the serial `line`, and track which section is passing.

        Return `frame`'s `in_body` (header or payload), `in_crc` and `crc` registers.
        """
        length, in_body, in_crc = frame.length, frame.in_body, frame.in_crc
        first_length_bit = WORD_BITS - LENGTH.bits.stop
        with m.If(
            (self.word_index == 0)
            & (self.bit_index >= first_length_bit)
            & (self.bit_index < first_length_bit + LENGTH.width)
        ):
            m.d.rise += length.eq(Cat(line, length))
        with m.If(self.bit_index.all()):
            is_last_word = self.word_index == length
            m.d.rise += [in_body.eq(in_body & ~is_last_word), in_crc.eq(in_body & is_last_word)]
        return in_body, in_crc, frame.crc

    def _receive_request(self, m: Module, buffers_free: Signal) -> None:
        """Add the request buffer, fill it from MOSI, and toggle the handshake after a valid CRC."""
        m.submodules.request_buffer = buffer = memory.Memory(shape=32, depth=BUFFER_WORDS, init=[])
        write, read = buffer.write_port(domain="rise"), buffer.read_port()
        in_body, in_crc, crc = self._track_frame(m, self.mosi, self.request_frame)
        shifter = Signal(WORD_BITS - 1, reset_less=True)
        m.d.rise += [shifter.eq(Cat(self.mosi, shifter)), crc.eq(_update_crc(crc, self.mosi))]
        m.d.comb += [
            write.addr.eq(self.word_index),
            write.data.eq(Cat(self.mosi, shifter)),
            self.store_enable.eq(buffers_free & in_body & self.bit_index.all()),
            write.en.eq(self.store_enable),
            read.addr.eq(self.mailbox.request_address),
            self.mailbox.request_word.eq(read.data),
        ]
        crc_matches = _update_crc(crc, self.mosi) == CRC_RESIDUE
        with m.If(buffers_free & in_crc & self.bit_index.all() & crc_matches):
            m.d.rise += self.request_toggle.eq(~self.request_toggle)

    def _send_reply(self, m: Module, buffers_free: Signal) -> None:
        """Add the reply buffer, and send the marker on MISO, then the reply and CRC if not busy."""
        m.submodules.reply_buffer = buffer = memory.Memory(shape=32, depth=BUFFER_WORDS, init=[])
        write, read = buffer.write_port(), buffer.read_port(domain="rise")
        m.d.comb += [
            write.addr.eq(self.mailbox.reply_address),
            write.data.eq(self.mailbox.reply_word),
            write.en.eq(self.mailbox.reply_write),
            read.addr.eq(self.word_index + self.bit_index.all()),
        ]

        # After a rising edge, `bit_index` selects the bit to send on the next falling edge.
        next_bit = Signal()
        in_body, in_crc, crc = self._track_frame(m, self.miso, self.reply_frame)
        m.d.rise += crc.eq(_update_crc(crc, Mux(in_body, self.miso, crc[-1])))
        marker = Mux(buffers_free, Const(MARKER_READY, KIND.width), Const(MARKER_BUSY, KIND.width))
        with m.If((self.word_index == 0) & (self.bit_index < KIND.width)):
            m.d.comb += next_bit.eq(marker.bit_select(~self.bit_index[:3], 1))
        with m.Elif(buffers_free & in_body):
            m.d.comb += next_bit.eq(read.data.bit_select(~self.bit_index, 1))
        with m.Elif(buffers_free & in_crc):
            m.d.comb += next_bit.eq(~crc[-1])
        m.d.fall += self.miso.eq(next_bit)
