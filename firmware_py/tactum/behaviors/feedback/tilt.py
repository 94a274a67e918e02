"""Tilt estimation from an accelerometer and a gyroscope."""

import math

from tactum.units import GRAVITY_M_S2

CORRECTION_TIME_CONSTANT_S = 1.5  # for both the tilt and the bias
SETTLE_S = 1.0
SMOOTHING_S = 0.1
MAX_GAP_S = 0.25  # after a longer gap the rotation is unknown, so the filter restarts
DIVERGENCE_THRESHOLD_RAD = math.radians(5)
MIN_UPWARD_G = 0.5


class TiltFilter:
    """A complementary filter for the x axis's angle above the horizon, and the gyroscope's bias.

    Until the filter has settled, its gains are those of a least-squares line through all samples so
    far, which converges for a bias of any magnitude.
    """

    def __init__(self) -> None:
        """Start with zero tilt, zero gyroscope bias and no previous sample."""
        self.tilt_rad = self.bias_rad_s = 0.0
        self._started_s = self._time_s = -math.inf
        self._rate_rad_s = self._error_rad = 0.0
        self._upward_g = 1.0

    @property
    def is_settled(self) -> bool:
        """Whether the filter has run for `SETTLE_S` since it last started."""
        return self._time_s - self._started_s >= SETTLE_S

    def restart_if_diverged(self) -> None:
        """Restart on the next sample if the settled estimate disagrees with the accelerometer.

        Use this while the sensor may be carried, because one gyroscope axis cannot track every
        rotation.
        """
        if self.is_settled and (
            abs(self._error_rad) > DIVERGENCE_THRESHOLD_RAD or self._upward_g < MIN_UPWARD_G
        ):
            self._started_s = math.inf

    def update_estimate(
        self,
        time_s: float,
        ax_m_s2: float,
        az_m_s2: float,
        wy_rad_s: float,
        speed_change_m_s: float = 0,
    ) -> None:
        """Update `tilt_rad` and `bias_rad_s` with one IMU sample.

        `speed_change_m_s` is the forward speed gained since the previous sample, if known. Without
        it, a robot that accelerates because it leans would appear upright.
        """
        step_s, self._time_s = time_s - self._time_s, time_s
        mean_rate_rad_s, self._rate_rad_s = (wy_rad_s + self._rate_rad_s) / 2, wy_rad_s
        if step_s > MAX_GAP_S or time_s < self._started_s:
            self.tilt_rad, self._error_rad = math.atan2(ax_m_s2, az_m_s2), 0.0
            self._started_s = time_s
            return
        if step_s <= 0:
            return
        self.tilt_rad -= (mean_rate_rad_s - self.bias_rad_s) * step_s  # rotation about +y lowers x
        # The error is linear in the measured acceleration, so that vibration averages out.
        cos, sin = math.cos(self.tilt_rad), math.sin(self.tilt_rad)
        forward_m_s2, upward_m_s2 = ax_m_s2 * cos - az_m_s2 * sin, ax_m_s2 * sin + az_m_s2 * cos
        age_s = time_s - self._started_s + step_s
        # Without smoothing, a wheel jolt would feed back through the servo's derivative term.
        smoothing_s = min(SMOOTHING_S, age_s / 10)
        error_integral_rad_s = (forward_m_s2 * step_s - speed_change_m_s) / GRAVITY_M_S2
        self._error_rad = (self._error_rad * smoothing_s + error_integral_rad_s) / (
            smoothing_s + step_s
        )
        smoothing_gain = step_s / (smoothing_s + step_s)
        self._upward_g += (upward_m_s2 / GRAVITY_M_S2 - self._upward_g) * smoothing_gain
        tilt_gain, bias_gain = 2 / CORRECTION_TIME_CONSTANT_S, 1 / CORRECTION_TIME_CONSTANT_S**2
        if not self.is_settled:
            tilt_gain, bias_gain = 4 / age_s, 6 / age_s**2 * (age_s > SETTLE_S / 10)
        self.tilt_rad += self._error_rad * min(tilt_gain * step_s, 1)
        self.tilt_rad = math.remainder(self.tilt_rad, math.tau)
        self.bias_rad_s += self._error_rad * bias_gain * step_s
