"""Build variants of the balancer example and read the simulated robot's ground truth."""

import math
import tomllib

import tomlkit

from tactum.recording import read_recording
from tactum.runtime.run import run_rig
from tests.support.paths import EXAMPLES

EXAMPLE = EXAMPLES / "balancer/rig.toml"


def write_rig(directory, scene=None, servo=None, axis=None, **tables):
    """Write the example to `directory`/rig.toml with overrides, and return the file's path.

    `scene` updates sim.sensor, `axis` and `servo` update both wheels, and `tables` updates
    top-level tables. A `servo` value of None removes the key.
    """
    rig = tomllib.loads(EXAMPLE.read_text())
    rig["sim"]["sensor"] |= {"save": "truth.csv"} | (scene or {})
    for wheel in rig["axes"].values():
        wheel |= axis or {}
        wheel["servo"] = {
            key: value
            for key, value in (wheel["servo"] | (servo or {})).items()
            if value is not None
        }
    for name, table in tables.items():
        rig[name] = rig.get(name, {}) | table
    (directory / "rig.toml").write_text(tomlkit.dumps(rig))
    return directory / "rig.toml"


def run_balancer(directory, log_path=None, **changes):
    """Run the example with `changes`, which are keyword arguments of `write_rig`.

    Returns the final status, then arrays of the true time (s), lean (deg), position (m) and
    difference between the wheel positions (m).
    """
    status = run_rig(write_rig(directory, **changes), log_path=log_path)
    truth = read_recording(directory / "truth.csv")
    return status, truth.times_s, *truth.samples.T


def make_random_robot(rng):
    """Return `write_rig` overrides for a random robot, with gains from the manual's tuning rule."""
    body_kg, height_m = 0.4 * 12.5 ** rng.random(), rng.uniform(0.04, 0.25)
    radius_m, top_mm_s = rng.uniform(0.03, 0.07), rng.uniform(1300, 2500)
    stall_n, friction = body_kg * 9.81 * rng.uniform(1.2, 3), rng.uniform(0.01, 0.06)
    height_above_floor_m = height_m + radius_m
    kp = 0.7 * body_kg * height_m / (height_above_floor_m * stall_n)
    return {
        "scene": {
            "body_kg": body_kg,
            "centre_height_m": height_m,
            "gyration_m": height_m * rng.uniform(0.5, 1),
            "wheel_kg": 0.05 * body_kg,
            "wheel_radius_m": radius_m,
            "stall_torque_nm": stall_n * radius_m / 2,
            "lean_deg": float(rng.choice([-10, 10])),
            "gyro_bias_deg_s": rng.uniform(-20, 20),
            "imu_skew_deg": rng.uniform(-2, 2),
            "pushes": [{"at_s": 8, "impulse_ns": 0.3 * body_kg}],
            "seed": int(rng.integers(1 << 30)),
        },
        "servo": {"kp": kp, "kd": 0.3 * kp * math.sqrt(height_above_floor_m), "kv": 1 / top_mm_s},
        "axis": {
            "max_speed": 0.8 * top_mm_s,
            "counts_per_unit": 1320 / (2000 * math.pi * radius_m),
            "sim": {"friction": friction, "top_speed": top_mm_s * rng.uniform(0.9, 1.1)},
        },
        "balance": {
            "friction": friction * rng.uniform(0.7, 1),
            "return_s": 3 * math.sqrt(height_above_floor_m),
        },
    }
