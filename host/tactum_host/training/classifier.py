"""Gesture recognition as a scikit-learn classifier."""

from typing import Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from tactum.errors import UserError
from tactum.recognition.recognizer import Recognizer
from tactum.wire.boards import DEFAULT_BOARD, MAX_STATES
from tactum_host.evaluation import find_run_starts
from tactum_host.training.examples import Demonstration, Examples
from tactum_host.training.trainer import train_examples


class GestureClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that trains like `tactum train` and predicts like `Recognizer(reject=False)`.

    The rows of X are samples in time order, at `rate_hz`. In each method, `groups` marks
    recordings: a new one begins wherever its value changes. `method`, `gaussians` and `board` are
    the command's options, `random_state` is its `--seed`, and `n_jobs` follows scikit-learn's
    convention.

    Attributes:
        library_: The trained library. Its channels are named after the columns of X (or x0, x1,
            ...), and its gestures after `classes_`.
    """

    def __init__(
        self,
        method: str = "auto",
        gaussians: int | None = None,
        board: str = DEFAULT_BOARD,
        rate_hz: float = 100.0,
        random_state: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        """Store the training options of an unfitted classifier, without validating them."""
        self.method = method
        self.gaussians = gaussians
        self.board = board
        self.rate_hz = rate_hz
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Train `library_` on (samples, channels) `X` and (samples,) labels `y`."""
        samples, labels = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(labels)
        self.classes_, gestures = np.unique(labels, return_inverse=True)
        if len(self.classes_) > MAX_STATES or not 0 < self.rate_hz < np.inf:
            raise UserError(
                f"y must have at most {MAX_STATES} classes and rate_hz must be finite and "
                f"positive, got {len(self.classes_)} classes and rate_hz={self.rate_hz}."
            )
        demonstrations = (
            Demonstration(
                source=f"rows from {rows[0]}",
                times_s=rows / self.rate_hz,
                samples=np.ascontiguousarray(samples[rows]),
                outputs=np.empty((len(rows), 0)),
                gestures=gestures[rows].astype(np.int16),
            )
            for rows in _split_recordings(samples, groups)
        )
        default_names = [f"x{column}" for column in range(samples.shape[1])]
        examples = Examples(
            channels=tuple(getattr(self, "feature_names_in_", default_names)),
            units=(None,) * samples.shape[1],
            rate_hz=self.rate_hz,
            gestures=tuple(map(str, self.classes_)),
            demonstrations=tuple(demonstrations),
        )
        self.library_ = train_examples(
            examples,
            method=self.method,
            gaussians=self.gaussians,
            board=self.board,
            seed=self.random_state,
            jobs=effective_n_jobs(self.n_jobs),
        ).library
        return self

    def predict(self, X: ArrayLike, groups: ArrayLike | None = None) -> NDArray[np.generic]:
        """Return the most probable class of each row of `X`, given the rows up to it."""
        class_indices = self.predict_proba(X, groups).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def predict_proba(self, X: ArrayLike, groups: ArrayLike | None = None) -> NDArray[np.float64]:
        """Return the (samples, classes) probabilities of each row, given the rows up to it."""
        check_is_fitted(self)
        samples = validate_data(self, X, dtype=np.float64, reset=False)
        recognizer = Recognizer(self.library_, reject=False)
        probabilities = np.empty((len(samples), len(self.classes_)))
        for rows in _split_recordings(samples, groups):
            recognizer.reset()
            probabilities[rows] = recognizer.step_each(samples[rows], None, True).probabilities
        return probabilities


def _split_recordings(
    samples: NDArray[np.float64], groups: ArrayLike | None
) -> list[NDArray[np.int64]]:
    """Return the row indices of each run of equal `groups`, or of one run if `groups` is None."""
    check_consistent_length(samples, groups)
    rows = np.arange(len(samples))
    return [rows] if groups is None else np.split(rows, find_run_starts(np.asarray(groups))[1:])
