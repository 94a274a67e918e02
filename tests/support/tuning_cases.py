"""Axes for tuning tests and benchmarks: three dissimilar fixed ones, and a random generator."""

from dataclasses import replace

import numpy as np

from tactum.config.axes import AxisConfig, ServoConfig, SimulatedMotorConfig
from tactum.config.rig import load_rig
from tests.support.paths import EXAMPLES

ARM_FILE = EXAMPLES / "rehab_arm" / "rig.toml"
ARM = load_rig(ARM_FILE).axes["elbow"]
STAGE = AxisConfig(
    unit="mm",
    driver="pwm_dir",
    counts_per_unit=1000,
    max_speed=60,
    max_acceleration=1200,
    max_jerk=40_000,
    servo=ServoConfig(kp=0.3),
    sim=SimulatedMotorConfig(top_speed=200, time_constant_s=0.02, friction=0.12),
)
TURNTABLE = AxisConfig(
    unit="deg",
    driver="bridge",
    counts_per_unit=100,
    max_speed=90,
    max_acceleration=300,
    max_jerk=6000,
    servo=ServoConfig(kp=0.05, kd=0.005),
    sim=SimulatedMotorConfig(top_speed=400, time_constant_s=0.5, friction=0.03),
)
REFERENCE_AXES = {"arm": ARM, "stage": STAGE, "turntable": TURNTABLE}


def generate_random_axis(seed):
    """Return a random axis whose motor can meet its limits. Its gains may be low or unstable."""
    rng = np.random.default_rng(seed)

    def sample_log_uniform(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    unit, speed = [("mm", 60), ("deg", 90), ("rad", 2), ("m", 0.1)][rng.integers(4)]
    speed *= sample_log_uniform(0.5, 2)
    top_speed, time_constant_s = speed * sample_log_uniform(2.5, 8), sample_log_uniform(0.008, 0.4)
    acceleration = min(speed / sample_log_uniform(0.04, 0.3), 0.25 * top_speed / time_constant_s)
    load = rng.choice([0, 1, -1]) * sample_log_uniform(0.03, 0.25)
    is_arm = unit in ("deg", "rad") and rng.random() < 0.5
    sim = SimulatedMotorConfig(
        top_speed=top_speed,
        time_constant_s=time_constant_s,
        friction=sample_log_uniform(0.01, 0.12),
        load=0 if is_arm else load,
        gravity=abs(load) * is_arm,
        brake=rng.random() < 0.5,
    )
    kp = sample_log_uniform(0.5, 1000) / top_speed
    axis = AxisConfig(
        unit=unit,
        driver=["pwm_dir", "bridge"][rng.integers(2)],
        counts_per_unit=sample_log_uniform(1500, 60_000) / speed,
        max_speed=speed,
        max_acceleration=acceleration,
        max_jerk=acceleration / sample_log_uniform(0.015, 0.08),
        servo=ServoConfig(kp=kp, ki=kp * rng.choice([0, 5])),
        sim=sim,
    )
    home = ["nowhere", "here", "low", "high"][rng.integers(4)]
    if home == "nowhere":
        return axis
    travel = (-0.3 * speed, sample_log_uniform(0.7, 2) * speed)
    return replace(axis, travel=travel, home=home, switch=home != "here")
