"""Switch the active release atomically, so that a power cut leaves the old or the new one."""

from pathlib import Path

from tactum.errors import RigError, UserError
from tactum_deploy.installer import system
from tactum_deploy.installer.contents import BundleDescription
from tactum_deploy.installer.layout import InstallLayout
from tactum_deploy.installer.release import COMMAND_SCRIPT, is_ready, remove_release

_PREVIOUS_LINK = "previous"  # each release links to the one that it replaced
_JOURNAL_HINT = "See 'journalctl -u tactum' for the cause."


def _resolve_release(link: Path) -> Path | None:
    """Return the target of `link` if it is a completely installed release, or else None."""
    return link.resolve() if is_ready(link) else None


def find_previous_release(layout: InstallLayout) -> Path:
    """Return the release that the current one replaced, or raise `UserError` if there is none."""
    if (release := _resolve_release(layout.current_link / _PREVIOUS_LINK)) is None:
        raise UserError(
            f"{layout.install_directory}: there is no earlier release.",
            hint="Install another bundle.",
        )
    return release


def activate_release(layout: InstallLayout, release: Path) -> bool:
    """Make `release` current, start the service, and return whether it is running.

    All releases other than this one and its predecessor are then deleted. If the service fails to
    start, any previous release is restored and `RigError` is raised.
    """
    previous = _resolve_release(layout.current_link)
    if previous and previous != release:
        system.link_atomically(release / _PREVIOUS_LINK, previous)
    _set_current_release(layout, release)
    try:
        is_running = _start_if_possible(layout, restart=previous != release)
    except RigError as error:
        if previous is None or previous == release:
            raise RigError(
                f"{release.name} is installed, and did not start.", hint=_JOURNAL_HINT
            ) from error
        _set_current_release(layout, previous)
        outcome = f"{release.name} did not start, so {previous.name} is back"
        try:
            _start_if_possible(layout, restart=True)
        except RigError:
            outcome += ", and does not start either"
        raise RigError(f"{outcome}.", hint=_JOURNAL_HINT) from error
    for entry in list(layout.releases_directory.iterdir()):
        if entry.is_dir() and entry not in (release, _resolve_release(release / _PREVIOUS_LINK)):
            remove_release(layout, entry)
    return is_running


def _set_current_release(layout: InstallLayout, release: Path) -> None:
    """Point the `current` and command links at `release`, install its unit, and sync the disks."""
    system.link_atomically(layout.current_link, release)
    system.link_atomically(layout.command_path, layout.current_link / COMMAND_SCRIPT)
    system.enable_service(layout)
    system.sync_disks(layout)


def _start_if_possible(layout: InstallLayout, restart: bool) -> bool:
    """Start or restart the service and return True, unless systemd or a device is missing.

    If a required device is missing, the service is stopped. Raises `RigError` if `systemctl` fails.
    """
    if not system.has_systemd(layout):
        return False
    devices = BundleDescription.load_from(layout.current_link).devices
    if missing := [name for name in devices if not (layout.root / name.lstrip("/")).exists()]:
        system.print_status(f"There is no {missing[0]} yet.")
        system.stop_service()  # the previous release must not keep running as the current one
        return False
    system.start_service(layout, restart)
    return True
