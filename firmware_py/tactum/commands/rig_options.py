"""Options and signal handling shared by the commands that run a rig, `run` and `record`."""

import argparse
import signal
import threading
from collections.abc import Callable
from pathlib import Path

from tactum.commands.client import add_client_arguments


def add_rig_arguments(parser: argparse.ArgumentParser) -> None:
    """Add RIG, --backend, --arm and the client options to `parser`."""
    parser.add_argument("rig", type=Path, metavar="RIG", help="the rig's TOML file")
    parser.add_argument("--backend", metavar="NAME", help="cpu, sim or spi (default: the rig's)")
    parser.add_argument("--arm", action="store_true", help="arm at the start")
    add_client_arguments(parser)


def install_stop_handlers() -> Callable[[], bool]:
    """Handle SIGINT, SIGTERM and SIGHUP, and return a function that tells if one has arrived.

    The handlers only set a flag, so that the control loop can stop the motors before exiting.
    """
    stop_requested = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: stop_requested.set())
    return stop_requested.is_set
