"""The skill-learning pipeline: preprocess, choose a frame, screen outliers and fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tactum.arrays import Floats
from tactum.errors import UserError, suggest_name
from tactum.recording import Recording
from tactum.skills.dmp import Primitive
from tactum.skills.skill import FRAMES, Skill
from tactum_host.skill_learning import DEFAULT_METHOD, METHODS
from tactum_host.skill_learning.alignment import align_demonstrations
from tactum_host.skill_learning.constraints import constrain_curve
from tactum_host.skill_learning.demonstrations import DemonstrationSet, prepare_demonstrations
from tactum_host.skill_learning.dmp import fit_primitive_to_tolerance
from tactum_host.skill_learning.frames import Frame, choose_frame, transform_to_frame
from tactum_host.skill_learning.gmr import regress_on_time
from tactum_host.skill_learning.screening import find_outliers


@dataclass(frozen=True)
class LearningResult:
    """The result of `learn`.

    Attributes:
        skill: The learned skill.
        demo_set: The demonstrations that were used, in the skill's frame.
        left_out: The source of each excluded demonstration, and the reason.
        figures: Statistics specific to the method, by name.
    """

    skill: Skill
    demo_set: DemonstrationSet
    left_out: list[tuple[str, str]]
    figures: dict[str, float]


def learn(
    recordings: Sequence[Recording],
    method: str = DEFAULT_METHOD,
    frame: str = "auto",
    keep_all: bool = False,
) -> LearningResult:
    """Learn a skill from `recordings`, one per demonstration.

    Args:
        recordings: The first one sets the channels and their units.
        method: "dmp", "keypoints", "crf" or "gmr".
        frame: "world", "start" or "goal", or "auto" for the one in which the demonstrations agree
            best.
        keep_all: Whether to skip the screening that excludes outlier demonstrations.

    Raises:
        UserError: `method` or `frame` is unknown, or the recordings are unusable.
    """
    for kind, name, names in ("method", method, METHODS), ("frame", frame, ("auto", *FRAMES)):
        if name not in names:
            raise UserError(f"there is no {kind} {name!r}.", hint=suggest_name(name, names))
    demo_set = prepare_demonstrations(recordings)
    selected_frame = choose_frame(demo_set, frame)
    reasons = {} if keep_all else find_outliers(transform_to_frame(demo_set, selected_frame))
    left_out = [
        (demo_set.demonstrations[index].source, reasons[index]) for index in sorted(reasons)
    ]
    included = [
        demonstration
        for index, demonstration in enumerate(demo_set.demonstrations)
        if index not in reasons
    ]
    demo_set = transform_to_frame(replace(demo_set, demonstrations=included), selected_frame)
    shape, figures = _fit_shape(demo_set, method)
    return LearningResult(
        build_skill(demo_set, shape, method, selected_frame), demo_set, left_out, figures
    )


def build_skill(
    demo_set: DemonstrationSet, shape: Floats | Primitive, method: str, frame: Frame
) -> Skill:
    """Return a `Skill` with the fitted `shape` and the channels and duration of `demo_set`."""
    if isinstance(shape, np.ndarray):
        shape = demo_set.layout.normalize_quaternions(shape)
    return Skill(
        method,
        demo_set.channels,
        demo_set.units,
        demo_set.duration_s,
        shape,
        *frame,
        still=demo_set.find_still_channels(),
        periods=demo_set.periods,
    )


def _fit_shape(
    demo_set: DemonstrationSet, method: str
) -> tuple[Floats | Primitive, dict[str, float]]:
    """Fit `demo_set` by `method`, and return the points or DMP, and the method's statistics."""
    figures = {}
    if method == "gmr":
        curve = regress_on_time(align_demonstrations(demo_set), demo_set.compute_scales())
        return constrain_curve(curve, demo_set.trajectories), {}
    if method == "dmp":
        mean = demo_set.layout.normalize_quaternions(align_demonstrations(demo_set).mean(axis=0))
        primitive = fit_primitive_to_tolerance(mean, demo_set.compute_scales())
        return primitive, {"gaussians": len(primitive.weights)}
    # Imported here because SciPy's splines take longer to import than the other methods to run.
    from tactum_host.skill_learning.crf import find_crf_key_points
    from tactum_host.skill_learning.keypoints import find_hmm_key_points, fit_key_point_curve

    if method == "crf":
        key_points, figures["left_out_agreement"] = find_crf_key_points(demo_set)
    else:
        key_points = find_hmm_key_points(demo_set)
    figures |= {"key_points": key_points.rows.shape[1], "null_share": key_points.null_fraction}
    curve = fit_key_point_curve(demo_set, key_points)
    return constrain_curve(curve, demo_set.trajectories), figures
