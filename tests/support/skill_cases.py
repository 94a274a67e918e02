"""Synthetic demonstrations with a known ground-truth shape."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial import cKDTree

from tactum.recording import Recording

# A handwritten "a" in mm, as a function of the phase from 0 to 1.
_X_MM, _Y_MM = [38, 26, 12, 10, 22, 34, 39, 38, 42, 50], [38, 44, 34, 16, 10, 22, 41, 20, 10, 15]
letter_spline = CubicSpline(np.linspace(0, 1, len(_X_MM)), np.column_stack([_X_MM, _Y_MM]))


def compute_minimum_jerk(phase):
    return 10 * phase**3 - 15 * phase**4 + 6 * phase**5


def make_demonstration(
    shape, seed, drift=1.0, noise=0.03, channels=("x", "y"), unit="mm", name="demo"
):
    """Return a 100 Hz rest-to-rest recording of `shape`, a function of the phase from 0 to 1.

    Its duration, timing, low-frequency drift and noise are random.
    """
    rng = np.random.default_rng(seed)
    times = np.linspace(0, 1, rng.integers(240, 360))
    phase = compute_minimum_jerk(times + 0.06 * rng.uniform(-1, 1) * np.sin(np.pi * times))
    rows = shape(phase)
    waves = np.sin(np.outer(phase, [3, 6, 9]) + rng.uniform(0, 6, 3))
    rows = rows + drift * waves @ rng.normal(0, 0.6, (3, len(channels)))
    rows += rng.normal(0, noise, rows.shape)
    units, source = (unit,) * len(channels), f"{name}_{seed}.csv"
    return Recording(np.arange(len(times)) / 100, channels, units, rows, source=source)


def compute_curve_distances(curve, rows):
    """Return the distance from each of `rows` to the polyline `curve`, ignoring timing."""
    indices = np.linspace(0, len(curve) - 1, 40_000)
    dense = np.column_stack(
        [np.interp(indices, np.arange(len(curve)), column) for column in curve.T]
    )
    return cKDTree(dense).query(rows)[0]
