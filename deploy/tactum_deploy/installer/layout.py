"""Tactum's paths on a Pi. The systemd unit file uses the same paths."""

from dataclasses import dataclass
from pathlib import Path

USER = "tactum"
SERVICE = "tactum.service"


@dataclass(frozen=True)
class InstallLayout:
    """The installation's paths under the file system `root`."""

    root: Path

    @property
    def is_system_root(self) -> bool:
        """Whether `root` is "/", so that the install applies to the running system."""
        return self.root == Path("/")

    @property
    def install_directory(self) -> Path:
        """The directory that holds the releases and the `current` link."""
        return self.root / "opt/tactum"

    @property
    def releases_directory(self) -> Path:
        """The directory with one subdirectory per installed release."""
        return self.install_directory / "releases"

    @property
    def current_link(self) -> Path:
        """The symbolic link that selects the active release."""
        return self.install_directory / "current"

    @property
    def command_path(self) -> Path:
        """The `tactum` command on the PATH."""
        return self.root / "usr/local/bin/tactum"

    @property
    def unit_path(self) -> Path:
        """The installed systemd unit file."""
        return self.root / "etc/systemd/system" / SERVICE

    @property
    def cache_directory(self) -> Path:
        """The directory with one numba cache per release."""
        return self.root / "var/cache/tactum"

    @property
    def log_path(self) -> Path:
        """The MCAP file to which the service writes its run log."""
        return self.root / "var/log/tactum/run.mcap"

    @property
    def socket_path(self) -> Path:
        """The Unix socket on which the service accepts commands."""
        return self.root / "run/tactum/rig.sock"

    @property
    def started_marker(self) -> Path:
        """The file whose existence makes the service start disarmed. Only a reboot removes it."""
        return self.root / "run/tactum/started"

    @property
    def boot_config(self) -> Path:
        """The path of config.txt, the boot configuration that the Pi's firmware reads."""
        return self.root / "boot/firmware/config.txt"
