"""The spray model, and the deposition of paint on a panel.

Paint travels in straight lines from the nozzle. On a flat plate at the stand-off it accumulates at
the rate peak * (1 - r²)^exponent, where r is 1 on the rim of the spot.
"""

from dataclasses import dataclass
from math import pi
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tactum.arrays import Floats
from tactum.jit import jit
from tactum_host.spray.bezier import Surface, compute_norm

_TILE_POINTS = 16
_PROFILE_STEPS = 4096  # A lookup table is several times faster than a power.


@dataclass(frozen=True)
class Spray:
    """A spray cone, described by the elliptical spot that it makes at `stand_off_mm`."""

    stand_off_mm: float
    radii_mm: tuple[float, float]  # Along the gun's own x and y.
    exponent: float
    peak_um_s: float

    @property
    def radius_mm(self) -> float:
        """The larger radius of the ellipse that the spray covers on a flat plate at
        `stand_off_mm`.
        """
        return max(self.radii_mm)

    @property
    def flow_um_mm2_s(self) -> float:
        """The volume sprayed per second."""
        return self.peak_um_s * pi * self.radii_mm[0] * self.radii_mm[1] / (self.exponent + 1)


class Poses(NamedTuple):
    """The nozzle positions in mm, and the gun's orientation at each."""

    nozzles: Floats  # (..., 3)
    frames: Floats  # (..., 3, 3): rows are the gun's x, y and z axes. It sprays along -z.


class Grid:
    """Sample points over the whole panel, edges included, with trapezoidal area weights.

    Attributes:
        points: (columns * rows, 3), flattened from `shape` with v as the inner index.
        normals: The unit normal at each point.
        areas_mm2: The area that each point represents.
        area_fractions: `areas_mm2`, normalized to sum to 1.
    """

    def __init__(self, surface: Surface, columns: int, rows: int) -> None:
        """Sample `surface` at `columns` evenly spaced values of u and `rows` values of v.

        Also compute the area weights, and a bounding sphere for each tile of `_TILE_POINTS` points.
        """
        self.u, self.v = np.linspace(0, 1, columns), np.linspace(0, 1, rows)
        # v is the more finely spaced, so making it the inner index keeps tiles compact.
        samples = surface.evaluate_points(self.u[:, None], self.v)
        self.points, self.normals = samples.points.reshape(-1, 3), samples.normals.reshape(-1, 3)
        areas = samples.areas / ((columns - 1) * (rows - 1))
        areas[[0, -1]] /= 2
        areas[:, [0, -1]] /= 2
        self.shape, self.areas_mm2 = areas.shape, areas.ravel()
        self.area_fractions = self.areas_mm2 / self.areas_mm2.sum()
        padding = -len(self.points) % _TILE_POINTS
        tiles = np.pad(self.points, ((0, padding), (0, 0)), "edge").reshape(-1, _TILE_POINTS, 3)
        centers = tiles.mean(axis=1)
        self._tile_spheres = np.column_stack(
            [centers, compute_norm(tiles - centers[:, None]).max(axis=1)]
        )

    def compute_variation(self, thickness: Floats) -> float:
        """Return the area-weighted standard deviation of `thickness` over its mean."""
        mean = self.area_fractions @ thickness
        return (
            float(np.sqrt(self.area_fractions @ (thickness - mean) ** 2) / mean) if mean else np.inf
        )

    def compute_deposits_um(self, spray: Spray, poses: Poses, dwells_s: Floats) -> Floats:
        """Return the thickness that each pass deposits at each point: (passes, weightings, points).

        `poses` is indexed by (pass, sample). `dwells_s` is (passes, samples, weightings), so one
        call evaluates several sets of dwell times for the same poses.
        """
        pass_count, _, weighting_count = dwells_s.shape
        deposits = np.zeros((pass_count, weighting_count, len(self.points)))
        profile = spray.peak_um_s * np.linspace(0, 1, _PROFILE_STEPS + 1) ** spray.exponent
        slopes = np.array(spray.radii_mm) / spray.stand_off_mm
        nozzles, frames, dwells_s = map(np.ascontiguousarray, (*poses, dwells_s))
        panel = self.points, self.normals, self._tile_spheres
        _accumulate_deposits(
            deposits, *panel, nozzles, frames, dwells_s, slopes, np.append(profile, 0)
        )
        return deposits * spray.stand_off_mm**2


@jit(fastmath=True)
def _accumulate_deposits(
    deposits: Floats,
    points: Floats,
    normals: Floats,
    spheres: Floats,
    nozzles: Floats,
    frames: Floats,
    dwells_s: Floats,
    slopes: Floats,
    profile: NDArray[np.float64],
) -> None:
    """Add each pose's deposition rate times `dwells_s` to `deposits`, (passes, weightings, points).

    The caller must multiply the result by the squared stand-off to get µm.

    Args:
        spheres: (tiles, 4), the center and radius of a bounding sphere for each `_TILE_POINTS`
            consecutive `points`. Tiles outside the cone are skipped.
        nozzles: (passes, samples, 3) in mm.
        frames: (passes, samples, 3, 3), with the gun's axes as rows.
        dwells_s: (passes, samples, weightings).
        slopes: The tangents of the cone's half-angles along the gun's x and y.
        profile: The rate in µm/s, tabulated over 1 - r² from 0 to 1, plus one padding entry.
    """
    slope = slopes.max()
    secant = np.sqrt(1 + slope**2)
    for pass_index in range(dwells_s.shape[0]):
        for sample in range(dwells_s.shape[1]):
            ox, oy, oz = nozzles[pass_index, sample]
            frame = frames[pass_index, sample]
            ax, ay, az = frame[0] / slopes[0]
            bx, by, bz = frame[1] / slopes[1]
            cx, cy, cz = frame[2]
            for tile in range(len(spheres)):
                x, y, z = spheres[tile, 0] - ox, spheres[tile, 1] - oy, spheres[tile, 2] - oz
                depth = -(x * cx + y * cy + z * cz)
                cull_radius = depth * slope + spheres[tile, 3] * secant
                if (
                    cull_radius < 0
                    or x * x + y * y + z * z - depth * depth > cull_radius * cull_radius
                ):
                    continue
                for n in range(tile * _TILE_POINTS, min((tile + 1) * _TILE_POINTS, len(points))):
                    x, y, z = points[n, 0] - ox, points[n, 1] - oy, points[n, 2] - oz
                    depth = -(x * cx + y * cy + z * cz)
                    off_axis = (x * ax + y * ay + z * az) ** 2 + (x * bx + y * by + z * bz) ** 2
                    facing = -(x * normals[n, 0] + y * normals[n, 1] + z * normals[n, 2])
                    if depth <= 0 or facing <= 0 or off_axis >= depth * depth:
                        continue
                    table_position = (1 - off_axis / depth**2) * _PROFILE_STEPS
                    step = int(table_position)
                    fraction = table_position - step
                    rate = profile[step] + fraction * (profile[step + 1] - profile[step])
                    rate *= facing / depth**3
                    for weighting in range(dwells_s.shape[2]):
                        deposits[pass_index, weighting, n] += (
                            rate * dwells_s[pass_index, sample, weighting]
                        )
