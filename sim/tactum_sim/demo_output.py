"""Writing of the demo's output directory, without replacing files that the user made or edited."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from tactum.errors import UserError
from tactum.system.files import write_atomically, write_files_atomically

CHECKSUMS_NAME = ".tactum-demo"  # lists the checksums of the files that the demo wrote


def prepare_output_directory(directory: Path, names: Iterable[str]) -> None:
    """Check that the demo may write `names` in `directory`, and create its checksum file.

    Raises:
        UserError: `directory` is not writable, or one of `names` exists with content that the demo
            did not write.
    """
    known_checksums = _read_checksums(directory)
    try:
        conflicts = [
            name
            for name in names
            if (path := directory / name).exists()
            and not (path.is_file() and _compute_checksum(path.read_bytes()) in known_checksums)
        ]
    except OSError as error:
        raise UserError(
            f"{error.filename}: cannot read the file ({error.strerror}).",
            hint="Choose another directory with --out.",
        ) from error
    if conflicts:
        raise UserError(
            f"{directory}: the demo would replace files that you made or edited: "
            f"{', '.join(conflicts)}.",
            hint="Move them, or choose another directory with --out.",
        )
    _write_checksums(directory, known_checksums)


def write_output_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    """Write `contents`, by relative path, to `directory`, and record their checksums.

    Raises:
        UserError: `prepare_output_directory` rejects a path, or a file cannot be written.
    """
    prepare_output_directory(directory, contents)
    checksums = {_compute_checksum(content) for content in contents.values()}
    # List the old and the new checksums while the files change, in case of an interruption.
    _write_checksums(directory, checksums | _read_checksums(directory))
    write_files_atomically({directory / name: content for name, content in contents.items()})
    _write_checksums(directory, checksums)


def _compute_checksum(content: bytes) -> str:
    """Return the SHA-256 digest of `content` in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def _read_checksums(directory: Path) -> set[str]:
    """Return the checksums recorded in `directory`, or an empty set if they cannot be read."""
    try:
        return set((directory / CHECKSUMS_NAME).read_text(errors="replace").split())
    except OSError:
        return set()


def _write_checksums(directory: Path, checksums: set[str]) -> None:
    """Atomically replace the checksum file in `directory`."""
    write_atomically(directory / CHECKSUMS_NAME, "\n".join(sorted(checksums)))
