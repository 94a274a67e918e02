"""Interlocks for tuning real motors: user consent, the enable switch, the sensor and Ctrl-C."""

import select
import sys
import termios
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tactum.backend_names import CPU_BACKEND, SIM_BACKEND
from tactum.config.rig import RigConfig
from tactum.diagnostics.rig_detection import is_link_locked, query_running_status
from tactum.diagnostics.sensor_checks import SensorMonitor
from tactum.errors import RigError, UserError
from tactum.runtime.requests import ENABLE_SWITCH_MESSAGE
from tactum.sensors.sensor_input import SensorInput
from tactum.system.gpio import DEBOUNCE_S, open_gpio
from tactum.system.rate_limiter import WallClock
from tactum_host.tuning.gains import get_servo
from tactum_host.tuning.trial import compute_default_distance
from tactum_host.tuning.trial_runner import SafetyHooks


def require_free_link(rig: RigConfig, socket_path: Path) -> None:
    """Raise `UserError` if the link is locked or a hardware rig answers at `socket_path`."""
    status = query_running_status(socket_path)
    if is_link_locked(rig) or (status and status.get("backend") not in (SIM_BACKEND, CPU_BACKEND)):
        raise UserError(
            f"a running rig owns {rig.link.device}.", hint="Stop that rig, and tune again."
        )


def ask_consent(
    rig: RigConfig, names: Sequence[str], distance: float | None, effort: float | None
) -> None:
    """Describe the moves of the axes in `names` on stderr, and read a confirmation from stdin.

    `distance` and `effort` are the values of --distance and --effort, or None for the defaults.

    Raises:
        UserError: The answer is not "y" or "yes".
    """
    lines = ["Tuning arms the rig several times, and moves these axes out and back:"]
    for name in names:
        axis = rig.axes[name]
        direction = (
            "" if distance else " towards the middle of its travel" if axis.travel else " up"
        )
        move_distance = distance or compute_default_distance(axis)
        max_effort = min(effort or 1, get_servo(axis).max_effort)
        lines.append(
            f"  {name}: {move_distance:.4g} {axis.unit}{direction}, "
            f"at up to {axis.max_speed:g} {axis.unit}/s and {max_effort:g} effort"
        )
        if axis.home != "here":
            lines[-1] += f", after seeking its {axis.home} switch"
        elif axis.travel:
            lines[-1] += f". It must now stand at {axis.effective_home_position:g} {axis.unit}"
    lines.append("In between it is disarmed, so an axis that can fall needs a brake or a rest.")
    print(*lines, "Is everyone clear of it? [y/N] ", sep="\n", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline(100).strip().lower() not in ("y", "yes"):
        raise UserError(
            "tuning was not confirmed, so nothing was moved.", hint="Answer y, or give --arm."
        )


@contextmanager
def open_interlocks(
    rig: RigConfig, backend: str, should_stop: Callable[[], bool]
) -> Iterator[SafetyHooks]:
    """Open the enable switch and the sensor, and yield `SafetyHooks` that monitor them.

    The hooks raise `KeyboardInterrupt` when `should_stop` returns True, and `RigError` when the
    enable switch is released or a live sensor fails or exceeds its force limit. After such a stop
    in a terminal, disarming waits for Enter.
    """
    with ExitStack() as stack:
        gpio = stack.enter_context(open_gpio(None, rig.gpio.enable_switch, None))
        monitor, has_prompted = None, False
        if rig.sensor is not None:
            sensor = stack.enter_context(closing(SensorInput(rig, backend, None)))
            monitor = SensorMonitor(sensor) if sensor.duration_s is None else None

        def check_interlocks() -> None:
            """Raise on a stop request, a released enable switch or a sensor error."""
            if should_stop():
                raise KeyboardInterrupt
            if not gpio.poll_enable_switch():
                raise RigError(ENABLE_SWITCH_MESSAGE)
            if monitor:
                monitor.poll_samples()
                if sensor_error := monitor.problem:
                    raise RigError(sensor_error)

        def check_before_arming() -> None:
            """Wait for the enable switch to debounce, read the sensor, and check the interlocks."""
            gpio.poll_enable_switch()
            WallClock().sleep(2 * DEBOUNCE_S)
            if monitor and (sensor_error := monitor.collect_samples(0)[1]):
                raise RigError(sensor_error)
            check_interlocks()

        def may_disarm() -> bool:
            """Prompt once; return True if Enter was pressed or stdin is not a terminal."""
            nonlocal has_prompted
            if not sys.stdin.isatty():
                return True
            if not has_prompted:
                has_prompted = True
                # Discard any Enter typed before the prompt.
                termios.tcflush(sys.stdin, termios.TCIFLUSH)
                print("\nStopped. Support what can fall, then press Enter.", file=sys.stderr)
            return bool(select.select([sys.stdin], [], [], 0)[0])

        yield SafetyHooks(check_before_arming, check_interlocks, may_disarm)
