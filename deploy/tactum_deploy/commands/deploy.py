"""Pack a rig for a Raspberry Pi, as one file that installs with no network.

The bundle holds the runtime's wheels, the rig file and the files it references, the bitstream,
checksums and an installer. On the Pi, unpack the bundle and run its 'install' with sudo.
"""

import argparse
import json
import shlex
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tactum.backend_names import CPU_BACKEND, SPI_BACKEND
from tactum.errors import UserError
from tactum_deploy.targets import TARGETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `tactum deploy` to `parser`."""
    add = parser.add_argument
    add("rig", type=Path, metavar="RIG", help="the rig's TOML file")
    add(
        "-o",
        "--out",
        type=Path,
        default=Path("build"),
        metavar="PATH",
        help="a .tar or .tar.gz file, or an output directory (default: build)",
    )
    add("--bitstream", type=Path, metavar="FILE", help="from 'tactum build' (default: in build)")
    add(
        "--backend",
        choices=(SPI_BACKEND, CPU_BACKEND),
        help="default: cpu if link.backend is cpu, else spi",
    )
    add("--os", choices=TARGETS, help="only this release of Raspberry Pi OS (default: both)")
    add(
        "--with",
        dest="packages",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="another package or wheel, such as a sensor plug-in, without its dependencies",
    )
    add("--json", action="store_true", help="report as JSON")


def run(arguments: argparse.Namespace) -> int:
    """Validate the rig, write its bundle, print the install commands and return the exit status."""
    from tactum.config.rig import load_rig
    from tactum_deploy.bitstream import find_bitstream
    from tactum_deploy.bundle import build_bundle
    from tactum_deploy.checks import check_rig

    rig = load_rig(arguments.rig)
    backend = arguments.backend or (CPU_BACKEND if rig.link.backend == CPU_BACKEND else SPI_BACKEND)
    check_rig(rig, backend, has_plugins=bool(arguments.packages))
    output_path: Path = arguments.out
    if not output_path.name.endswith((".tar", ".tar.gz", ".tgz")):
        if output_path.exists() and not output_path.is_dir():
            raise UserError(
                f"{output_path}: this is not a directory.",
                hint="Give --out a directory, or a file that ends in .tar.",
            )
        output_path /= f"tactum-{rig.path.stem}.tar"
    bundle = build_bundle(
        rig,
        backend,
        find_bitstream(rig, arguments.bitstream) if backend == SPI_BACKEND else [],
        [TARGETS[arguments.os]] if arguments.os else list(TARGETS.values()),
        arguments.packages,
        output_path,
        partial(print, file=sys.stderr),
    )
    if arguments.json:
        print(json.dumps(asdict(bundle), indent=2))
        return 0
    print(f"Wrote {output_path}: {bundle.size_bytes / 1e6:.0f} MB, for the {backend} back end")
    print(f"On the Pi:\n  tar xf {shlex.quote(output_path.name)}\n  sudo {bundle.folder}/install")
    return 0
