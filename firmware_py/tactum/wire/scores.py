"""The number formats and memory layout of scoring.

A Gaussian's log-density is `peak - |U x + b|^2 / 2`, with U lower triangular. The terms of row
r are a constant (which carries b) and features 0 to r. Memory is a list of 64-bit beats, low
word first. A beat holds four coefficients of one row and that row's shift. The beats are
ordered by state, Gaussian and row. In integers, with every shift rounding down:

    residual = sum(coefficient * term) >> (MIN_SHIFT + shift)         for each row
    gaussian = peak - sum(square(magnitude(residual)) >> SQUARE_SHIFT)
    score    = max(score, gaussian) + LOG_SUM_TABLE[magnitude(gaussian - score) >> LOG_SUM_SHIFT]

`magnitude(n)` is n, or ~n if n is negative. `square(n)` is n * (n + 1) up to MAX_OPERAND: the
square of the midpoint of the rounding interval, so rounding down adds no bias. A larger n first
loses COARSE_BITS and saturates at MAX_OPERAND, and its square is shifted back. A state's score
starts as its first Gaussian. Beyond the table's end the correction is zero.
"""

import math
import zlib
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tactum.wire.fields import BitField

CODE_BITS = 16  # a feature, signed
MAX_CODE = (1 << (CODE_BITS - 1)) - 1
CONSTANT_TERM = -(1 << (CODE_BITS - 1))
CODES_PER_WORD = 2  # the earlier feature is the low half

RESIDUAL_FRACTION_BITS = 10  # residuals are in standard deviations
MIN_SHIFT = 2
OPERAND_BITS = 16  # the widest that one multiplier can square: 64 standard deviations
MAX_OPERAND = (1 << OPERAND_BITS) - 1
COARSE_BITS = 2  # so residuals saturate at 256 standard deviations

SCORE_BITS = 32  # signed; 32 saturated rows and the lowest peak still fit
SCORE_FRACTION_BITS = 10
SCORE_PER_NAT = 1 << SCORE_FRACTION_BITS
SQUARE_SHIFT = 2 * RESIDUAL_FRACTION_BITS + 1 - SCORE_FRACTION_BITS  # also halves the square

LOG_SUM_SHIFT = 3
_LOG_SUM_STEP_NATS = (1 << LOG_SUM_SHIFT) / SCORE_PER_NAT
LOG_SUM_TABLE = tuple(
    round(SCORE_PER_NAT * math.log1p(math.exp(-(step + 0.5) * _LOG_SUM_STEP_NATS)))
    for step in range(1024)
)

WORDS_PER_BEAT = 2
TERMS_PER_BEAT = 4
COEFFICIENTS = tuple(BitField(15 * slot, 15, signed=True) for slot in range(TERMS_PER_BEAT))
SHIFT = BitField(60, 4)

# Row 0 has two terms. The rest of its beat is the Gaussian's header.
FIRST_ROW_TERMS = 2
PEAK = BitField(30, 20, signed=True)
ENDS_STATE = BitField(59, 1)

# Fewer features are padded with empty rows, because the log-sum needs five cycles per Gaussian.
MIN_ROWS = 4

# Lanes score consecutive Gaussians in parallel. Their results share one log-sum in time slots.
MAX_LANES = 2  # a block RAM has two ports
LANE_SLOT_CYCLES = 4

# The shape word.
LAST_BEAT = BitField(0, 15)
LAST_ROW = BitField(16, 5)
LAST_STATE = BitField(24, 5)
MAX_LIBRARY_WORDS = WORDS_PER_BEAT << LAST_BEAT.width


def count_rows(feature_count: int) -> int:
    """Return the row count of a Gaussian's whitening matrix: `feature_count`, padded to
    MIN_ROWS.
    """
    return max(feature_count, MIN_ROWS)


def count_row_beats(row_index: int) -> int:
    """Return how many beats (64-bit memory words) hold row `row_index` of a Gaussian's matrix.

    The row has `row_index` + 2 coefficients, and a beat holds four.
    """
    return -(-(row_index + FIRST_ROW_TERMS) // TERMS_PER_BEAT)


@cache
def count_beats_in_rows(rows: int) -> int:
    """Return how many beats (64-bit memory words) hold a Gaussian's first `rows` matrix rows."""
    return sum(count_row_beats(row) for row in range(rows))


def count_gaussian_beats(feature_count: int) -> int:
    """Return how many beats (64-bit memory words) hold a Gaussian of `feature_count` features."""
    return count_beats_in_rows(count_rows(feature_count))


def count_pause_cycles(rows: int, lanes: int) -> int:
    """Return the clock cycles that scoring stalls after a Gaussian of `rows` matrix rows.

    The `lanes` parallel pipelines share one log-sum-exp accumulator, and each result occupies it
    for LANE_SLOT_CYCLES. The stall is the part of that total that exceeds the Gaussian's read time.
    """
    return max(0, lanes * LANE_SLOT_CYCLES - count_beats_in_rows(rows))


@dataclass(frozen=True)
class LibraryShape:
    """The dimensions that the engine needs to read a library.

    Attributes:
        beats: Number of beats in the whole library.
        rows: Number of rows in each Gaussian.
        states: Number of states.
    """

    beats: int
    rows: int
    states: int

    @property
    def word(self) -> int:
        """The library's dimensions, packed into the 32-bit word that the SEAL command sends.

        The fields are the counts of 64-bit memory words, matrix rows per Gaussian and states, each
        minus one.
        """
        return (
            (self.beats - 1) << LAST_BEAT.offset
            | (self.rows - 1) << LAST_ROW.offset
            | (self.states - 1) << LAST_STATE.offset
        )

    @property
    def feature_words(self) -> int:
        """The number of 32-bit words, of two features each, that a SCORE request sends
        per sample.
        """
        return -(-self.rows // CODES_PER_WORD)

    def count_read_cycles(self, lanes: int) -> int:
        """Return the clock cycles for `lanes` parallel scoring pipelines to read all Gaussians.

        This excludes the pipeline latency after the last read.
        """
        beats, pause = count_beats_in_rows(self.rows), count_pause_cycles(self.rows, lanes)
        rounds = -(-self.beats // (beats * lanes))
        return rounds * (beats + pause) - pause


@dataclass(frozen=True)
class IntegerGaussians:
    """The contents of the engine's memory, as arrays."""

    coefficients: NDArray[np.int64]  # (gaussians, rows, 1 + rows); row r uses r + 2 terms
    shifts: NDArray[np.int64]  # (gaussians, rows)
    peaks: NDArray[np.int64]  # (gaussians,)
    ends_state: NDArray[np.int64]  # (gaussians,), 1 on each state's last Gaussian

    @property
    def shape(self) -> LibraryShape:
        """The library's counts of 64-bit memory words, matrix rows per Gaussian, and states."""
        gaussians, rows = self.shifts.shape
        return LibraryShape(
            gaussians * count_gaussian_beats(rows), rows, int(self.ends_state.sum())
        )

    def build_image(self) -> NDArray[np.uint32]:
        """Pack the Gaussians into 32-bit words for the FPGA's library memory, from address 0.

        Each pair of words holds up to four coefficients of one matrix row, and that row's shift. A
        Gaussian's first pair also holds its peak log-density and its `ends_state` flag.
        """
        beats = []
        for row in range(self.shape.rows):
            term_count = row + FIRST_ROW_TERMS
            for first_term in range(0, term_count, TERMS_PER_BEAT):
                beat = SHIFT.pack_array(self.shifts[:, row])
                for field, term in zip(COEFFICIENTS, range(first_term, term_count), strict=False):
                    beat |= field.pack_array(self.coefficients[:, row, term])
                beats.append(beat)
        beats[0] |= PEAK.pack_array(self.peaks) | ENDS_STATE.pack_array(self.ends_state)
        return np.stack(beats, axis=1).astype("<i8").ravel().view("<u4")


def compute_library_checksum(image: NDArray[np.uint32], shape_word: int) -> int:
    """Return zlib's CRC-32 of the little-endian `image`, last byte first, seeded with `shape_word`.

    `image` is the contents of the FPGA's Gaussian memory, and `shape_word` its packed dimensions.
    The FPGA runs the CRC in reverse from address 0, and must arrive at its shape word.
    """
    return zlib.crc32(image.astype("<u4").tobytes()[::-1], shape_word)
