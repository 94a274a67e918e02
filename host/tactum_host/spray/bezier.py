"""A Bézier patch, with a smooth extrapolation past its edges for the gun's overrun."""

from dataclasses import dataclass
from functools import cached_property
from math import comb, pi, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erf

from tactum.arrays import Floats
from tactum.errors import UserError

MAX_SLOPE_DEG = 85.0
_CHECK_PARAMETERS = np.linspace(0, 1, 65)
_MAX_FADE = 0.3  # In parameter units. Polynomial extrapolation is unreliable beyond this.
_MIN_AREA_FRACTION = 0.02  # Of the mean area element. Less indicates a fold or a pinched edge.


def compute_norm(vectors: Floats) -> Floats:
    """Return the Euclidean norm of `vectors` along the last axis."""
    return np.asarray(np.sqrt(compute_dot(vectors, vectors)))


def compute_dot(left: Floats, right: Floats) -> Floats:
    """Return the dot product of `left` and `right` along the last axis."""
    return np.asarray(np.einsum("...i,...i->...", left, right))


def _evaluate_bernstein(t: Floats, degree: int, order: int) -> Floats:
    """Return the `order`-th derivative of each Bernstein polynomial at `t`: (..., degree + 1)."""
    if order > degree:
        return np.zeros((*t.shape, degree + 1))
    if order:
        differences = np.diff(np.eye(degree + 1), axis=0)
        return np.asarray(degree * _evaluate_bernstein(t, degree - 1, order - 1) @ differences)
    k, t = np.arange(degree + 1), t[..., None]
    return np.asarray([comb(degree, index) for index in k] * t**k * (1 - t) ** (degree - k))


def _evaluate_extended_basis(t: Floats, degree: int, order: int, fade: float) -> Floats:
    """Return the Bernstein basis's `order`-th derivative (0 to 2) at `t`, extended beyond [0, 1].

    The shape is (..., degree + 1). Outside [0, 1], the curvature decays as a Gaussian of width
    `fade`, so that the spray gun's acceleration is continuous.
    """
    edge = np.clip(t, 0, 1)
    basis = _evaluate_bernstein(edge, degree, order)
    if (is_outside := edge != t).any():
        overrun, side = (t - edge)[is_outside][:, None], edge[is_outside].astype(int)
        gaussian = np.exp(-((overrun / fade) ** 2))
        ramp, half_fade_squared = fade * sqrt(pi) / 2 * erf(overrun / fade), fade**2 / 2
        weights = (
            (
                overrun,
                overrun * ramp - half_fade_squared * (1 - gaussian),
                half_fade_squared * (overrun - ramp),
            ),
            (0, ramp, half_fade_squared * (1 - gaussian)),
            (0, gaussian - 1, overrun * gaussian),
        )[order]
        for derivative, weight in enumerate(weights, start=1):
            basis[is_outside] += (
                weight * _evaluate_bernstein(np.array([0.0, 1.0]), degree, derivative)[side]
            )
    return basis


class SurfacePoints(NamedTuple):
    """Points of a surface, with their differential geometry.

    Attributes:
        points: (..., 3) positions in mm.
        along: (..., 3) derivatives with respect to u, along the passes.
        across: (..., 3) derivatives with respect to v, across the passes.
        normals: (..., 3) unit normals on the sprayed side.
        areas: The area element in mm² per unit of u times v; negative where the normal points down.
    """

    points: Floats
    along: Floats
    across: Floats
    normals: Floats
    areas: Floats


@dataclass(frozen=True, eq=False)
class Surface:
    """A tensor-product Bézier patch over u and v in [0, 1], extrapolated outside that range.

    Attributes:
        control_points: (rows, points, 3) in mm. u runs along a row, and v from row to row.
        fade_mm: The distance past an edge over which the curvature decays.
    """

    control_points: Floats
    fade_mm: float = 50.0

    @cached_property
    def size_mm(self) -> tuple[float, float]:
        """The maximum arc length along u, and along v."""
        points = self.evaluate_derivative(
            _CHECK_PARAMETERS, _CHECK_PARAMETERS[:, None], fades=(1.0, 1.0)
        )
        along, across = (compute_norm(np.diff(points, axis=n)).sum(axis=n).max() for n in (1, 0))
        return float(along), float(across)

    @cached_property
    def _normal_sign(self) -> float:
        """The sign, 1 or -1, that makes the cross product of the u and v tangents face +z."""
        u, v = _CHECK_PARAMETERS, _CHECK_PARAMETERS[:, None]
        along, across = self.evaluate_derivative(u, v, 1, 0), self.evaluate_derivative(u, v, 0, 1)
        return 1.0 if np.cross(along, across)[..., 2].sum() >= 0 else -1.0

    def evaluate_derivative(
        self,
        u: ArrayLike,
        v: ArrayLike,
        u_order: int = 0,
        v_order: int = 0,
        fades: tuple[float, ...] = (),
    ) -> Floats:
        """Return a partial derivative of the position at the broadcast (`u`, `v`): (..., 3).

        Order 0 is the point itself. `fades` overrides `fade_mm`, the distance past an edge over
        which the curvature decays, with a width in parameter units for each of u and v.
        """
        fades = fades or tuple(min(self.fade_mm / size, _MAX_FADE) for size in self.size_mm)
        rows, columns, _ = self.control_points.shape
        along = _evaluate_extended_basis(
            np.atleast_1d(np.asarray(u, float)), columns - 1, u_order, fades[0]
        )
        across = _evaluate_extended_basis(
            np.atleast_1d(np.asarray(v, float)), rows - 1, v_order, fades[1]
        )
        curves = np.tensordot(along, self.control_points, (-1, 1))
        return np.asarray((across[..., None, :] @ curves)[..., 0, :])

    def evaluate_points(self, u: ArrayLike, v: ArrayLike) -> SurfacePoints:
        """Return the points, tangents, normals and area elements at the broadcast (`u`, `v`)."""
        along, across = self.evaluate_derivative(u, v, 1, 0), self.evaluate_derivative(u, v, 0, 1)
        normals = self._normal_sign * np.cross(along, across)
        areas = compute_norm(normals)
        normals /= np.maximum(areas, 1e-300)[..., None]
        areas = np.copysign(areas, normals[..., 2])
        return SurfacePoints(self.evaluate_derivative(u, v), along, across, normals, areas)

    def find_min_concave_radius(self) -> tuple[float, Floats]:
        """Return the smallest concave radius of curvature in mm, and the point where it occurs.

        The radius is 1e12 if the surface is nowhere concave.
        """
        u, v = _CHECK_PARAMETERS, _CHECK_PARAMETERS[:, None]
        samples = self.evaluate_points(u, v)
        uu, uv, vv = (
            compute_dot(self.evaluate_derivative(u, v, 2 - n, n), samples.normals) for n in range(3)
        )
        a, b = samples.along, samples.across
        mean_curvature = (
            uu * compute_dot(b, b) - 2 * uv * compute_dot(a, b) + vv * compute_dot(a, a)
        ) / (2 * samples.areas**2)
        gaussian_curvature = (uu * vv - uv**2) / samples.areas**2
        discriminant = np.maximum(mean_curvature**2 - gaussian_curvature, 0)
        max_curvatures = (mean_curvature + np.sqrt(discriminant)).ravel()
        point = samples.points.reshape(-1, 3)[max_curvatures.argmax()]
        return 1 / max(max_curvatures.max(), 1e-12), point

    def check_geometry(self) -> None:
        """Raise `UserError` if the patch is degenerate, pinched, folded or too steep."""
        key = "surface.control_points"
        if min(self.size_mm) < 1e-3:
            raise UserError(
                f"{key} make a line or a point: the surface is {min(self.size_mm):.3g} mm across.",
                hint="Spread them over the panel.",
            )
        samples = self.evaluate_points(_CHECK_PARAMETERS, _CHECK_PARAMETERS[:, None])
        areas, points = np.abs(samples.areas).ravel(), samples.points.reshape(-1, 3)
        if areas.min() <= max(_MIN_AREA_FRACTION * areas.mean(), 1e-6 * np.prod(self.size_mm)):
            raise UserError(
                f"{key} pinch or fold the surface near {format_point(points[areas.argmin()])}, so "
                "it has no normal there.",
                hint="Keep neighbouring points apart, and each row in the same order.",
            )
        normal_z = samples.normals[..., 2].ravel()
        if normal_z.min() < np.cos(np.radians(MAX_SLOPE_DEG)):
            raise UserError(
                f"{key} make a surface that is steeper than {MAX_SLOPE_DEG:g} degrees, or folds "
                f"over, near {format_point(points[normal_z.argmin()])}.",
                hint="Orient the panel to face +z, and keep each row in the same order.",
            )


def format_point(point: Floats) -> str:
    """Return `point` as "[x, y, z]", rounded to whole mm."""
    return "[{}, {}, {}]".format(*(round(float(value)) for value in point))
