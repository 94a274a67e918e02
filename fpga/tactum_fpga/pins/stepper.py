"""Step and direction pulses."""

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire.registers import COMMAND_FRACTION_BITS, PIN_PULSE_CYCLES, PIN_SETUP_CYCLES

BACKLOG_STEPS = 8  # the maximum lag of the pulses, as during the direction set-up time


class StepGenerator(wiring.Component):
    """Generate evenly spaced step pulses for `distance` on each tick, with no rounding loss.

    A phase accumulator adds `distance` on every cycle, so one step is 256 * `tick_cycles` and no
    division is needed. A step remains in the accumulator until its pulse starts.

    Ports:
        enable: While low, the accumulator is held at half a step.
        distance: Signed, in 1/256 steps per tick.
        pulse_cycles: `step` is high for this many cycles plus one, and low for at least as long.
        setup_cycles: `step` rises at least this many cycles plus one after `down` changes.
        step, down: The step and direction levels.
        step_started: High in the first cycle of each pulse.
    """

    def __init__(self, tick_cycles: int) -> None:
        """Declare the ports, and compute the phase accumulator's value for one motor step.

        `tick_cycles` is the servo period in clock cycles.
        """
        self._one_step = tick_cycles << COMMAND_FRACTION_BITS
        super().__init__(
            {
                "enable": In(1),
                "distance": In(signed(16)),
                "pulse_cycles": In(PIN_PULSE_CYCLES.width),
                "setup_cycles": In(PIN_SETUP_CYCLES.width),
                "step": Out(1),
                "down": Out(1),
                "step_started": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build the phase accumulator, and the timer for pulse width and direction set-up time."""
        m = Module()
        one_step = self._one_step
        phase_range = range(-BACKLOG_STEPS * one_step, BACKLOG_STEPS * one_step)
        phase, addend = Signal(phase_range, init=one_step // 2), Signal(phase_range)
        step_correction = Mux(self.step_started, Mux(self.down, one_step, -one_step), 0)
        step_pending, pending_down = Signal(), Signal()
        m.d.sync += [
            addend.eq(self.distance + step_correction),
            phase.eq(phase + addend),
            # As unsigned, a negative phase also passes this comparison.
            step_pending.eq(phase.as_unsigned() >= one_step),
            pending_down.eq(phase < 0),
            self.step_started.eq(0),
        ]

        timer = Signal.like(self.pulse_cycles)
        with m.If(timer != 0):
            m.d.sync += timer.eq(timer - 1)
        with m.Elif(self.step):
            m.d.sync += [self.step.eq(0), timer.eq(self.pulse_cycles)]
        with m.Elif(step_pending & (pending_down != self.down)):
            m.d.sync += [self.down.eq(pending_down), timer.eq(self.setup_cycles)]
        with m.Elif(step_pending):
            m.d.sync += [self.step.eq(1), self.step_started.eq(1), timer.eq(self.pulse_cycles)]

        with m.If(~self.enable):
            m.d.sync += phase.eq(phase.init)
        return m
