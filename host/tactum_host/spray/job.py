"""The job file: a panel, a measured spray, the coating specification and the gun's kinematics.

The field names of these dataclasses are the file's keys.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from scipy.special import beta

from tactum.config.schema import Between, read_table
from tactum.config.toml_loader import parse_toml, read_toml_text
from tactum.errors import UserError, add_context
from tactum_host.spray.bezier import Surface, format_point
from tactum_host.spray.deposition import Spray
from tactum_host.spray.kinematics import ToolKinematics

FORMAT_VERSION = 1
MAX_PASSES = 100  # With more, each pass would get too few of a skill's control points.
MAX_CONTROL_POINTS = 16  # In each direction.
MAX_SIZE_IN_SPOTS = 100  # The panel's size over the spot's diameter, in each direction.
HALF_WIDTH_FRACTION_RANGE = (0.2, 0.8)
MIN_CLEARANCE_FRACTION = 0.5  # Of the stand-off.
_CHECK_PARAMETERS = np.linspace(0, 1, 33)
_CONCAVE_RADIUS_MARGIN = 1.1  # At 1, the nozzle would only rotate about a fixed point.

_Size = Annotated[float, Between(1e-3, 1e5)]
_Coordinate = Annotated[float, Between(-1e6, 1e6)]


@dataclass(frozen=True)
class SurfaceSpec:
    """The [surface] table: a Bézier control net in mm, and the direction of the passes."""

    control_points: tuple[tuple[tuple[_Coordinate, _Coordinate, _Coordinate], ...], ...]
    passes_along: Literal["rows", "columns"] = "rows"


@dataclass(frozen=True)
class Fan:
    """An elliptical spot: the gun axis that its long axis lies along, and its short diameter."""

    along: Literal["x", "y"]
    depth_mm: _Size


@dataclass(frozen=True)
class Stripe:
    """The [stripe] table: measurements of one straight pass, perpendicular to a flat plate."""

    stand_off_mm: _Size
    speed_mm_s: _Size
    thickness_um: _Size  # On the center line.
    width_mm: _Size
    half_thickness_width_mm: _Size
    fan: Fan | None = None


@dataclass(frozen=True)
class CoatingSpec:
    """The [coat] table: the target thickness, stand-off, maximum variation and number of passes."""

    thickness_um: _Size
    stand_off_mm: _Size
    variation_percent: Annotated[float, Between(0.1, 100)] = 2.0
    passes: Annotated[int, Between(2, MAX_PASSES)] | None = None


@dataclass(frozen=True)
class GunTrigger:
    """The [trigger] table: an axis that opens the gun, with its positions in its own unit."""

    axis: str
    closed: _Coordinate
    open: _Coordinate
    settle_s: Annotated[float, Between(0, 60)] = 0.2


@dataclass(frozen=True)
class Job:
    """The contents of a job file, with one field per top-level key or table."""

    version: Annotated[int, Between(1, FORMAT_VERSION)]
    surface: SurfaceSpec
    stripe: Stripe
    coat: CoatingSpec
    tool: ToolKinematics
    trigger: GunTrigger | None = None

    @cached_property
    def panel(self) -> Surface:
        """The Bézier surface to paint, oriented so that its u parameter runs along the passes."""
        points = np.array(self.surface.control_points)
        points = points if self.surface.passes_along == "rows" else points.swapaxes(0, 1)
        return Surface(points, fade_mm=1.5 * self.spray.radius_mm)

    @cached_property
    def spray(self) -> Spray:
        """The spray cone fitted to `stripe`, a measured test pass, at `coat.stand_off_mm`.

        A stripe's cross-section is (1 - r²)^(exponent + 1/2), so its full width and its width at
        half thickness give the exponent.
        """
        stripe, fan = self.stripe, self.stripe.fan
        half_width_fraction = stripe.half_thickness_width_mm / stripe.width_mm
        exponent = math.log(0.5) / math.log(1 - half_width_fraction**2) - 0.5
        long_radius_mm = stripe.width_mm / 2
        short_radius_mm = (fan.depth_mm if fan else stripe.width_mm) / 2
        peak_um_s = (
            stripe.thickness_um * stripe.speed_mm_s / (short_radius_mm * beta(0.5, exponent + 1))
        )
        x_mm, y_mm = (
            (long_radius_mm, short_radius_mm)
            if fan and fan.along == "x"
            else (short_radius_mm, long_radius_mm)
        )
        scale = self.coat.stand_off_mm / stripe.stand_off_mm
        radii_mm = x_mm * scale, y_mm * scale
        return Spray(self.coat.stand_off_mm, radii_mm, exponent, peak_um_s / scale**2)


def load_job(path: Path) -> Job:
    """Read and validate the job file at `path`. A `UserError` names the path and the key."""
    try:
        return parse_job(parse_toml(read_toml_text(path)))
    except UserError as error:
        raise add_context(path, error) from error


def parse_job(table: dict[str, Any]) -> Job:
    """Return the `Job` for the parsed TOML `table`, or raise `UserError` if it is invalid."""
    if type(version := table.get("version")) is int and version > FORMAT_VERSION:
        raise UserError(
            f"version must be at most {FORMAT_VERSION} for this Tactum, got {version}.",
            hint="Upgrade Tactum.",
        )
    if isinstance(surface := table.get("surface"), dict) and "control_points" in surface:
        _check_control_net(surface["control_points"])
    job = read_table(Job, table)
    _check_stripe(job.stripe)
    if (job.tool.z is None) == (job.tool.fixed_z_mm is None):
        raise UserError(
            "[tool] needs exactly one of z and fixed_z_mm.",
            hint="Name the axis that lifts the pivot, or give the pivot's fixed height.",
        )
    if job.trigger and job.trigger.open == job.trigger.closed:
        raise UserError(
            f"trigger.open must differ from trigger.closed, got {job.trigger.open:g} for both."
        )
    job.panel.check_geometry()
    _check_feasibility(job)
    return job


def _check_control_net(rows: object) -> None:
    """Raise `UserError` unless `rows` is a rectangular list of lists with 2 to 16 on each side."""
    valid_counts = range(2, MAX_CONTROL_POINTS + 1)
    if not (
        isinstance(rows, list)
        and len(rows) in valid_counts
        and all(isinstance(row, list) and len(row) == len(rows[0]) in valid_counts for row in rows)
    ):
        raise UserError(
            f"surface.control_points must be 2 to {MAX_CONTROL_POINTS} rows of equal length, each "
            f"of 2 to {MAX_CONTROL_POINTS} points [x, y, z]."
        )


def _check_stripe(stripe: Stripe) -> None:
    """Raise `UserError` if the measured test pass `stripe` is outside the spray model's range.

    Its width is compared with its half-thickness width, its nozzle distance and its fan depth.
    """
    min_mm, max_mm = (fraction * stripe.width_mm for fraction in HALF_WIDTH_FRACTION_RANGE)
    if not min_mm <= stripe.half_thickness_width_mm <= max_mm:
        raise UserError(
            f"stripe.half_thickness_width_mm must be from {min_mm:g} to {max_mm:g} for this "
            f"stripe.width_mm, got {stripe.half_thickness_width_mm:g}.",
            hint="Measure both widths again.",
        )
    if stripe.width_mm > 3 * stripe.stand_off_mm:
        raise UserError(
            f"stripe.width_mm must be at most 3 * stripe.stand_off_mm = "
            f"{3 * stripe.stand_off_mm:g}, got {stripe.width_mm:g}.",
            hint="Check both measurements.",
        )
    if stripe.fan and not stripe.width_mm / 10 <= stripe.fan.depth_mm <= stripe.width_mm:
        raise UserError(
            f"stripe.fan.depth_mm must be 10% to 100% of stripe.width_mm = {stripe.width_mm:g}, "
            f"got {stripe.fan.depth_mm:g}.",
            hint="Give the size of the spot along its short axis.",
        )


def _check_feasibility(job: Job) -> None:
    """Raise `UserError` if the spray gun of `job` cannot coat its panel.

    It cannot if the panel is too large or small for the spray's diameter, a fixed-height nozzle is
    too near it, an elliptical spray is elongated along the passes, or a concave region is too tight
    for a tilting gun to follow at `coat.stand_off_mm`.
    """
    size_mm, spot_mm = max(job.panel.size_mm), 2 * job.spray.radius_mm
    if size_mm > MAX_SIZE_IN_SPOTS * spot_mm or min(job.panel.size_mm) < spot_mm / 20:
        raise UserError(
            "the panel is {:.4g} by {:.4g} mm".format(*job.panel.size_mm)
            + f", and must be 0.05 to {MAX_SIZE_IN_SPOTS} times the spot's {spot_mm:.4g} mm "
            "in each direction.",
            hint="Give surface.control_points in mm.",
        )
    if job.tool.fixed_z_mm is not None:
        samples = job.panel.evaluate_points(_CHECK_PARAMETERS, _CHECK_PARAMETERS[:, None])
        top_mm = samples.points[..., 2].max()
        clearance_mm = job.tool.fixed_z_mm - job.tool.pivot_to_nozzle_mm - top_mm
        if clearance_mm < MIN_CLEARANCE_FRACTION * job.coat.stand_off_mm:
            raise UserError(
                f"tool.fixed_z_mm puts the nozzle {clearance_mm:.0f} mm above the panel's top, "
                "under half the stand-off.",
                hint="Increase tool.fixed_z_mm.",
            )
    heading = np.abs(job.panel.evaluate_points(0.5, 0.5).along[0, :2])
    if job.stripe.fan and job.stripe.fan.along == "xy"[heading.argmax()]:
        raise UserError(
            f"stripe.fan.along is {job.stripe.fan.along!r}, so the fan lies along the passes.",
            hint="Rotate the air cap and change stripe.fan.along, or change surface.passes_along.",
        )
    radius_mm, point = job.panel.find_min_concave_radius()
    if job.tool.has_tilt and radius_mm < _CONCAVE_RADIUS_MARGIN * job.coat.stand_off_mm:
        raise UserError(
            f"the surface has a concave radius of {radius_mm:.0f} mm near {format_point(point)}, "
            f"too small to follow at a stand-off of {job.coat.stand_off_mm:g} mm.",
            hint="Make coat.stand_off_mm at most "
            f"{math.floor(radius_mm / _CONCAVE_RADIUS_MARGIN)}, or "
            "remove the tilt axes from [tool].",
        )
