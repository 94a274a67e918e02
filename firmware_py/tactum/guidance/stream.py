"""Gestures and guidance for a robot that Tactum does not drive itself."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tactum.config.actions import DEFAULT_BLEND_S
from tactum.config.rig import RigConfig
from tactum.errors import UserError
from tactum.guidance.pipeline import compute_guidance
from tactum.guidance.scaling import GuidanceBlender, GuidanceScaler
from tactum.recognition.library import UNKNOWN, Library
from tactum.recognition.recognizer import Decision, Recognizer

MESSAGE_VERSION = 1
MIN_EXPIRY_S = 0.1
EXPIRY_SAMPLES = 3


def compute_default_expiry_s(library: Library, rig: RigConfig | None = None) -> float:
    """Return how long guidance stays valid after its sample.

    This is the longest of 0.1 s, 3 sample periods and the rig's `sensor.stale_s`.
    """
    stale_s: float = rig.sensor.get("stale_s", 0) if rig and rig.sensor else 0
    return max(MIN_EXPIRY_S, EXPIRY_SAMPLES / library.rate_hz, stale_s)


class Guidance(NamedTuple):
    """The gesture and guidance for one sample. `values` and `units` are keyed by output name."""

    t: float  # of the sample, in seconds
    expires_t: float  # after this time, treat the values as zero
    gesture: str
    confidence: float
    values: dict[str, float]
    units: dict[str, str | None]

    def to_json(self, now_t: float) -> str:
        """Serialize as one JSON message, given the current time `now_t` on the clock of `t`.

        The message adds the expiry in Unix time, because a reader cannot tell how long a line was
        queued.
        """
        expires = {"expires_unix": time.time() + self.expires_t - now_t}
        return _encode_json({"version": MESSAGE_VERSION, **self._asdict(), **expires})


_encode_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_new_tuple = tuple.__new__  # twice as fast as calling a NamedTuple


class GuidanceHold:
    """Blends guidance across changes of gesture, and holds the latest until it expires."""

    def __init__(
        self, library: Library, expiry_s: float | None = None, blend_s: float = DEFAULT_BLEND_S
    ) -> None:
        """Create a blender for the outputs of `library`, and start with expired, zero guidance.

        Args:
            expiry_s: How long guidance stays valid after its sample. The default is 0.1 s or 3
                sample periods, whichever is longer.
            blend_s: The duration of the fade from zero, or from the previous gesture's guidance.
        """
        self._blender = GuidanceBlender(len(library.outputs), blend_s)
        self.expiry_s = expiry_s or compute_default_expiry_s(library)
        self._outputs = library.outputs
        self._units = dict(zip(library.outputs, library.output_units, strict=True))
        self._latest = self.clear_guidance(-math.inf)

    def update_guidance(
        self, t: float, decision: Decision, values: list[float], is_overridden: bool
    ) -> Guidance:
        """Blend `values`, and store and return the guidance for the sample at `t` seconds.

        An unknown gesture gives zeros at once. After an expiry, the values fade in from zero.
        """
        self._blender.apply_override(is_overridden)
        if decision.gesture == UNKNOWN:
            values = self._blender.reset_state()
        else:
            if t > self._latest.expires_t:
                self._blender.reset_state()
            values = self._blender.blend_values(decision.gesture, values, t)
        values_by_output = dict(zip(self._outputs, values, strict=True))
        self._latest = _new_tuple(
            Guidance, (t, t + self.expiry_s, *decision, values_by_output, self._units)
        )
        return self._latest

    def clear_guidance(self, t: float) -> Guidance:
        """Store and return the unknown gesture with zero values, timestamped `t`."""
        return self.update_guidance(
            t, Decision(UNKNOWN, 0.0), [0.0] * len(self._outputs), is_overridden=False
        )

    def get_guidance(self, t: float) -> Guidance:
        """Return the stored guidance, clearing it first if it has expired at `t`."""
        return self._latest if t <= self._latest.expires_t else self.clear_guidance(t)


class GuidanceStream:
    """Recognition and guidance for an external controller.

    Call `push` for each sample, and `latest` whenever the controller needs guidance. Times are in
    seconds on any one clock, by default `time.monotonic()`.
    """

    def __init__(
        self,
        library: Library,
        expiry_s: float | None = None,
        *,
        blend_s: float = DEFAULT_BLEND_S,
        limits: Mapping[str, float] | None = None,
        override_at: float | None = None,
    ) -> None:
        """Create the recognizer, scaler and guidance hold for `library`, with zero guidance.

        Args:
            expiry_s: How long guidance stays valid after its sample. The default is 0.1 s or 3
                sample periods, whichever is longer.
            blend_s: The duration of the fade from zero, or from the previous gesture's guidance.
            limits: Output name to maximum magnitude. The default comes from the training data.
            override_at: The magnitude of opposing operator input that cancels an output.

        Raises:
            UserError: If `limits` names an unknown output, a limit or `override_at` is not above 0,
                or `blend_s` is negative or not finite.
        """
        self._scaler = GuidanceScaler(library, limits, override_at)
        self._operator_input_count = len(library.outputs) if override_at else 0
        self._hold = GuidanceHold(library, expiry_s, blend_s)
        self._recognizer = Recognizer(library)

    def push(
        self,
        sample: NDArray[np.float64] | Sequence[float],
        t: float | None = None,
        operator: Sequence[float] = (),
    ) -> Guidance:
        """Process the sample taken at `t`, and return its guidance.

        Args:
            sample: One value per library channel, in the library's order and units.
            operator: The operator's input along each output if `override_at` is set, and otherwise
                empty.

        Raises:
            UserError: If `sample` or `operator` has the wrong length.
        """
        if len(operator) != self._operator_input_count:
            raise UserError(
                f"operator must have {self._operator_input_count} values, got {len(operator)}.",
                hint="Give one for each output with override_at, and none without.",
            )
        t = time.monotonic() if t is None else t
        decision, values, is_overridden = compute_guidance(
            self._recognizer, self._scaler, sample, t, operator
        )
        return self._hold.update_guidance(t, decision, values, is_overridden)

    def latest(self, t: float | None = None) -> Guidance:
        """Return the latest guidance, or `unknown` and zeros if it has expired at `t`."""
        return self._hold.get_guidance(time.monotonic() if t is None else t)
