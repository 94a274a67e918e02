"""Third-order dynamic movement primitives (DMPs). Normalized time x runs from 0 to 1:

    y' = z      z' = az (bz (r - y) - z) + s f(x)      r' = ag (g - r)      s' = ag (S - s)

The goal g acts only through its filtered value r, and the forcing term's target scale S only
through s, so the acceleration is continuous when the goal changes. f is a weighted sum of evenly
spaced Gaussians, times a gate 4 x (1 - x) that makes it zero at both ends.
"""

import math
from dataclasses import dataclass

import numpy as np

from tactum.arrays import Floats
from tactum.jit import jit

INTEGRATION_STEPS = 1000  # For the whole movement.
ALPHA_Z, BETA_Z, ALPHA_G = 25.0, 6.25, 12.5  # Three equal poles.
GAUSSIAN_WIDTH = 0.8  # A Gaussian's standard deviation, in spacings between centers.
MIN_WEIGHTS = 4
_SUPPORT_RADIUS = 4  # In spacings; a Gaussian is negligible beyond this.
_RATIO_DECAY = math.exp(-1 / GAUSSIAN_WIDTH**2)


@dataclass(frozen=True, eq=False)
class Primitive:
    """A fitted DMP. The field names are keys of the skill file.

    Attributes:
        weights: (gaussians, channels). The first and last centers lie just outside x in [0, 1].
        start: (channels,), the demonstrated start.
        goal: (channels,), the demonstrated goal.
        stretch_per_unit: (channels,), from `compute_scale_per_unit`.
        start_velocity: (channels,), per unit of x. A recording may begin in motion.
    """

    weights: Floats
    start: Floats
    goal: Floats
    stretch_per_unit: Floats
    start_velocity: Floats

    def roll_out(
        self, start: Floats, goal: Floats, change: tuple[float, Floats] | None = None
    ) -> Floats:
        """Integrate the dynamic movement primitive from `start` to `goal`; return its positions.

        The result is (`INTEGRATION_STEPS` + 1, channels). `change` is a normalized time in [0, 1]
        and the goal from then on. It lengthens the result by that time, so that the low-pass
        filtered goal can settle.
        """
        change_time, later_goal = change or (0.0, goal)
        goals = np.array([goal, later_goal], np.float64)
        change_step = round(change_time * INTEGRATION_STEPS)
        scales = 1 + self.stretch_per_unit * (goals - start - (self.goal - self.start))
        rows = np.empty((INTEGRATION_STEPS + 1 + change_step, len(start)))
        rows[0] = start
        velocity = scales[0] * self.start_velocity
        _integrate_dmp(self.weights, goals, scales, change_step, velocity, rows)
        return rows


@jit(fastmath={"contract"})
def _integrate_dmp(
    weights: Floats, goals: Floats, scales: Floats, change_step: int, velocity: Floats, rows: Floats
) -> None:
    """Fill `rows[1:]` with a dynamic movement primitive's positions, starting from `rows[0]`.

    Uses semi-implicit Euler integration, and mutates `velocity`. `weights` is (gaussians,
    channels), and defines the forcing term, which `scales` multiplies. `goals` and `scales` are (2,
    channels): the values before `change_step`, and from it on.
    """
    gaussian_count, channel_count = weights.shape
    dt, spacings = 1 / INTEGRATION_STEPS, gaussian_count - 3
    # This initial value of r gives zero acceleration.
    filtered_goal, scale = rows[0] + velocity / BETA_Z, scales[0].copy()
    activations = np.empty(2 * _SUPPORT_RADIUS + 1)
    for step in range(len(rows) - 1):
        x = min(step * dt, 1.0)
        nearest = int(1.5 + x * spacings)
        first = max(nearest - _SUPPORT_RADIUS, 0)
        stop = min(nearest + _SUPPORT_RADIUS + 1, gaussian_count)
        offset = 1 + x * spacings - first
        # Each Gaussian is the previous one times a ratio, which itself decays by a constant factor.
        activation = 4 * x * (1 - x) * math.exp(offset * offset * (-0.5 / GAUSSIAN_WIDTH**2))
        ratio = math.exp((offset - 0.5) * (1 / GAUSSIAN_WIDTH**2))
        for k in range(stop - first):
            activations[k] = activation
            activation, ratio = activation * ratio, ratio * _RATIO_DECAY
        stage = int(step >= change_step)
        for channel in range(channel_count):
            force = 0.0
            for k in range(stop - first):
                force += activations[k] * weights[np.uint64(first + k), channel]
            goal_error = filtered_goal[channel] - rows[step, channel]
            spring_damper = ALPHA_Z * (BETA_Z * goal_error - velocity[channel])
            velocity[channel] += dt * (spring_damper + scale[channel] * force)
            rows[step + 1, channel] = rows[step, channel] + dt * velocity[channel]
            filtered_goal[channel] += (
                dt * ALPHA_G * (goals[stage, channel] - filtered_goal[channel])
            )
            scale[channel] += dt * ALPHA_G * (scales[stage, channel] - scale[channel])
