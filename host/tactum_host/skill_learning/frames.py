"""Selection of a skill's reference frame, and transformation of demonstrations into it."""

from typing import NamedTuple

import numpy as np

from tactum_host.skill_learning.demonstrations import (
    ROW_COUNT_RANGE,
    DemonstrationSet,
    resample_rows,
)

# A frame replaces a simpler one only if it reduces the spread to this ratio.
_MAX_SPREAD_RATIO = 0.6


class Frame(NamedTuple):
    """A reference frame: "world", "start" or "goal", and whether it rotates with that pose."""

    name: str
    turns: bool = False


def transform_to_frame(demo_set: DemonstrationSet, frame: Frame) -> DemonstrationSet:
    """Move each demonstration rigidly so that its start, or goal, coincides with their mean.

    For the world frame, `demo_set` is returned unchanged.
    """
    if frame.name == "world":
        return demo_set
    layout, anchor_index = demo_set.layout, -(frame.name == "goal")
    anchors = layout.normalize_quaternions(
        np.array([rows[anchor_index] for rows in demo_set.trajectories])
    )
    mean = layout.normalize_quaternions(anchors.mean(axis=0))
    pairs = zip(demo_set.trajectories, anchors, strict=True)
    return demo_set.replace_trajectories(
        [layout.transform_rows(rows, anchor, mean, frame.turns) for rows, anchor in pairs]
    )


def choose_frame(demo_set: DemonstrationSet, name: str = "auto") -> Frame:
    """Return the frame in which the demonstrations agree best, on position if they have one.

    If `name` is not "auto", only whether the frame rotates is chosen.
    """
    layout = demo_set.layout
    columns = layout.position or layout.translated or list(range(len(demo_set.channels)))
    scales = 1.0 if layout.position else demo_set.compute_scales()[columns]

    def compute_spread(frame: Frame) -> float:
        """Return the root of the summed variance across demonstrations, resampled in `frame`."""
        trajectories = transform_to_frame(demo_set, frame).trajectories
        resampled = [resample_rows(rows[:, columns], ROW_COUNT_RANGE[0]) for rows in trajectories]
        stack = np.array(resampled) * scales
        return float(np.sqrt(stack.var(axis=0).sum()))

    names = ("start", "goal") if name == "auto" else (name,)
    best = Frame("world" if name == "auto" else name)
    for turns in (False, True)[: 1 + layout.has_pose]:
        candidate = min((Frame(frame_name, turns) for frame_name in names), key=compute_spread)
        if compute_spread(candidate) < _MAX_SPREAD_RATIO * compute_spread(best) - 1e-12:
            best = candidate
    return best
