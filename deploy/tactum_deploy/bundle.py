"""Build a bundle reproducibly: the same inputs give the same bytes."""

import gzip
import io
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import tactum
from tactum.backend_names import SPI_BACKEND
from tactum.config.rig import RigConfig
from tactum.system.files import write_atomically
from tactum_deploy.installer import contents
from tactum_deploy.rig_files import collect_rig_files
from tactum_deploy.runtime import pack_wheel, stage_runtime
from tactum_deploy.targets import Target
from tactum_deploy.tools import SOURCE_DATE_EPOCH_S
from tactum_deploy.wheels import fetch_wheels

_PACKAGE_DIRECTORY = Path(__file__).parent
_I2C_SENSORS = ("mpu6050",)


@dataclass(frozen=True)
class BundleSummary:
    """The path and contents of a written bundle, as `tactum deploy --json` prints them."""

    bundle: str
    folder: str  # the directory that the archive unpacks to
    size_bytes: int
    backend: str
    files: list[str]


def build_bundle(
    rig: RigConfig,
    backend: str,
    bitstream_files: Sequence[Path],
    targets: Sequence[Target],
    extra_packages: Sequence[str],
    output_path: Path,
    on_progress: Callable[[str], None],
) -> BundleSummary:
    """Write the archive that installs `rig` on a Pi to `output_path`, and return its summary.

    It holds the installer, the systemd unit, the rig's files, `bitstream_files`, checksums, and for
    each of `targets` the wheels of the runtime and of `extra_packages`. A `.gz` or `.tgz` suffix
    selects gzip compression. `on_progress` receives a line of text for each target.
    """
    description = contents.BundleDescription(
        tactum_version=version("tactum"),
        rig=rig.path.name,
        backend=backend,
        devices=[rig.link.device] if backend == SPI_BACKEND else [],
        uses_i2c=(rig.sensor or {}).get("kind") in _I2C_SENSORS,
        machine=targets[0].machine,
    )
    files = {
        contents.INSTALLER_FILE: _build_installer(),
        contents.UNIT_FILE: (_PACKAGE_DIRECTORY / contents.UNIT_FILE).read_bytes(),
        contents.DESCRIPTION_FILE: description.to_json().encode(),
        **{
            f"{contents.RIG_DIRECTORY}/{name}": data
            for name, data in collect_rig_files(rig).items()
        },
        **{
            f"{contents.BITSTREAM_DIRECTORY}/{path.name}": path.read_bytes()
            for path in bitstream_files
        },
    }
    with tempfile.TemporaryDirectory(prefix="tactum-deploy-") as temporary_directory:
        bundle_directory = Path(temporary_directory) / "bundle"
        runtime_directory = Path(temporary_directory) / "runtime"
        for name, data in files.items():
            write_atomically(bundle_directory / name, data)
        stage_runtime(runtime_directory)
        for target in targets:
            on_progress(f"Fetching the wheels for Python {target.python_version}")
            wheel_directory = bundle_directory / contents.WHEEL_DIRECTORY / target.python_version
            fetch_wheels(target, extra_packages, wheel_directory)
            pack_wheel(runtime_directory, wheel_directory)
        write_atomically(
            bundle_directory / contents.CHECKSUMS_FILE, contents.format_checksums(bundle_directory)
        )
        name = f"tactum-{contents.compute_release_name(bundle_directory)}"
        paths = sorted(path for path in bundle_directory.rglob("*") if path.is_file())
        members = {path.relative_to(bundle_directory).as_posix(): path for path in paths}
        archive = _build_tar(name, members)
    if output_path.suffix in (".gz", ".tgz"):
        archive = gzip.compress(archive, compresslevel=1, mtime=0)  # wheels are compressed already
    write_atomically(output_path, archive)
    return BundleSummary(str(output_path), name, len(archive), backend, list(members))


def _build_installer() -> bytes:
    """Return the installer as an executable zip archive for the system's Python."""
    runtime_directory = Path(tactum.__file__).parent
    sources = {
        "__main__.py": b"from tactum_deploy.installer.main import main\n\nmain()\n",
        "tactum/__init__.py": b"",
        "tactum/system/__init__.py": b"",
        "tactum_deploy/__init__.py": b"",
        **{
            f"tactum/{name}": (runtime_directory / name).read_bytes()
            for name in ("errors.py", "system/files.py")
        },
    }
    for path in sorted((_PACKAGE_DIRECTORY / "installer").glob("*.py")):
        sources[f"tactum_deploy/installer/{path.name}"] = path.read_bytes()
    program = io.BytesIO()
    program.write(b"#!/usr/bin/python3 -I\n")
    with zipfile.ZipFile(program, "w") as archive:
        for name, source in sources.items():
            archive.writestr(zipfile.ZipInfo(name), source)
    return program.getvalue()


def _build_tar(top_directory: str, members: Mapping[str, Path]) -> bytes:
    """Return a tar archive of `members` under `top_directory`, with fixed times and modes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, path in members.items():
            entry = tarfile.TarInfo(f"{top_directory}/{name}")
            entry.size, entry.mtime = path.stat().st_size, SOURCE_DATE_EPOCH_S
            entry.mode = 0o755 if name == contents.INSTALLER_FILE else 0o644
            with path.open("rb") as file:
                archive.addfile(entry, file)
    return buffer.getvalue()
