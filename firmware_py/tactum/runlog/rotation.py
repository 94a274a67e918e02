"""Rotate log files: `run.mcap` is the newest, and `run.old-000001.mcap` the oldest."""

import re
from pathlib import Path

# Digits alone would also match a date in the name of a user's file, which must not be deleted.
_ROTATED_NAME = re.compile(r"(.*)\.old-(\d{6,})(\.[^.]*|)", re.DOTALL)


def _list_rotated_files(log_path: Path) -> list[tuple[int, Path]]:
    """Return (sequence number, path) for each rotated file of `log_path`, oldest first."""
    return sorted(
        (int(match[2]), path)
        for path in log_path.parent.iterdir()
        if (match := _ROTATED_NAME.fullmatch(path.name)) and match[1] + match[3] == log_path.name
    )


def is_rotated_file(path: Path) -> bool:
    """Return whether `path` has the name of a rotated file, like `run.old-000001.mcap`."""
    return bool(_ROTATED_NAME.fullmatch(path.name))


def list_log_files(path: Path) -> list[Path]:
    """Return all existing files of the log that `path` belongs to, oldest first."""
    match = _ROTATED_NAME.fullmatch(path.name)
    if match and not _list_rotated_files(path):
        path = path.with_name(match[1] + match[3])
    return [file for _, file in _list_rotated_files(path)] + ([path] if path.exists() else [])


def rotate_files(log_path: Path, new_file: Path, keep_files: int) -> None:
    """Give any file at `log_path` the next sequence number, and move `new_file` to `log_path`.

    The oldest files are then deleted, so that at most `keep_files` remain, including the new one.
    """
    rotated_files = _list_rotated_files(log_path)
    if log_path.exists():
        number = rotated_files[-1][0] + 1 if rotated_files else 1
        rotated_path = log_path.rename(
            log_path.with_name(f"{log_path.stem}.old-{number:06}{log_path.suffix}")
        )
        rotated_files.append((number, rotated_path))
    new_file.replace(log_path)
    for _, path in rotated_files[: max(0, len(rotated_files) + 1 - keep_files)]:
        path.unlink(missing_ok=True)
