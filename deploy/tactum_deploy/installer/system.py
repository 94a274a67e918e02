"""Operating system operations: subprocesses, symbolic links, the service's user and systemd."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from tactum.errors import RigError
from tactum.system.files import write_atomically
from tactum_deploy.installer.contents import UNIT_FILE
from tactum_deploy.installer.layout import SERVICE, USER, InstallLayout

DEVICE_GROUPS = ("spi", "gpio", "i2c", "dialout", "plugdev")


def print_status(text: str) -> None:
    """Print a progress or error line on standard error."""
    print(text, file=sys.stderr)


def run_program(purpose: str, *arguments: str | Path, **options: Any) -> None:
    """Run a program with captured output, passing `options` to `subprocess.run`.

    If it fails, raise `RigError` with "could not `purpose`" and the program's output.
    """
    result = subprocess.run(
        arguments, capture_output=True, text=True, errors="replace", check=False, **options
    )
    if result.returncode:
        raise RigError(f"could not {purpose}:\n{(result.stderr or result.stdout).strip()}")


def link_atomically(link: Path, target: Path) -> None:
    """Create or atomically replace `link` as a relative symbolic link to `target`."""
    link.parent.mkdir(parents=True, exist_ok=True)
    temporary_link = link.with_name(f".{link.name}.partial")
    temporary_link.unlink(missing_ok=True)
    temporary_link.symlink_to(os.path.relpath(target, link.parent.resolve()))
    temporary_link.replace(link)


def sync_disks(layout: InstallLayout) -> None:
    """Flush all file systems to disk, unless installing under an alternative root."""
    if layout.is_system_root:
        os.sync()


def _read_account_names(path: Path) -> set[str]:
    """Return the first field of each line of a passwd or group file."""
    return {line.partition(":")[0] for line in path.read_text(errors="replace").splitlines()}


def add_service_user(layout: InstallLayout) -> None:
    """Create the service's user if it is missing, and its cache directory.

    The user has no password and no shell, and joins those of `DEVICE_GROUPS` that exist.
    """
    prefix_options: list[str | Path] = [] if layout.is_system_root else ["--prefix", layout.root]
    groups = _read_account_names(layout.root / "etc/group")
    if USER not in _read_account_names(layout.root / "etc/passwd"):
        group_options = ["--gid", USER] if USER in groups else ["--user-group"]
        login_options = [
            "--home-dir",
            "/var/lib/tactum",
            "--no-create-home",
            "--shell",
            "/usr/sbin/nologin",
        ]
        run_program(
            "add the service's user",
            "useradd",
            *prefix_options,
            "--system",
            *group_options,
            *login_options,
            USER,
        )
    if device_groups := ",".join(name for name in DEVICE_GROUPS if name in groups):
        run_program(
            "let the service open devices", "usermod", *prefix_options, "-aG", device_groups, USER
        )
    layout.cache_directory.mkdir(parents=True, exist_ok=True)
    if layout.is_system_root:
        shutil.chown(layout.cache_directory, USER, USER)


def get_service_user_options(layout: InstallLayout) -> dict[str, Any]:
    """Return the `run_program` options that run a program as the service's user.

    They are empty under an alternative root, whose users do not exist on the running system.
    """
    return {"user": USER, "group": USER, "extra_groups": []} if layout.is_system_root else {}


def enable_service(layout: InstallLayout) -> None:
    """Install the current release's systemd unit, and enable it at boot."""
    write_atomically(layout.unit_path, (layout.current_link / UNIT_FILE).read_bytes())
    link_atomically(layout.unit_path.parent / "multi-user.target.wants" / SERVICE, layout.unit_path)


def has_systemd(layout: InstallLayout) -> bool:
    """Return whether systemd is running under the layout's root."""
    return (layout.root / "run/systemd/system").is_dir()


def start_service(layout: InstallLayout, restart: bool) -> None:
    """Start or restart the service, and return once its control loop is running.

    The started marker is created first, so the rig starts disarmed and installing moves no motor.
    """
    layout.started_marker.parent.mkdir(parents=True, exist_ok=True)
    if not os.path.lexists(layout.started_marker):
        layout.started_marker.touch(exist_ok=False)
    run_program("reload systemd", "systemctl", "daemon-reload")
    run_program("start the service", "systemctl", "restart" if restart else "start", SERVICE)


def stop_service() -> None:
    """Reload systemd's units and stop the service."""
    run_program("stop the service", "systemctl", "daemon-reload")
    run_program("stop the service", "systemctl", "stop", SERVICE)
