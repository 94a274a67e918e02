"""The bundle's file names, description and checksums, shared by its builder and installer."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from tactum.errors import UserError

FORMAT_VERSION = 1
INSTALLER_FILE = "install"
DESCRIPTION_FILE = "bundle.json"
CHECKSUMS_FILE = "SHA256SUMS"
UNIT_FILE = "tactum.service"
RIG_DIRECTORY = "rig"
BITSTREAM_DIRECTORY = "bitstream"
WHEEL_DIRECTORY = "wheels"  # has a subdirectory for each Python version

_RECOPY_HINT = "Copy and unpack the bundle again."


@dataclass(frozen=True)
class BundleDescription:
    """The content of bundle.json. The field names are its keys."""

    tactum_version: str
    rig: str  # the rig file's name, in RIG_DIRECTORY
    backend: str
    devices: list[str]  # device files that the service needs in order to start
    uses_i2c: bool
    machine: str  # as `uname -m` prints it
    version: int = FORMAT_VERSION

    def to_json(self) -> str:
        """Return the text of bundle.json."""
        return json.dumps(asdict(self), indent=2) + "\n"

    @classmethod
    def load_from(cls, directory: Path) -> Self:
        """Read bundle.json in `directory`; raise `UserError` if its format version differs."""
        fields = json.loads((directory / DESCRIPTION_FILE).read_bytes())
        if (version := fields["version"]) != FORMAT_VERSION:
            raise UserError(
                f"{directory}: the bundle has format version {version}, and this installer reads "
                f"version {FORMAT_VERSION}.",
                hint=f"Run the '{INSTALLER_FILE}' in that directory.",
            )
        return cls(**fields)


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def format_checksums(directory: Path) -> str:
    """Return the checksums of all files under `directory`, in the format of `sha256sum`.

    bundle.json is listed last, so that truncation of the list is detectable.
    """
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    files.sort(key=lambda path: path == directory / DESCRIPTION_FILE)
    return "".join(
        f"{compute_checksum(path)}  {path.relative_to(directory).as_posix()}\n" for path in files
    )


def compute_release_name(bundle: Path) -> str:
    """Return "VERSION-HASH" for the `bundle` directory, where HASH identifies its contents."""
    version = BundleDescription.load_from(bundle).tactum_version
    return f"{version}-{compute_checksum(bundle / CHECKSUMS_FILE)[:10]}"


def verify_checksums(bundle: Path) -> list[Path]:
    """Verify each file in the checksum list, and return their paths relative to `bundle`.

    Only these files are installed. Raises `UserError` if a file is missing or corrupt, or the list
    is truncated.
    """
    files = []
    try:
        lines = (bundle / CHECKSUMS_FILE).read_text("utf-8", errors="replace").split("\n")
        for expected, _, name in (line.partition("  ") for line in lines if line):
            if compute_checksum(bundle / name) != expected:
                raise UserError(f"{bundle / name}: its checksum is wrong.", hint=_RECOPY_HINT)
            files.append(Path(name))
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"{bundle}: this is not a complete bundle ({error}).", hint=_RECOPY_HINT
        ) from error
    # The description is listed last, so a truncated list lacks it.
    if files[-1:] != [Path(DESCRIPTION_FILE)]:
        raise UserError(f"{bundle / CHECKSUMS_FILE}: the file is truncated.", hint=_RECOPY_HINT)
    return files
