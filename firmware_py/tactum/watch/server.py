"""A read-only HTTP server for the static watch page and the rig's status."""

import ipaddress
import socket
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import urlsplit

from tactum.errors import UserError
from tactum.watch.feed import StatusFeed

_STATIC_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/chart.js": ("chart.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


class WatchServer(ThreadingTCPServer):
    """HTTP server on `host` and `port` that reports on the rig at `socket_path`.

    Attributes:
        is_loopback_only: Whether the bound address is reachable only from this computer.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = 32

    def __init__(self, host: str, port: int, socket_path: Path) -> None:
        """Create the status feed, and listen on `host` and `port`, by IPv6 if `host` has a colon.

        Raises `UserError` if the address cannot be bound.
        """
        self.feed = StatusFeed(socket_path)
        try:
            self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
            super().__init__((host, port), _RequestHandler)
        except (OSError, OverflowError, TypeError) as error:
            raise UserError(
                f"cannot listen on {host}, port {port} ({getattr(error, 'strerror', error)}).",
                hint="Choose another --host or --port.",
            ) from error
        self.is_loopback_only = _is_loopback(self.socket.getsockname()[0])

    @property
    def url(self) -> str:
        """The page's URL. The computer's host name replaces a wildcard address."""
        host, port = self.socket.getsockname()[:2]
        if ipaddress.ip_address(host).is_unspecified:
            host = socket.gethostname()
        return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"

    def handle_error(self, *_: object) -> None:
        """Print the exception that a request handler raised, unless it is an `OSError`."""
        # An OSError means that the browser disconnected.
        if not isinstance(sys.exception(), OSError):
            print(f"tactum: a request failed: {sys.exception()!r}", file=sys.stderr)


class _RequestHandler(BaseHTTPRequestHandler):
    """Handler of GET requests. Every other method gets status 501."""

    server: WatchServer
    protocol_version = "HTTP/1.1"
    timeout = 10
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        """Serve the status or a static file. A loopback server rejects any other Host header."""
        path = self.path.partition("?")[0]
        # The Host check prevents DNS rebinding, where a site points its own name at 127.0.0.1.
        if self.server.is_loopback_only and not _is_loopback(self._parse_host_header()):
            self.send_error(HTTPStatus.FORBIDDEN, "Open this page as localhost")
        elif path == "/status":
            self._send_ok_response(self.server.feed.fetch_status_json(), "application/json")
        elif path in _STATIC_FILES:
            name, content_type = _STATIC_FILES[path]
            self._send_ok_response((files("tactum.watch") / name).read_bytes(), content_type)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _parse_host_header(self) -> str:
        """Return the host name in the Host header, or "" if it is missing or malformed."""
        try:
            return urlsplit(f"//{self.headers.get('Host', '')}").hostname or ""
        except ValueError:
            return ""

    def _send_ok_response(self, body: bytes, content_type: str) -> None:
        """Send status 200 with `_HEADERS` and the UTF-8 `body` of MIME type `content_type`."""
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Suppress the access log, since each page sends 20 requests per second."""


def _is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address, without resolving names."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
