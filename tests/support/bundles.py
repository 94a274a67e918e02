"""Helpers that build bundles for the local machine from wheels that need no network."""

import platform
import subprocess
import sys
import tarfile
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from tactum_deploy.runtime import pin_requirements, read_runtime_requirements
from tactum_deploy.targets import Target

LOCAL_TARGET = Target(f"3.{sys.version_info.minor}", 36, platform.machine())


def link_runtime_dependencies(directory):
    """Link the installed runtime dependencies, and no other package, into `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in pin_requirements(read_runtime_requirements(), LOCAL_TARGET.python_version):
        package = distribution(name)
        for top_level_name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (directory / top_level_name).symlink_to(package.locate_file(top_level_name))


def write_wheel(directory, name, version, files):
    directory.mkdir(parents=True, exist_ok=True)
    stem = f"{name.replace('-', '_')}-{version}"
    dist_info = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    files = {**files, **{f"{stem}.dist-info/{key}": text for key, text in dist_info.items()}}
    with zipfile.ZipFile(path := directory / f"{stem}-py3-none-any.whl", "w") as wheel:
        for member, content in files.items():
            wheel.writestr(zipfile.ZipInfo(member), content)
    return path


def write_wheelhouse(directory):
    """Write a wheel of the real pip, and for each dependency a wheel that links to its install."""
    link_runtime_dependencies(directory / "linked")
    for name in pin_requirements(read_runtime_requirements(), LOCAL_TARGET.python_version):
        write_wheel(
            directory, name, distribution(name).version, {f"{name}.pth": f"{directory}/linked"}
        )
    pip = distribution("pip")
    sources = [file for file in pip.files if file.parts[0] == "pip" and file.suffix != ".pyc"]
    write_wheel(directory, "pip", pip.version, {str(file): file.read_binary() for file in sources})


def unpack_bundle(archive, directory):
    run_command("tar", "xf", archive, "-C", directory)  # as on the Pi
    with tarfile.open(archive) as bundle:
        return Path(directory, bundle.getnames()[0].partition("/")[0])


def run_command(*arguments, status=0, **options):
    """Run a program, and assert that it exits with `status` and prints no traceback."""
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert result.returncode == status and "Traceback" not in result.stderr, result.stderr
    return result
