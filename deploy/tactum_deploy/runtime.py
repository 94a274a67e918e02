"""Package the runtime for a Pi: the `tactum` package and its dependencies."""

import shutil
import tomllib
from collections.abc import Iterable
from importlib.metadata import EntryPoint, PackageNotFoundError, distribution
from itertools import takewhile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import tactum
from tactum.errors import UserError
from tactum_deploy.tools import run_module

_RUNTIME_COMMENT = "# The runtime"
_WHEEL_METADATA = (
    "Wheel-Version: 1.0\nGenerator: tactum\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
)


def read_runtime_requirements() -> list[str]:
    """Return the requirements between `# The runtime` and the next comment in pyproject.toml.

    That section is the only list of the runtime's dependencies.
    """
    pyproject_text = distribution("tactum").read_text("extra_metadata/pyproject.toml") or ""
    if _RUNTIME_COMMENT not in pyproject_text:
        raise UserError(
            "this install of Tactum does not list its runtime dependencies.",
            hint="Install it again.",
        )
    lines = pyproject_text.partition(_RUNTIME_COMMENT)[2].splitlines()[1:]
    entries = "\n".join(takewhile(lambda line: not line.lstrip().startswith(("#", "]")), lines))
    requirements: list[str] = tomllib.loads(f"runtime = [\n{entries}\n]")["runtime"]
    return requirements


def pin_requirements(requirements: Iterable[str], python_version: str) -> dict[str, str]:
    """Return `requirements` and their transitive dependencies on a Pi, as specifiers by name.

    Each is pinned to the locally installed version. One that is not installed, or whose installed
    version does not support `python_version`, keeps its requested range.
    """
    pi_environment = {
        "python_version": python_version,
        "python_full_version": f"{python_version}.2",
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": "aarch64",
    }
    pins: dict[str, str] = {}
    visited = set()
    pending = [(Requirement(text), "") for text in requirements]
    while pending:
        requirement, extra = pending.pop()
        environment = {**pi_environment, "extra": extra}
        if requirement.marker and not requirement.marker.evaluate(environment):
            continue
        name = canonicalize_name(requirement.name)
        pins.setdefault(name, f"{name}{requirement.specifier}")
        try:
            installed = distribution(name)
        except PackageNotFoundError:
            continue
        supported_pythons = SpecifierSet("".join(installed.metadata.get_all("Requires-Python", [])))
        if pi_environment["python_full_version"] in supported_pythons:
            pins[name] = f"{name}=={installed.version}"
            for required_extra in {"", *requirement.extras}:
                if (name, required_extra) not in visited:
                    visited.add((name, required_extra))
                    pending += [
                        (Requirement(text), required_extra) for text in installed.requires or ()
                    ]
    return pins


def is_runtime_plugin(entry: EntryPoint) -> bool:
    """Return whether the entry point's module is in the `tactum` package, which a Pi has."""
    return entry.module.partition(".")[0] == "tactum"


def stage_runtime(output_directory: Path) -> None:
    """Write an unpacked wheel of only the `tactum` package to `output_directory`."""
    installed = distribution("tactum")
    shutil.copytree(
        Path(tactum.__file__).parent,
        output_directory / "tactum",
        ignore=shutil.ignore_patterns("__pycache__", ".*"),
    )
    groups: dict[str, str] = {}
    for entry in installed.entry_points:
        # Keep all readers: one that fails to import tells the user to run 'tactum convert'.
        if is_runtime_plugin(entry) or entry.group == "tactum.readers":
            groups[entry.group] = f"{groups.get(entry.group, '')}{entry.name} = {entry.value}\n"
    fields = ["Metadata-Version: 2.1", "Name: tactum", f"Version: {installed.version}"]
    fields += [f"Requires-Dist: {requirement}" for requirement in read_runtime_requirements()]
    files = {
        "METADATA": "\n".join([*fields, ""]),
        "WHEEL": _WHEEL_METADATA,
        "LICENSE": installed.read_text("licenses/LICENSE") or "",
        "entry_points.txt": "".join(f"[{group}]\n{lines}\n" for group, lines in groups.items()),
    }
    (dist_info_directory := output_directory / f"tactum-{installed.version}.dist-info").mkdir()
    for name, text in files.items():
        (dist_info_directory / name).write_text(text, encoding="utf-8")


def pack_wheel(staged_directory: Path, output_directory: Path) -> None:
    """Pack the unpacked wheel in `staged_directory` into a wheel file in `output_directory`."""
    run_module(
        "pack the runtime",
        "Install Tactum again.",
        "wheel",
        "pack",
        staged_directory,
        "-d",
        output_directory,
    )
