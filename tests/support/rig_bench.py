"""A test bench that ticks a rig on a simulated board, and builders for its configuration."""

from dataclasses import replace

from tactum.config.axes import AxisConfig, ServoConfig, SimulatedMotorConfig, StepperConfig
from tactum.config.rig import LinkConfig, RigConfig, SimulationConfig
from tactum.link.driver import CoreDriver
from tactum.machine import operations
from tactum.machine.homing import home_axes
from tactum.machine.machine import Machine
from tactum.wire import frames
from tactum.wire.registers import FINE_BITS, TELEMETRY_WORDS, Telemetry
from tactum_sim import pins
from tactum_sim.backend import get_simulated_spec
from tactum_sim.board import SimulatedBoard
from tactum_sim.motors import create_motors

COUNTS_PER_MM = 100
MOTOR_PINS = ~(1 << pins.MISO)


def make_servo_axis(servo=None, sim=None, **changes):
    """Return a light, fast servo axis, so that tests need few ticks. `servo` and `sim` override."""
    gains = ServoConfig(kp=0.6, ki=15, kd=0.002, kv=1 / 400, ka=0.01 / 400, stall_s=0.03)
    axis = AxisConfig(
        unit="mm",
        driver="pwm_dir",
        counts_per_unit=COUNTS_PER_MM,
        max_speed=100,
        max_acceleration=5000,
        max_jerk=500_000,
        servo=replace(gains, **servo or {}),
        sim=replace(SimulatedMotorConfig(top_speed=400, time_constant_s=0.01), **sim or {}),
    )
    return replace(axis, **changes)


def make_stepper_axis(sim=None, **changes):
    stepper = StepperConfig(pulse_s=10e-6, direction_setup_s=20e-6)
    return replace(
        make_servo_axis(sim=sim),
        **{"driver": "step_dir", "servo": None, "stepper": stepper} | changes,
    )


def make_rig(*axes, clock="slow", board="icebreaker", switch_chain=False, **link):
    axes_by_name = dict(zip("xyzabcde", axes, strict=False))
    return RigConfig(
        board=board,
        axes=axes_by_name,
        sim=SimulationConfig(clock, switch_chain),
        link=LinkConfig(**link),
    )


def pack_block(axis, offset, words):
    return frames.pack_words(frames.encode_block(axis, offset, words))


def make_compiled_board(rig):
    spec = get_simulated_spec(rig)
    return SimulatedBoard(spec, create_motors(rig, spec.axes), rig.link.clock_hz)


class Bench:
    """A machine on a simulated board.

    `board` holds the true physical state. The driver talks to `port`, which defaults to `board`.
    """

    def __init__(self, rig, board, port=None):
        self.rig, self.board, self.motors = rig, board, board.motors
        self.core = CoreDriver(port or board)
        self.machine = Machine(rig, self.core)
        self.update, self.on_tick = self.machine.update_core, lambda: None

    def tick(self):
        deadline_s = self.board.now_s() + 1 / self.machine.control_hz
        self.update()
        self.on_tick()
        self.board.sleep(max(0, deadline_s - self.board.now_s()))

    def run_for(self, duration_s):
        end_s = self.board.now_s() + duration_s
        while self.board.now_s() < end_s:
            self.tick()

    def run_operation(self, operation, timeout_s=20):
        end_s = self.board.now_s() + timeout_s
        for _ in operation:
            assert self.board.now_s() < end_s, (
                f"Timed out after {timeout_s} s waiting for the operation"
            )
            self.tick()

    def wait_until(self, condition, timeout_s=2):
        self.run_operation(iter(condition, True), timeout_s)

    def arm_axes(self):
        self.run_operation(operations.arm_machine(self.machine))
        return self

    def home_axes(self):
        self.run_operation(home_axes(self.machine))
        return self

    def move_to(self, **targets):
        self.run_operation(operations.move_axes(self.machine, targets))

    def move_by(self, **distances):
        self.run_operation(operations.move_axes(self.machine, distances, relative=True))

    def reset_faults(self):
        self.run_operation(operations.reset_machine(self.machine))

    def start_cruising(self, velocity=80, axis=0):
        """Accelerate an axis to `velocity`, with a command that outlasts the test."""
        self.machine.follow_velocities({axis: velocity}, 100)
        self.run_for(0.035)

    def wait_for_fault(self, timeout_s=2):
        """Tick until a fault is latched and the core has settled, and return the faults' names."""
        self.wait_until(lambda: bool(self.machine.faults) and self.machine.is_settled, timeout_s)
        return self.fault_names

    @property
    def fault_names(self):
        return {fault.name for fault in self.machine.faults}

    @property
    def motor_pins(self):
        return self.board.outputs & MOTOR_PINS

    def get_true_position_mm(self, port=0):
        return self.motors["position"][port] / COUNTS_PER_MM

    def get_true_speed_mm_s(self, port=0):
        return self.motors["velocity"][port] / COUNTS_PER_MM

    def get_fine_setpoint(self, port=0):
        """Return the core's set-point after its latest tick, with 16 fraction bits."""
        words = self.machine.reply.body[port * TELEMETRY_WORDS :]
        return (words[Telemetry.POSITION] << FINE_BITS) + words[Telemetry.ERROR] & 0xFFFFFFFF


class PathChecker:
    """Asserts on every tick that the core's set-points equal those of the committed path."""

    def __init__(self, bench):
        self.paths, self.check_count = [], 0
        self._bench = bench
        bench.on_tick = self._check_setpoints

    def _check_setpoints(self):
        machine = self._bench.machine
        if not machine.is_running:
            self.paths.clear()
            return
        if machine.path not in self.paths[-1:]:
            self.paths = [*self.paths[-50:], machine.path]
        started_paths = [path for path in self.paths if path.start_tick <= machine.tick]
        for axis, port in enumerate(machine.rig.ports if started_paths else ()):
            expected = started_paths[-1].exact_state_at(machine.tick, axis).position
            assert self._bench.get_fine_setpoint(port) == expected >> 32 & 0xFFFFFFFF
        self.check_count += bool(started_paths)
