"""Detection of outlier demonstrations."""

import numpy as np

from tactum.arrays import Floats
from tactum_host.algorithms.dtw import dtw_distances
from tactum_host.skill_learning.demonstrations import (
    ROW_COUNT_RANGE,
    DemonstrationSet,
    resample_rows,
)

_MIN_DEMONSTRATIONS = 3  # Of two demonstrations that differ, neither is an outlier.
_OUTLIER_RATIO = 3.0
_MIN_OUTLIER_DISTANCE = 0.1  # As a fraction of the motion's size.


def find_outliers(demo_set: DemonstrationSet) -> dict[int, str]:
    """Return the reason for excluding each outlier, by index. Fewer than half are excluded."""
    if len(demo_set.demonstrations) < _MIN_DEMONSTRATIONS:
        return {}
    scales = demo_set.compute_scales()
    shapes = np.array(
        [resample_rows(rows * scales, ROW_COUNT_RANGE[0]) for rows in demo_set.trajectories]
    )
    reasons = _find_path_outliers(shapes) | _find_roughness_outliers(demo_set, scales)
    return reasons if 2 * len(reasons) < len(shapes) else _find_path_outliers(shapes)


def _find_roughness_outliers(demo_set: DemonstrationSet, scales: Floats) -> dict[int, str]:
    """Return a reason, by index, for each demonstration by a demonstrator who moves roughly.

    Such a demonstrator's acceleration and jerk, with time normalized to 1, both exceed
    `_OUTLIER_RATIO` times the median over demonstrators.
    """
    names = np.array([demonstration.demonstrator for demonstration in demo_set.demonstrations])
    roughness = np.array(
        [
            [
                np.linalg.norm(np.diff(rows, n, axis=0) * scales) * len(rows) ** (n - 0.5)
                for n in (2, 3)
            ]
            for rows in demo_set.trajectories
        ]
    )
    medians = {name: np.median(roughness[names == name], axis=0) for name in set(names)}
    nominal = np.maximum(np.median(list(medians.values()), axis=0), 1.0)
    return {
        index: f"its demonstrator has {medians[name][1] / nominal[1]:.1f} times the usual jerk"
        for index, name in enumerate(names)
        if (medians[name] > _OUTLIER_RATIO * nominal).all()
    }


def _find_path_outliers(shapes: Floats) -> dict[int, str]:
    """Return a reason, by index, for each of `shapes` that is far from the others under DTW.

    `shapes` is (demonstrations, rows, channels), and dimensionless.
    """
    distances = dtw_distances(shapes, shapes) / np.sqrt(shapes.shape[1])
    # The distance within which half of the other demonstrations lie.
    medians = np.sort(distances, axis=1)[:, len(shapes) // 2]
    nominal = max(np.median(medians), 1e-9)
    return {
        int(index): (
            f"its path is {medians[index] / nominal:.1f} times as far from the rest as usual"
        )
        for index in np.flatnonzero(medians > max(_OUTLIER_RATIO * nominal, _MIN_OUTLIER_DISTANCE))
    }
