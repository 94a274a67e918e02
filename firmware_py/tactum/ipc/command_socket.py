"""The Unix socket between `tactum run` and the commands that control it.

A client sends one line of JSON, then blank lines as a heartbeat, and receives one line of JSON when
its request has ended. Disconnecting cancels a motion request.
"""

import json
import math
import os
import select
import socket
import stat
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tactum.errors import RigError, UserError

if TYPE_CHECKING:  # defining the types would slow every client command
    from tactum.ipc.status import Status

HEARTBEAT_S = 0.05
WAIT_NOTICE_DELAY_S = 3.0
MAX_REQUEST_BYTES = 1 << 18  # enough for a skill on eight axes
_CHUNK_BYTES = 1 << 16
MAX_PENDING_CLIENTS = 16


def get_default_socket_path() -> Path:
    """Return `$TACTUM_SOCKET`, or else a per-user path in the temporary directory."""
    fallback = Path(tempfile.gettempdir()) / f"tactum-{os.getuid()}.sock"
    return Path(os.environ.get("TACTUM_SOCKET") or fallback)


def send_request(path: Path, request: Mapping[str, object]) -> "Status":
    """Send `request` to the rig at `path`, block until the request ends, and return the status.

    Raises:
        UserError: If the socket cannot be opened, or the rig rejects the request.
        RigError: If the request fails, or the rig exits before replying.
    """
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(str(path))
        except PermissionError as error:
            raise UserError(
                f"{path}: permission denied.", hint="Join the group that owns the socket."
            ) from error
        except OSError as error:
            raise UserError(
                f"{path}: no rig is running.", hint="Start 'tactum run RIG' first."
            ) from error
        with suppress(OSError):  # before the timeout is set, which would truncate a long request
            connection.sendall(json.dumps(request).encode())
        connection.settimeout(HEARTBEAT_S)
        received = b""
        notice_deadline_s = time.monotonic() + WAIT_NOTICE_DELAY_S
        while not received.endswith(b"\n"):
            if not received and time.monotonic() > notice_deadline_s:
                notice_deadline_s = math.inf
                print("Waiting for 'tactum run', which is starting or suspended", file=sys.stderr)
            with suppress(OSError):  # the server may have replied and closed already
                connection.sendall(b"\n")
            with suppress(TimeoutError, ConnectionResetError):
                if not (chunk := connection.recv(_CHUNK_BYTES)):
                    raise RigError("'tactum run' ended before it replied.", hint="See its output.")
                received += chunk
    reply: dict[str, Any] = json.loads(received)
    if "error" in reply:
        raise (UserError if reply["is_mistake"] else RigError)(reply["error"])
    return cast("Status", reply)


class ClientConnection:
    """The server's end of one connection. No method blocks.

    Attributes:
        request_line: The client's first line, or None until it is complete or exceeds
            `MAX_REQUEST_BYTES`.
    """

    def __init__(self, connection: socket.socket) -> None:
        """Make the accepted socket `connection` non-blocking, with an empty receive buffer."""
        connection.setblocking(False)
        self._connection, self._received = connection, b""
        self._last_received_s = time.monotonic()
        self.request_line: bytes | None = None
        self.is_disconnected = False

    @property
    def silence_s(self) -> float:
        """The time since data was last received."""
        return time.monotonic() - self._last_received_s

    def receive_data(self) -> None:
        """Read any available bytes without blocking, and store the first line as `request_line`.

        Any data counts as a heartbeat and resets `silence_s`. End of file or a socket error sets
        `is_disconnected`.
        """
        try:
            chunk = self._connection.recv(_CHUNK_BYTES)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        self._last_received_s, self.is_disconnected = time.monotonic(), not chunk
        if self.request_line is None:
            self._received += chunk
            if b"\n" in self._received or len(self._received) > MAX_REQUEST_BYTES:
                self.request_line = self._received.partition(b"\n")[0]

    def send_acknowledgment(self) -> None:
        """Send one space, which tells the client that its request has been accepted."""
        with suppress(OSError):
            self._connection.send(b" ")

    def send_reply(self, result: "Status | UserError | RigError") -> None:
        """Send a status or an error as one line of JSON, and close the connection."""
        reply: object = result
        if isinstance(result, Exception):
            reply = {"error": str(result), "is_mistake": isinstance(result, UserError)}
        with closing(self._connection), suppress(OSError):
            self._connection.sendall(json.dumps(reply).encode() + b"\n")


class CommandServer:
    """Accepts connections and collects their requests, without blocking."""

    def __init__(self, listener: socket.socket) -> None:
        """Register the listening socket `listener` for polling, with no pending clients."""
        self._listener, self._poller = listener, select.poll()
        self._poller.register(listener, select.POLLIN)
        self._pending_clients: list[ClientConnection] = []

    def poll_requests(self) -> Iterator[ClientConnection]:
        """Accept at most one new connection, and yield each client whose request is complete.

        A client without a request is dropped if it disconnects or too many are pending.
        """
        if self._poller.poll(0):
            with suppress(OSError):  # the client may have disconnected already
                self._pending_clients.append(ClientConnection(self._listener.accept()[0]))
        for client in list(self._pending_clients):
            client.receive_data()
            if client.request_line is not None:
                self._pending_clients.remove(client)
                yield client
            elif client.is_disconnected or len(self._pending_clients) > MAX_PENDING_CLIENTS:
                self._pending_clients.remove(client)
                client.send_reply(
                    UserError("no request was received.", hint="Send one line of JSON.")
                )


@contextmanager
def open_command_server(path: Path) -> Iterator[CommandServer]:
    """Listen on a Unix socket at `path`, for the owner and group only, and remove it on exit.

    Raises `UserError` if a rig is listening there already, or the socket cannot be bound.
    """
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            _remove_stale_socket(path)
            previous_mask = os.umask(0o117)  # so that other users never have access, even briefly
            try:
                listener.bind(str(path))
            finally:
                os.umask(previous_mask)
        except OSError as error:
            raise UserError(
                f"{path}: cannot listen here ({error.strerror or error}).",
                hint="Name another --socket.",
            ) from error
        try:
            listener.listen()
            listener.setblocking(False)
            yield CommandServer(listener)
        finally:
            path.unlink(missing_ok=True)


def _remove_stale_socket(path: Path) -> None:
    """Delete a socket at `path` that has no listener. Raises `UserError` if it has one."""
    if not path.exists() or not stat.S_ISSOCK(path.stat().st_mode):
        return
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
            return
    raise UserError(f"{path}: a rig is running already.", hint="Stop it, or name another --socket.")
