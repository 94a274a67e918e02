"""Physics connected to the core's pins: DC motors with encoders, steppers and limit switches.

Units are counts and seconds.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tactum.config.axes import AxisConfig
from tactum.config.rig import RigConfig
from tactum.jit import jit
from tactum.wire.registers import Driver
from tactum_host.tuning.motor import MECHANICS_FIELDS, advance_motor
from tactum_sim import pins

Motors = NDArray[Any]
SWITCH_CLEARANCE_FRACTION = 0.05  # a switch's distance beyond the travel, relative to the travel
BRAKE_EFFORT = 2.0
DEFAULT_SPEED_MARGIN = 3.0  # the default ratio of a motor's top speed to its axis's max_speed
_PWM_DIR, _BRIDGE, _STEP_DIR = (int(driver) for driver in Driver)

MOTOR_DTYPE = np.dtype(
    [
        *MECHANICS_FIELDS,
        # Configuration.
        ("driver", np.int64),
        ("motor_sign", np.int64),
        ("encoder_sign", np.int64),  # 0 simulates a failed encoder
        ("has_brake", np.int64),  # the brake engages while the core's enable pin is low
        ("is_chained", np.int64),  # its switch opens the switch inputs of all ports
        ("switch_low", np.float64),
        ("switch_high", np.float64),
        # State.
        ("encoder_position", np.float64),
        ("encoder_phase", np.int64),
        ("driven_cycles", np.int64),  # signed count since the last physics step
        ("closed_cycles", np.int64),
        ("enabled_cycles", np.int64),
        ("step_was_high", np.int64),
    ]
)


def create_motors(rig: RigConfig, port_count: int) -> Motors:
    """Return one `MOTOR_DTYPE` record per core port, configured and wired as `rig` specifies.

    A port without an axis is a stepper with no switches.
    """
    motors = np.zeros(port_count, MOTOR_DTYPE)
    motors["driver"], motors["switch_low"], motors["switch_high"] = _STEP_DIR, -math.inf, math.inf
    for axis, port in zip(rig.axes.values(), rig.ports, strict=True):
        for name, value in _compute_motor_fields(axis).items():
            motors[name][port] = value
    motors["is_chained"] = rig.sim.switch_chain
    return motors


def _compute_motor_fields(axis: AxisConfig) -> dict[str, float]:
    """Return the simulated motor's parameters and start position for `axis`, by field name.

    Without `sim.top_speed`, the top speed is 1 / kv, the servo's velocity feedforward gain, or
    `DEFAULT_SPEED_MARGIN` times `max_speed` if kv is 0.
    """
    sim, counts_per_unit = axis.sim, axis.counts_per_unit
    low, high, start = -math.inf, math.inf, axis.effective_home_position
    if axis.switch and axis.travel:
        clearance = SWITCH_CLEARANCE_FRACTION * (axis.travel[1] - axis.travel[0])
        low = axis.effective_home_position if axis.home == "low" else axis.travel[0] - clearance
        high = axis.effective_home_position if axis.home == "high" else axis.travel[1] + clearance
        start += {"here": 0, "low": 2 * clearance, "high": -2 * clearance}[axis.home]
    top_speed = DEFAULT_SPEED_MARGIN * axis.max_speed
    if axis.servo and axis.servo.kv:
        top_speed = 1 / axis.servo.kv
    return {
        "driver": Driver[axis.driver.upper()],
        "motor_sign": -1 if axis.invert_motor else 1,
        "encoder_sign": -1 if axis.servo and axis.servo.invert_encoder else 1,
        "top_speed": (sim.top_speed or top_speed) * counts_per_unit,
        "time_constant_s": sim.time_constant_s,
        "friction": sim.friction,
        "load": sim.load,
        "gravity": sim.gravity,
        "level_at": sim.level_at * counts_per_unit,
        "rad_per_count": axis.rad_per_count,
        "has_brake": sim.brake,
        "spring_rad_s": 2 * math.pi * sim.spring_hz,
        "spring_damping": sim.spring_damping,
        "spring_inertia": sim.spring_inertia,
        "switch_low": low * counts_per_unit,
        "switch_high": high * counts_per_unit,
        "position": (start if sim.start is None else sim.start) * counts_per_unit,
    }


@jit()
def sample_output_pins(motors: Motors, outputs: int) -> None:
    """Accumulate one clock cycle of the core's `outputs` into `motors`; call on every cycle.

    DC motors count driven and closed-circuit cycles for `advance_physics`. Steppers move one count
    per rising edge. Nothing changes while the enable pin is low.
    """
    if not outputs >> pins.ENABLE & 1:
        return
    for port in range(len(motors)):
        motor = motors[port]
        motor.enabled_cycles += 1
        a, b = outputs >> pins.MOTOR_A + port & 1, outputs >> pins.MOTOR_B + port & 1
        if motor.driver == _PWM_DIR:
            motor.driven_cycles += a * (1 - 2 * b)
            motor.closed_cycles += 1
        elif motor.driver == _BRIDGE:
            motor.driven_cycles += a - b
            motor.closed_cycles += a | b
        else:
            if a and not motor.step_was_high:
                motor.position += (1 - 2 * b) * motor.motor_sign
            motor.step_was_high = a


@jit()
def advance_physics(motors: Motors, cycles: int, duration_s: float) -> None:
    """Advance each DC motor and its encoder by `duration_s`, and reset its cycle counters.

    The duty is the mean over the `cycles` clock cycles sampled since the previous call.
    """
    for motor in motors:
        if motor.driver == _STEP_DIR:
            continue
        duty = motor.motor_sign * motor.driven_cycles / cycles
        closed_fraction = motor.closed_cycles / cycles
        is_braked = motor.has_brake and not motor.enabled_cycles
        motor.driven_cycles = motor.closed_cycles = motor.enabled_cycles = 0
        advance_motor(motor, duty, closed_fraction, BRAKE_EFFORT * is_braked, duration_s)
        motor.encoder_position += motor.encoder_sign * motor.velocity * duration_s


@jit()
def update_input_pins(motors: Motors) -> int:
    """Advance each encoder by at most one edge, and return the encoder and switch pin bits."""
    inputs = 0
    for port in range(len(motors)):
        motor = motors[port]
        pending_edges = math.floor(motor.encoder_position + 0.5) - motor.encoder_phase
        motor.encoder_phase += (pending_edges > 0) - (pending_edges < 0)
        b = motor.encoder_phase >> 1 & 1
        a = (motor.encoder_phase & 1) ^ b
        is_open = not motor.switch_low < motor.position < motor.switch_high
        inputs |= (a << pins.ENCODER_A | b << pins.ENCODER_B) << port
        if is_open:
            inputs |= ((1 << len(motors)) - 1 if motor.is_chained else 1 << port) << pins.SWITCH
    return inputs
