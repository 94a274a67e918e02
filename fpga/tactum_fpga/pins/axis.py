"""One axis's pin logic, and its interface to the servo program."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire.boards import CoreSpec
from tactum.wire.registers import (
    COMMAND_FRACTION_BITS,
    ILLEGAL_TRANSITIONS,
    MODE,
    PIN_DRIVER,
    PIN_INVERT_ENCODER,
    PIN_INVERT_MOTOR,
    PIN_PULSE_CYCLES,
    PIN_SETUP_CYCLES,
    Driver,
    Mode,
)
from tactum_fpga.motion.instructions import Output
from tactum_fpga.pins.encoder import QuadratureDecoder
from tactum_fpga.pins.filter import GlitchFilter
from tactum_fpga.pins.stepper import StepGenerator

ENCODER_FILTER_S = 200e-9
SWITCH_FILTER_S = 5e-6


def count_filter_cycles(spec: CoreSpec, duration_s: float) -> int:
    """Return `duration_s` in cycles of the core's clock, and at least 2."""
    return max(2, round(duration_s * spec.clock_hz))


class AxisPins(wiring.Component):
    """Count one axis's encoder edges or steps, and generate its PWM or step pulses.

    Inputs are sampled, and commands take effect, on the edge between two ticks, so the result does
    not depend on when in the tick the program reaches this axis. One tick is one PWM period.

    Ports:
        encoder_a, encoder_b, switch: Asynchronous pins.
        drive: The levels for `motor_a` (bit 0) and `motor_b` (bit 1), which the core gates.
        enable_request: The mode is not COAST.
        armed: While low, the mode is COAST and the command is zero.
        tick_edge, tick_phase: High in the tick's last cycle; the cycle's index in the tick.
        output_data, output_select: The processor's writes to PINS, MODE and COMMAND.
        counts: Encoder counts, or steps issued, wrapping at 16 bits.
        illegal_transitions: The encoder's count of them, wrapping at 8 bits.
        switch_open: The filtered switch level.
        is_stepper: The driver is STEP_DIR.
        at_rest: The mode that the program last wrote is COAST, BRAKE or HOLD.
    """

    def __init__(self, spec: CoreSpec) -> None:
        """Declare the ports, and store `spec`, which sets the PWM period and the filter lengths."""
        self._spec = spec
        super().__init__(
            {
                "encoder_a": In(1),
                "encoder_b": In(1),
                "switch": In(1),
                "drive": Out(2),
                "enable_request": Out(1),
                "armed": In(1),
                "tick_edge": In(1),
                "tick_phase": In(range(spec.tick_cycles)),
                "output_data": In(32),
                "output_select": In(len(Output)),
                "counts": Out(16),
                "illegal_transitions": Out(ILLEGAL_TRANSITIONS.width),
                "switch_open": Out(1),
                "is_stepper": Out(1),
                "at_rest": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        """Build the command registers, the PWM and step generators, and the input sampling."""
        m = Module()
        settings = Signal(PIN_SETUP_CYCLES.bits.stop)
        driver = settings[PIN_DRIVER.bits]
        next_mode, mode = Signal(MODE.width), Signal(MODE.width)
        next_command, command = Signal(signed(16)), Signal(signed(16))
        with m.If(self.output_select[Output.PINS]):
            m.d.sync += settings.eq(self.output_data)
        with m.If(self.output_select[Output.MODE]):
            m.d.sync += next_mode.eq(self.output_data)
        with m.If(self.output_select[Output.COMMAND]):
            m.d.sync += next_command.eq(self.output_data[COMMAND_FRACTION_BITS:])
        with m.If(self.tick_edge):
            m.d.sync += [mode.eq(next_mode), command.eq(next_command)]
        with m.If(~self.armed):
            m.d.sync += [mode.eq(Mode.COAST), command.eq(0)]
        m.d.comb += [
            self.is_stepper.eq(driver == Driver.STEP_DIR),
            self.at_rest.eq(next_mode <= Mode.HOLD),
            self.enable_request.eq(mode != Mode.COAST),
        ]

        m.submodules.stepper = stepper = StepGenerator(self._spec.tick_cycles)
        m.d.sync += stepper.enable.eq(self.is_stepper & (mode >= Mode.HOLD))
        m.d.comb += [
            stepper.distance.eq(command),
            stepper.pulse_cycles.eq(settings[PIN_PULSE_CYCLES.bits]),
            stepper.setup_cycles.eq(settings[PIN_SETUP_CYCLES.bits]),
        ]

        # A negative command is read as one's complement, which saves a negation.
        negative, pulse, reverse = command[-1], Signal(), Signal()
        magnitude = (command ^ negative.replicate(len(command)))[: len(self.tick_phase)]
        invert = settings[PIN_INVERT_MOTOR.bits]
        m.d.sync += [pulse.eq(self.tick_phase < magnitude), reverse.eq(negative ^ invert)]
        with m.If(self.enable_request):
            with m.Switch(driver):
                with m.Case(Driver.PWM_DIR):
                    m.d.comb += self.drive.eq(Cat(pulse, reverse))
                with m.Case(Driver.BRIDGE):
                    m.d.comb += self.drive.eq(~Cat(pulse & reverse, pulse & ~reverse))
                with m.Case(Driver.STEP_DIR):
                    m.d.comb += self.drive.eq(Cat(stepper.step, stepper.down ^ invert))

        self._sample_inputs(m, stepper, invert_encoder=settings[PIN_INVERT_ENCODER.bits])
        return m

    def _sample_inputs(self, m: Module, stepper: StepGenerator, invert_encoder: Signal) -> None:
        """Add the decoder, switch filter and position counter, and sample them at `tick_edge`."""
        spec = self._spec
        m.submodules.encoder = encoder = QuadratureDecoder(
            count_filter_cycles(spec, ENCODER_FILTER_S)
        )
        m.submodules.switch = switch = GlitchFilter(count_filter_cycles(spec, SWITCH_FILTER_S))
        m.d.comb += [
            encoder.a.eq(self.encoder_a),
            encoder.b.eq(self.encoder_b),
            switch.i.eq(self.switch),
        ]
        counter = Signal.like(self.counts)
        down = Mux(self.is_stepper, stepper.down, encoder.down ^ invert_encoder)
        with m.If(Mux(self.is_stepper, stepper.step_started, encoder.count)):
            m.d.sync += counter.eq(counter + Mux(down, -1, 1))
        with m.If(encoder.illegal & ~self.is_stepper):
            m.d.sync += self.illegal_transitions.eq(self.illegal_transitions + 1)
        with m.If(self.tick_edge):
            m.d.sync += [self.counts.eq(counter), self.switch_open.eq(switch.o)]
