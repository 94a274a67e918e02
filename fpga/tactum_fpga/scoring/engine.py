"""The likelihood engine's top level, which verifies the library and scores samples."""

from amaranth import Cat, Module, ResetInserter, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire import scores as wire
from tactum.wire.boards import MAX_FEATURES, MAX_STATES
from tactum_fpga.scoring import lane, log_sum
from tactum_fpga.scoring.address_generator import AddressGenerator
from tactum_fpga.scoring.checksum import Checksum
from tactum_fpga.scoring.memories import (
    ADDRESS_BITS,
    BEAT_BITS,
    SPRAM_LIBRARY_WORDS,
    WORD_BITS,
    BlockMemory,
    LibraryMemory,
    TermMemory,
)
from tactum_fpga.scoring.pipeline import add_delay_line, add_register

BYTES_PER_BEAT = BEAT_BITS // 8


def count_drain_cycles(lanes: int) -> int:
    """Return the latency in clock cycles from the last library read address to the last score.

    `lanes` is the number of parallel scoring pipelines, whose results are accumulated in turn.
    """
    return 1 + lane.LATENCY + (lanes - 1) * wire.LANE_SLOT_CYCLES + log_sum.LATENCY


class LikelihoodEngine(wiring.Component):
    """Score a feature vector against every state of a library, bit for bit as the CPU scorer does.

    `spram` builds every memory from iCE40 UltraPlus primitives; otherwise they are inferred.
    `tactum.wire.scores` defines the number formats.

    Ports:
        address, data: A word address and a word, for the strobes below.
        write_library, write_feature, write_shape: Write `data`, at one word per cycle. Addresses
            beyond a memory are ignored. Writing the library or the shape clears `library_valid` and
            aborts any job.
        verify: Reads the library back, and sets `library_valid` if its checksum equals `data`.
        start: Starts or restarts scoring. Ignored during verification.
        busy: High from the cycle after `start` or `verify`, for `count_drain_cycles` plus either
            the shape's `count_read_cycles` (scoring) or eight cycles per beat (verification). The
            duration depends only on the shape, never on the memory's contents.
        feature_words, state_count: Words per sample and number of states, from the shape.
        score_address, score: A state's index and, one cycle later, its signed score in 1/1024 nat.
            Valid while `busy` is low.
    """

    def __init__(self, library_words: int, spram: bool, lanes: int = 1) -> None:
        """Validate the library size and lane count, and declare the ports.

        Args:
            library_words: The library memory's capacity, in 32-bit words.
            spram: Whether to build the memories from iCE40 UltraPlus primitives.
            lanes: The number of Gaussians evaluated in parallel.

        Raises:
            ValueError: `library_words` is odd, not positive or above the memory's limit, or `lanes`
                is not from 1 to MAX_LANES (exactly 1 with `spram`).
        """
        limit = SPRAM_LIBRARY_WORDS if spram else wire.MAX_LIBRARY_WORDS
        if not 0 < library_words <= limit or library_words % wire.WORDS_PER_BEAT:
            raise ValueError(
                f"library_words must be even and from 2 to {limit}, got {library_words}"
            )
        max_lanes = 1 if spram else wire.MAX_LANES
        if not 1 <= lanes <= max_lanes:
            raise ValueError(f"lanes must be from 1 to {max_lanes} with this memory, got {lanes}")
        self._library_words, self._spram, self._lanes = library_words, spram, lanes
        super().__init__(
            {
                "address": In(ADDRESS_BITS),
                "data": In(WORD_BITS),
                "write_library": In(1),
                "write_feature": In(1),
                "write_shape": In(1),
                "verify": In(1),
                "start": In(1),
                "busy": Out(1),
                "library_valid": Out(1),
                "feature_words": Out(range(MAX_FEATURES // wire.CODES_PER_WORD + 1)),
                "state_count": Out(range(MAX_STATES + 1)),
                "score_address": In(range(MAX_STATES)),
                "score": Out(signed(wire.SCORE_BITS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build the memories, the checksum, the scoring datapath and the job sequencer."""
        m = Module()
        m.submodules.library = library = LibraryMemory(
            self._library_words, self._spram, self._lanes
        )
        m.submodules.generator = generator = AddressGenerator(self._lanes)
        m.submodules.terms = terms = TermMemory(ice40=self._spram)
        m.submodules.checksum = checksum = Checksum()
        for memory, write in ((library, self.write_library), (terms, self.write_feature)):
            m.d.comb += [
                memory.write.eq(write),
                memory.word_address.eq(self.address),
                memory.word.eq(self.data),
            ]

        shape = Signal(WORD_BITS)
        with m.If(self.write_shape):
            for field in (wire.LAST_BEAT, wire.LAST_ROW, wire.LAST_STATE):
                m.d.sync += shape[field.bits].eq(self.data[field.bits])
        m.d.comb += [
            self.feature_words.eq(shape[wire.LAST_ROW.bits][1:] + 1),
            self.state_count.eq(shape[wire.LAST_STATE.bits] + 1),
        ]

        # Verification and scoring both read every beat, then wait for the pipeline to drain.
        reading, verifying = Signal(), Signal()
        job_starts = self.verify | self.start & ~verifying
        byte = Signal(range(BYTES_PER_BEAT))
        drained_cycles = Signal(range(count_drain_cycles(self._lanes)))
        m.d.comb += [
            generator.last_beat.eq(shape[wire.LAST_BEAT.bits]),
            generator.last_row.eq(shape[wire.LAST_ROW.bits]),
            generator.restart.eq(job_starts),
            generator.advance.eq(reading & (~verifying | byte.all())),
            generator.sequential.eq(verifying),
            Cat(library.beat_addresses).eq(Cat(generator.addresses)),
        ]
        with m.If(reading):
            m.d.sync += [byte.eq(byte + 1), reading.eq(~generator.at_end)]
        with m.Elif(self.busy):
            m.d.sync += drained_cycles.eq(drained_cycles + 1)
            with m.If(drained_cycles == count_drain_cycles(self._lanes) - 1):
                m.d.sync += [self.busy.eq(0), verifying.eq(0)]
                with m.If(verifying):
                    m.d.sync += self.library_valid.eq(checksum.seed == shape)

        with m.If(job_starts):
            m.d.sync += [self.busy.eq(1), reading.eq(1), verifying.eq(self.verify)]
            m.d.sync += [byte.eq(0), drained_cycles.eq(0)]
        with m.If(self.verify):
            m.d.sync += self.library_valid.eq(0)
        with m.If(self.write_library | self.write_shape):
            m.d.sync += [self.library_valid.eq(0), self.busy.eq(0), reading.eq(0), verifying.eq(0)]

        # A byte follows its address by two cycles. A new `verify` drops the bytes in flight.
        byte_read = library.beats[0].word_select(add_register(m, byte, "byte_select"), 8)
        byte_is_read, byte_is_valid = Signal(), Signal()
        m.d.sync += [
            byte_is_read.eq(reading & ~self.verify),
            byte_is_valid.eq(byte_is_read & ~self.verify),
        ]
        m.d.comb += [
            checksum.start.eq(self.verify),
            checksum.checksum.eq(self.data),
            checksum.valid.eq(byte_is_valid),
            checksum.byte.eq(add_register(m, byte_read, "byte_read")),
        ]

        # The reset keeps an aborted job, or a verification, from writing the scores.
        flush = Signal()
        m.d.comb += flush.eq(job_starts | ~self.busy)
        m.submodules.scoring = ResetInserter(flush)(
            self._build_datapath(library, terms, generator, generator.advancing & ~verifying)
        )
        return m

    def _build_datapath(
        self,
        library: LibraryMemory,
        terms: TermMemory,
        generator: AddressGenerator,
        beat_valid: Value,
    ) -> Module:
        """Return a module that computes and stores each state's Gaussian mixture log-likelihood.

        Parallel pipelines evaluate the Gaussians in `library` at the features in `terms`, and a
        log-sum-exp combines their results. `beat_valid` is high when `generator` addresses a beat,
        one 64-bit word of the library, to score.
        """
        m = Module()
        m.submodules.log_sum = accumulator = log_sum.LogSum(overlap=self._lanes > 1)
        m.submodules.scores = scores = BlockMemory(wire.SCORE_BITS, MAX_STATES, ice40=self._spram)

        for index, beat in enumerate(library.beats):
            m.submodules[f"lane_{index}"] = lane_unit = lane.Lane()
            m.d.comb += [lane_unit.beat.eq(beat), lane_unit.terms.eq(terms.terms)]
            # Registered, to align with the memories' read data.
            in_library = generator.within_library[index]
            m.d.sync += [
                lane_unit.starts_gaussian.eq(beat_valid & generator.first_row),
                lane_unit.ends_row.eq(beat_valid & generator.ends_row),
                lane_unit.ends_gaussian.eq(beat_valid & generator.ends_gaussian & in_library),
            ]

            # Time slots are in the library's order, because the log-sum's rounding depends on it.
            result = Cat(lane_unit.cost, lane_unit.ends_state)
            in_slot = add_delay_line(
                m, lane_unit.done, index * wire.LANE_SLOT_CYCLES, f"slot_{index}"
            )[-1]
            if index:
                with m.If(lane_unit.done):
                    result = add_register(m, result, f"waiting_{index}")
            with m.If(in_slot if index else 1):
                m.d.comb += accumulator.valid.eq(in_slot)
                m.d.comb += Cat(accumulator.cost, accumulator.ends_state).eq(result)

        with m.If(accumulator.done):
            m.d.sync += scores.write_address.eq(scores.write_address + 1)
        m.d.comb += [
            terms.group.eq(generator.group),
            terms.first_row.eq(generator.first_row),
            scores.write.eq(accumulator.done),
            scores.write_data.eq(accumulator.score),
            scores.read_address.eq(self.score_address),
            self.score.eq(scores.read_data),
        ]
        return m
