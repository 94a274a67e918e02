"""The Gaussian process latent variable model, in Lawrence's standard form.

Each column of the data is a Gaussian process over a few latent coordinates, with the kernel
signal * exp(-|x - x'|^2 / (2 length^2)) + noise * [x = x']. The coordinates have a unit Gaussian
prior. They and the kernel's three parameters are fitted together by L-BFGS, starting from PCA.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from tactum.arrays import Floats
from tactum.errors import UserError

MAX_ROWS = 2000  # Each iteration inverts a square matrix of this size.
# Logarithms of signal, length and noise. The floor on noise keeps the kernel invertible.
_INITIAL_LOG_PARAMETERS = np.log([1.0, 1.0, 0.1])
_LOG_PARAMETER_BOUNDS = np.log([[1e-2, 1e2], [1e-1, 1e2], [1e-3, 1e1]]).tolist()
_STARTS_PER_ROW = 3


def _compute_rbf_kernel(first: Floats, second: Floats, signal: float, length: float) -> Floats:
    """Return the noise-free (len(first), len(second)) covariances between latent points."""
    return np.asarray(signal * np.exp(-0.5 * cdist(first, second, "sqeuclidean") / length**2))


def compute_negative_log_posterior(parameters: Floats, data: Floats) -> tuple[float, Floats]:
    """Return the model's negative log posterior, up to a constant, and its gradient.

    Args:
        parameters: The logs of signal, length and noise, then the latent coordinates row by row.
        data: (rows, columns) standardized observations.
    """
    (rows, columns), (signal, length, noise) = data.shape, np.exp(parameters[:3])
    latent = parameters[3:].reshape(rows, -1)
    kernel = _compute_rbf_kernel(latent, latent, signal, length)
    factor = cho_factor(kernel + noise * np.eye(rows), lower=True)
    inverse = cho_solve(factor, np.eye(rows))
    weights = inverse @ data
    value = columns * np.log(np.diag(factor[0])).sum() + 0.5 * np.vdot(weights, data)
    kernel_gradient = 0.5 * (columns * inverse - weights @ weights.T)
    log_kernel_gradient = kernel_gradient * kernel
    row_sums = log_kernel_gradient.sum(axis=1)[:, None]
    latent_gradient = 2 * (log_kernel_gradient @ latent - row_sums * latent) / length**2
    # Scaling the length up is equivalent to scaling every coordinate down.
    log_parameter_gradient = [
        log_kernel_gradient.sum(),
        -np.vdot(latent_gradient, latent),
        noise * np.trace(kernel_gradient),
    ]
    gradient = np.concatenate([log_parameter_gradient, (latent_gradient + latent).ravel()])
    return float(value + 0.5 * np.vdot(latent, latent)), gradient


class Gplvm(TransformerMixin, BaseEstimator):
    """A transformer that embeds rows in `dimensions` latent coordinates.

    `iterations` is the maximum number of L-BFGS iterations. After `fit`, `embedding_` holds the
    (rows, dimensions) coordinates of the training rows.
    """

    def __init__(self, dimensions: int = 3, iterations: int = 100) -> None:
        """Store the hyperparameters of an unfitted transformer, without validating them."""
        self.dimensions = dimensions
        self.iterations = iterations

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the kernel and the latent coordinates of (rows, columns) `X`. `y` is ignored."""
        data = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        if len(data) > MAX_ROWS or self.dimensions < 1 or self.iterations < 1:
            raise UserError(
                f"X must have at most {MAX_ROWS} rows, and dimensions and iterations must be at "
                f"least 1, got {len(data)} rows, dimensions={self.dimensions} and "
                f"iterations={self.iterations}."
            )
        self.mean_ = data.mean(axis=0)
        self.scale_ = float((data - self.mean_).std()) or 1.0
        self.data_ = (data - self.mean_) / self.scale_
        with threadpool_limits(1):  # Threads only add overhead on matrices this small.
            left_vectors, singular_values, _ = np.linalg.svd(self.data_, full_matrices=False)
            initial_latent = (left_vectors * singular_values)[:, : self.dimensions]
            initial_latent /= initial_latent[:, 0].std() or 1.0
            optimum = minimize(
                compute_negative_log_posterior,
                np.concatenate([_INITIAL_LOG_PARAMETERS, initial_latent.ravel()]),
                args=(self.data_,),
                jac=True,
                method="L-BFGS-B",
                bounds=_LOG_PARAMETER_BOUNDS + [(None, None)] * initial_latent.size,
                options={"maxiter": self.iterations},
            ).x
            self.signal_, self.length_, self.noise_ = np.exp(optimum[:3])
            self.embedding_ = optimum[3:].reshape(initial_latent.shape)
            kernel = _compute_rbf_kernel(
                self.embedding_, self.embedding_, self.signal_, self.length_
            )
            self.inverse_ = np.linalg.inv(kernel + self.noise_ * np.eye(len(data)))
        self.weights_ = self.inverse_ @ self.data_
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Return the most probable latent coordinates of each row, as (rows, dimensions)."""
        check_is_fitted(self)
        data = (validate_data(self, X, dtype=np.float64, reset=False) - self.mean_) / self.scale_
        with threadpool_limits(1):
            return np.array([self._embed_row(row) for row in data])

    def _embed_row(self, row: Floats) -> Floats:
        """Return the most probable latent point of a standardized `row`.

        L-BFGS starts from the coordinates of each of the _STARTS_PER_ROW nearest training rows.
        """
        nearest = np.argsort(cdist(row[None], self.data_)[0], kind="stable")[:_STARTS_PER_ROW]
        searches = (
            minimize(self.compute_point_cost, start, args=(row,), jac=True, method="L-BFGS-B")
            for start in self.embedding_[nearest]
        )
        return np.asarray(min(searches, key=lambda search: search.fun).x)

    def compute_point_cost(self, point: Floats, row: Floats) -> tuple[float, Floats]:
        """Return the negative log posterior of a new `row` at latent `point`, and its gradient.

        `row` is standardized, and the gradient is with respect to `point`.
        """
        offsets = self.embedding_ - point
        kernel = _compute_rbf_kernel(self.embedding_, point[None], self.signal_, self.length_)
        covariances = kernel[:, 0]
        kernel_weights = self.inverse_ @ covariances
        variance = self.noise_ + max(self.signal_ - covariances @ kernel_weights, 0.0)
        residual = row - covariances @ self.weights_
        normalized_error = residual @ residual / variance
        covariance_gradient = (
            -(self.weights_ @ residual + (len(row) - normalized_error) * kernel_weights) / variance
        )
        gradient = (covariance_gradient * covariances) @ offsets / self.length_**2 + point
        return 0.5 * float(len(row) * np.log(variance) + normalized_error + point @ point), gradient
