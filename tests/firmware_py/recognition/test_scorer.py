"""The CPU scorer, against a reference implementation in plain integers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tactum.errors import UserError
from tactum.recognition.quantize import QuantizedLibrary
from tactum.recognition.scorer import Scorer, score_codes
from tactum.wire.scores import IntegerGaussians
from tests.support.scoring_cases import (
    compute_reference_scores,
    make_extreme_library,
    make_random_library,
    make_test_codes,
)


@pytest.fixture
def scorer():
    return Scorer(make_random_library(np.random.default_rng(1), 3, [2, 1]))


def assert_all_scoring_paths_match_reference(library, codes):
    """Check `score_batch`, `score`, `encode_sample` and `score_codes` on each row of `codes`."""
    scorer, values = Scorer(library), library.center + codes / library.codes_per_unit
    expected = [compute_reference_scores(library, sample_codes) for sample_codes in codes]
    assert scorer.score_batch(values).tolist() == expected
    assert np.array([scorer.score(sample) for sample in values]).tolist() == expected
    scores = np.zeros(library.state_count, np.int32)
    for sample_codes, sample, expected_scores in zip(codes, values, expected, strict=True):
        assert scorer.encode_sample(sample).tolist() == sample_codes.tolist()
        score_codes(scorer.tables, sample_codes, scores)
        assert scores.tolist() == expected_scores


@settings(max_examples=40)
@given(
    make_library=st.sampled_from([make_random_library, make_extreme_library]),
    features=st.integers(1, 32),
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=6),
    seed=st.integers(0, 1000),
)
def test_scorer_matches_integer_reference(make_library, features, sizes, seed):
    rng = np.random.default_rng(seed)
    library = make_library(rng, features, sizes)
    assert_all_scoring_paths_match_reference(library, make_test_codes(rng, features))


def test_scorer_matches_reference_at_residual_range_boundaries():
    coefficients = np.zeros((2, 4, 5), np.int64)
    coefficients[:, 1, 1:3] = [[64, 4], [-64, -4]]  # the residual is 16 x + y, either sign
    zeros = np.zeros((2, 4), np.int64)
    gaussians = IntegerGaussians(coefficients, zeros, zeros[:, 0], np.ones(2, np.int64))
    library = QuantizedLibrary(np.zeros(2), np.ones(2), gaussians)
    codes = [(edge // 16, step) for edge in (0, 2**16, 2**18) for step in range(-9, 10)]
    assert_all_scoring_paths_match_reference(library, np.array(codes, np.int16))


@pytest.mark.parametrize("count", [0, 1, 15, 16, 17, 50])
def test_score_batch_matches_single_samples_for_any_length(scorer, count):
    samples = np.random.default_rng(count).normal(size=(count, 3))
    assert scorer.score_batch(samples).tolist() == [scorer.score(x).tolist() for x in samples]


def test_scorer_saturates_extreme_values_without_affecting_later_scores(scorer):
    before = scorer.score([0.5, 0.1, -1.0])
    extreme = [np.inf, -1e308, np.nan]
    assert scorer.encode_sample(extreme).tolist() == [32767, -32768, 0]
    expected = compute_reference_scores(scorer.library, [32767, -32768, 0])
    assert scorer.score(extreme).tolist() == scorer.score_batch([extreme])[0].tolist() == expected
    assert scorer.score([0.5, 0.1, -1.0]).tolist() == before.tolist()


def test_score_accepts_any_array_type_and_stride(scorer):
    expected = scorer.score(np.array([1.0, 2.0, 3.0])).tolist()
    for sample in (1, 2, 3), np.float32([1, 2, 3]), np.arange(1, 4), np.arange(1, 4, 0.5)[::2]:
        assert scorer.score(sample, copy=False).tolist() == expected


@pytest.mark.parametrize("sample", [1.0, [1.0], [1.0] * 4, np.zeros((1, 3)), np.zeros((3, 3))])
def test_scorer_rejects_sample_of_wrong_shape(scorer, sample):
    for call in scorer.score, scorer.encode_sample, lambda row: scorer.score_batch([row]):
        with pytest.raises(UserError, match="library's 3 features"):
            call(sample)
