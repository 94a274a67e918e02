"""File input that cannot block indefinitely, and atomic, crash-safe file output."""

import errno
import os
import re
import select
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader
from itertools import count
from pathlib import Path

from tactum.errors import UserError

PIPE_TIMEOUT_S = 0.5
_TEMPORARY_NAME = re.compile(r"\.tactum-(\d{1,9})-\d+\.partial")
_temporary_counter = count()


@contextmanager
def open_input(path: Path) -> Iterator[BufferedReader]:
    """Open a regular file, or a pipe that has a writer, for binary reading.

    Raises:
        OSError: `path` is unreadable, a device (which is never opened), or a pipe with no writer
            after `PIPE_TIMEOUT_S`.
    """
    try:
        mode = path.stat().st_mode
    except ValueError as error:
        raise OSError(errno.EINVAL, "no file can have this name") from error
    if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
        raise OSError(errno.EINVAL, "it is a device, not a file")
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        os.set_blocking(file.fileno(), True)
        if stat.S_ISFIFO(mode):
            select.select([file], [], [], PIPE_TIMEOUT_S)
            if not file.peek(1):
                raise OSError(errno.EINVAL, "it is a pipe that nothing writes to")
        yield file


def read_limited_bytes(path: Path, max_bytes: int) -> bytes:
    """Return the whole content of `path`. Raise `OSError` if unreadable or over `max_bytes`."""
    with open_input(path) as file:
        is_small = os.fstat(file.fileno()).st_size <= max_bytes
        if is_small and len(content := file.read(max_bytes + 1)) <= max_bytes:
            return content
    raise OSError(errno.EFBIG, f"it is larger than the limit of {max_bytes >> 20} MiB")


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` atomically, creating its directory if needed. Text is encoded as UTF-8.

    A symbolic link is followed, and an existing file's permissions are preserved.

    Raises:
        UserError: The file cannot be written.
    """
    write_files_atomically({path: content})


def write_files_atomically(contents: Mapping[Path, str | bytes]) -> None:
    """Write each file as `write_atomically` does, replacing none until all are synced to disk."""
    with ExitStack() as cleanup:
        staged_files = []
        for path, content in contents.items():
            with _translate_write_errors(path):
                target = _prepare_target(path)
                temporary_path = target.with_name(
                    f".tactum-{os.getpid()}-{next(_temporary_counter)}.partial"
                )
                cleanup.callback(_remove_file, temporary_path)
                _write_temporary_file(
                    temporary_path,
                    content.encode() if isinstance(content, str) else content,
                    target,
                )
                staged_files.append((path, temporary_path, target))
        for path, temporary_path, target in staged_files:
            with _translate_write_errors(path):
                temporary_path.replace(target)
    for directory in {target.parent for _, _, target in staged_files}:
        sync_directory(directory)


def sync_directory(directory: Path) -> None:
    """Flush `directory`'s entries to disk, so that a new file survives a power loss."""
    with suppress(OSError):  # Some file systems cannot sync a directory.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` or `UnicodeEncodeError` to a `UserError` that names `path`."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        hint = "Free some space." if is_full else "Choose a writable path."
        raise UserError(f"{path}: cannot write ({error.strerror}).", hint=hint) from error
    except UnicodeEncodeError as error:
        raise UserError(
            f"{path}: the content has a name that is not UTF-8.", hint="Change that name."
        ) from error


def _prepare_target(path: Path) -> Path:
    """Return `path` with links resolved, after checking that it can be replaced.

    Creates the parent directory and removes stale temporary files from it.
    """
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(path.stat().st_mode):
            raise UserError(f"{path}: this is not a regular file.", hint="Choose another path.")
        if not os.access(target, os.W_OK):  # A rename ignores the target's permissions.
            raise UserError(
                f"{path}: the file is read-only.", hint="Make it writable, or choose another path."
            )
    _remove_stale_temporary_files(target.parent)
    return target


def _write_temporary_file(temporary_path: Path, content: bytes, target: Path) -> None:
    """Write and sync `content` to `temporary_path`, with the mode and ownership of `target`."""
    _remove_file(temporary_path)  # An earlier process with the same PID may have left this file.
    with temporary_path.open("xb") as file:
        with suppress(OSError):  # The target is new, or the file system has no permissions.
            target_stat = target.stat()
            os.fchmod(file.fileno(), target_stat.st_mode & 0o777)
            os.fchown(file.fileno(), -1 if os.geteuid() else target_stat.st_uid, target_stat.st_gid)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _remove_stale_temporary_files(directory: Path) -> None:
    """Delete the temporary files in `directory` whose writing process no longer exists."""
    for temporary_path in directory.glob(".tactum-*.partial"):
        if match := _TEMPORARY_NAME.fullmatch(temporary_path.name):
            with suppress(PermissionError):  # The process is alive and belongs to another user.
                try:
                    os.kill(int(match[1]), 0)
                except ProcessLookupError:
                    _remove_file(temporary_path)


def _remove_file(path: Path) -> None:
    """Delete `path`, ignoring any `OSError`."""
    with suppress(OSError):
        path.unlink()
