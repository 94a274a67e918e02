"""The rig file's [axes.NAME] tables. Values are in the axis's unit and seconds."""

from dataclasses import dataclass
from typing import Annotated, Literal

from tactum.config.schema import Between, Fraction, NonNegative, Positive
from tactum.errors import UserError
from tactum.units import conversion_factor, is_convertible
from tactum.wire.boards import MAX_AXES


@dataclass(frozen=True)
class ServoConfig:
    """An [axes.NAME.servo] table. The gains produce effort, where 1 is the full supply voltage."""

    kp: Positive
    ki: NonNegative = 0.0
    kd: NonNegative = 0.0
    kv: NonNegative = 0.0
    ka: NonNegative = 0.0
    derivative_filter_s: Annotated[float, Between(0, 0.1)] = 0.001
    max_effort: Fraction = 1.0
    effort_ramp_s: Annotated[float, Between(0, 10)] = 0.05
    max_following_error: Positive | None = None
    stall_effort: Fraction | None = None
    stall_s: Annotated[float, Between(0.001, 60)] = 0.2
    invert_encoder: bool = False
    feedback: str | None = None  # Name of the signal that the Pi supplies instead of the encoder's.
    invert_feedback: bool = False
    feedback_target: float = 0.0
    feedback_expiry_s: Annotated[float, Between(0.005, 1)] = 0.04


@dataclass(frozen=True)
class StepperConfig:
    """An [axes.NAME.stepper] table: the timing that the driver's STEP and DIR inputs need."""

    pulse_s: Positive = 2e-6
    direction_setup_s: Positive = 2e-6


@dataclass(frozen=True)
class SimulatedMotorConfig:
    """An [axes.NAME.sim] table: the simulator's model of a DC motor and its load.

    `friction`, `load` and `gravity` are fractions of the motor's stall effort.
    """

    top_speed: Positive | None = None
    time_constant_s: Annotated[float, Between(0.001, 100)] = 0.03
    friction: Annotated[float, Between(0, 1)] = 0.02
    load: Annotated[float, Between(-1, 1)] = 0.0
    gravity: Annotated[float, Between(0, 1)] = 0.0
    level_at: float = 0.0
    brake: bool = False
    start: float | None = None
    spring_hz: Annotated[float, Between(0, 200)] = 0.0
    spring_damping: Annotated[float, Between(0, 2)] = 0.02
    spring_inertia: Annotated[float, Between(0, 10)] = 0.2


@dataclass(frozen=True)
class AxisConfig:
    """An [axes.NAME] table: one motor's driver, scale, motion limits and homing method."""

    unit: str
    driver: Literal["pwm_dir", "bridge", "step_dir"]
    counts_per_unit: Positive
    max_speed: Positive
    max_acceleration: Positive
    max_jerk: Positive
    port: Annotated[int, Between(0, MAX_AXES - 1)] | None = None
    invert_motor: bool = False
    travel: tuple[float, float] | None = None
    switch: bool = False
    home: Literal["here", "low", "high"] = "here"
    home_position: float | None = None
    home_speed: Positive | None = None
    stop_acceleration: Positive | None = None
    after_fault: Literal["hold", "brake", "coast"] = "hold"
    servo: ServoConfig | None = None
    stepper: StepperConfig | None = None
    sim: SimulatedMotorConfig = SimulatedMotorConfig()

    @property
    def feedback(self) -> str | None:
        """Name of the signal that replaces the encoder as the servo's feedback, or None."""
        return self.servo.feedback if self.servo else None

    @property
    def effective_home_position(self) -> float:
        """Position that homing assigns: `home_position`, else the homed end of `travel`, else 0."""
        if self.home_position is None and self.travel and self.home != "here":
            return self.travel[self.home == "high"]
        return self.home_position or 0.0

    @property
    def rad_per_count(self) -> float:
        """Radians per count, or 0 if the axis's unit is not an angle."""
        if not is_convertible(self.unit, "rad"):
            return 0.0
        return conversion_factor(self.unit, "rad") / self.counts_per_unit

    @property
    def creep_speed(self) -> float:
        """Homing speed: `home_speed`, or by default a fifth of `max_speed`.

        It is also the speed limit on a limit switch, and of an unhomed axis with a `travel`.
        """
        return self.home_speed or self.max_speed / 5


def check_axis(key: str, axis: AxisConfig) -> None:
    """Raise a `UserError` if the keys of the axis table at the key path `key` are inconsistent."""
    is_stepper = axis.driver == "step_dir"
    if is_stepper and axis.servo:
        raise UserError(f"{key} is a stepper, which has no gains.", hint=f"Remove [{key}.servo].")
    if not is_stepper and axis.stepper:
        raise UserError(
            f"{key} is a DC servo, which has no stepper settings.",
            hint=f"Remove [{key}.stepper], or change {key}.driver.",
        )
    if not is_stepper and not axis.servo:
        raise UserError(
            f"{key} is a DC servo, and has no gains.", hint=f"Add [{key}.servo], with at least kp."
        )
    if is_stepper and axis.after_fault == "brake":
        raise UserError(
            f"{key}.after_fault is 'brake', and a stepper cannot brake.",
            hint="Choose 'hold' or 'coast'.",
        )
    if axis.travel and axis.travel[0] >= axis.travel[1]:
        raise UserError(
            f"{key}.travel must be increasing, got {list(axis.travel)}.",
            hint="Put the lower end first.",
        )
    if axis.home != "here" and not (axis.switch and axis.travel):
        raise UserError(
            f"{key}.home is {axis.home!r}, which needs a limit switch and a travel range.",
            hint=f"Set switch = true, and set {key}.travel.",
        )
    if axis.travel and axis.home != "here":
        travel_limit = axis.travel[axis.home == "high"]
        position = axis.effective_home_position
        is_inside = position > travel_limit if axis.home == "low" else position < travel_limit
        if is_inside:
            raise UserError(
                f"{key}.home_position is {position:g}, so the switch would be inside the travel.",
                hint=f"Put it at or beyond {travel_limit:g}.",
            )
    if axis.sim.gravity and not axis.rad_per_count:
        raise UserError(
            f"{key}.sim.gravity needs an angular unit, got {axis.unit!r}.",
            hint="Use sim.load, or a unit such as 'deg'.",
        )
    if axis.creep_speed > axis.max_speed:
        raise UserError(
            f"{key}.home_speed must be at most max_speed = {axis.max_speed:g}, "
            f"got {axis.creep_speed:g}.",
            hint="Lower home_speed.",
        )
    if (axis.stop_acceleration or axis.max_acceleration) < axis.max_acceleration:
        raise UserError(
            f"{key}.stop_acceleration must be at least max_acceleration = "
            f"{axis.max_acceleration:g}, got {axis.stop_acceleration:g}.",
            hint="Raise stop_acceleration.",
        )
