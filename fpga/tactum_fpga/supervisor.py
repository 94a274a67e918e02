"""The safety state machine: the armed and running flags, the fault latch and the watchdog."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire.faults import Fault
from tactum.wire.frames import FAULTS, FAULTY_AXES, MAX_WATCHDOG_TICKS

# The link's interface to the supervisor: one-cycle command strobes out, and state in.
CONTROL_SIGNATURE = wiring.Signature(
    {
        "connect": Out(1),
        "configure": Out(1),
        "watchdog_ticks": Out(range(MAX_WATCHDOG_TICKS + 1)),  # valid with `configure`
        "arm": Out(1),
        "halt": Out(1),
        "disarm": Out(1),
        "reset_faults": Out(1),
        "feed_watchdog": Out(1),
        "connected": In(1),
        "configured": In(1),
        "armed": In(1),
        "running": In(1),
        "settled": In(1),
        "can_arm": In(1),
        "stop_open": In(1),
        "faults": In(FAULTS.width),
        "faulty_axes": In(FAULTY_AXES.width),
    }
)


class Supervisor(wiring.Component):
    """Decide whether the axes may move, independently of the servo program and the Pi.

    Armed means that outputs may be active; running means that axes follow their queues. Any fault
    clears running, and the axes ramp down. The emergency stop also disarms. Each input takes effect
    one cycle later. While armed, the watchdog expires `watchdog_ticks` + 1 tick edges after it was
    last fed.

    Ports:
        control: The link's command strobes, and the state that replies report.
        stop_open: The filtered emergency stop loop is open.
        tick_edge: High in the last cycle of each tick.
        program_starting, program_finished: The servo processor's pulses around each tick.
        all_at_rest: No axis's set-point is moving.
        halt_request, halt_faults, halt_axis: The program's halt, its `Fault` bits and its axis.
        tick_restart, tick_armed, tick_running, tick_faulted: The flags as sampled at the last
            `program_starting`. `tick_restart` tells the program to reset its state, after a reset
            or CONFIGURE.
    """

    def __init__(self, axis_count: int) -> None:
        """Declare the ports for `axis_count` axes, and the watchdog's timeout and countdown."""
        super().__init__(
            {
                "control": In(CONTROL_SIGNATURE),
                "stop_open": In(1),
                "tick_edge": In(1),
                "program_starting": In(1),
                "program_finished": In(1),
                "all_at_rest": In(1),
                "halt_request": In(1),
                "halt_faults": In(FAULTS.width),
                "halt_axis": In(range(axis_count)),
                "tick_restart": Out(1),
                "tick_armed": Out(1),
                "tick_running": Out(1),
                "tick_faulted": Out(1),
            }
        )
        self.watchdog_ticks = Signal.like(self.control.watchdog_ticks)
        self.remaining_ticks = Signal(range(-1, MAX_WATCHDOG_TICKS + 1))

    def elaborate(self, platform: object) -> Module:
        """Build the safety logic: state flags such as armed, the watchdog and the fault latch.

        The servo program reads copies of the flags that are sampled at the start of each tick.
        """
        m = Module()
        control = self.control
        restart = Signal(init=1)
        faulted = control.faults.any()
        m.d.comb += [
            control.stop_open.eq(self.stop_open),
            control.can_arm.eq(control.configured & control.settled & ~faulted),
        ]

        with m.If(self.program_starting):
            m.d.sync += [
                self.tick_restart.eq(restart),
                self.tick_armed.eq(control.armed),
                self.tick_running.eq(control.running),
                self.tick_faulted.eq(faulted),
                restart.eq(~control.configured & restart),
            ]
        # The queues and integrators are cleared only by a whole tick run with the current flags.
        with m.If(self.program_finished):
            flags_unchanged = (
                ~control.running & ~self.tick_running & (self.tick_armed == control.armed)
            )
            m.d.sync += control.settled.eq(self.all_at_rest & flags_unchanged)

        # Later statements take priority, so they are ordered from most permissive to safest.
        with m.If(control.arm & control.can_arm & ~control.configure):
            m.d.sync += [control.armed.eq(1), control.running.eq(1), control.settled.eq(0)]
        with m.If(control.reset_faults):
            m.d.sync += [control.faults.eq(0), control.faulty_axes.eq(0)]
        with m.If(control.configure & ~control.armed):
            m.d.sync += [control.configured.eq(1), control.settled.eq(0), restart.eq(1)]
            m.d.sync += self.watchdog_ticks.eq(control.watchdog_ticks)
        with m.If(control.connect):
            m.d.sync += [control.connected.eq(1), control.configured.eq(0)]

        watchdog_expired = self.remaining_ticks[-1]
        with m.If(control.feed_watchdog | ~control.armed | watchdog_expired):
            m.d.sync += self.remaining_ticks.eq(self.watchdog_ticks)
        with m.Elif(self.tick_edge):
            m.d.sync += self.remaining_ticks.eq(self.remaining_ticks - 1)

        for fault in Fault:
            bit = fault.bit_length() - 1
            causes = {Fault.EMERGENCY_STOP: self.stop_open, Fault.WATCHDOG: watchdog_expired}
            with m.If(causes.get(fault, self.halt_request & self.halt_faults[bit])):
                m.d.sync += control.faults[bit].eq(1)
        with m.If(self.halt_request & self.halt_faults.any()):
            m.d.sync += control.faulty_axes.bit_select(self.halt_axis, 1).eq(1)

        with m.If(self.halt_request | watchdog_expired | control.halt | control.connect):
            m.d.sync += control.running.eq(0)
        with m.If(self.stop_open | control.disarm):
            m.d.sync += [control.armed.eq(0), control.running.eq(0)]
            with m.If(control.armed):
                m.d.sync += control.settled.eq(0)
        return m
