"""Debouncing of recognized gestures, and the gate that the wake gesture opens."""

import math

from tactum.config.actions import BindingConfig, WakeConfig
from tactum.errors import UserError, suggest_name
from tactum.recognition.library import Library

_TIME_TOLERANCE_S = 1e-9


class GestureDebouncer:
    """Fires once a gesture has lasted `dwell_s`, and rearms once it is absent for `release_s`.

    Attributes:
        is_active: Whether it has fired, and has been neither released nor cancelled since.
        is_idle: Whether updates can be skipped until the gesture is present.
    """

    def __init__(self, dwell_s: float, release_s: float) -> None:
        """Start with the gesture absent, ready to fire once it has been present for `dwell_s`.

        After firing, the gesture must be absent for `release_s` before it can fire again.
        """
        self._dwell_s, self._release_s = dwell_s, release_s
        self._is_present, self._changed_s = False, -math.inf
        self._awaits_release = False
        self.is_active = False
        self.is_idle = True

    def update_presence(self, is_present: bool, time_s: float) -> bool:
        """Record whether the gesture is present at `time_s`, and return whether it fires now.

        It fires once when it has lasted `dwell_s`, and not again until it has been absent for
        `release_s`.
        """
        if is_present != self._is_present:
            self._is_present, self._changed_s = is_present, time_s
        elapsed_s = time_s - self._changed_s + _TIME_TOLERANCE_S
        if not is_present and elapsed_s >= self._release_s:
            self._awaits_release = self.is_active = False
        fires = is_present and not self._awaits_release and elapsed_s >= self._dwell_s
        if fires:
            self._awaits_release = self.is_active = True
        self.is_idle = not (is_present or self._awaits_release)
        return fires

    def cancel_activation(self) -> None:
        """Deactivate, and keep a gesture in progress from firing until it has been released."""
        self._awaits_release, self.is_active = self._awaits_release or self._is_present, False


class WakeGate:
    """Permits motion until `awake_s` after the last wake gesture or motion while awake."""

    def __init__(self, wake: WakeConfig) -> None:
        """Start with motion blocked, and create a debouncer for the enabling gesture in `wake`."""
        self._wake = wake
        self._debouncer = GestureDebouncer(wake.dwell_s, BindingConfig.release_s)
        self._awake_until_s = -math.inf

    def update_gesture(self, gesture: str, time_s: float) -> bool:
        """Process the gesture recognized at `time_s`, and return whether motion is permitted.

        The debounced wake gesture permits motion for the next `awake_s` seconds.
        """
        self._debouncer.update_presence(gesture == self._wake.gesture, time_s)
        if self._debouncer.is_active and gesture == self._wake.gesture:
            self.extend_timeout(time_s)
        return time_s <= self._awake_until_s

    def extend_timeout(self, time_s: float) -> None:
        """Permit gesture-driven motion until `awake_s` seconds after `time_s`."""
        self._awake_until_s = time_s + self._wake.awake_s

    def enter_sleep(self) -> None:
        """Block gesture-driven motion at once, until the next wake gesture.

        A wake gesture in progress must be released before it counts again.
        """
        self._debouncer.cancel_activation()
        self._awake_until_s = -math.inf


def check_gesture(gesture: str, library: Library, error_context: str) -> None:
    """Raise `UserError` unless `gesture` is in `library` and is not a background class."""
    if gesture in library.background:
        raise UserError(
            f"{error_context}: {gesture!r} is the library's background, reported as unknown.",
            hint="Name another gesture.",
        )
    if gesture not in library.gestures:
        raise UserError(
            f"{error_context}: the library has no gesture {gesture!r}.",
            hint=suggest_name(gesture, library.gestures),
        )
