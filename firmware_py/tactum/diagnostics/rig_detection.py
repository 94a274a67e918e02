"""Detection of a running rig, without disturbing it."""

import fcntl
from pathlib import Path

from tactum.config.rig import RigConfig
from tactum.errors import UserError
from tactum.ipc.command_socket import send_request
from tactum.ipc.status import Status


def query_running_status(socket_path: Path) -> Status | None:
    """Return the status of the rig at `socket_path`, or None if no rig is running there.

    Raises:
        UserError: This user has no permission to use the socket.
    """
    try:
        return send_request(socket_path, {"command": "status"})
    except UserError as error:
        if isinstance(error.__cause__, PermissionError):
            raise
        return None


def is_link_locked(rig: RigConfig) -> bool:
    """Return whether another process holds the exclusive lock on the rig's SPI device."""
    try:
        with Path(rig.link.device).open("rb", buffering=0) as device:
            fcntl.flock(device, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
