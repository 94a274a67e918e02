"""A rate-limited cache of the rig's status, shared by all viewers of the page."""

import json
import math
import threading
import time
from pathlib import Path
from typing import Any

from tactum.errors import RigError, UserError
from tactum.ipc.command_socket import send_request

MIN_POLL_INTERVAL_S = 0.04
_LOCK_TIMEOUT_S = 1.0


class StatusFeed:
    """Thread-safe source of the rig's status as JSON.

    The only request that it sends is a constant, so no browser input can reach the rig.
    """

    def __init__(self, socket_path: Path) -> None:
        """Store the path of the rig's command socket, and start with an empty response cache."""
        self._socket_path = socket_path
        self._lock = threading.Lock()
        self._response, self._response_time_s = b"", -math.inf

    def fetch_status_json(self) -> bytes:
        """Return `{"status": ...}` or `{"problem": text}` as encoded JSON.

        A response younger than `MIN_POLL_INTERVAL_S` is reused.
        """
        if not self._lock.acquire(timeout=_LOCK_TIMEOUT_S):
            return _encode_json({"problem": "the rig does not answer. Is 'tactum run' suspended?"})
        try:
            if time.monotonic() - self._response_time_s >= MIN_POLL_INTERVAL_S:
                self._response = _encode_json(self._request_status())
                self._response_time_s = time.monotonic()
            return self._response
        finally:
            self._lock.release()

    def _request_status(self) -> dict[str, Any]:
        """Query the rig, and return `{"status": ...}`, or `{"problem": text}` on an error."""
        try:
            return {"status": send_request(self._socket_path, {"command": "status"})}
        except (UserError, RigError) as error:
            return {"problem": str(error)}


def _encode_json(response: dict[str, Any]) -> bytes:
    """Encode `response` as JSON, with null for NaN and infinity, which browsers cannot parse."""
    return json.dumps(json.loads(json.dumps(response), parse_constant=lambda _: None)).encode()
