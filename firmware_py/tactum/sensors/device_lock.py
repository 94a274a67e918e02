"""An inter-process lock that keeps a second Tactum process from taking over a sensor."""

import socket
import sys
import zlib

from tactum.errors import UserError


def acquire_device_lock(name: str) -> socket.socket:
    """Lock the device called `name`, or raise `UserError` if it is already locked.

    The lock lasts until the returned socket is closed or the process exits. It is an abstract Unix
    socket, which needs no shared directory. On systems other than Linux nothing is locked.
    """
    lock_socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    if sys.platform == "linux":
        try:
            lock_socket.bind(f"\0tactum-sensor-{zlib.crc32(name.encode()):08x}")
        except OSError as error:
            lock_socket.close()
            raise UserError(
                f"sensor: another Tactum process is reading {name}.",
                hint="Stop that process first.",
            ) from error
    return lock_socket
