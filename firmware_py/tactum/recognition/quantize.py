"""Quantization of Gaussian mixtures to the integers that both the CPU and the FPGA score.

A code is a feature as a signed 16-bit integer. `tactum.wire.scores` defines the fixed-point
formats.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tactum.arrays import Floats
from tactum.errors import UserError
from tactum.recognition.mixture import Mixture
from tactum.wire import scores as wire
from tactum.wire.boards import BOARDS, DEFAULT_BOARD, MAX_FEATURES, MAX_STATES
from tactum.wire.fields import WORD_BYTES

Scores = NDArray[np.int32]  # Log-likelihoods, in units of 1 / SCORE_PER_NAT nat.

DEFAULT_LIBRARY_WORDS = BOARDS[DEFAULT_BOARD].library_words
HEADROOM = 2.0  # The codes span this multiple of the training range.
CONSTANT_FEATURE_DEVIATIONS = 64.0  # The half range of a constant feature, in standard deviations.
MIN_VARIANCE_CODES2 = 1.0  # A narrower Gaussian could fall between two codes.
COEFFICIENT_FILL = 0.99  # The rest of the range absorbs other coefficients' rounding errors.


@dataclass(frozen=True)
class QuantizedLibrary:
    """A library's mixtures in fixed point, with the scale that converts features to codes.

    A feature's code is `round((value - center) * codes_per_unit)`.
    """

    center: Floats  # (features,)
    codes_per_unit: Floats  # (features,)
    gaussians: wire.IntegerGaussians

    @property
    def feature_count(self) -> int:
        """The length of a feature vector."""
        return len(self.center)

    @cached_property
    def shape(self) -> wire.LibraryShape:
        """The sizes that the FPGA's likelihood engine needs besides the library memory's contents.

        They count the beats (64-bit memory words), each Gaussian's matrix rows, and the HMM states.
        """
        return self.gaussians.shape

    @property
    def state_count(self) -> int:
        """The number of HMM states, and so of scores per sample."""
        return self.shape.states

    @property
    def shape_word(self) -> int:
        """The library's dimensions, `shape`, packed for the FPGA engine's shape register."""
        return self.shape.word

    @cached_property
    def image(self) -> NDArray[np.uint32]:
        """The Gaussians' parameters as 32-bit words for the FPGA engine's library memory."""
        return self.gaussians.build_image()

    @cached_property
    def checksum(self) -> int:
        """The CRC-32 of `image` and `shape_word`, which the engine verifies after loading."""
        return wire.compute_library_checksum(self.image, self.shape_word)

    @cached_property
    def offset_nats(self) -> float:
        """The term that converts a log density over quantized features to the features' units.

        It is the sum of the logs of the features' scale factors, `codes_per_unit`.
        """
        return float(np.log(self.codes_per_unit).sum())

    def to_nats(self, scores: ArrayLike) -> Floats:
        """Convert integer `scores` to log-likelihoods in nats, in the features' own units."""
        return np.asarray(scores, dtype=np.float64) / wire.SCORE_PER_NAT + self.offset_nats

    def pack_features(self, codes: NDArray[np.int16]) -> bytes:
        """Pack 16-bit features `codes`, two to a big-endian word, for the FPGA's feature memory."""
        code_bytes = np.asarray(codes, np.int16).tobytes()
        words = array("I", code_bytes.ljust(self._feature_byte_count, b"\0"))
        words.byteswap()
        return words.tobytes()

    @cached_property
    def _feature_byte_count(self) -> int:
        """The size of one vector of feature codes in bytes, padded to whole words."""
        return self.shape.feature_words * WORD_BYTES


def compute_max_gaussians(feature_count: int, library_words: int = DEFAULT_LIBRARY_WORDS) -> int:
    """Return how many Gaussians, over all states, fit in `library_words` words of memory."""
    word_count = min(library_words, wire.MAX_LIBRARY_WORDS)
    return word_count // (wire.WORDS_PER_BEAT * wire.count_gaussian_beats(feature_count))


def quantize_mixtures(
    mixtures: Sequence[Mixture],
    low: ArrayLike,
    high: ArrayLike,
    library_words: int = DEFAULT_LIBRARY_WORDS,
) -> QuantizedLibrary:
    """Quantize one mixture per HMM state.

    Args:
        low: (features,) minimum of each feature in training.
        high: (features,) maximum of each feature in training.
        library_words: The size of the core's library memory.

    Raises:
        UserError: If the mixtures exceed the core's capacity, or they or the range are invalid.
    """
    low, high = np.asarray(low, dtype=np.float64), np.asarray(high, dtype=np.float64)
    _check_capacity(mixtures, len(low), library_words)
    _check_parameters(mixtures, low, high)
    weights = np.concatenate([mixture.weights for mixture in mixtures])
    means = np.concatenate([mixture.means for mixture in mixtures])
    covariances = np.concatenate([mixture.covariances for mixture in mixtures])

    center, codes_per_unit = _compute_code_scale(low, high, means, covariances)
    means = (means - center) * codes_per_unit
    covariances = _floor_variances(covariances * np.outer(codes_per_unit, codes_per_unit))
    factors = np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))
    coefficients, shifts = _quantize_rows(factors, means, covariances)

    padding = (0, wire.count_rows(len(low)) - len(low))
    ends_state = np.zeros(len(weights), np.int64)
    ends_state[np.cumsum([len(mixture.weights) for mixture in mixtures]) - 1] = 1
    gaussians = wire.IntegerGaussians(
        coefficients=np.pad(coefficients, [(0, 0), padding, padding]),
        shifts=np.pad(shifts, [(0, 0), padding]),
        peaks=_quantize_peaks(weights, factors),
        ends_state=ends_state,
    )
    return QuantizedLibrary(center, codes_per_unit, gaussians)


def _check_capacity(mixtures: Sequence[Mixture], feature_count: int, library_words: int) -> None:
    """Raise `UserError` if the core cannot hold this many features, states or Gaussians."""
    if not 1 <= feature_count <= MAX_FEATURES:
        raise UserError(
            f"the library has {feature_count} features, and the core takes 1 to {MAX_FEATURES}.",
            hint="Choose the channels to train on with --channels.",
        )
    if not 1 <= len(mixtures) <= MAX_STATES:
        raise UserError(
            f"the library has {len(mixtures)} states, and the core takes 1 to {MAX_STATES}.",
            hint="Split the gestures between libraries, or give each fewer states.",
        )
    gaussian_count = sum(len(mixture.weights) for mixture in mixtures)
    if gaussian_count > (capacity := compute_max_gaussians(feature_count, library_words)):
        raise UserError(
            f"the library has {gaussian_count} Gaussians, and with {feature_count} features "
            f"the core's memory holds {capacity}.",
            hint="Train with fewer Gaussians (--gaussians) or channels (--channels).",
        )


def _check_parameters(mixtures: Sequence[Mixture], low: Floats, high: Floats) -> None:
    """Raise `UserError` unless the range and each mixture are finite and consistent in shape.

    Also requires `low` <= `high`, weights that are non-negative and not all zero, and positive
    variances.
    """
    if low.shape != high.shape or not (np.isfinite([low, high]).all() and (low <= high).all()):
        raise UserError(
            f"the library's range must be finite with low <= high for each feature, got low={low} "
            f"and high={high}.",
            hint="Train the library again.",
        )
    for state, mixture in enumerate(mixtures):
        arrays = (mixture.weights, mixture.means, mixture.covariances)
        size, feature_count = len(mixture.weights), len(low)
        if not (
            [values.shape for values in arrays]
            == [(size,), (size, feature_count), (size, feature_count, feature_count)]
            and all(np.isfinite(values).all() for values in arrays)
            and (mixture.weights >= 0).all()
            and mixture.weights.any()
            and (_get_diagonals(mixture.covariances) > 0).all()
        ):
            raise UserError(
                f"state {state} of the library is not a Gaussian mixture on {feature_count} "
                "features with finite parameters and positive variances.",
                hint="Train the library again.",
            )


def _get_diagonals(matrices: Floats) -> Floats:
    """Return the (count, n) diagonals of (count, n, n) `matrices`."""
    return np.diagonal(matrices, axis1=1, axis2=2)


def _compute_code_scale(
    low: Floats, high: Floats, means: Floats, covariances: Floats
) -> tuple[Floats, Floats]:
    """Return the (features,) centers and scale factors that convert features to 16-bit codes.

    A code is `round((value - center) * scale)`. The codes span HEADROOM times a range that covers
    `low` to `high` and all `means`, and is at least one standard deviation of the widest Gaussian
    each way.
    """
    low, high = np.minimum(low, means.min(axis=0)), np.maximum(high, means.max(axis=0))
    half_range = (high - low) / 2
    deviations = np.sqrt(_get_diagonals(covariances))
    constant_half_range = CONSTANT_FEATURE_DEVIATIONS * deviations.min(axis=0)
    is_constant = half_range * CONSTANT_FEATURE_DEVIATIONS < deviations.min(axis=0)
    # Covering the widest Gaussian also keeps every covariance, in codes, well conditioned.
    half_range = np.maximum(
        np.where(is_constant, constant_half_range, half_range), deviations.max(axis=0)
    )
    return (low + high) / 2, (wire.MAX_CODE + 1) / (HEADROOM * half_range)


def _floor_variances(covariances: Floats) -> Floats:
    """Return `covariances` with every eigenvalue raised to at least MIN_VARIANCE_CODES2.

    Their unit is the square of a code, one step of a feature's 16-bit quantization.
    """
    variances, eigenvectors = np.linalg.eigh(covariances)
    shortfall = np.maximum(MIN_VARIANCE_CODES2 - variances, 0)
    widened: Floats = covariances + (eigenvectors * shortfall[:, None, :]) @ eigenvectors.mT
    return widened


def _quantize_rows(
    factors: Floats, means: Floats, covariances: Floats
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Round each row of `U x + b` to integer coefficients with a power-of-two scale.

    Rounding each coefficient independently would displace a Gaussian by a few codes. Instead they
    are rounded in order, and the remaining ones absorb each error, in least squares over the
    Gaussian's own distribution.

    Args:
        factors: (gaussians, features, features) lower-triangular whitening factors U, per code.
        means: (gaussians, features), in codes.
        covariances: (gaussians, features, features), in codes squared.

    Returns:
        The coefficients, (gaussians, features, 1 + features) with the constant term's first, and
            the shifts, (gaussians, features). A coefficient's unit is 2^-(RESIDUAL_FRACTION_BITS +
            MIN_SHIFT + shift) standard deviations per code.
    """
    bias = -(factors @ means[:, :, None]) / wire.CONSTANT_TERM
    rows = np.concatenate([bias, factors], axis=2)
    rows *= 2.0 ** (wire.RESIDUAL_FRACTION_BITS + wire.MIN_SHIFT)
    limit = wire.COEFFICIENTS[0].max_value
    max_scale = limit * COEFFICIENT_FILL / np.abs(rows).max(axis=2)
    shifts = np.floor(np.log2(max_scale)).clip(0, wire.SHIFT.max_value)
    rows *= 2.0 ** shifts[:, :, None]

    mean_terms = np.insert(means, 0, wire.CONSTANT_TERM, axis=1)
    moments = mean_terms[:, :, None] * mean_terms[:, None, :]
    moments[:, 1:, 1:] += covariances
    for row in range(rows.shape[1]):
        term_count = row + wire.FIRST_ROW_TERMS
        # Factoring in reverse order and inverting gives the Cholesky factor of the inverse of the
        # moments.
        reversed_factor = np.linalg.cholesky(moments[:, term_count - 1 :: -1, term_count - 1 :: -1])
        inverse_factor = np.linalg.inv(reversed_factor).mT[:, ::-1, ::-1]
        for term in range(term_count):
            error = np.rint(rows[:, row, term]).clip(-limit, limit) - rows[:, row, term]
            error_gains = inverse_factor[:, term:, term] / inverse_factor[:, term, term, None]
            rows[:, row, term:term_count] += error[:, None] * error_gains
    return np.rint(rows).astype(np.int64), shifts.astype(np.int64)


def _quantize_peaks(weights: Floats, factors: Floats) -> NDArray[np.int64]:
    """Return each weighted Gaussian's integer score at its mean, saturated to the peak field."""
    nats = np.log(np.maximum(weights, np.finfo(np.float64).tiny))
    nats += np.log(_get_diagonals(factors) / np.sqrt(2 * np.pi)).sum(axis=1)
    peaks = np.rint(nats * wire.SCORE_PER_NAT).clip(wire.PEAK.min_value, wire.PEAK.max_value)
    return np.asarray(peaks, dtype=np.int64)
