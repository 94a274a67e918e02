"""The complete core: link, likelihood engine, servo processor, supervisor and pin logic."""

from amaranth import Array, Cat, Module, Mux, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tactum.wire.boards import CoreSpec
from tactum.wire.registers import FINE_BITS, ILLEGAL_TRANSITIONS
from tactum_fpga.link.executor import SCORING_SIGNATURE, Executor, compute_max_lock_cycles
from tactum_fpga.link.spi import SpiTarget
from tactum_fpga.motion.instructions import StatusBit
from tactum_fpga.motion.processor import ServoProcessor
from tactum_fpga.motion.program import build_servo_program
from tactum_fpga.pins.axis import SWITCH_FILTER_S, AxisPins, count_filter_cycles
from tactum_fpga.pins.filter import GlitchFilter
from tactum_fpga.scoring.engine import LikelihoodEngine
from tactum_fpga.supervisor import Supervisor

ARBITRATION_CYCLES = 8  # per tick, to pass the pages between the link and the servo program


def compute_min_tick_cycles(axis_count: int) -> int:
    """Return the minimum servo period for `axis_count` axes, in clock cycles.

    It covers the longest SPI request, the servo program's longest path on every axis, and the
    arbitration between them.
    """
    return (
        compute_max_lock_cycles(axis_count)
        + axis_count * build_servo_program().count_worst_case_cycles()
        + ARBITRATION_CYCLES
    )


class Core(wiring.Component):
    """The board-independent core, in the `sync` domain at `spec.clock_hz`.

    A servo tick lasts `spec.tick_cycles`. `tick_phase` counts its cycles from 0, and `tick_edge` is
    high in the last. `spram` selects iCE40 UltraPlus primitives for the engine's memories.

    Inputs may be asynchronous. The stop loop and the switches are normally closed to ground, so
    high means open. `enable`, `motor_a` and `motor_b` go low one cycle after disarming, and
    immediately in reset.

    Ports:
        sck, cs_n, mosi, miso: SPI target, mode 0.
        stop_loop: The emergency stop loop.
        encoder_a, encoder_b, switch: One bit per axis.
        enable: High while any axis is in a mode other than COAST.
        motor_a: PWM, IN1 or STEP, one bit per axis.
        motor_b: DIR or IN2, one bit per axis.
    """

    def __init__(self, spec: CoreSpec, *, spram: bool = False) -> None:
        """Validate the tick length, declare the ports and create the submodules for `spec`.

        Raises:
            ValueError: `spec.tick_cycles` is below `compute_min_tick_cycles(spec.axes)`, or
                `LikelihoodEngine` rejects `spec.library_words` or `spec.lanes`.
        """
        if spec.tick_cycles < (min_cycles := compute_min_tick_cycles(spec.axes)):
            raise ValueError(
                f"tick_cycles must be at least {min_cycles} for {spec.axes} axes, "
                f"got {spec.tick_cycles}"
            )
        self.spec = spec
        super().__init__(
            {
                "sck": In(1),
                "cs_n": In(1, init=1),
                "mosi": In(1),
                "miso": Out(1),
                "stop_loop": In(1),
                "encoder_a": In(spec.axes),
                "encoder_b": In(spec.axes),
                "switch": In(spec.axes),
                "enable": Out(1),
                "motor_a": Out(spec.axes),
                "motor_b": Out(spec.axes),
            }
        )
        self.spi = SpiTarget()
        self.executor = Executor(spec)
        self.engine = LikelihoodEngine(spec.library_words, spram, spec.lanes)
        self.processor = ServoProcessor(spec.axes, build_servo_program())
        self.supervisor = Supervisor(spec.axes)
        self.stop_filter = GlitchFilter(count_filter_cycles(spec, SWITCH_FILTER_S))
        self.axes = [AxisPins(spec) for _ in range(spec.axes)]
        self.tick_phase, self.tick_edge = Signal(range(spec.tick_cycles)), Signal()

    def elaborate(self, platform: object) -> Module:
        """Build the tick counter and the output gate, and add and connect the submodules."""
        m = Module()
        for name in ("spi", "executor", "engine", "processor", "supervisor", "stop_filter"):
            m.submodules[name] = getattr(self, name)
        m.d.sync += [
            self.tick_phase.eq(Mux(self.tick_edge, 0, self.tick_phase + 1)),
            self.tick_edge.eq(self.tick_phase == self.spec.tick_cycles - 2),
        ]
        self._connect_link(m)
        self._connect_supervisor(m)
        self._connect_axes(m)
        self._gate_outputs(m)
        return m

    def _connect_link(self, m: Module) -> None:
        """Connect the SPI pins, and connect the request executor to the units that it controls.

        These are the SPI request and reply buffers, the axes' register pages, the safety supervisor
        and the likelihood engine.
        """
        spi, executor = self.spi, self.executor
        m.d.comb += [spi.sck.eq(self.sck), spi.cs_n.eq(self.cs_n), spi.mosi.eq(self.mosi)]
        m.d.comb += [self.miso.eq(spi.miso), executor.tick.eq(self.processor.tick)]
        wiring.connect(m, executor.mailbox, spi.mailbox)
        wiring.connect(m, executor.pages, self.processor.pages)
        wiring.connect(m, executor.control, self.supervisor.control)
        for name, member in SCORING_SIGNATURE.members.items():
            executor_port, engine_port = getattr(executor.scoring, name), getattr(self.engine, name)
            m.d.comb += (
                engine_port.eq(executor_port)
                if member.flow is Out
                else executor_port.eq(engine_port)
            )

    def _connect_supervisor(self, m: Module) -> None:
        """Connect the supervisor to the stop loop, the tick, the processor and the axes."""
        supervisor, processor = self.supervisor, self.processor
        m.d.comb += [
            self.stop_filter.i.eq(self.stop_loop),
            processor.tick_due.eq(self.tick_edge),
            supervisor.stop_open.eq(self.stop_filter.o),
            supervisor.tick_edge.eq(self.tick_edge),
            supervisor.program_starting.eq(processor.starting),
            supervisor.program_finished.eq(processor.finished),
            supervisor.all_at_rest.eq(Cat(axis.at_rest for axis in self.axes).all()),
            supervisor.halt_request.eq(processor.halt_request),
            supervisor.halt_faults.eq(processor.halt_faults),
            supervisor.halt_axis.eq(processor.axis),
        ]

    def _connect_axes(self, m: Module) -> None:
        """Add each axis's pin logic, and multiplex the processor's ports to the current axis."""
        supervisor, processor = self.supervisor, self.processor
        for index, axis in enumerate(self.axes):
            m.submodules[f"axis{index}"] = axis
            m.d.comb += [
                axis.encoder_a.eq(self.encoder_a[index]),
                axis.encoder_b.eq(self.encoder_b[index]),
                axis.switch.eq(self.switch[index]),
                axis.armed.eq(supervisor.control.armed),
                axis.tick_edge.eq(self.tick_edge),
                axis.tick_phase.eq(self.tick_phase),
                axis.output_data.eq(processor.output_data),
                axis.output_select.eq(Mux(processor.axis == index, processor.output_select, 0)),
            ]
        current_axis = Array(self.axes)[processor.axis]
        status_bits = {
            StatusBit.RESTART: supervisor.tick_restart,
            StatusBit.ARMED: supervisor.tick_armed,
            StatusBit.RUNNING: supervisor.tick_running,
            StatusBit.FAULTED: supervisor.tick_faulted,
            StatusBit.SWITCH_OPEN: current_axis.switch_open,
            StatusBit.STEPPER: current_axis.is_stepper,
        }
        m.d.sync += [
            processor.counts.eq(current_axis.counts << FINE_BITS),
            processor.status.eq(Cat(status_bits[bit] for bit in StatusBit)),
            processor.status[ILLEGAL_TRANSITIONS.bits].eq(current_axis.illegal_transitions),
        ]

    def _gate_outputs(self, m: Module) -> None:
        """Drive the enable and motor pins, forced low while disarmed or in reset.

        This is the only path to those pins. The reset gate is combinational, as the PLL may stop.
        """
        outputs = Cat(self.enable, self.motor_a, self.motor_b)
        requested = Cat(
            Cat(axis.enable_request for axis in self.axes).any(),
            (axis.drive[0] for axis in self.axes),
            (axis.drive[1] for axis in self.axes),
        )
        gated = Signal(len(outputs))
        m.d.sync += gated.eq(Mux(self.supervisor.control.armed, requested, 0))
        m.d.comb += outputs.eq(Mux(ResetSignal(), 0, gated))
