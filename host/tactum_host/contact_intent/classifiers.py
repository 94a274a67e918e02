"""scikit-learn classifiers that give one label to a whole window."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tactum.arrays import Floats
from tactum.errors import UserError
from tactum_host.algorithms.dtw import dtw_distances
from tactum_host.contact_intent.gplvm import Gplvm


class _WindowClassifier(ClassifierMixin, BaseEstimator):
    """The base class that validates, truncates and scales windows.

    X is one of: an array of shape (windows, samples, channels); a list of (samples, channels)
    arrays of any lengths; or a 2-D array with one flattened window per row, for which `channels`
    gives the channel count.
    """

    window_samples: int | None
    channels: int
    compress: bool

    def __sklearn_tags__(self) -> Tags:
        """Return the scikit-learn estimator tags, which declare that X may be a 3-D array."""
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _parse_windows(self, X: Any, is_training: bool) -> list[Floats]:
        """Validate `X`, and return (samples, channels) windows cut to `window_samples`.

        If `is_training` is true, the feature count is recorded. Otherwise it is checked.
        """
        if self.channels < 1 or (self.window_samples is not None and self.window_samples < 1):
            raise UserError(
                f"channels and window_samples must be at least 1, got channels={self.channels} and "
                f"window_samples={self.window_samples}."
            )
        may_be_nested = isinstance(X, list | tuple) or getattr(X, "ndim", 2) != 2
        if may_be_nested and len(X) and np.ndim(X[0]) == 2:
            windows = [np.asarray(window, np.float64)[: self.window_samples] for window in X]
            for index, window in enumerate(windows):
                if window.shape[1:] != windows[0].shape[1:] or not window.size:
                    raise UserError(
                        f"window {index} has shape {window.shape}.",
                        hint="Give every window at least one sample, and the same channels.",
                    )
            validate_data(self, np.concatenate(windows), reset=is_training)
            return windows
        rows = validate_data(self, X, dtype=np.float64, reset=is_training)
        if rows.shape[1] % self.channels:
            raise UserError(
                f"the row length must be a multiple of channels = {self.channels}, got "
                f"{rows.shape[1]}.",
                hint="Flatten each window sample by sample, and set channels to match.",
            )
        return list(rows.reshape(len(rows), -1, self.channels)[:, : self.window_samples])

    def _fit_scaling(self, X: Any, y: ArrayLike) -> tuple[list[Floats], NDArray[np.generic]]:
        """Set `classes_` and each channel's scaling. Return the scaled windows and the labels."""
        labels = validate_data(self, y=y)
        windows = self._parse_windows(X, is_training=True)
        if len(labels) != len(windows):
            raise UserError(
                f"y has {len(labels)} labels, and X has {len(windows)} windows.",
                hint="Give one label per window.",
            )
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        pooled = np.concatenate(windows)
        self.center_ = np.median(pooled, axis=0)
        scale = pooled.std(axis=0)
        if self.compress:
            median_deviation = np.median(np.abs(pooled - self.center_), axis=0)
            scale = np.where(median_deviation > 0, median_deviation, scale)
        self.scale_ = np.where(np.ptp(pooled, axis=0) > 0, scale, 1.0)
        return list(map(self._scale_window, windows)), labels

    def _scale_window(self, window: Floats) -> Floats:
        """Center and scale each channel of `window`, and take the arcsinh if `compress` is set."""
        scaled = (window - self.center_) / self.scale_
        return np.asarray(np.arcsinh(scaled) if self.compress else scaled)

    def _transform_windows(self, X: Any) -> list[Floats]:
        """Validate `X` against the fitted estimator, and return its truncated, scaled windows."""
        check_is_fitted(self)
        windows = self._parse_windows(X, is_training=False)
        if windows[0].shape[1] != len(self.center_):
            raise UserError(
                f"the windows must have {len(self.center_)} channels as in training, got "
                f"{windows[0].shape[1]}.",
                hint="Give X in the same form as for fit.",
            )
        return list(map(self._scale_window, windows))


class DtwClassifier(_WindowClassifier):
    """A k-nearest-neighbors classifier of windows under multivariate dynamic time warping."""

    def __init__(
        self,
        window_samples: int | None = None,
        neighbours: int = 1,
        band: int | None = None,
        channels: int = 1,
        compress: bool = True,
    ) -> None:
        """Store the hyperparameters of an unfitted classifier, without validating them.

        Args:
            window_samples: The number of leading samples of each window to use, or None for all.
            neighbours: The number of training windows that vote, weighted by inverse distance.
            band: The maximum warp in samples, or None for no limit.
            channels: The channel count, if each window is flattened to a row.
            compress: If true, scale each channel by its median absolute deviation and take the
                arcsinh, so that a few hard impacts do not dominate. If false, scale to unit
                variance.
        """
        self.window_samples = window_samples
        self.neighbours = neighbours
        self.band = band
        self.channels = channels
        self.compress = compress

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Store the scaled training windows `X` and their labels `y`."""
        self.windows_, labels = self._fit_scaling(X, y)
        # With precomputed distances, fit needs a square matrix but reads only its shape.
        self.knn_ = KNeighborsClassifier(self.neighbours, weights="distance", metric="precomputed")
        self.knn_.fit(np.broadcast_to(0.0, (len(labels), len(labels))), labels)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's fraction of the distance-weighted vote, as (windows, classes)."""
        distances = dtw_distances(self._transform_windows(X), self.windows_, self.band)
        return np.asarray(self.knn_.predict_proba(distances))

    def predict(self, X: Any) -> NDArray[np.generic]:
        """Return the most probable class of each window."""
        class_indices = np.argmax(self.predict_proba(X), axis=1)
        return np.asarray(self.classes_[class_indices])


class GplvmClassifier(_WindowClassifier):
    """A support vector machine on each window's coordinates in a GP latent variable model."""

    def __init__(
        self,
        window_samples: int | None = None,
        dimensions: int = 6,
        penalty: float = 10.0,
        iterations: int = 100,
        channels: int = 1,
        compress: bool = True,
    ) -> None:
        """Store the hyperparameters of an unfitted classifier, without validating them.

        Args:
            window_samples: The number of leading samples of each window to use. Windows are also
                cut to the shortest in training.
            dimensions: The size of the latent space.
            penalty: The SVM's C.
            iterations: The maximum number of L-BFGS iterations.
            channels: As for `DtwClassifier`.
            compress: As for `DtwClassifier`.
        """
        self.window_samples = window_samples
        self.dimensions = dimensions
        self.penalty = penalty
        self.iterations = iterations
        self.channels = channels
        self.compress = compress

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Fit the latent variable model to windows `X`, and the SVM to their labels `y`."""
        windows, labels = self._fit_scaling(X, y)
        self.window_samples_ = min(map(len, windows))
        self.gplvm_ = Gplvm(self.dimensions, self.iterations).fit(self._flatten_windows(windows))
        self.svm_ = SVC(C=self.penalty).fit(self.gplvm_.embedding_, labels)
        return self

    def embed(self, X: Any) -> Floats:
        """Return each window's latent coordinates, as (windows, dimensions)."""
        rows = self._flatten_windows(self._transform_windows(X))
        return self.gplvm_.transform(rows)

    def decision_function(self, X: Any) -> Floats:
        """Return the SVM's decision values at each window's latent coordinates."""
        points = self.embed(X)
        return np.asarray(self.svm_.decision_function(points))

    def predict(self, X: Any) -> NDArray[np.generic]:
        """Return the SVM's class for each window."""
        points = self.embed(X)
        return np.asarray(self.svm_.predict(points))

    def _flatten_windows(self, windows: list[Floats]) -> Floats:
        """Return the first `window_samples_` samples of each window as one row.

        Raises `UserError` if a window is shorter.
        """
        if (min_length := min(map(len, windows))) < self.window_samples_:
            raise UserError(
                f"each window must have at least {self.window_samples_} samples as in training, "
                f"got {min_length}.",
                hint="Give longer windows, or fit with a smaller window_samples.",
            )
        return np.array([window[: self.window_samples_].ravel() for window in windows])
