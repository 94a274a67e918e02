"""The core's safety properties, as designs for SymbiYosys.

    python properties.py NAME FILE [--bmc]

writes the design of the function NAME as RTLIL. Each property is proved by induction, so it holds
for all time. Lemmas are assertions that only strengthen the induction. `--bmc` is for a bounded
search for a counterexample after a guard is removed: it drops the lemmas and constrains the inputs,
so that the search is fast.
"""

import sys
from dataclasses import replace
from pathlib import Path

from amaranth import (
    Cat,
    ClockDomain,
    DomainRenamer,
    Instance,
    Module,
    Mux,
    ResetSignal,
    Signal,
    Value,
)
from amaranth.back import rtlil
from amaranth.hdl import Assert, Assume
from amaranth.lib import wiring
from amaranth.lib.crc.catalog import CRC32_BZIP2

from tactum.wire.boards import BOARDS
from tactum.wire.faults import Fault
from tactum_fpga.core import Core
from tactum_fpga.link.executor import Executor
from tactum_fpga.link.spi import SpiTarget

SPEC = BOARDS["icebreaker"]
STOP_CYCLES = 184  # from the loop opening to inactive outputs: 5.1 microseconds at 36 MHz


def drive_with_anyseq(m, signals):
    """Let the solver choose any value for each of `signals` on every step."""
    for signal in map(Value.cast, signals):
        m.submodules += Instance("$anyseq", p_WIDTH=len(signal), o_Y=signal)


def list_ports(component, flow):
    members = component.signature.flatten(component)
    return [value for _, member, value in members if member.flow is flow]


class UnconstrainedStub(wiring.Component):
    """A stub with the ports of `block`, whose outputs can take any value."""

    def __init__(self, block):
        block._MustUse__silence = True
        super().__init__(block.signature)

    def elaborate(self, platform):
        m = Module()
        drive_with_anyseq(m, list_ports(self, wiring.Out))
        return m


def get_past(m, value):
    """Return `value` delayed by one `sync` cycle, and zero in the first."""
    past = Signal.like(value, reset_less=True, init=0)
    m.d.sync += past.eq(value)
    return past


def get_past_step(m, bit):
    """Return `bit` delayed by one solver step, for a proof with several clocks."""
    past, is_first = Signal(), Signal()
    m.submodules += Instance("$ff", p_WIDTH=1, i_D=bit, o_Q=past)
    m.submodules += Instance("$initstate", o_Y=is_first)
    return Mux(is_first, 0, past)


def add_core_with_stubs(m, spec):
    """Add a core whose link, engine and processor are unconstrained stubs.

    The supervisor, pin logic and output gate are real. Return the core, the supervisor's control
    port, and a bit that is high when any output is.
    """
    m.submodules.core = core = Core(spec)
    for name in ("spi", "executor", "engine", "processor"):
        setattr(core, name, UnconstrainedStub(getattr(core, name)))
    drive_with_anyseq(m, list_ports(core, wiring.In))
    return core, core.supervisor.control, Cat(core.enable, core.motor_a, core.motor_b).any()


def assert_outputs_need_arming(m, add_lemma, is_bmc):
    """Outputs are active only while armed, and arming needs ARM, configuration and no fault."""
    core, control, active = add_core_with_stubs(m, SPEC)
    core.tick_phase = Signal.like(core.tick_phase, init=SPEC.tick_cycles - 8)
    m.d.comb += Assert(~active | (get_past(m, control.armed) & ~ResetSignal()))
    arm_requested = get_past(m, control.arm & control.configured & ~control.faults.any())
    m.d.comb += Assert(~control.armed | get_past(m, control.armed) | arm_requested)


def assert_emergency_stop_disarms(m, add_lemma, is_bmc):
    """An open stop loop disarms the core and latches its fault within STOP_CYCLES."""
    spec, limit = (replace(SPEC, clock_hz=400_000), 6) if is_bmc else (SPEC, STOP_CYCLES)
    core, control, active = add_core_with_stubs(m, spec)
    core.tick_phase = Signal.like(core.tick_phase, init=SPEC.tick_cycles - 8)
    open_cycles = Signal(range(limit + 1))
    m.d.sync += open_cycles.eq(Mux(core.stop_loop, open_cycles + (open_cycles < limit), 0))
    with m.If(open_cycles == limit):
        m.d.comb += Assert(~active & ~control.armed & (control.faults & Fault.EMERGENCY_STOP).any())
    # Faults latch: only RESET, or a reset of the whole FPGA, clears one.
    cleared = get_past(m, control.reset_faults | ResetSignal())
    m.d.comb += Assert(cleared | ~(get_past(m, control.faults) & ~control.faults).any())

    stop = core.stop_filter
    add_lemma((open_cycles <= limit) & (stop.stable_cycles < limit - 4))
    add_lemma(stop.o | (stop.stable_cycles + 2 >= open_cycles))


def assert_watchdog_halts(m, add_lemma, is_bmc):
    """If not fed, the core stops running within (watchdog ticks + 1) * tick_cycles + 1 cycles."""
    core, control, _ = add_core_with_stubs(m, SPEC)
    supervisor, start = core.supervisor, SPEC.tick_cycles - 8
    core.tick_phase = Signal.like(core.tick_phase, init=start)
    cycles = Signal(16, init=start)
    m.d.sync += cycles.eq(Mux(core.tick_edge, 0, cycles + 1))
    m.d.comb += Assert(cycles < SPEC.tick_cycles)

    # The number of ticks for which the core has run since the watchdog was fed.
    unfed_ticks = Signal(17)
    m.d.sync += unfed_ticks.eq(
        Mux(control.feed_watchdog | ~control.running, 0, unfed_ticks + core.tick_edge)
    )
    with m.If(
        get_past(m, (unfed_ticks > supervisor.watchdog_ticks) & control.running & ~ResetSignal())
    ):
        m.d.comb += Assert(~control.running & (control.faults & Fault.WATCHDOG).any())

    add_lemma(control.armed | ~control.running)
    add_lemma(
        ~control.running | (unfed_ticks + supervisor.remaining_ticks <= supervisor.watchdog_ticks)
    )
    add_lemma(supervisor.remaining_ticks >= -1)
    add_lemma(~control.armed | (supervisor.remaining_ticks <= supervisor.watchdog_ticks))
    add_lemma((cycles == core.tick_phase) & (core.tick_edge == (cycles == SPEC.tick_cycles - 1)))


def assert_only_valid_frames_reach_core(m, add_lemma, is_bmc):
    """Only a complete frame with a valid CRC reaches the core, by Amaranth's own CRC.

    SCK, chip select and the core's clock are all unconstrained.
    """
    m.submodules.spi = spi = SpiTarget()
    drive_with_anyseq(m, list_ports(spi, wiring.In))
    m.d.comb += Assume(~spi.mailbox.release | spi.mailbox.pending)  # proved for the executor below
    m.domains.wire = wire = ClockDomain(async_reset=True)
    m.d.comb += [wire.clk.eq(spi.sck), wire.rst.eq(spi.cs_n)]

    # An independent receiver, written from the protocol page.
    crc = CRC32_BZIP2(data_width=1).create()
    m.submodules.crc = DomainRenamer("wire")(crc)
    m.d.comb += [crc.data.eq(spi.mosi), crc.valid.eq(1)]
    bits, length = Signal(14), Signal(8)
    m.d.wire += bits.eq(Mux(bits.all(), 511 * 32, bits + 1))
    with m.If((bits >= 8) & (bits < 16)):
        m.d.wire += length.eq(Cat(spi.mosi, length))
    with m.If(spi.request_toggle != get_past_step(m, spi.request_toggle)):
        m.d.comb += Assert(crc.match_detected & (bits == 32 * (length + 2)))
    # Chip select and SCK do not change in the same instant.
    m.d.comb += Assume((spi.cs_n == get_past_step(m, spi.cs_n)) | ~spi.sck)

    waiting = spi.request_toggle != spi.release_toggle
    m.d.comb += Assert(~spi.mailbox.pending | waiting)
    m.d.comb += Assert(~(spi.store_enable & waiting))  # no later frame can overwrite a valid one

    frame = spi.request_frame
    add_lemma(
        (Cat(spi.bit_index, spi.word_index) == bits)
        & (frame.length == length)
        & (frame.crc == ~crc.crc)
    )
    add_lemma(frame.in_body == (spi.word_index <= length))
    add_lemma(frame.in_crc == (spi.word_index == length + 1))
    ring = Cat(spi.request_toggle, spi.request_sync, spi.release_toggle, spi.release_sync)
    changes = (ring ^ ring >> 1)[:-1]
    add_lemma((changes & (changes - 1)) == 0)
    add_lemma(~spi.mailbox.pending | (spi.request_sync[-1] != spi.release_toggle))
    add_lemma(~(spi.buffers_free & (frame.in_body | frame.in_crc)) | (changes == 0))
    add_lemma(~spi.buffers_free | (bits > 2))
    if is_bmc:
        m.d.comb += Assume((spi.sck != get_past_step(m, spi.sck)) & ~spi.cs_n & ~spi.mosi)


def assert_no_effect_without_request(m, add_lemma, is_bmc):
    """With no request pending, the executor is idle and drives no strobe or write."""
    m.submodules.executor = executor = Executor(SPEC)
    drive_with_anyseq(m, list_ports(executor, wiring.In))
    mailbox, control, scoring = executor.mailbox, executor.control, executor.scoring
    m.d.comb += Assume(mailbox.pending | ~get_past(m, mailbox.pending & ~mailbox.release))
    m.d.comb += Assert(mailbox.pending | executor.idle)
    effects = Cat(
        *(control.connect, control.configure, control.arm, control.halt, control.disarm),
        *(control.reset_faults, control.feed_watchdog, executor.pages.write, mailbox.release),
        *(scoring.write_library, scoring.write_shape, scoring.write_feature),
        *(scoring.verify, scoring.start),
        executor.last_sequence != get_past(m, executor.last_sequence),
    )
    was_idle = get_past(m, ~mailbox.pending)
    with m.If(~mailbox.pending & was_idle & get_past(m, was_idle) & ~get_past(m, ResetSignal())):
        m.d.comb += Assert(~effects.any())


def write_property(name, path, is_bmc):
    """Write the design that the function `name` builds to `path`, as RTLIL."""
    m = Module()
    m.domains.sync = sync = ClockDomain()

    def add_lemma(condition):
        if not is_bmc:
            m.d.comb += Assert(condition)

    globals()[name](m, add_lemma, is_bmc)
    # Amaranth escapes every instance type as a user module, but those with a $ are Yosys cells.
    path.write_text(rtlil.convert(m, ports=[sync.clk, sync.rst]).replace("cell \\$", "cell $"))


if __name__ == "__main__":
    write_property(sys.argv[1], Path(sys.argv[2]), "--bmc" in sys.argv)
