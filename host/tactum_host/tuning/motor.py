"""The model of a DC motor and its load, shared by the simulator and the tuner.

Units are counts and seconds. Neglecting inductance, the motor obeys

    time_constant * acceleration = top_speed * (duty - friction - load - weight) - velocity

The last term is the back-EMF, which acts only while the driver closes the circuit. `weight` is an
arm's gravity load: `gravity` times the cosine of the arm's angle from horizontal.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tactum.jit import jit


class Plant(NamedTuple):
    """The parameters of a motor and its load. Forces are fractions of full effort.

    Attributes:
        top_speed: The no-load speed at full duty, in counts/s.
        time_constant_s: The mechanical time constant, without the elastic load.
        friction: The Coulomb friction.
        load: A constant force in the negative direction.
        gravity: An arm's gravity load when it is horizontal.
        level_at: The position at which the arm is horizontal, in counts.
        rad_per_count: The arm's angle per count.
        spring_rad_s: The elastic load's natural frequency with the motor locked, or 0 for none.
        spring_damping: The elastic load's damping ratio.
        spring_inertia: The elastic load's inertia, as a multiple of the rigid inertia.
    """

    top_speed: float
    time_constant_s: float
    friction: float = 0.0
    load: float = 0.0
    gravity: float = 0.0
    level_at: float = 0.0
    rad_per_count: float = 0.0
    spring_rad_s: float = 0.0
    spring_damping: float = 0.0
    spring_inertia: float = 0.0

    def compute_load(self, position: float) -> float:
        """Return the constant plus gravity load at `position` counts, relative to full effort."""
        return self.load + self.gravity * math.cos((position - self.level_at) * self.rad_per_count)

    def scale_inertia(self, factor: float) -> "Plant":
        """Return a copy whose inertia, and so its time constant, is multiplied by `factor`."""
        return self._replace(time_constant_s=factor * self.time_constant_s)

    def create_state(self, position: float) -> NDArray[Any]:
        """Return a one-record array for `advance_motor`, with this plant at rest at `position`."""
        return np.array([(*self, position, 0, 0, 0)], _MECHANICS_DTYPE)

    @property
    def total_time_constant_s(self) -> float:
        """The time constant including the elastic load's inertia, which applies to slow motion."""
        return self.time_constant_s * (1 + self.spring_inertia * bool(self.spring_rad_s))


# `deflection` is the position of the elastic load relative to the motor.
_STATE_FIELDS = ("position", "velocity", "deflection", "deflection_rate")
MECHANICS_FIELDS = [(name, np.float64) for name in (*Plant._fields, *_STATE_FIELDS)]
_MECHANICS_DTYPE = np.dtype(MECHANICS_FIELDS)


@jit(forceinline=True)
def advance_motor(
    motor: Any, duty: float, closed_fraction: float, brake: float, duration_s: float
) -> None:
    """Advance `motor` in place by one semi-implicit Euler step.

    Args:
        motor: A record with the `MECHANICS_FIELDS`.
        duty: The signed PWM duty, from -1 to 1.
        closed_fraction: The fraction of the step in which the driver closes the circuit.
        brake: Additional Coulomb friction, as a fraction of full effort.
        duration_s: The step, which must be short relative to the time constant.
    """
    stall_acceleration = motor.top_speed / motor.time_constant_s
    back_emf = closed_fraction * motor.velocity / motor.top_speed
    load = motor.load
    if motor.gravity:
        load += motor.gravity * math.cos((motor.position - motor.level_at) * motor.rad_per_count)
    spring_acceleration = motor.spring_rad_s * (
        motor.spring_rad_s * motor.deflection + 2 * motor.spring_damping * motor.deflection_rate
    )
    net_effort = duty - back_emf - load
    acceleration = net_effort * stall_acceleration + motor.spring_inertia * spring_acceleration
    frictionless_velocity = motor.velocity + acceleration * duration_s
    # Coulomb friction reduces the speed toward zero without reversing it, which models stiction.
    friction_delta = (motor.friction + brake) * stall_acceleration * duration_s
    velocity = math.copysign(
        max(abs(frictionless_velocity) - friction_delta, 0.0), frictionless_velocity
    )
    if motor.spring_rad_s:
        motor.deflection_rate -= spring_acceleration * duration_s + velocity - motor.velocity
        motor.deflection += motor.deflection_rate * duration_s
    motor.velocity = velocity
    motor.position += velocity * duration_s
