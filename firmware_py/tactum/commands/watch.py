"""Serve a live page of a running rig: forces, gesture scores, axes and faults.

The page is read-only and cannot move the rig. It waits for a rig that is not running yet, and
reconnects after a restart. Ctrl-C stops the server.
"""

import argparse
import json
import sys
from contextlib import suppress

from tactum.commands.client import add_client_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --host, --port and the client options to `parser`."""
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="the address to listen on (default: %(default)s, reachable only from this computer)",
    )
    parser.add_argument(
        "--port",
        type=int,
        default=8377,
        help="the TCP port; 0 selects a free one (default: %(default)s)",
    )
    add_client_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    """Serve a web page that shows the rig's live status until Ctrl-C, after printing its URL."""
    from tactum.watch.server import WatchServer

    with WatchServer(arguments.host, arguments.port, arguments.socket) as server:
        if not server.is_loopback_only:
            print("Anyone who reaches this address can see the page.", file=sys.stderr)
        with suppress(KeyboardInterrupt):
            print(json.dumps({"url": server.url}) if arguments.json else server.url, flush=True)
            server.serve_forever()
    return 0
