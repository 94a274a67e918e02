"""The window classifiers, the GP latent variable model and `opening_window`."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import spearmanr
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from tactum import UserError
from tactum.recording import Recording
from tactum_host import DtwClassifier, GplvmClassifier, opening_window
from tactum_host.contact_intent.gplvm import Gplvm, compute_negative_log_posterior

FOR_BOTH_CLASSIFIERS = pytest.mark.parametrize(
    "model", [DtwClassifier(), GplvmClassifier(iterations=30)], ids=repr
)


def make_contacts():
    """Return windows and labels of two opposite ramps that follow five samples of noise."""
    rng, labels = np.random.default_rng(0), np.tile(["grab", "push"], 18)
    windows = rng.normal(scale=0.2, size=(len(labels), 15, 3))
    windows[:, 5:, 0] += np.where(labels[:, None] == "grab", 1, -1) * np.linspace(-3, 3, 10)
    return windows * [1e-6, 1e6, 0], labels


@pytest.mark.parametrize("model", [DtwClassifier(), GplvmClassifier(iterations=5)], ids=repr)
def test_window_classifier_passes_scikit_learn_checks(model):
    check_estimator(model, on_skip=None)


@FOR_BOTH_CLASSIFIERS
def test_window_classifier_accepts_stacked_ragged_and_flattened_windows(model):
    windows, labels = make_contacts()
    ragged = [window[: 13 + index % 3] for index, window in enumerate(windows)]
    flat = make_pipeline(StandardScaler(), clone(model).set_params(channels=3))
    for estimator, data in (model, windows), (model, ragged), (flat, windows.reshape(36, -1)):
        assert cross_val_score(estimator, data, labels, cv=3).mean() > 0.9


@FOR_BOTH_CLASSIFIERS
def test_window_classifier_uses_only_first_window_samples(model):
    search = GridSearchCV(model, {"window_samples": [5, 15]}, cv=3).fit(*make_contacts())
    short_accuracy, full_accuracy = search.cv_results_["mean_test_score"]
    assert short_accuracy < 0.7 < 0.9 < full_accuracy


@FOR_BOTH_CLASSIFIERS
def test_window_classifier_rejects_invalid_windows(model):
    windows, labels = make_contacts()
    fitted = clone(model).fit(windows, labels)
    for invalid, message in (windows[:, :, :2], "features"), (windows * np.nan, "NaN"):
        with pytest.raises(ValueError, match=message):
            fitted.predict(invalid)


def test_negative_log_posterior_matches_gaussian_process_and_numeric_gradient():
    rng = np.random.default_rng(0)
    data, latent = rng.normal(size=(12, 4)), rng.normal(size=(12, 2))
    parameters = np.r_[np.log([1.5, 0.7, 0.2]), latent.ravel()]
    value, gradient = compute_negative_log_posterior(parameters, data)
    reference = GaussianProcessRegressor(1.5 * RBF(0.7) + WhiteKernel(0.2), optimizer=None)
    likelihood = reference.fit(latent, data).log_marginal_likelihood_value_
    assert value == pytest.approx(-likelihood - 24 * np.log(2 * np.pi) + (latent**2).sum() / 2)
    numeric = approx_fprime(
        parameters, lambda point: compute_negative_log_posterior(point, data)[0]
    )
    np.testing.assert_allclose(gradient, numeric, atol=1e-4)


def test_gplvm_embeds_new_rows_along_learned_curve():
    rng = np.random.default_rng(0)
    angles = rng.uniform(-1.4, 1.4, 70)
    arc = np.column_stack([np.sin(angles), np.cos(angles)]) @ rng.normal(size=(2, 8))
    arc += rng.normal(scale=0.02, size=arc.shape)
    gplvm = Gplvm(dimensions=1).fit(arc[:50])
    points = gplvm.transform(arc[50:])
    assert abs(spearmanr(points[:, 0], angles[50:]).statistic) > 0.98
    # One latent coordinate must reconstruct the arc far better than a straight line does.
    kernel = gplvm.signal_ * RBF(gplvm.length_) + WhiteKernel(gplvm.noise_)
    curve = GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True)
    line = PCA(1).fit(arc[:50])
    curve_errors = curve.fit(gplvm.embedding_, arc[:50]).predict(points) - arc[50:]
    line_errors = line.inverse_transform(line.transform(arc[50:])) - arc[50:]
    assert curve_errors.std() < line_errors.std() / 4
    point, row = np.array([0.3]), gplvm.data_[0]
    numeric = (
        gplvm.compute_point_cost(point + 1e-4, row)[0]
        - gplvm.compute_point_cost(point - 1e-4, row)[0]
    ) / 2e-4
    np.testing.assert_allclose(gplvm.compute_point_cost(point, row)[1], numeric, rtol=1e-3)


def test_opening_window_starts_at_contact():
    times_s = np.arange(100) / 100
    force_mn = np.column_stack([0 * times_s, 0 * times_s, 10_000 * times_s])
    force_mn[31] = np.nan
    recording = Recording(times_s, ("fx", "fy", "fz"), ("mN",) * 3, force_mn)
    np.testing.assert_allclose(opening_window(recording, 0.2, 3, 2.05)[:, 2], [2100, 3100, 4100])
    for duration_s, threshold_n, message in (0.9, 2, "Shorten the window"), (0.1, 20, "never"):
        with pytest.raises(UserError, match=message):
            opening_window(recording, duration_s, 3, threshold_n)
