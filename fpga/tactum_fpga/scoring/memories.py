"""The memories for the library, the feature vector and the scores."""

from amaranth import Cat, ClockSignal, Const, Instance, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from tactum.wire import scores as wire
from tactum.wire.boards import MAX_FEATURES
from tactum_fpga.scoring.pipeline import add_register

ADDRESS_BITS = 16
WORD_BITS = 32
BEAT_BITS = WORD_BITS * wire.WORDS_PER_BEAT
TERMS = data.ArrayLayout(signed(wire.CODE_BITS), wire.TERMS_PER_BEAT)
TERM_GROUPS = 16  # nine hold terms; the last is never written

BLOCK_RAM_BITS = 16
BLOCK_RAM_ADDRESS_BITS = 11
SPRAM_BITS = 16
SPRAM_ADDRESS_BITS = 14
SPRAM_LIBRARY_WORDS = wire.WORDS_PER_BEAT << SPRAM_ADDRESS_BITS


class LibraryMemory(wiring.Component):
    """The library's memory, written one word at a time and read one beat per lane per cycle.

    With `spram` it has only one port, and so one lane.

    Ports:
        write, word_address, word: Write a 32-bit word. Writes beyond the memory are ignored.
        beat_addresses, beats: A 64-bit read port for each lane, with a latency of one cycle.
            `beats` are undefined in the cycle after a write, which uses the first port.
    """

    def __init__(self, words: int, spram: bool, lanes: int) -> None:
        """Declare a write port and `lanes` read ports for a memory of `words` 32-bit words."""
        self._beat_count = words // wire.WORDS_PER_BEAT
        self._spram = spram
        super().__init__(
            {
                "write": In(1),
                "word_address": In(ADDRESS_BITS),
                "word": In(WORD_BITS),
                "beat_addresses": In(wire.LAST_BEAT.width).array(lanes),
                "beats": Out(BEAT_BITS).array(lanes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build the write decoder and either four SPRAM blocks or two inferred 32-bit memories."""
        m = Module()
        address = Signal(wire.LAST_BEAT.width)
        write_half = Signal(wire.WORDS_PER_BEAT)
        m.d.comb += address.eq(Mux(self.write, self.word_address[1:], self.beat_addresses[0]))
        with m.If(self.write & (self.word_address[1:] < self._beat_count)):
            m.d.comb += write_half.eq(Cat(~self.word_address[0], self.word_address[0]))
        both_halves = self.word.replicate(wire.WORDS_PER_BEAT)

        if self._spram:
            for block in range(BEAT_BITS // SPRAM_BITS):
                m.submodules[f"spram_{block}"] = Instance(
                    "SB_SPRAM256KA",
                    i_CLOCK=ClockSignal(),
                    i_ADDRESS=address[:SPRAM_ADDRESS_BITS],
                    i_DATAIN=both_halves.word_select(block, SPRAM_BITS),
                    i_WREN=write_half[block * SPRAM_BITS // WORD_BITS],
                    i_MASKWREN=Const(0b1111, 4),
                    i_CHIPSELECT=1,
                    i_STANDBY=0,
                    i_SLEEP=0,
                    i_POWEROFF=1,  # active low
                    o_DATAOUT=self.beats[0].word_select(block, SPRAM_BITS),
                )
            return m

        for half in range(wire.WORDS_PER_BEAT):
            m.submodules[f"half_{half}"] = memory = Memory(
                shape=WORD_BITS, depth=self._beat_count, init=[]
            )
            writer = memory.write_port()
            m.d.comb += [
                writer.addr.eq(address),
                writer.data.eq(self.word),
                writer.en.eq(write_half[half]),
            ]
            for source, beat in zip([address, *self.beat_addresses[1:]], self.beats, strict=True):
                # With the register outside the port, Yosys can prove that no read collides with a
                # write. Otherwise it duplicates the memory for each lane.
                reader = memory.read_port(domain="comb")
                with m.If(~self.write & (source < self._beat_count)):
                    word = add_register(m, reader.data, f"word_{half}")
                m.d.comb += [reader.addr.eq(source), beat.word_select(half, WORD_BITS).eq(word)]
        return m


class BlockMemory(wiring.Component):
    """A RAM of up to 256 words, with one write port and one read port of one cycle's latency.

    Reading a word while it is written gives an undefined value. Amaranth cannot express that, and
    on an iCE40 Yosys spends three cells per bit to define it, so `ice40` instantiates the block RAM
    directly. Word 0 is initially `first_word`, and the others zero.
    """

    def __init__(self, width: int, depth: int, ice40: bool, first_word: int = 0) -> None:
        """Declare the ports for `depth` words of `width` bits, and wrap `first_word` to `width`.

        With `ice40`, `width` must be a multiple of BLOCK_RAM_BITS.
        """
        self._width, self._depth, self._ice40 = width, depth, ice40
        self._first_word = first_word % (1 << width)
        super().__init__(
            {
                "write": In(1),
                "write_address": In(range(depth)),
                "write_data": In(width),
                "read_address": In(range(depth)),
                "read_data": Out(width),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build one SB_RAM40_4K per 16 bits of width with `ice40`, or else an inferred memory."""
        m = Module()
        if self._ice40:
            for block in range(self._width // BLOCK_RAM_BITS):
                m.submodules[f"block_{block}"] = Instance(
                    "SB_RAM40_4K",
                    p_INIT_0=Const(self._first_word >> block * BLOCK_RAM_BITS & 0xFFFF, 256),
                    i_WCLK=ClockSignal(),
                    i_WCLKE=self.write,
                    i_WE=1,
                    i_WADDR=self.write_address | Const(0, BLOCK_RAM_ADDRESS_BITS),
                    i_WDATA=self.write_data.word_select(block, BLOCK_RAM_BITS),
                    i_MASK=Const(0, BLOCK_RAM_BITS),
                    i_RCLK=ClockSignal(),
                    i_RCLKE=1,
                    i_RE=1,
                    i_RADDR=self.read_address | Const(0, BLOCK_RAM_ADDRESS_BITS),
                    o_RDATA=self.read_data.word_select(block, BLOCK_RAM_BITS),
                )
            return m

        m.submodules.memory = memory = Memory(
            shape=self._width, depth=self._depth, init=[self._first_word]
        )
        writer, reader = memory.write_port(), memory.read_port()
        m.d.comb += [
            writer.en.eq(self.write),
            writer.addr.eq(self.write_address),
            writer.data.eq(self.write_data),
            reader.addr.eq(self.read_address),
            self.read_data.eq(reader.data),
        ]
        return m


class TermMemory(wiring.Component):
    """The constant term and the feature codes, as signed 16-bit values.

    Ports:
        write, word_address, word: Write two codes. Writes beyond MAX_FEATURES are ignored.
        group, terms: The index of four consecutive terms and, one cycle later, their values.
        first_row: Zeroes the two terms that would multiply a Gaussian's header.

    Those zeros and the constant are initial contents that no write reaches, so they cost no logic.
    """

    def __init__(self, ice40: bool) -> None:
        """Declare the ports; `ice40` selects iCE40 block RAM primitives over inferred memories."""
        self._ice40 = ice40
        super().__init__(
            {
                "write": In(1),
                "word_address": In(ADDRESS_BITS),
                "word": In(WORD_BITS),
                "group": In(range(TERM_GROUPS)),
                "first_row": In(1),
                "terms": Out(TERMS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build four memory banks, so that four consecutive dot product terms are read per cycle.

        Term 0 is the bias's constant, and the rest are the 16-bit quantized features. Each written
        feature is routed to the bank of its term index modulo four.
        """
        m = Module()
        word_count = MAX_FEATURES // wire.CODES_PER_WORD
        word_address = Signal(range(word_count))
        m.d.comb += word_address.eq(self.word_address)
        write = self.write & (self.word_address[len(word_address) :] == 0)

        for slot in range(wire.TERMS_PER_BEAT):
            m.submodules[f"slot_{slot}"] = memory = BlockMemory(
                wire.CODE_BITS, TERM_GROUPS, self._ice40, wire.CONSTANT_TERM if slot == 0 else 0
            )
            # The constant term shifts every feature up one slot, so every fourth feature is in slot
            # 0 of the next group.
            word_parity, half = divmod((slot - 1) % wire.TERMS_PER_BEAT, wire.CODES_PER_WORD)
            reads_zero = self.first_row if slot >= wire.FIRST_ROW_TERMS else 0
            m.d.comb += [
                memory.write_address.eq(word_address[1:] + (slot == 0)),
                memory.write_data.eq(self.word.word_select(half, wire.CODE_BITS)),
                memory.write.eq(write & (word_address[0] == word_parity)),
                memory.read_address.eq(Mux(reads_zero, TERM_GROUPS - 1, self.group)),
                self.terms[slot].eq(memory.read_data),
            ]
        return m
