"""The rig file's [balance] table, and validation of axes whose feedback the Pi supplies."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from tactum.config.axes import AxisConfig, ServoConfig
from tactum.config.schema import Between
from tactum.errors import UserError, suggest_name
from tactum.units import conversion_factor

TILT_FEEDBACK = "tilt"


@dataclass(frozen=True)
class BalanceConfig:
    """The [balance] table of a two-wheeled robot. `left` and `right` name the wheels' axes."""

    left: str = "left"
    right: str = "right"
    return_s: Annotated[float, Between(0.5, 20)] = 1.0
    friction: Annotated[float, Between(0, 0.3)] = 0.0
    max_lean_deg: Annotated[float, Between(1, 30)] = 12.0


def check_feedback(key: str, axis: AxisConfig) -> None:
    """Raise a `UserError` if the axis at the key path `key` has inconsistent feedback keys."""
    servo = axis.servo
    if servo is None:
        return
    if not servo.feedback:
        for name in ("feedback_target", "feedback_expiry_s", "invert_feedback"):
            if getattr(servo, name) != getattr(ServoConfig, name):
                raise UserError(
                    f"{key}.servo.{name} needs servo.feedback.",
                    hint=f"Add feedback, or remove {name}.",
                )
        return
    if servo.max_following_error is None:
        raise UserError(
            f"{key}.servo takes {servo.feedback!r} as feedback, and has no error limit.",
            hint="Add max_following_error: the deviation from the target that cuts the motor.",
        )
    for name in ("ki", "ka"):
        if getattr(servo, name):
            raise UserError(
                f"{key}.servo.{name} has no effect with servo.feedback.", hint=f"Remove {name}."
            )
    if axis.home != "here":
        raise UserError(
            f"{key}.home is {axis.home!r}, and an axis with servo.feedback cannot seek a switch.",
            hint="Remove home.",
        )


def check_balance(balance: BalanceConfig, axes: Mapping[str, AxisConfig]) -> None:
    """Raise a `UserError` unless `balance` names two axes that are configured as wheels.

    A wheel has non-inverted tilt feedback, a nonzero `kv` and a unit of length.
    """
    if balance.left == balance.right:
        raise UserError(
            f"balance.left and balance.right are both {balance.left!r}.", hint="Name both wheels."
        )
    for side, name in (("left", balance.left), ("right", balance.right)):
        if name not in axes:
            raise UserError(
                f"balance.{side}: there is no axis {name!r}.", hint=suggest_name(name, axes)
            )
        axis, key = axes[name], f"axes.{name}"
        if not (axis.servo and axis.feedback == TILT_FEEDBACK):
            raise UserError(
                f"{key} is a wheel, which needs tilt feedback.",
                hint=f'Set servo.feedback = "{TILT_FEEDBACK}".',
            )
        if axis.servo.invert_feedback:
            raise UserError(
                f"{key} is a wheel, which must count up going forwards.",
                hint="Instead of invert_feedback, set invert_motor and invert_encoder, or "
                "sensor.mounting_deg.",
            )
        if not axis.servo.kv:
            raise UserError(
                f"{key} is a wheel, which needs velocity feed-forward.",
                hint="Add servo.kv: the reciprocal of the motor's top speed.",
            )
        conversion_factor(axis.unit, "m", f"{key}, a wheel measured along the ground")
