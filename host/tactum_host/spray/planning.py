"""Planning of a spray skill: the smallest number of passes that meets the job's specification."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tactum.arrays import Floats
from tactum.config.rig import RigConfig
from tactum.errors import UserError
from tactum.skills.retiming import DERIVATIVE_ORDERS, LIMIT_FRACTION
from tactum.skills.skill import Skill
from tactum_host.spray.bezier import compute_norm
from tactum_host.spray.coat import Coat, simulate_skill_coat
from tactum_host.spray.job import MAX_PASSES, MIN_CLEARANCE_FRACTION, Job
from tactum_host.spray.passes import (
    Passes,
    PassFitter,
    compute_initial_lines,
    compute_middle_width_mm,
    compute_rate_fractions,
)
from tactum_host.spray.rig_axes import RATE_KEYS, RigAxes
from tactum_host.spray.timeline import append_trigger_column, compute_trigger_time_s, join_passes
from tactum_host.terminal.progress import Progress, ignore_progress

THICKNESS_TOLERANCE = 0.02  # Relative error of the mean thickness.
# Fractions of the axes' limits. The fit of the passes may slightly exceed its fraction.
_PASS_LIMIT_FRACTION, _TURN_LIMIT_FRACTION = 0.8, 0.88
# No fit can succeed if the median speed, as a fraction of its limit, reaches this.
_INFEASIBLE_SPEED_FRACTION = 1.3
_MIN_SPACING_RADII = 0.15


@dataclass(frozen=True)
class SprayPlan:
    """A spray skill, with the passes that it joins, its simulated coat and the axes it uses."""

    skill: Skill
    passes: Passes
    coat: Coat
    axes: RigAxes

    def compute_spacings_and_speeds(self, job: Job) -> tuple[Floats, Floats]:
        """Return the pass spacing in mm and the speed in mm/s, both at the gun's aim point.

        The shapes are (passes - 1, samples) and (passes, samples).
        """
        poses = job.tool.compute_poses(self.passes.positions)
        spots = poses.nozzles - job.spray.stand_off_mm * poses.frames[..., 2, :]
        steps = np.gradient(spots, axis=1)
        cross_products = np.cross(np.diff(spots, axis=0), steps[1:])
        spacings = compute_norm(cross_products) / compute_norm(steps[1:])
        return spacings, compute_norm(steps) / self.passes.dwells_s


def plan_coat(job: Job, rig: RigConfig, progress: Progress = ignore_progress) -> SprayPlan:
    """Return the plan with the smallest pass count tried that meets `job.coat` on `rig`.

    `progress` is called for each pass count. Raises `UserError` if no plan meets the thickness and
    variation within the rig's limits, travel and the nozzle clearance.
    """
    axes, coating_spec = RigAxes(job, rig), job.coat
    limits = _PASS_LIMIT_FRACTION * axes.limits[:, : len(job.tool.axes)]
    best: SprayPlan | None = None
    limit_error = None
    pass_counts = list(_generate_pass_counts(job))
    for index, pass_count in enumerate(pass_counts):
        progress(f"trying {pass_count} passes", index, len(pass_counts))
        fitters = [
            PassFitter(job, limits, lines) for lines in compute_initial_lines(job, pass_count)
        ]
        initial_passes, plan = fitters[0].build_initial_passes(), None
        speed_fractions = compute_rate_fractions(initial_passes, limits)[0].max(axis=2)
        if np.median(speed_fractions) < _INFEASIBLE_SPEED_FRACTION:
            for _, passes in sorted((fitter.fit() for fitter in fitters), key=lambda fit: fit[0]):
                if (plan := _assemble_plan(job, axes, passes)) and _has_clearance(job, plan.coat):
                    break
        if (
            plan is None
            or abs(plan.coat.mean_um / coating_spec.thickness_um - 1) > THICKNESS_TOLERANCE
        ):
            if limit_error := _diagnose_limit_violation(job, axes, initial_passes):
                break  # More passes would need a still higher speed.
            continue
        _check_clearance(job, plan.coat)
        axes.validate_playback(plan.skill)
        if plan.coat.variation_percent <= coating_spec.variation_percent:
            return plan
        if best is None or plan.coat.variation_percent < best.coat.variation_percent:
            best = plan
    if best is None:
        raise limit_error or UserError(
            f"no passes were found that deposit close to {coating_spec.thickness_um:g} µm over the "
            "whole panel.",
            hint="Increase coat.passes, or check [tool] and the stand-off.",
        )
    min_percent = math.ceil(10 * best.coat.variation_percent) / 10
    raise UserError(
        f"the most even coat found, of {len(best.passes.positions)} passes, varies by "
        f"{min_percent:g}%, over coat.variation_percent = {coating_spec.variation_percent:g}.",
        hint=f"Raise coat.variation_percent to {min_percent:g} to accept it."
        + (f" Otherwise {limit_error}" if limit_error else ""),
    )


def _generate_pass_counts(job: Job) -> Iterator[int]:
    """Yield the pass counts to try in increasing order, or only `coat.passes` if it is set.

    The first spaces the passes at 1.1 times the width over which one pass deposits half its peak
    thickness, and the last at about 0.15 times the spray's radius on the panel.
    """
    if job.coat.passes:
        yield job.coat.passes
        return
    width_mm, radius_mm = compute_middle_width_mm(job), job.spray.radius_mm
    max_spacing_mm = 2.2 * radius_mm * job.stripe.half_thickness_width_mm / job.stripe.width_mm
    count = math.ceil(width_mm / max_spacing_mm) + 1
    if count > MAX_PASSES:
        raise UserError(
            f"the panel needs at least {count} passes, and the maximum is {MAX_PASSES}.",
            hint="Spray it in parts.",
        )
    while count <= min(MAX_PASSES, width_mm / (_MIN_SPACING_RADII * radius_mm) + 3):
        yield count
        count += 1 + count // 12


def _assemble_plan(job: Job, axes: RigAxes, passes: Passes) -> SprayPlan | None:
    """Join `passes` into a skill and simulate its coat. Return None if it exceeds the limits."""
    limits, trigger_limits = np.split(
        _TURN_LIMIT_FRACTION * axes.limits, [len(job.tool.axes)], axis=1
    )
    if job.trigger:
        trigger_time_s = (
            2 * compute_trigger_time_s(job.trigger, trigger_limits) + job.trigger.settle_s
        )
        points, step_s = join_passes(passes, limits, trigger_time_s)
        points = append_trigger_column(points, step_s, job.trigger, trigger_limits)
    else:
        points, step_s = join_passes(passes, limits)
    skill = axes.build_skill(points, step_s)
    if axes.compute_limit_fractions(skill).max() > LIMIT_FRACTION:
        return None
    return SprayPlan(skill, passes, simulate_skill_coat(job, skill), axes)


def _diagnose_limit_violation(job: Job, axes: RigAxes, passes: Passes) -> UserError | None:
    """Return an error that names the limit which slows `passes` most, or None if none does."""
    limits = _PASS_LIMIT_FRACTION * axes.limits[:, : len(job.tool.axes)]
    peak_fractions = np.array(
        [fractions.max(axis=(0, 1)) for fractions in compute_rate_fractions(passes, limits)]
    )
    slowdown_factors = peak_fractions ** (1 / DERIVATIVE_ORDERS)
    order, axis = np.unravel_index(slowdown_factors.argmax(), slowdown_factors.shape)
    if slowdown_factors.max() <= 1:
        return None
    return UserError(
        f"{job.coat.thickness_um:g} µm in {len(passes.positions)} passes needs about "
        f"{max(peak_fractions[order, axis], 1.1):.2g} times the {RATE_KEYS[order]} of "
        f"{axes.names[axis]}.",
        hint="Reduce the gun's flow and measure the stripe again, or set coat.thickness_um to "
        f"about {job.coat.thickness_um * max(slowdown_factors.max(), 1.1):.3g} or more.",
    )


def _has_clearance(job: Job, coat: Coat) -> bool:
    """Return whether the nozzle stays at least half the stand-off from the panel."""
    return coat.clearance_mm >= MIN_CLEARANCE_FRACTION * job.coat.stand_off_mm


def _check_clearance(job: Job, coat: Coat) -> None:
    """Raise `UserError` if the nozzle comes within half the stand-off of the panel."""
    if not _has_clearance(job, coat):
        raise UserError(
            f"the nozzle would come within {coat.clearance_mm:.0f} mm of the panel, under half "
            "the stand-off.",
            hint="Check [tool] and coat.stand_off_mm.",
        )
