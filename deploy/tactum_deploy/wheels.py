"""Download the wheels that a Pi needs, from pip's configured indexes."""

from collections.abc import Sequence
from pathlib import Path

from tactum_deploy.runtime import pin_requirements, read_runtime_requirements
from tactum_deploy.targets import Target
from tactum_deploy.tools import run_module


def fetch_wheels(target: Target, extra_packages: Sequence[str], output_directory: Path) -> None:
    """Download the runtime's dependencies and `extra_packages` for `target` as wheels.

    pip is included, since the system may lack it. Raises `UserError` if a download fails.
    """
    pins = pin_requirements([*read_runtime_requirements(), "pip"], target.python_version)
    download_arguments: list[str | Path] = [
        *("pip", "download", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"),
        *("--dest", output_directory),
        *("--python-version", target.python_version, "--implementation", "cp"),
        *(f"--platform={platform}" for platform in target.wheel_platforms),
    ]
    purpose = f"fetch the wheels for Python {target.python_version} on {target.machine}"
    run_module(
        purpose, "Check the network and pip's settings.", *download_arguments, "--", *pins.values()
    )
    if extra_packages:
        # No dependencies: a plug-in depends on `tactum`, which would add the host-only packages.
        hint = "Give --with a wheel, or the name of a package that has one for the Pi."
        run_module(purpose, hint, *download_arguments, "--no-deps", "--", *extra_packages)
