"""Install a bundle as a new release, without affecting the active one."""

import os
import platform
import shlex
import shutil
import sys
from pathlib import Path

from tactum.errors import UserError
from tactum.system.files import write_atomically
from tactum_deploy.installer import contents
from tactum_deploy.installer.contents import BundleDescription
from tactum_deploy.installer.layout import InstallLayout
from tactum_deploy.installer.system import (
    get_service_user_options,
    print_status,
    run_program,
    sync_disks,
)

COMMAND_SCRIPT = "tactum"
_READY_MARKER = "ready"  # written last, so that an interrupted install is never treated as complete
_PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def is_ready(release: Path) -> bool:
    """Return whether the `release` directory holds a completed install."""
    return (release / _READY_MARKER).is_file()


def select_wheels(bundle: Path, files: list[Path]) -> list[Path]:
    """Return the paths of the wheels among the bundle's `files` for the running Python version.

    Raises `UserError` if there are none, or the bundle is for another CPU architecture.
    """
    if (machine := BundleDescription.load_from(bundle).machine) != platform.machine():
        raise UserError(
            f"{bundle}: this bundle is for {machine}, and this machine is {platform.machine()}.",
            hint="Install it on a Pi with 64-bit Raspberry Pi OS.",
        )
    wheels = [
        bundle / file
        for file in files
        if file.parts[:2] == (contents.WHEEL_DIRECTORY, _PYTHON_VERSION)
    ]
    if not wheels:
        raise UserError(
            f"{bundle}: there are no wheels for this system's Python {_PYTHON_VERSION}.",
            hint="Run 'tactum deploy' without --os, and install on Bookworm or Trixie.",
        )
    return wheels


def prepare_release(
    layout: InstallLayout, bundle: Path, files: list[Path], wheels: list[Path]
) -> Path:
    """Install `bundle` in its own release directory, unless already there; return the directory.

    `files` are copied and `wheels` are installed in a virtual environment. The rig is then loaded
    to validate it and fill numba's cache. That cache depends on source paths, so the release is
    built at its final path. A new release is removed again if a step fails.
    """
    release_name = f"{contents.compute_release_name(bundle)}-python{_PYTHON_VERSION}"
    release = layout.releases_directory / release_name
    is_new = not is_ready(release)
    try:
        if is_new:
            remove_release(layout, release)
            for file in files:
                if file.parts[0] != contents.WHEEL_DIRECTORY:
                    write_atomically(release / file, (bundle / file).read_bytes())
            (release / contents.INSTALLER_FILE).chmod(0o755)
            _install_wheels(release, wheels)
            _write_scripts(layout, release)
        _warm_up_release(layout, release)
    except BaseException:
        if is_new:
            remove_release(layout, release)
        raise
    sync_disks(layout)
    write_atomically(release / _READY_MARKER, "")
    return release


def remove_release(layout: InstallLayout, release: Path) -> None:
    """Delete the `release` directory and its numba cache, removing its ready marker first."""
    (release / _READY_MARKER).unlink(missing_ok=True)
    for directory in release, layout.cache_directory / release.name:
        if directory.exists():
            shutil.rmtree(directory)


def _get_python_command(release: Path) -> list[str | Path]:
    """Return the command of the release's Python, in isolated mode.

    Isolation keeps the caller's working directory and user packages off `sys.path`.
    """
    return [release / "venv/bin/python", "-I"]


def _get_rig_path(release: Path) -> Path:
    """Return the path of the rig file in `release`."""
    return release / contents.RIG_DIRECTORY / BundleDescription.load_from(release).rig


def _install_wheels(release: Path, wheels: list[Path]) -> None:
    """Create the release's virtual environment, and install `wheels` in it offline."""
    print_status(f"Installing {len(wheels) - 1} packages")
    # System packages supply spidev and RPi.GPIO. The system may lack pip, so run the bundled one.
    venv_arguments = ["-m", "venv", "--system-site-packages", "--without-pip"]
    run_program("make a virtual environment", sys.executable, *venv_arguments, release / "venv")
    pip_wheel = next(wheel for wheel in wheels if wheel.name.startswith("pip-"))
    run_program(
        "install the packages",
        *_get_python_command(release),
        pip_wheel / "pip",
        *("--isolated", "install", "--no-index", "--no-deps", "--ignore-installed"),
        *("--no-cache-dir", "--disable-pip-version-check"),
        *(wheel for wheel in wheels if wheel != pip_wheel),
    )


def _write_scripts(layout: InstallLayout, release: Path) -> None:
    """Write the release's `tactum` command wrapper and the `serve` script that systemd runs."""
    tactum_command = [*_get_python_command(release), "-m", "tactum"]
    rig_path, backend = _get_rig_path(release), BundleDescription.load_from(release).backend
    service_command: list[str | Path] = [
        *(*tactum_command, "run", rig_path, f"--backend={backend}"),
        *("--socket", layout.socket_path, "--log", layout.log_path),
        *("--once-per-boot", layout.started_marker),
    ]
    quoted_socket_path = _join_shell_arguments(layout.socket_path)
    quoted_cache_directory = _join_shell_arguments(layout.cache_directory / release.name)
    scripts = {
        COMMAND_SCRIPT: [
            f'[ -n "$TACTUM_SOCKET" ] || export TACTUM_SOCKET={quoted_socket_path}',
            f'exec {_join_shell_arguments(*tactum_command)} "$@"',
        ],
        # The service's user can write to this cache, so no other user may load code from it.
        "serve": [
            f"export NUMBA_CACHE_DIR={quoted_cache_directory}",
            f"exec {_join_shell_arguments(*service_command)}",
        ],
    }
    for name, lines in scripts.items():
        write_atomically(release / name, "\n".join(["#!/bin/sh", *lines, ""]))
        (release / name).chmod(0o755)


def _join_shell_arguments(*arguments: str | Path) -> str:
    """Return `arguments` as one space-separated string, each quoted for a POSIX shell."""
    return shlex.join(map(str, arguments))


def _warm_up_release(layout: InstallLayout, release: Path) -> None:
    """Load the rig as the service's user, to validate it and fill the release's numba cache."""
    print_status("Checking the rig and compiling its loops, which takes minutes the first time")
    run_program(
        "load the rig",
        *(*_get_python_command(release), "-m", "tactum.runtime.warm_up", _get_rig_path(release)),
        BundleDescription.load_from(release).backend,
        env={**os.environ, "NUMBA_CACHE_DIR": str(layout.cache_directory / release.name)},
        cwd=release,
        **get_service_user_options(layout),
    )
