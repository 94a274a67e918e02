"""The JSON manifest beside a bitstream, which records the board, core and pins it was built for."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from tactum.errors import UserError
from tactum.system.files import read_limited_bytes, write_files_atomically
from tactum.system.json_document import parse_json
from tactum.wire.boards import BOARDS, CoreSpec
from tactum.wire.frames import PROTOCOL_VERSION
from tactum.wire.pinout import Pinout

FORMAT_VERSION = 1
MAX_BITSTREAM_BYTES = 64 << 20
MAX_MANIFEST_BYTES = 1 << 20
_REBUILD_HINT = "Run 'tactum build' again."


@dataclass(frozen=True)
class Manifest:
    """The contents of a manifest file.

    Attributes:
        version: Version of the file format.
        protocol_version: Version of the SPI protocol that the core implements.
        board: Name of the board.
        sha256: Hexadecimal digest of the bitstream.
        core: The parameters that the core reports in reply to IDENTIFY.
        wiring: Signal name to board pin name.
    """

    version: int
    protocol_version: int
    board: str
    sha256: str
    core: CoreSpec
    wiring: dict[str, str]


def get_manifest_path(bitstream: Path) -> Path:
    """Return the path of `bitstream`'s build manifest: the same path with the suffix `.json`."""
    return bitstream.with_suffix(".json")


def write_bitstream(bitstream: Path, content: bytes, pinout: Pinout) -> None:
    """Write `content` to the path `bitstream`, with a JSON manifest of its SHA-256 and `pinout`."""
    manifest = Manifest(
        version=FORMAT_VERSION,
        protocol_version=PROTOCOL_VERSION,
        board=pinout.board.name,
        sha256=hashlib.sha256(content).hexdigest(),
        core=pinout.spec,
        wiring={str(wire): pin for wire, pin in pinout.pins.items()},
    )
    text = json.dumps(asdict(manifest), indent=2) + "\n"
    write_files_atomically({bitstream: content, get_manifest_path(bitstream): text})


def read_manifest(bitstream: Path) -> Manifest:
    """Read the manifest of the file `bitstream`, and check the bitstream against it.

    Raises:
        UserError: Either file is unreadable, the manifest is invalid, or the SHA-256 or the
            protocol version does not match.
    """
    try:
        sha256 = hashlib.sha256(read_limited_bytes(bitstream, MAX_BITSTREAM_BYTES)).hexdigest()
    except OSError as error:
        raise UserError(
            f"{bitstream}: cannot read the bitstream ({error.strerror}).",
            hint="Check the path, or run 'tactum build'.",
        ) from error
    path = get_manifest_path(bitstream)
    manifest = _parse_manifest(path)
    if manifest.sha256 != sha256:
        raise UserError(
            f"{bitstream}: the SHA-256 differs from the one in {path}.", hint=_REBUILD_HINT
        )
    if manifest.protocol_version != PROTOCOL_VERSION:
        raise UserError(
            f"{bitstream}: the protocol version must be {PROTOCOL_VERSION}, "
            f"got {manifest.protocol_version}.",
            hint=_REBUILD_HINT,
        )
    return manifest


def _parse_manifest(path: Path) -> Manifest:
    """Read the manifest at `path`; raise `UserError` if it is unreadable or has invalid fields."""
    invalid_message = f"{path}: the file is not a bitstream's manifest."
    try:
        table = parse_json(read_limited_bytes(path, MAX_MANIFEST_BYTES))
        version = table["version"]
        if version == FORMAT_VERSION:
            manifest = Manifest(**table | {"core": CoreSpec(**table["core"])})
    except OSError as error:
        raise UserError(
            f"{path}: cannot read the manifest ({error.strerror}).",
            hint="Keep the manifest that 'tactum build' wrote beside its bitstream.",
        ) from error
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(invalid_message, hint=_REBUILD_HINT) from error
    if version != FORMAT_VERSION:
        raise UserError(
            f"{path}: version is {version!r:.40}, and this Tactum reads {FORMAT_VERSION}.",
            hint=_REBUILD_HINT,
        )
    numbers = version, *vars(manifest.core).values()
    are_valid_words = all(type(number) is int and 0 < number < 1 << 32 for number in numbers)
    is_valid_protocol = (
        type(manifest.protocol_version) is int and 0 <= manifest.protocol_version < 1 << 32
    )
    if manifest.board not in list(BOARDS) or not (are_valid_words and is_valid_protocol):
        raise UserError(invalid_message, hint=_REBUILD_HINT)
    return manifest
