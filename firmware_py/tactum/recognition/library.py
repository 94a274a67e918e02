"""The trained gesture model, its validation, and its conversion to and from a library file."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError
from tactum.recognition.decision import NO_CAP_NATS, RejectionParameters
from tactum.recognition.features import FeatureSet
from tactum.recognition.library_file import LIBRARY_FORMAT, LibraryDocument
from tactum.recognition.mixture import Mixture, compute_whitening
from tactum.recognition.quantize import QuantizedLibrary, quantize_mixtures
from tactum.recognition.zeroing import ZeroingParameters
from tactum.recording.channels import match_channels, normalize_name
from tactum.system.files import write_atomically
from tactum.system.validation import convert_value
from tactum.wire.boards import MAX_FEATURES, MAX_STATES

UNKNOWN = "unknown"
RATE_RANGE_HZ = (1e-9, 1e9)
MAX_MAGNITUDE = 1e250  # Above any square that training produces, and below overflow.


@dataclass(frozen=True, eq=False)
class GestureState:
    """One hidden state of a gesture. `mixture` spans the library's features, then its outputs."""

    gesture: str
    mixture: Mixture


@dataclass(frozen=True, eq=False)
class Library:
    """A trained gesture model: Gaussian-mixture states and the transitions between them.

    The constructor raises a `UserError` if the values are inconsistent.

    Attributes:
        channels: Names of the input channels, in sample order.
        units: Unit of each channel, or None if unspecified.
        rate_hz: The sample rate of training.
        low: Lower end of each feature's range in training, shape (features,).
        high: Upper end of that range, shape (features,).
        transitions: Probabilities per sample at `rate_hz`, shape (from state, to state).
        threshold_nats: A gesture is rejected where its log density is below this value.
        outputs: Names of the guidance outputs.
        features: How the features are computed from the channels.
        zeroing: Parameters of rest detection and offset removal, or None.
        evidence_weight: Weight of a sample's log densities relative to the transitions.
        evidence_cap_nats: The largest penalty that one sample can give a state.
        rejection: Parameters of the test for a poor fit relative to training, or None.
        background: Gestures that are reported as unknown.
    """

    channels: tuple[str, ...]
    units: tuple[str | None, ...]
    rate_hz: float
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    states: tuple[GestureState, ...]
    transitions: NDArray[np.float64]
    threshold_nats: float
    outputs: tuple[str, ...] = ()
    output_units: tuple[str | None, ...] = ()
    features: FeatureSet = field(default_factory=FeatureSet)
    zeroing: ZeroingParameters | None = None
    evidence_weight: float = 1.0
    evidence_cap_nats: float = NO_CAP_NATS
    rejection: RejectionParameters | None = None
    background: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Validate the channels, features, states and decision parameters, or raise `UserError`."""
        self._check_channels()
        self._check_features()
        self._check_states()
        self._check_decision()

    @property
    def feature_count(self) -> int:
        """Number of features that are computed from a sample."""
        return self.features.count_features(len(self.channels))

    @cached_property
    def gestures(self) -> tuple[str, ...]:
        """The distinct gesture names, in the order of their first states."""
        return tuple(dict.fromkeys(state.gesture for state in self.states))

    @cached_property
    def marginals(self) -> tuple[Mixture, ...]:
        """Each HMM state's Gaussian mixture over the features, with the outputs marginalized out.

        Recognition scores samples against these.
        """
        return tuple(state.mixture.compute_marginal(self.feature_count) for state in self.states)

    @cached_property
    def quantized(self) -> QuantizedLibrary:
        """The HMM states' Gaussian mixtures over the features, in fixed point for the CPU
        and FPGA.
        """
        return quantize_mixtures(self.marginals, self.low, self.high)

    def match_channels(
        self, names: Sequence[str], units: Sequence[str | None], error_context: str = "the sensor"
    ) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Return columns and factors such that `sample[columns] * factors` is the library's input.

        Args:
            names: The channel names of `sample`.
            units: The unit of each name, or None if unspecified.

        Raises:
            UserError: A channel is missing or has an incompatible unit. The message names
                `error_context`.
        """
        return match_channels(names, units, self.channels, self.units, error_context)

    @staticmethod
    def load(path: str | Path) -> "Library":
        """Read the library file at `path`. Raise a `UserError` if it is unreadable or invalid."""
        return LIBRARY_FORMAT.read_document(Path(path), _build_library)

    def save(self, path: str | Path) -> None:
        """Write the library to `path` atomically."""
        write_atomically(Path(path), format_library(self))

    def _check_channels(self) -> None:
        """Validate the channel count, the channel and output names and units, and `rate_hz`."""
        channel_count = len(self.channels)
        _require_valid(
            0 < channel_count <= MAX_FEATURES,
            f"it has {channel_count} channels, expected 1 to {MAX_FEATURES}",
        )
        for names, units in (self.channels, self.units), (self.outputs, self.output_units):
            _require_valid(
                len(names) == len(units), "each channel and output needs a unit, or none"
            )
            _require_valid(
                len(set(map(normalize_name, names))) == len(names), f"{names!r:.200} repeats a name"
            )
        _require_valid(
            RATE_RANGE_HZ[0] <= self.rate_hz <= RATE_RANGE_HZ[1],
            f"rate_hz must be from 1e-9 to 1e9, got {self.rate_hz}",
        )

    def _check_features(self) -> None:
        """Validate the feature count and ranges, and the feature and zeroing parameters."""
        channel_count = len(self.channels)
        feature_count = self.feature_count
        features = self.features
        _require_valid(
            feature_count <= MAX_FEATURES,
            f"it has {feature_count} features, expected 1 to {MAX_FEATURES}",
        )
        _require_valid(
            _is_finite_with_shape(self.low, feature_count)
            and _is_finite_with_shape(self.high, feature_count),
            "each feature needs a finite low and high",
        )
        _require_valid(bool(np.all(self.low < self.high)), "a feature's low is not below its high")
        expected_floor_count = channel_count if features.time_constants_s else 0
        _require_valid(
            len(features.knees) in (0, channel_count)
            and len(features.deviation_floors) == expected_floor_count
            and _are_positive(features.knees + features.deviation_floors)
            and _are_positive(features.time_constants_s),
            "its knees, time constants or deviation floors are missing or not positive",
        )
        if zeroing := self.zeroing:
            _require_valid(
                len(zeroing.bands) == len(zeroing.limits) == channel_count
                and _are_positive([*zeroing.bands, *filter(None, zeroing.limits)]),
                "rest needs a positive band and a limit for each channel",
            )

    def _check_decision(self) -> None:
        """Validate the threshold, evidence and rejection parameters, and gesture references."""
        _require_valid(abs(self.threshold_nats) <= MAX_MAGNITUDE, "its threshold is not finite")
        _require_valid(
            0 < self.evidence_weight <= 1 and _are_positive([self.evidence_cap_nats]),
            "evidence_weight must be in (0, 1] and evidence_cap_nats positive, got "
            f"{self.evidence_weight} and {self.evidence_cap_nats}",
        )
        if rejection := self.rejection:
            _require_valid(
                abs(rejection.usual_nats) <= MAX_MAGNITUDE
                and 0 <= rejection.tolerance_nats <= MAX_MAGNITUDE,
                "doubt needs a finite usual_nats and a finite, non-negative tolerance_nats",
            )
        for name in self.background + (self.zeroing.gestures if self.zeroing else ()):
            _require_valid(name in self.gestures, f"{name!r:.100} has no state")

    def _check_states(self) -> None:
        """Validate the state count, each state's name and mixture, and the transition matrix."""
        state_count = len(self.states)
        _require_valid(
            0 < state_count <= MAX_STATES,
            f"it has {state_count} states, expected 1 to {MAX_STATES}",
        )
        for state in self.states:
            _require_valid(
                normalize_name(state.gesture) not in ("", UNKNOWN),
                f"a gesture cannot be called {state.gesture!r}",
            )
            _check_mixture(state, self.feature_count + len(self.outputs))
        _require_valid(
            _is_finite_with_shape(self.transitions, state_count, state_count)
            and _are_probabilities(self.transitions),
            f"transitions must be {state_count} rows of {state_count} probabilities that sum to 1",
        )


def format_library(library: Library) -> str:
    """Return the text of the library file for `library`."""
    channels = zip(library.channels, library.units, strict=True)
    outputs = zip(library.outputs, library.output_units, strict=True)
    document = {
        "rate_hz": float(library.rate_hz),
        "channels": [{"name": name, "unit": unit} for name, unit in channels],
        "outputs": [{"name": name, "unit": unit} for name, unit in outputs],
        "rest": library.zeroing and asdict(library.zeroing),
        "features": asdict(library.features),
        "low": library.low.tolist(),
        "high": library.high.tolist(),
        "background": library.background,
        "evidence_weight": float(library.evidence_weight),
        "evidence_cap_nats": float(library.evidence_cap_nats),
        "threshold_nats": float(library.threshold_nats),
        "doubt": library.rejection and asdict(library.rejection),
        "transitions": library.transitions.tolist(),
        "states": [
            {
                "gesture": state.gesture,
                "weights": state.mixture.weights.tolist(),
                "means": state.mixture.means.tolist(),
                "covariances": state.mixture.covariances.tolist(),
            }
            for state in library.states
        ],
    }
    return LIBRARY_FORMAT.format_document(document)


def _build_library(parsed: Any) -> Library:
    """Validate a parsed library file and return its library, already quantized."""
    document: LibraryDocument = convert_value(parsed, LibraryDocument)
    features, rest, rejection_entry = document["features"], document["rest"], document["doubt"]
    zeroing = rejection = None
    if rest:
        zeroing = ZeroingParameters(rest["bands"], rest["limits"], rest["zeroes"], rest["gestures"])
    if rejection_entry:
        rejection = RejectionParameters(
            rejection_entry["usual_nats"], rejection_entry["tolerance_nats"]
        )
    library = Library(
        channels=tuple(channel["name"] for channel in document["channels"]),
        units=tuple(channel["unit"] for channel in document["channels"]),
        rate_hz=document["rate_hz"],
        low=np.array(document["low"]),
        high=np.array(document["high"]),
        states=tuple(
            GestureState(
                entry["gesture"],
                Mixture(*map(np.array, (entry["weights"], entry["means"], entry["covariances"]))),
            )
            for entry in document["states"]
        ),
        transitions=np.array(document["transitions"]),
        threshold_nats=document["threshold_nats"],
        outputs=tuple(output["name"] for output in document["outputs"]),
        output_units=tuple(output["unit"] for output in document["outputs"]),
        features=FeatureSet(
            features["knees"], features["time_constants_s"], features["deviation_floors"]
        ),
        zeroing=zeroing,
        evidence_weight=document["evidence_weight"],
        evidence_cap_nats=document["evidence_cap_nats"],
        rejection=rejection,
        background=document["background"],
    )
    try:  # Quantize now, so that a library that loads is also usable.
        with np.errstate(all="raise", under="ignore"):
            _ = library.quantized.image
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        raise ValueError("its Gaussians are out of all proportion to its range") from error
    return library


def _require_valid(condition: bool, problem: str) -> None:
    """Raise a `UserError` that describes `problem` unless `condition` is true."""
    if not condition:
        raise UserError(
            f"the library is not valid: {problem}.", hint="Create it again with 'tactum train'."
        )


def _is_finite_with_shape(values: NDArray[np.float64], *shape: int) -> bool:
    """Return whether `values` has `shape`, and no element is NaN or over `MAX_MAGNITUDE`."""
    return np.shape(values) == shape and bool((np.abs(values) <= MAX_MAGNITUDE).all())


def _are_positive(values: Sequence[float]) -> bool:
    """Return whether every value is between 1 / `MAX_MAGNITUDE` and `MAX_MAGNITUDE`."""
    return all(1 / MAX_MAGNITUDE <= value <= MAX_MAGNITUDE for value in values)


def _are_probabilities(values: NDArray[np.float64]) -> bool:
    """Return whether `values` is non-negative and sums to 1 along its last axis."""
    return bool((values >= 0).all() and np.allclose(values.sum(axis=-1), 1.0))


def _check_mixture(state: GestureState, dimensions: int) -> None:
    """Validate a state's mixture: shapes, weights, and symmetric positive definite covariances."""
    mixture, component_count = state.mixture, np.size(state.mixture.weights)
    _require_valid(
        _is_finite_with_shape(mixture.weights, component_count)
        and _is_finite_with_shape(mixture.means, component_count, dimensions)
        and _is_finite_with_shape(mixture.covariances, component_count, dimensions, dimensions),
        f"{state.gesture!r} needs a finite mean and covariance of size {dimensions} per weight",
    )
    _require_valid(
        _are_probabilities(mixture.weights) and bool(mixture.weights.all()),
        f"the weights of {state.gesture!r} are not positive with a sum of 1",
    )
    try:
        with np.errstate(all="ignore"):
            is_definite = bool(np.isfinite(compute_whitening(mixture)[0]).all())
    except np.linalg.LinAlgError:
        is_definite = False
    _require_valid(is_definite, f"a covariance of {state.gesture!r} is not positive definite")
    # Scoring reads one triangle, and guidance may read the other.
    standard_deviations = np.sqrt(np.diagonal(mixture.covariances, axis1=1, axis2=2))
    tolerances = 1e-6 * standard_deviations[:, :, None] * standard_deviations[:, None, :]
    _require_valid(
        bool((np.abs(mixture.covariances - mixture.covariances.mT) <= tolerances).all()),
        f"a covariance of {state.gesture!r} is not symmetric",
    )
