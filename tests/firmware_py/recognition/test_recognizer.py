"""`Recognizer` against reference implementations, and the validation of library files."""

import json
from dataclasses import astuple, replace

import gmr
import numpy as np
import pytest
from hmmlearn.hmm import GMMHMM
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from tactum import Library, Recognizer, UserError
from tactum.recognition.library import GestureState
from tactum.recognition.mixture import Mixture
from tactum.recognition.scorer import pack_tables, score_codes

NAMES = ("push", "pull", "twist")


@pytest.fixture
def library():
    rng = np.random.default_rng(3)

    def make_mixture():
        roots = rng.normal(size=(4, 5, 10)) / 3
        return Mixture(rng.dirichlet([3] * 4), rng.normal(size=(4, 5)), roots @ roots.mT)

    return Library(
        channels=("fx", "fy", "tz"),
        units=("N", None, "Nm"),
        rate_hz=100.0,
        low=np.full(3, -8.0),
        high=np.full(3, 8.0),
        states=tuple(GestureState(name, make_mixture()) for name in NAMES),
        transitions=np.full((3, 3), 1 / 3),
        threshold_nats=-9.0,
        outputs=("dX", "vy"),
        output_units=("m/s", None),
    )


@pytest.fixture
def filtered_library(library):
    """`library`, with a probability of 0.98 of staying in each state."""
    return replace(library, transitions=0.97 * np.eye(3) + 0.01)


@pytest.fixture
def samples():
    return 2 * np.random.default_rng(4).normal(size=(400, 3))


def compute_scipy_scores(library, samples):
    def score_mixture(mixture):
        gaussians = map(multivariate_normal, mixture.means[:, :3], mixture.covariances[:, :3, :3])
        densities = [gaussian.logpdf(samples) for gaussian in gaussians]
        return logsumexp(densities, axis=0, b=mixture.weights[:, None])

    return np.column_stack([score_mixture(state.mixture) for state in library.states])


def test_step_follows_likelihoods_and_threshold(library, samples):
    scores = compute_scipy_scores(library, samples)
    ranked = np.sort(scores)
    is_unambiguous = (ranked[:, -1] - ranked[:, -2] > 0.05) & (abs(ranked[:, -1] + 9) > 0.05)
    is_above_threshold = ranked[:, -1] > -9
    assert is_unambiguous.mean() > 0.9 and 0.1 < is_above_threshold.mean() < 0.9
    for reject in True, False:
        gestures, confidences = zip(*map(Recognizer(library, reject).step, samples), strict=True)
        is_accepted = is_above_threshold | (not reject)
        expected = np.where(is_accepted, np.array(NAMES)[scores.argmax(axis=1)], "unknown")
        assert (np.array(gestures) == expected)[is_unambiguous].all()
        probabilities = is_accepted * softmax(scores, axis=1).max(axis=1)
        np.testing.assert_allclose(
            np.array(confidences)[is_unambiguous], probabilities[is_unambiguous], atol=0.02
        )


def test_step_sums_confidence_over_states_of_gesture(library, samples):
    first, second, third = library.states
    library = replace(library, states=(first, second, replace(third, gesture="push")))
    recognizer = Recognizer(library, reject=False)
    assert library.gestures == ("push", "pull")
    for sample, probabilities in zip(
        samples, softmax(compute_scipy_scores(library, samples), axis=1), strict=True
    ):
        gesture, confidence = recognizer.step(sample)
        assert confidence == pytest.approx(
            probabilities[1] if gesture == "pull" else 1 - probabilities[1], abs=0.02
        )


def test_filter_matches_hmmlearn(library, samples):
    transitions = np.array([[0.9, 0.1, 0.0], [0.0, 0.9, 0.1], [0.1, 0.0, 0.9]])
    recognizer = Recognizer(replace(library, transitions=transitions), reject=False)
    reference = GMMHMM(3, 4, covariance_type="full")
    reference.startprob_, reference.transmat_ = np.full(3, 1 / 3), transitions
    reference.weights_, reference.means_, reference.covars_ = map(
        np.array, zip(*map(astuple, library.marginals), strict=True)
    )
    for sample_count, sample in enumerate(samples[:80], start=1):
        recognizer.step(sample)
        expected = reference.predict_proba(samples[:sample_count])[-1]
        np.testing.assert_allclose(recognizer.probabilities(), expected, atol=0.01)


def test_filter_advances_at_library_rate(filtered_library, samples):
    def step_through(rows, rate_hz=None):
        recognizer = Recognizer(filtered_library, reject=False)
        return [recognizer.step(row, rate_hz and 7 + n / rate_hz) for n, row in enumerate(rows)]

    untimed = step_through(samples)
    assert step_through(samples, 100) == untimed
    upsampled = np.repeat(samples, 3, axis=0)[1:]
    assert step_through(upsampled, 300)[2::3] == untimed[1:]
    assert step_through(upsampled)[2::3] != untimed[1:]
    assert step_through(samples, 50) == step_through(np.repeat(samples, 2, axis=0)[1:])[::2]


@pytest.mark.parametrize("reject", [True, False])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_step_rejects_non_finite_sample_without_changing_state(
    filtered_library, samples, bad, reject
):
    clean, disturbed = Recognizer(filtered_library, reject), Recognizer(filtered_library, reject)
    for sample in samples:
        assert disturbed.step([0.0, bad, 0.0]) == ("unknown", 0.0)
        assert disturbed.guidance().tolist() == [0, 0]
        assert disturbed.step(sample) == clean.step(sample)


def test_step_rejects_sample_outside_code_range_at_any_threshold(library):
    recognizer = Recognizer(replace(library, threshold_nats=-1e9))
    assert recognizer.step([15.9, 0, 0]).gesture in NAMES
    assert recognizer.step([16.1, 0, 0]).gesture == "unknown"


@pytest.mark.parametrize("sample", [1.0, [1.0], [1, 2, 3, 4], np.ones((3, 3)), ["a", "b", "c"]])
def test_step_raises_for_malformed_sample(library, sample):
    with pytest.raises(UserError, match=r"a sample must be 3 numbers.*fx, fy, tz"):
        Recognizer(library).step(sample)


def test_step_uses_scores_from_core(filtered_library, samples):
    class Core:
        order = slice(None)

        def load_library(self, quantized):
            self.tables = pack_tables(quantized)

        def score(self, codes):
            scores = np.empty(3, np.int32)
            score_codes(self.tables, codes, scores)
            return scores[self.order]

    core = Core()
    expected = list(map(Recognizer(filtered_library).step, samples))
    assert list(map(Recognizer(filtered_library, core=core).step, samples)) == expected
    core.order = [1, 2, 0]
    assert list(map(Recognizer(filtered_library, core=core).step, samples)) != expected


def test_guidance_matches_gmr(library, samples):
    recognizer = Recognizer(library, reject=False)
    assert recognizer.guidance().tolist() == [0, 0]
    for sample in samples[:60]:
        mixture = library.states[NAMES.index(recognizer.step(sample).gesture)].mixture
        reference = gmr.GMM(4, mixture.weights, mixture.means, mixture.covariances)
        expected = reference.predict(np.arange(3), sample[None].copy())[0]
        variances = np.diag(reference.condition(np.arange(3), sample).to_mvn().covariance)
        sample[:] = 0  # the caller may reuse its buffer
        np.testing.assert_allclose(recognizer.guidance(), expected, rtol=0, atol=1e-9)
        np.testing.assert_allclose(recognizer.guidance_and_variances()[1], variances, atol=1e-9)


@pytest.mark.parametrize("distance", [1e3, 1e30, 1.7e308])
def test_guidance_is_finite_far_from_training_data(library, distance):
    recognizer = Recognizer(library, reject=False)
    assert recognizer.step([distance, -distance, distance]).gesture in NAMES
    assert np.isfinite(recognizer.guidance_and_variances()).all()


def test_match_channels_converts_units_and_rejects_mismatches(library):
    columns, factors = library.match_channels(["TZ", "x", "fy", "fx"], ["Nmm", "m", "N", "kN"])
    assert (columns.tolist(), factors.tolist()) == ([3, 2, 0], [1000, 1, 0.001])
    with pytest.raises(UserError, match="no channel 'tz'"):
        library.match_channels(["fx", "fy"], ["N", "N"])
    with pytest.raises(UserError, match="channel 'fx': cannot convert 'mm' to 'N'"):
        library.match_channels(["fx", "fy", "tz"], ["mm", None, None])


def test_library_save_and_load_round_trip_exactly(filtered_library, samples, tmp_path):
    filtered_library.save(tmp_path / "a.tactum")
    loaded = Library.load(tmp_path / "a.tactum")
    for name in "gestures", "channels", "units", "rate_hz", "outputs", "output_units":
        assert getattr(loaded, name) == getattr(filtered_library, name)
    original, reloaded = Recognizer(filtered_library), Recognizer(loaded)
    for sample in samples:
        assert original.step(sample) == reloaded.step(sample)
        assert original.guidance().tolist() == reloaded.guidance().tolist()


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["format"], "other", "not a library"),
        (["version"], 2, "format version 2"),
        (["rate_hz"], 0, "rate_hz must be from .*, got 0.0"),
        (["threshold_nats"], float("nan"), "threshold is not finite"),
        (["channels", 0], {}, r"channels\[1\]\.name is missing"),
        (["channels", 0, "name"], "FY", "repeats a name"),
        (["channels", 0, "unit"], 3, "unit must be a UTF-8 string, got 3"),
        (["low", 0], 9, "low is not below"),
        (["features", "time_constants_s"], [0.1], "each feature needs a finite low"),
        (["features", "knees"], [1, 0, 1], "knees"),
        (["rest"], {"bands": [1], "limits": [1], "zeroes": True, "gestures": []}, "rest needs"),
        (["evidence_weight"], 0, "evidence"),
        (["background"], ["wave"], "'wave' has no state"),
        (["transitions", 0, 0], 0.9, "transitions"),
        (["states"], [], "0 states"),
        (["states", 0, "gesture"], "Unknown", "cannot be called"),
        (["states", 1, "weights", 0], 2, "weights of 'pull'"),
        (["states", 1, "means", 0], [1], "damaged"),
        (["states", 1, "means", 0, 0], None, "must be a number, got None"),
        (["states", 1, "means", 0, 0], float("nan"), "'pull' needs a finite mean"),
        (["states", 2, "covariances", 0, 1, 0], 99, "'twist' is not positive definite"),
        (["states", 2, "covariances", 0, 1, 1], -1, "'twist' is not positive definite"),
    ],
)
def test_library_load_rejects_invalid_field(library, tmp_path, keys, value, message):
    library.save(path := tmp_path / "a.tactum")
    container = document = json.loads(path.read_text())
    for key in keys[:-1]:
        container = container[key]
    container[keys[-1]] = value
    path.write_text(json.dumps(document))
    with pytest.raises(UserError, match=rf"a\.tactum: .*{message}"):
        Library.load(path)


@pytest.mark.parametrize("content", [b"", b'{"format": "tactum-lib', b"\x80\x04\x95", b"[1]"])
def test_library_load_rejects_other_file_type(tmp_path, content):
    (path := tmp_path / "a.tactum").write_bytes(content)
    with pytest.raises(UserError, match="not a library"):
        Library.load(path)


@pytest.mark.parametrize("is_timed", [False, True])
def test_step_each_matches_repeated_step(filtered_library, samples, is_timed):
    samples[[7, 200], 1] = np.nan, 1e9
    times_s = np.cumsum(np.random.default_rng(5).exponential(0.01, len(samples)))
    single, batched, expected = Recognizer(filtered_library), Recognizer(filtered_library), []
    for sample, time_s in zip(samples, times_s, strict=True):
        gesture, confidence = single.step(sample, time_s if is_timed else None)
        gesture_index = (*NAMES, "unknown").index(gesture)
        expected.append((gesture_index, confidence, single.scores(), single.probabilities()))
    batches = [
        batched.step_each(samples[rows], times_s[rows] if is_timed else None, probabilities=True)
        for rows in (slice(150), slice(150, 150), slice(150, None))
    ]
    for actual_field, expected_field in zip(
        zip(*batches, strict=True), zip(*expected, strict=True), strict=True
    ):
        np.testing.assert_array_equal(np.concatenate(actual_field), expected_field)
    assert {row[0] for row in expected} == {0, 1, 2, 3}
    np.testing.assert_array_equal(batched.guidance(), single.guidance())
    np.testing.assert_array_equal(batched.scores(), single.scores())


def test_step_each_raises_for_wrong_shape(library, samples):
    for arrays in (samples[:, :2], None), (samples, np.arange(3.0)), (samples[0], None):
        with pytest.raises(UserError, match="Pass a row of fx, fy, tz"):
            Recognizer(library).step_each(*arrays)
