"""Install this bundle as the service 'tactum', or roll back to the previous release.

The installer needs no network, moves no motor, and is safe to run again.
"""

import argparse
import fcntl
import json
import os
import sys
from pathlib import Path

from tactum.errors import RigError, UserError
from tactum_deploy.installer import system
from tactum_deploy.installer.boot_config import configure_boot
from tactum_deploy.installer.contents import BundleDescription, verify_checksums
from tactum_deploy.installer.layout import InstallLayout
from tactum_deploy.installer.release import prepare_release, select_wheels
from tactum_deploy.installer.switch import activate_release, find_previous_release


def main() -> None:
    """Parse the command line and install. Exit with 2 on a user error and 1 on other failures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollback", action="store_true", help="restore the previous release")
    parser.add_argument(
        "--root", type=Path, default=Path("/"), metavar="DIR", help="treat DIR as /, for testing"
    )
    parser.add_argument("--json", action="store_true", help="report as JSON")
    arguments = parser.parse_args()
    try:
        _install_or_roll_back(
            InstallLayout(arguments.root.resolve()), arguments.rollback, arguments.json
        )
    except (UserError, RigError, OSError) as error:
        system.print_status(f"install: {error}")
        sys.exit(2 if isinstance(error, UserError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


def _install_or_roll_back(layout: InstallLayout, rollback: bool, as_json: bool) -> None:
    """Activate this bundle's release, or the previous one if `rollback`, and print the result."""
    if layout.is_system_root and os.geteuid() != 0:
        raise UserError("installing a service requires root.", hint="Run this again with sudo.")
    if not (layout.root / "etc/passwd").is_file():
        raise UserError(
            f"{layout.root}: etc/passwd is missing.",
            hint="Give --root the root directory of a system.",
        )
    os.umask(0o022)  # the service's user must be able to read what root installs
    _lock_until_exit(layout)
    if rollback:
        release = find_previous_release(layout)
    else:
        bundle = Path(sys.argv[0]).resolve().parent
        files = verify_checksums(bundle)
        wheels = select_wheels(bundle, files)
        system.add_service_user(layout)
        release = prepare_release(layout, bundle, files, wheels)
    needs_reboot = configure_boot(layout, BundleDescription.load_from(release).uses_i2c)
    is_running = activate_release(layout, release)
    if as_json:
        result = {"release": release.name, "running": is_running, "needs_reboot": needs_reboot}
        print(json.dumps(result, indent=2))
        return
    print(f"Release  {release.name}")
    print(f"Service  {'running' if is_running else 'starts at the next boot'}")
    if needs_reboot:
        print("Reboot, so that the settings for SPI and the core clock take effect.")


def _lock_until_exit(layout: InstallLayout) -> None:
    """Lock the root's etc directory until exit; raise `UserError` if another install has it."""
    try:
        fcntl.flock(os.open(layout.root / "etc", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise UserError("another install is in progress.", hint="Wait for it to end.") from error
