"""The supported releases of 64-bit Raspberry Pi OS."""

from typing import NamedTuple


class Target(NamedTuple):
    """An OS release's Python version, glibc 2.x minor version and CPU architecture."""

    python_version: str
    glibc_minor: int
    machine: str = "aarch64"

    @property
    def wheel_platforms(self) -> list[str]:
        """All compatible manylinux tags, newest first. pip does not add the older tags itself."""
        tags = [f"manylinux_2_{minor}" for minor in range(self.glibc_minor, 16, -1)]
        return [f"{tag}_{self.machine}" for tag in (*tags, "manylinux2014")]


TARGETS = {"bookworm": Target("3.11", 36), "trixie": Target("3.13", 41)}
