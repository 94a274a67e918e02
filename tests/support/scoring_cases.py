"""Random quantized libraries, and a reference scorer in plain Python integers."""

import math

import numpy as np

from tactum.recognition.mixture import Mixture
from tactum.recognition.quantize import QuantizedLibrary, quantize_mixtures
from tactum.wire.scores import IntegerGaussians, count_rows


def make_random_mixtures(rng, feature_count, sizes):
    """Return a mixture for each of `sizes`, of overlapping, correlated Gaussians within 5 of 0."""
    mixtures = []
    for size in sizes:
        factors = rng.normal(size=(size, feature_count, feature_count + 2)) / math.sqrt(
            feature_count + 2
        )
        covariances = factors @ factors.mT + 0.1 * np.eye(feature_count)
        means = rng.uniform(-1, 1, (size, feature_count))
        mixtures.append(Mixture(rng.dirichlet(np.full(size, 3.0)), means, covariances))
    return mixtures


def make_random_library(rng, feature_count, sizes):
    """Return a quantized library with one state of each of `sizes` Gaussians."""
    limit = np.full(feature_count, 5.0)
    return quantize_mixtures(make_random_mixtures(rng, feature_count, sizes), -limit, limit)


def make_extreme_library(rng, feature_count, sizes):
    """Return a library of arbitrary integers of every magnitude, which reaches every saturation."""
    gaussian_count, rows = sum(sizes), count_rows(feature_count)
    coefficients = rng.integers(-(2**14), 2**14, (gaussian_count, rows, rows + 1))
    coefficients >>= rng.integers(0, 12, (gaussian_count, rows, 1))
    coefficients[0], coefficients[-1] = -(2**14), 2**14 - 1
    coefficients[:, feature_count:] = 0
    shifts = rng.integers(0, 16, (gaussian_count, rows))
    peaks = rng.integers(-(2**19), 2**19, gaussian_count)
    peaks[0], shifts[0], shifts[-1] = -(2**19), 0, 15
    ends_state = np.isin(np.arange(1, gaussian_count + 1), np.cumsum(sizes)).astype(np.int64)
    gaussians = IntegerGaussians(coefficients, shifts, peaks, ends_state)
    return QuantizedLibrary(np.zeros(feature_count), np.ones(feature_count), gaussians)


def make_test_codes(rng, feature_count):
    """Return five samples of codes: near the Gaussians, further out, and at both extremes."""
    spans = [300, 4000, 32768]
    codes = [rng.integers(-span, span, feature_count) for span in spans]
    return np.array([*codes, [-32768] * feature_count, [32767] * feature_count], np.int16)


def compute_reference_scores(library, codes):
    """Return each state's score for one sample's `codes`.

    It reads only the image and the shape word, and shares no constant with the code under test.
    """

    def extract_signed(value, offset, width):
        value = value >> offset & (1 << width) - 1
        return value - (value >> width - 1 << width)

    def compute_magnitude(value):
        return ~value if value < 0 else value

    words = library.image.tolist()
    beats = [low | high << 32 for low, high in zip(words[::2], words[1::2], strict=True)]
    assert len(beats) == (library.shape_word & 0x7FFF) + 1
    rows = (library.shape_word >> 16 & 31) + 1
    terms = [-32768, *map(int, codes), 0, 0, 0]
    scores, score, position = [], None, 0
    while position < len(beats):
        header = beats[position]
        gaussian = extract_signed(header, 30, 20)
        for row in range(rows):
            total = 0
            for term in range(row + 2):
                beat = beats[position + term // 4]
                total += extract_signed(beat, 15 * (term % 4), 15) * terms[term]
            position += (row + 5) // 4
            size, scale = compute_magnitude(total >> 2 + (beat >> 60)), 1
            if size > 65535:
                size, scale = min(size // 4, 65535), 16
            gaussian -= size * (size + 1) * scale // 2048
        if score is not None:
            gap_nats = (compute_magnitude(gaussian - score) // 8 + 0.5) / 128
            gaussian = max(score, gaussian) + round(1024 * math.log1p(math.exp(-gap_nats)))
        score = gaussian
        if header >> 59 & 1:
            scores.append(score)
            score = None
    return scores
