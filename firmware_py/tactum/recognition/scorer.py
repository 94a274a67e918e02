"""The integer scorer: a bit-exact CPU implementation of the likelihood engine's arithmetic.

`tactum.wire.scores` gives the equations. The integers are held in float64, which is exact below
2^53 and vectorizes well across Gaussians. Scores are in units of 1 / SCORE_PER_NAT nat.

All of a kernel's parameters and scratch space are in one flat array, `tables`, because numba takes
longer to unbox an argument than to score a few Gaussians. Every scoring kernel writes to that
scratch space, so each thread needs its own array. Kernels do not check their arguments' lengths;
`Scorer` does. Indices are cast to unsigned where numba's handling of negative indices would slow a
loop.
"""

from collections.abc import Callable

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, NDArray

from tactum.arrays import Floats
from tactum.errors import UserError
from tactum.jit import compile_specialization, jit
from tactum.recognition import lanes
from tactum.recognition.lanes import Lanes
from tactum.recognition.quantize import QuantizedLibrary, Scores
from tactum.wire import scores as wire
from tactum.wire.boards import MAX_FEATURES, MAX_STATES

Codes = NDArray[np.int16]

# Offsets into `tables`. The header has the counts, with the Gaussians padded to whole blocks.
_FEATURE_COUNT, _STATE_COUNT, _PADDED_GAUSSIANS, _BLOCK_LENGTH = range(4)
_CENTERS = 8  # One per feature.
_CODES_PER_UNIT = _CENTERS + MAX_FEATURES  # One per feature.
_STATE_ENDS = _CODES_PER_UNIT + MAX_FEATURES  # Per state, one past the index of its last Gaussian.
_CODES = _STATE_ENDS + MAX_STATES  # Scratch: one vector of lanes per feature.
_RESULTS = _CODES + MAX_FEATURES * lanes.WIDTH  # Scratch: one score per padded Gaussian.
# Then comes one block per `lanes.WIDTH` Gaussians, with a Gaussian in each lane: a vector of peaks,
# then a vector for each coefficient, row by row. Coefficients have their row's shift applied.

_LOG_SUM_INTEGERS = np.array(wire.LOG_SUM_TABLE, np.int16)
_LOG_SUM_FLOATS = np.array(wire.LOG_SUM_TABLE, np.float64)
_LAST_LOG_SUM_STEP = len(wire.LOG_SUM_TABLE) - 1  # The correction at this step is zero.
_FLOAT64 = np.dtype(np.float64)
_MAX_SQUARE = wire.MAX_OPERAND * (wire.MAX_OPERAND + 1)


def pack_tables(library: QuantizedLibrary) -> Floats:
    """Pack the feature scales and Gaussians of `library` into a new, cache-aligned flat array.

    The array also has scratch space, and is the `tables` argument of every scoring kernel.
    """
    gaussians, feature_count = library.gaussians, library.feature_count
    scaled = gaussians.coefficients * 0.5 ** (wire.MIN_SHIFT + gaussians.shifts[:, :, None])
    rows = [scaled[:, row, : row + wire.FIRST_ROW_TERMS] for row in range(feature_count)]
    parameters = np.column_stack([gaussians.peaks, *rows])
    parameters = np.pad(parameters, [(0, -len(parameters) % lanes.WIDTH), (0, 0)])
    blocks = parameters.reshape(-1, lanes.WIDTH, parameters.shape[1]).mT

    header = np.zeros(_RESULTS + len(parameters))
    header[:4] = feature_count, library.state_count, len(parameters), blocks[0].size
    header[_CENTERS:][:feature_count] = library.center
    header[_CODES_PER_UNIT:][:feature_count] = library.codes_per_unit
    header[_STATE_ENDS:][: library.state_count] = np.flatnonzero(gaussians.ends_state) + 1
    return lanes.copy_aligned(np.concatenate([header, blocks.ravel()]))


@jit(_nrt=False)
def _encode_feature(tables: Floats, feature: int, value: float) -> float:
    """Return `value` centered, scaled and rounded to a saturated 16-bit integer, or 0 if NaN.

    `tables` holds the center and scale of the feature with index `feature`.
    """
    code = np.rint((value - tables[_CENTERS + feature]) * tables[_CODES_PER_UNIT + feature])
    return 0.0 if np.isnan(code) else float(min(max(code, -wire.MAX_CODE - 1), wire.MAX_CODE))


@jit(inline="always")
def _compute_half_square(residual: Lanes) -> Lanes:
    """Return half the square of each lane's `residual` in score units, as the engine rounds it.

    `residual` is in units of 2^-RESIDUAL_FRACTION_BITS standard deviations. The engine squares the
    magnitude, n or ~n. Here the sign is kept, because `n * (n + 1)` is the same for both.
    """
    fine = lanes.floor(residual)
    coarse = lanes.floor(residual * 0.5**wire.COARSE_BITS)
    fine, coarse = fine * fine + fine, coarse * coarse + coarse
    coarse = lanes.select_if_less(coarse, _MAX_SQUARE, coarse, _MAX_SQUARE)
    square = lanes.select_if_less(_MAX_SQUARE, fine, coarse * 4**wire.COARSE_BITS, fine)
    return lanes.floor(square * 0.5**wire.SQUARE_SHIFT)


@jit(inline="always")
def _score_gaussians(
    tables: Floats, position: int, read_lanes: Callable[[Floats, int], Lanes]
) -> Lanes:
    """Return one Gaussian's weighted log density in each SIMD lane, as an integer score.

    The input is the quantized features in the _CODES scratch space of `tables`. `position` is the
    index in `tables` of the Gaussian's score at its mean, and the coefficients follow at a stride
    of `lanes.WIDTH`. `read_lanes(tables, position)` either loads a different Gaussian into each
    lane, or broadcasts one to all lanes.
    """
    total = read_lanes(tables, position)
    for row in range(int(tables[_FEATURE_COUNT])):
        position += lanes.WIDTH
        residual = read_lanes(tables, position) * wire.CONSTANT_TERM
        for feature in range(row + 1):
            position += lanes.WIDTH
            codes = lanes.load(tables, _CODES + feature * lanes.WIDTH)
            residual = residual + read_lanes(tables, position) * codes
        total = total - _compute_half_square(residual)
    return total


@jit(_nrt=False)
def _find_block_start(tables: Floats, gaussian: int) -> int:
    """Return the index in `tables` of the parameter block for the Gaussian with index `gaussian`.

    A block interleaves the parameters of `lanes.WIDTH` Gaussians, one per SIMD lane.
    """
    first_block_start = _RESULTS + int(tables[_PADDED_GAUSSIANS])
    return first_block_start + gaussian // lanes.WIDTH * int(tables[_BLOCK_LENGTH])


@jit(_nrt=False)
def _score_one_sample(tables: Floats, scores: Scores) -> None:
    """Fill `scores` with each HMM state's integer log-likelihood for one sample.

    The sample's quantized features must be in every SIMD lane of the _CODES scratch space of
    `tables`. Each lane scores a different Gaussian. Each state's Gaussians are then combined by
    log-sum.
    """
    for first in range(0, int(tables[_PADDED_GAUSSIANS]), lanes.WIDTH):
        block = _score_gaussians(tables, _find_block_start(tables, first), lanes.load)
        lanes.store(tables, _RESULTS + first, block)
    first = 0
    for state in range(int(tables[_STATE_COUNT])):
        end = int(tables[_STATE_ENDS + state])
        score = int(tables[np.uint64(_RESULTS + first)])
        for index in range(first + 1, end):
            difference = int(tables[np.uint64(_RESULTS + index)]) - score
            # Use masks, because branches here are unpredictable. A shift by 63 would give the same
            # mask, but LLVM recognizes it as a comparison and restores the branch.
            sign_mask = difference >> wire.SCORE_BITS
            step = (difference ^ sign_mask) >> wire.LOG_SUM_SHIFT
            in_table_mask = (step - _LAST_LOG_SUM_STEP) >> wire.SCORE_BITS
            correction = _LOG_SUM_INTEGERS[step & _LAST_LOG_SUM_STEP] & in_table_mask
            score += (difference & ~sign_mask) + correction
        scores[state] = score
        first = end


@jit(_nrt=False)
def _broadcast_element(tables: Floats, position: int) -> Lanes:
    """Return a SIMD vector with `tables[position]` in every element."""
    return lanes.broadcast(tables[np.uint64(position)])


@jit(_nrt=False)
def _score_many_samples(tables: Floats, scores: Scores) -> None:
    """Fill (samples, states) `scores` with integer log-likelihoods of up to `lanes.WIDTH` samples.

    Each sample's quantized features are in one SIMD lane of the _CODES scratch space of `tables`.
    All lanes score the same Gaussian at a time.
    """
    first = 0
    for state in range(int(tables[_STATE_COUNT])):
        end = int(tables[_STATE_ENDS + state])
        score = lanes.broadcast(-np.inf)
        for index in range(first, end):
            position = _find_block_start(tables, index) + index % lanes.WIDTH
            gaussian = _score_gaussians(tables, position, _broadcast_element)
            gap = lanes.select_if_less(gaussian, score, score - gaussian - 1, gaussian - score)
            step = gap * 0.5**wire.LOG_SUM_SHIFT
            step = lanes.select_if_less(step, _LAST_LOG_SUM_STEP, step, _LAST_LOG_SUM_STEP)
            score = lanes.select_if_less(gaussian, score, score, gaussian)
            score = score + lanes.gather(_LOG_SUM_FLOATS, step)
        lanes.store(tables, _RESULTS, score)
        for lane in range(len(scores)):
            scores[lane, state] = tables[_RESULTS + lane]
        first = end


@jit(_nrt=False)
def encode_features(tables: Floats, features: Floats, codes: Codes) -> None:
    """Fill `codes` with `features` centered, scaled and rounded to 16-bit integers.

    Both have shape (features,). A feature that is out of range saturates, and NaN becomes the
    center of the range.
    """
    for feature in range(int(tables[_FEATURE_COUNT])):
        codes[feature] = _encode_feature(tables, feature, features[feature])


@jit(_nrt=False)
def score_codes(tables: Floats, codes: Codes, scores: Scores) -> None:
    """Fill `scores` with each HMM state's integer log-likelihood for the 16-bit features `codes`.

    `tables` holds the Gaussian mixtures. The result is bit-identical to the FPGA engine's.
    """
    for feature in range(int(tables[_FEATURE_COUNT])):
        lanes.store(tables, _CODES + feature * lanes.WIDTH, lanes.broadcast(codes[feature]))
    _score_one_sample(tables, scores)


@jit(_nrt=False)
def score_features(tables: Floats, features: Floats, scores: Scores) -> None:
    """Quantize `features`, and fill `scores` with each HMM state's integer log-likelihood.

    This equals `encode_features` and then `score_codes`, with no intermediate array.
    """
    for feature in range(int(tables[_FEATURE_COUNT])):
        code = _encode_feature(tables, feature, features[feature])
        lanes.store(tables, _CODES + feature * lanes.WIDTH, lanes.broadcast(code))
    _score_one_sample(tables, scores)


@jit(_nrt=False)
def _score_if_length_matches(tables: Floats, features: Floats, scores: Scores) -> bool:
    """Fill `scores` with each HMM state's integer log-likelihood for `features`, and return True.

    Returns False instead if the length of `features` is not the feature count in `tables`.
    """
    if len(features) != tables[_FEATURE_COUNT]:
        return False
    score_features(tables, features, scores)
    return True


@jit(_nrt=False)
def _score_batch(tables: Floats, samples: Floats, scores: Scores) -> None:
    """Fill `scores` with each HMM state's integer log-likelihood for each row of `samples`.

    `samples` is (samples, features), and `scores` is (samples, states).
    """
    for first in range(0, len(samples), lanes.WIDTH):
        for lane, sample in enumerate(samples[first : first + lanes.WIDTH]):
            for feature, value in enumerate(sample):
                code = _encode_feature(tables, feature, value)
                tables[_CODES + feature * lanes.WIDTH + lane] = code
        _score_many_samples(tables, scores[first : first + lanes.WIDTH])


class Scorer:
    """Scores feature vectors against a library, as one int32 per state. Not thread-safe.

    A higher score is a higher likelihood. Each method raises `UserError` for an array of the wrong
    shape.

    Attributes:
        library: The quantized library.
        tables: The first argument of this module's kernels.
    """

    def __init__(self, library: QuantizedLibrary) -> None:
        """Pack `library` into `tables`, allocate the score buffer, and compile the kernel."""
        self.library = library
        self.tables = pack_tables(library)
        self._feature_count = library.feature_count
        self._scores = np.zeros(library.state_count, np.int32)
        strided_example = np.zeros(4)[::2]
        self._score_kernel = compile_specialization(
            _score_if_length_matches, self.tables, strided_example, self._scores
        )

    def __reduce__(self) -> tuple[type["Scorer"], tuple[QuantizedLibrary]]:
        """Pickle only the library, because machine code cannot be sent to another process."""
        return Scorer, (self.library,)

    def encode_sample(self, features: ArrayLike) -> Codes:
        """Return one sample's `features` as 16-bit integers, for
        `QuantizedLibrary.pack_features`.
        """
        codes = np.empty(self._feature_count, np.int16)
        encode_features(self.tables, self._validate_array(features, dimensions=1), codes)
        return codes

    def score(self, features: ArrayLike, copy: bool = True) -> Scores:
        """Return each HMM state's integer log-likelihood for one sample's `features`.

        `copy=False` is faster, and returns an array that the next call overwrites.
        """
        # Conversion and validation in Python take as long as scoring, so try without them.
        if not (
            type(features) is ndarray
            and features.dtype is _FLOAT64
            and features.ndim == 1
            and self._score_kernel(self.tables, features, self._scores)
        ):
            self._score_kernel(
                self.tables, self._validate_array(features, dimensions=1), self._scores
            )
        return self._scores.copy() if copy else self._scores

    def score_batch(self, samples: ArrayLike) -> Scores:
        """Return (samples, HMM states) integer log-likelihoods of (samples, features) `samples`."""
        samples = self._validate_array(samples, dimensions=2)
        scores = np.empty((len(samples), len(self._scores)), np.int32)
        _score_batch(self.tables, samples, scores)
        return scores

    def _validate_array(self, values: ArrayLike, dimensions: int) -> Floats:
        """Return `values` as contiguous float64, after checking its rank and last axis's length."""
        array = np.ascontiguousarray(values, dtype=np.float64)
        if array.ndim != dimensions or array.shape[-1] != self._feature_count:
            raise UserError(
                f"expected a {dimensions}-D array of features, got shape {array.shape}.",
                hint=f"Put the library's {self._feature_count} features along the last axis.",
            )
        return array
