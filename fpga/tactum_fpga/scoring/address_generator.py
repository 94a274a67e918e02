"""Generation of each lane's library address, and of that beat's position in its Gaussian."""

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire import scores as wire
from tactum.wire.boards import MAX_FEATURES
from tactum_fpga.scoring.memories import TERM_GROUPS

ROW_COUNTS = range(1, MAX_FEATURES + 1)


class AddressGenerator(wiring.Component):
    """Step the lanes in lockstep through consecutive Gaussians, at one beat per cycle.

    Every output describes the beats at `addresses` in the same cycle.

    Ports:
        last_beat, last_row: The fields of the shape word.
        restart: Returns to the start of the library on the next cycle.
        advance: Moves to the next beat, except during a pause for the log-sum.
        sequential: Lane 0 reads every beat with no pauses, and the other lanes are ignored.
        addresses: Each lane's beat address.
        advancing: `advance` is high and there is no pause.
        at_end: This step reads `last_beat`.
        within_library: One bit per lane, valid on a Gaussian's last beat: the Gaussian exists.
        group: Index of the four terms that the beat multiplies.
        first_row, ends_row, ends_gaussian: The beat's position in its Gaussian.
    """

    def __init__(self, lanes: int) -> None:
        """Declare the ports, with a read address and a `within_library` bit per scoring pipeline.

        `lanes` is the number of those pipelines, which read consecutive Gaussians in parallel.
        """
        self._lanes = lanes
        super().__init__(
            {
                "last_beat": In(wire.LAST_BEAT.width),
                "last_row": In(wire.LAST_ROW.width),
                "restart": In(1),
                "advance": In(1),
                "sequential": In(1),
                "addresses": Out(wire.LAST_BEAT.width).array(lanes),
                "advancing": Out(1),
                "at_end": Out(1),
                "within_library": Out(lanes),
                "group": Out(range(TERM_GROUPS)),
                "first_row": Out(1),
                "ends_row": Out(1),
                "ends_gaussian": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build the counters that step through the stored Gaussians, one 64-bit word per cycle.

        They count each parallel pipeline's address, the matrix row, and the group of four
        coefficients in that row. Several pipelines also get a timer that stalls them for their
        shared accumulator.
        """
        m = Module()
        lanes, row = self._lanes, Signal(range(MAX_FEATURES))
        is_last = Cat(address == self.last_beat for address in self.addresses)
        m.d.comb += [
            self.first_row.eq(row == 0),
            self.ends_row.eq(self.group == (row + wire.FIRST_ROW_TERMS - 1)[2:]),
            self.ends_gaussian.eq(self.ends_row & (row == self.last_row)),
            self.at_end.eq(self.advancing & Mux(self.sequential, is_last[0], is_last.any())),
            self.within_library.eq(Cat(~is_last[:lane].any() for lane in range(lanes))),
        ]
        paused, gaussian_beats = self._add_pause_timer(m) if lanes > 1 else (Const(0), Const(0))
        m.d.comb += self.advancing.eq(self.advance & ~paused)

        with m.If(self.advancing):
            # Each lane skips the Gaussians that the other lanes have just read.
            skips = self.ends_gaussian & ~self.sequential
            for address in self.addresses:
                skip_address = address + 1 + (lanes - 1) * gaussian_beats
                m.d.sync += address.eq(Mux(skips, skip_address, address + 1))
            m.d.sync += self.group.eq(self.group + 1)
            with m.If(self.ends_row):
                m.d.sync += [self.group.eq(0), row.eq(Mux(self.ends_gaussian, 0, row + 1))]
        with m.If(self.restart):
            m.d.sync += [self.group.eq(0), row.eq(0)]
            for lane, address in enumerate(self.addresses):
                m.d.sync += address.eq(lane * self._get_gaussian_beats())
        return m

    def _get_gaussian_beats(self) -> Value:
        """Return how many beats (64-bit words) hold a Gaussian of `last_row` + 1 matrix rows."""
        return Array(wire.count_beats_in_rows(rows) for rows in ROW_COUNTS)[self.last_row]

    def _add_pause_timer(self, m: Module) -> tuple[Value, Value]:
        """Add a timer that stalls the parallel scoring pipelines for their shared log-sum-exp unit.

        The stall follows each Gaussian that takes fewer cycles to read than that unit needs to
        accept every pipeline's result. Return the stall bit, and the registered number of beats
        (64-bit memory words) in one Gaussian.
        """
        beats = Signal(range(wire.count_gaussian_beats(MAX_FEATURES) + 1))
        m.d.sync += beats.eq(self._get_gaussian_beats())
        pauses = [(1 << wire.count_pause_cycles(rows, self._lanes)) - 1 for rows in ROW_COUNTS]
        pause = Signal(range(max(pauses) + 1))  # one set bit for each remaining cycle
        m.d.sync += pause.eq(pause >> 1)
        with m.If(self.advancing & self.ends_gaussian & ~self.sequential):
            m.d.sync += pause.eq(Array(pauses)[self.last_row])
        with m.If(self.restart):
            m.d.sync += pause.eq(0)
        return pause[0], beats
