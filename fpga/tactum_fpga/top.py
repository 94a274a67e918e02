"""The top level for a board: the core with its clock, reset and I/O buffers."""

from amaranth import ClockDomain, Elaboratable, Module, Signal
from amaranth.build import Attrs, Clock, Pins, Platform, Resource
from amaranth.lib import cdc, io

from tactum.wire.boards import MAX_SPI_HZ
from tactum.wire.pinout import AXIS_SIGNALS, SWITCH, SWITCH_CHAIN, Pinout, Wire
from tactum_fpga.core import Core
from tactum_fpga.families import FAMILIES

RESET_S = 20e-6  # an iCE40's block RAM reads as zero for its first few microseconds


class Top(Elaboratable):
    """The core for `pinout`, with the board's PLL and a buffer on each assigned pin.

    Inputs have pull-ups, and MISO is high-impedance while `cs_n` is high.
    """

    def __init__(self, pinout: Pinout) -> None:
        """Look up the core spec, the FPGA family and each wire's package pin from `pinout`."""
        self._spec, self._family = pinout.spec, FAMILIES[pinout.board.family]
        self._sites = {wire: pinout.board.pins[pin] for wire, pin in pinout.pins.items()}
        self._pulled_up = pinout.board.pulled_up

    def elaborate(self, platform: Platform) -> Module:
        """Build the core, its clock and reset, and the I/O buffers, adding pins to `platform`."""
        m = Module()
        m.submodules.core = core = Core(self._spec, spram=self._family.has_spram)
        self._add_clock(m, platform)

        def add_buffer(name: str, site: str, direction: str) -> io.Buffer:
            """Declare the platform resource `name` at `site`, and add and return its buffer."""
            # With a pull-up, a disconnected wire deselects SPI, or opens the stop loop or a switch.
            pull = self._family.pull_up if direction == "i" else {}
            parts = [Pins(site), Attrs(**self._family.pin_attributes, **pull)]
            parts += [Clock(MAX_SPI_HZ)] if name == "sck" else []
            platform.add_resources([Resource(name, 0, *parts)])
            m.submodules[name] = buffer = io.Buffer(direction, platform.request(name, dir="-"))
            return buffer

        def add_pin(signal: str, direction: str, port: int | None = None) -> io.Buffer:
            """Add and return the buffer for `signal` of `port`, on its pin in the pinout."""
            wire = Wire(signal, port)
            return add_buffer(str(wire), self._sites[wire], direction)

        for ball in self._pulled_up:
            add_buffer(f"pulled_up_{ball}", ball, "i")
        for name in ("sck", "cs_n", "mosi", "stop_loop"):
            m.d.comb += getattr(core, name).eq(add_pin(name, "i").i)
        miso = add_pin("miso", "o")
        m.d.comb += [miso.o.eq(core.miso), miso.oe.eq(~core.cs_n)]
        m.d.comb += [
            add_pin("enable", "o").o.eq(core.enable),
            add_pin("enable_n", "o").o.eq(~core.enable),
        ]

        chain = add_pin(SWITCH_CHAIN, "i") if Wire(SWITCH_CHAIN) in self._sites else None
        for axis in sorted({wire.port for wire in self._sites if wire.port is not None}):
            switch = add_pin(SWITCH, "i", axis) if Wire(SWITCH, axis) in self._sites else chain
            assert switch is not None
            m.d.comb += core.switch[axis].eq(switch.i)
            for name in AXIS_SIGNALS:
                signal = getattr(core, name)[axis]
                if name.startswith("motor"):
                    m.d.comb += add_pin(name, "o", axis).o.eq(signal)
                else:
                    m.d.comb += signal.eq(add_pin(name, "i", axis).i)
        return m

    def _add_clock(self, m: Module, platform: Platform) -> None:
        """Create the `sync` domain from the PLL, in reset until at least RESET_S after lock.

        Loss of lock asserts the reset immediately, even if the clock has stopped.
        """
        m.domains.sync = sync = ClockDomain()
        m.domains.start_up = start_up = ClockDomain(async_reset=True, local=True)
        locked = Signal()
        self._family.add_pll(m, platform, self._spec.clock_hz, sync.clk, locked)
        platform.add_clock_constraint(sync.clk, self._spec.clock_hz)
        m.d.comb += start_up.clk.eq(sync.clk)
        m.submodules.lock = cdc.ResetSynchronizer(~locked, domain="start_up")
        timer = Signal(round(RESET_S * self._spec.clock_hz).bit_length() + 1)
        with m.If(~timer[-1]):
            m.d.start_up += timer.eq(timer + 1)
        m.d.comb += sync.rst.eq(~timer[-1])
