"""Identification of pose channels, and rigid transformation of a trajectory between poses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tactum.arrays import Floats

_POSITION, _QUATERNION = ("x", "y", "z"), ("qw", "qx", "qy", "qz")
_WRENCH = ("fx", "fy", "fz", "tx", "ty", "tz")
_CONJUGATE = np.array([1.0, -1.0, -1.0, -1.0])


@dataclass(frozen=True)
class ChannelLayout:
    """The column indices of a skill's channels, grouped by physical meaning."""

    position: list[int]
    quaternion: list[int]  # Scalar first; all four or none.
    wrench: list[int]
    translated: list[int]  # Every column except the quaternion and the wrench.

    @staticmethod
    def from_channels(channels: Sequence[str]) -> "ChannelLayout":
        """Classify `channels` by the names x, y, z; qw to qz; and fx to tz."""
        position, quaternion, wrench = (
            [channels.index(name) for name in names if name in channels]
            for names in (_POSITION, _QUATERNION, _WRENCH)
        )
        quaternion = quaternion if len(quaternion) == len(_QUATERNION) else []
        translated = [
            column for column in range(len(channels)) if column not in quaternion + wrench
        ]
        return ChannelLayout(position, quaternion, wrench, translated)

    @property
    def has_pose(self) -> bool:
        """Whether all three position channels and the quaternion are present."""
        return len(self.position) == len(_POSITION) and bool(self.quaternion)

    def normalize_quaternions(self, rows: Floats) -> Floats:
        """Return a copy of `rows`, (..., channels), whose quaternions have unit length."""
        rows = rows.copy()
        lengths = np.linalg.norm(rows[..., self.quaternion], axis=-1, keepdims=True)
        rows[..., self.quaternion] /= np.maximum(lengths, 1e-12)
        return rows

    def transform_rows(self, rows: Floats, source: Floats, target: Floats, rotate: bool) -> Floats:
        """Return `rows` moved rigidly by the transform that maps the row `source` to `target`.

        `rows` is (n, channels). The transform is a translation, and includes the rotation between
        the two quaternions if `rotate` is true. Wrench columns are unchanged.
        """
        transformed = rows.copy()
        transformed[:, self.translated] += (target - source)[self.translated]
        if rotate:
            source_conjugate = source[self.quaternion] * _CONJUGATE
            rotation = _build_product_matrix(target[self.quaternion]) @ source_conjugate
            transformed[:, self.quaternion] = (
                rows[:, self.quaternion] @ _build_product_matrix(rotation).T
            )
            radii = rows[:, self.position] - source[self.position]
            doubled_cross = 2 * np.cross(rotation[1:], radii)
            displacements = rotation[0] * doubled_cross + np.cross(rotation[1:], doubled_cross)
            transformed[:, self.position] += displacements
        return transformed


def _build_product_matrix(quaternion: Floats) -> Floats:
    """Return the 4 x 4 matrix that left-multiplies by `quaternion`, which is scalar first."""
    w, x, y, z = quaternion
    return np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
