"""A small rig that replays a finger pressing and pulling, with its library and recording."""

from functools import cache

import numpy as np

from tactum.recording import Recording, write_recording
from tactum_host.training import train

FORCES_N = {"rest": (0, 0), "press": (1, 6), "pull": (-4, -2)}
RIG = """library = "press.tactum"

[sensor]
kind = "replay"
file = "press.csv"
"""
AXIS = """
[axes.x]
unit = "mm"
driver = "pwm_dir"
counts_per_unit = 200
max_speed = 60
max_acceleration = 600
max_jerk = 12000
servo = { kp = 1.2, ki = 15, kd = 0.012, kv = 0.005, ka = 0.00015 }

[[bindings]]
gesture = "press"
action = "guide"
axes = { x = "vx" }
"""


def make_recording(gesture_duration_s, seed, rate_hz=50, noise_n=0.3):
    """Return a labeled recording of rest, press and pull. vx is 10 mm/s during press."""
    labels = np.repeat(list(FORCES_N), round(gesture_duration_s * rate_hz))
    samples = np.array([(*FORCES_N[name], 10.0 * (name == "press")) for name in labels])
    samples += np.random.default_rng(seed).normal(0, noise_n, samples.shape)
    times_s = np.arange(len(labels)) / rate_hz
    return Recording(times_s, ("fx", "fz", "vx"), ("N", "N", "mm/s"), samples, labels)


@cache
def train_library():
    """Return a cached library that recognizes the gestures in `FORCES_N` and outputs vx."""
    demonstrations = [make_recording(2, seed) for seed in (1, 2, 3)]
    return train(demonstrations, channels=["fx", "fz"], guide=["vx"], gaussians=1).library


def write_rig(directory, text=RIG, recording=None, name="rig.toml"):
    """Write the library, `recording` and rig file to `directory`. Return the rig file's path."""
    train_library().save(directory / "press.tactum")
    write_recording(directory / "press.csv", recording or make_recording(0.4, seed=9))
    (directory / name).write_text(text)
    return directory / name
