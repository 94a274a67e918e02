"""Dynamic time warping, against dtaidistance."""

import numpy as np
import pytest
from dtaidistance import dtw_ndim
from hypothesis import given
from hypothesis import strategies as st

from tactum import UserError
from tactum_host import dtw_align, dtw_distance, dtw_distances

BANDS = st.none() | st.integers(0, 12)
CHANNELS = st.integers(1, 8)


def compute_reference_distance(first, second, band):
    return dtw_ndim.distance(first, second, window=None if band is None else band + 1)


@given(st.integers(1, 40), st.integers(1, 40), CHANNELS, BANDS, st.booleans())
def test_dtw_distance_and_path_match_dtaidistance(rows, columns, channels, band, has_ties):
    samples = np.random.default_rng([rows, columns]).normal(size=(rows + columns, channels))
    first, second = np.split(samples.round() if has_ties else samples, [rows])
    expected = pytest.approx(compute_reference_distance(first, second, band))
    distance, path = dtw_align(first, second, band)
    assert distance == expected
    assert dtw_distance(first, second, band) == expected
    assert np.linalg.norm(first[path[:, 0]] - second[path[:, 1]]) == expected
    assert path[[0, -1]].tolist() == [[0, 0], [rows - 1, columns - 1]]
    assert set(map(tuple, np.diff(path, axis=0))) <= {(0, 1), (1, 0), (1, 1)}


@given(st.lists(st.sampled_from([1, 5, 16, 70]), min_size=1, max_size=20), CHANNELS, BANDS)
def test_dtw_distances_match_pairwise_distances(lengths, channels, band):
    rng = np.random.default_rng(lengths)
    sequences = [rng.normal(size=(length, channels)) for length in lengths]
    expected = [[dtw_distance(a, b, band) for b in sequences] for a in sequences[:3]]
    np.testing.assert_allclose(dtw_distances(sequences[:3], sequences, band), expected)


def test_dtw_align_takes_diagonal_for_equal_sequences():
    assert dtw_align([0, 0, 0], [0, 0, 0]).path.tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize(
    ("first", "second", "band", "message"),
    [
        ([], [1], None, "at least one sample"),
        ([1, np.nan], [1], None, "not finite"),
        ([1], [np.inf], None, "not finite"),
        ([[1, 2]], [[1, np.nan]], None, "not finite"),
        ([[1, 2]], [1], None, "2 channels onto 1"),
        ([1], [1], -1, "band must be at least 0.*got -1"),
        (np.zeros(40_000), np.zeros(40_000), None, "narrower band"),
    ],
)
def test_dtw_align_rejects_invalid_input(first, second, band, message):
    with pytest.raises(UserError, match=message):
        dtw_align(first, second, band)


def test_dtw_distance_scalar_kernel_matches_vector_kernel():
    rng = np.random.default_rng(0)
    for rows, columns, channels in rng.integers(1, [45, 45, 9], (300, 3)):
        a, b = rng.normal(size=(rows, channels)), rng.normal(size=(columns, channels))
        assert dtw_distance(a, b) == pytest.approx(dtw_distance(a, b, band=99), rel=1e-14)
