"""Locate the bitstream that `tactum build` produced for a rig."""

from pathlib import Path

from tactum.config.rig import RigConfig
from tactum.config.wiring import check_bitstream
from tactum.errors import UserError
from tactum.wire.manifest import get_manifest_path


def find_bitstream(rig: RigConfig, explicit_path: Path | None) -> list[Path]:
    """Return the paths of the bitstream and its manifest, after checking them against `rig`.

    The bitstream is `explicit_path`, or else the board's in `build/`. Raises `UserError` if it is
    missing, corrupt or incompatible with the rig.
    """
    bitstream = explicit_path or min(Path("build").glob(f"tactum-{rig.board}.bi[nt]"), default=None)
    if bitstream is None:
        raise UserError(
            f"build: there is no bitstream for the {rig.board}.",
            hint="Run 'tactum build' first, or name one with --bitstream.",
        )
    check_bitstream(rig, bitstream)
    return [bitstream, get_manifest_path(bitstream)]
