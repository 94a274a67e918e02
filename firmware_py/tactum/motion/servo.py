"""One tick of the servo loop in integer arithmetic: the gateware's bit-exact reference.

The functions are plain Python, and are also callable from numba kernels.
"""

from typing import NamedTuple

from numba.extending import register_jitable

from tactum.wire.registers import GAIN_EXPONENT, GAIN_MANTISSA, PRODUCT_LIMIT

_MANTISSA_OFFSET, _MANTISSA_MASK = GAIN_MANTISSA.offset, GAIN_MANTISSA.max_value
_EXPONENT_OFFSET, _EXPONENT_MASK = GAIN_EXPONENT.offset, GAIN_EXPONENT.max_value


class ServoGains(NamedTuple):
    """The register words of the axis settings of the same names."""

    kp: int
    ki: int
    kd: int
    derivative_filter: int
    kv: int
    ka: int
    effort_limit: int


class ServoState(NamedTuple):
    """The servo loop's output effort, integral term and low-pass filtered error after a tick."""

    effort: int = 0
    integral: int = 0
    filtered_error: int = 0


def apply_gain(value: int, gain: int) -> int:
    """Return `value` * mantissa / 256^exponent for the register word `gain`.

    The product is rounded down, and saturates at `PRODUCT_LIMIT`.
    """
    mantissa = gain >> _MANTISSA_OFFSET & _MANTISSA_MASK
    product = value * mantissa >> 8 * (gain >> _EXPONENT_OFFSET & _EXPONENT_MASK)
    return max(-PRODUCT_LIMIT, min(product, PRODUCT_LIMIT - 1))


def step_servo(
    gains: ServoGains, state: ServoState, error: int, velocity: int, acceleration: int
) -> ServoState:
    """Return the state after one tick of PID control with feed-forward and anti-windup.

    `error` and `velocity` have 16 fraction bits, and `acceleration` has 24. The effort and the
    integral are clamped to `gains.effort_limit`.
    """
    limit = gains.effort_limit
    error_change = error - state.filtered_error
    unclamped_effort = (
        apply_gain(error, gains.kp)
        + apply_gain(error_change, gains.kd)
        + apply_gain(velocity, gains.kv)
        + apply_gain(acceleration, gains.ka)
        + state.integral
    )
    effort = max(-limit, min(unclamped_effort, limit))
    integral = state.integral
    is_winding_up = effort != unclamped_effort and (error < 0) == (effort < 0)
    if not is_winding_up:
        integral = max(-limit, min(integral + apply_gain(error, gains.ki), limit))
    filtered_error = state.filtered_error + apply_gain(error_change, gains.derivative_filter)
    return ServoState(effort, integral, filtered_error)


register_jitable(apply_gain)
register_jitable(forceinline=True)(step_servo)
