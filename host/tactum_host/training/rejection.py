"""Calibration of the rejection tests on held-out log-likelihoods."""

import numpy as np
from numpy.typing import NDArray

from tactum.recognition.decision import (
    RejectionParameters,
    compute_deficit_gain,
    compute_required_tolerances,
)

REJECTED_FRACTION = 0.001  # Of the held-out samples.
_REFERENCE_QUANTILE = 0.05
_MIN_TOLERANCE_FRACTION = 0.2  # Of the distance from the reference to the threshold.
# A few demonstrations rarely include the worst case. With the deficit test, both limits can be
# relaxed by these factors to allow for it.
_THRESHOLD_MARGIN, _TOLERANCE_MARGIN = 3.0, 2.0


def calibrate_rejection(
    best_nats: NDArray[np.float64], rate_hz: float, use_deficit_test: bool
) -> tuple[float, RejectionParameters | None]:
    """Return the log-likelihood threshold for "unknown", and the deficit test's parameters or None.

    The deficit test rejects a sustained shortfall of log-likelihood below a reference quantile.
    Together, the tests reject REJECTED_FRACTION of the rows. If both are in use, they are then
    relaxed by _THRESHOLD_MARGIN and _TOLERANCE_MARGIN.

    Args:
        best_nats: (rows,) log-likelihoods under the best HMM state, in time order.
        rate_hz: The rate of the rows.
    """
    fraction = REJECTED_FRACTION / 2 if use_deficit_test else REJECTED_FRACTION
    # Rounding up prevents one outlier in a short recording from setting the threshold.
    threshold, reference = np.quantile(
        best_nats, [fraction, _REFERENCE_QUANTILE], method="higher"
    ).tolist()
    if not use_deficit_test:
        return threshold, None
    tolerances = compute_required_tolerances(
        best_nats, reference, threshold, compute_deficit_gain(rate_hz)
    )
    tolerance = max(
        float(np.quantile(tolerances, 1 - fraction)),
        _MIN_TOLERANCE_FRACTION * (reference - threshold),
    )
    threshold = reference - _THRESHOLD_MARGIN * (reference - threshold)
    return threshold, RejectionParameters(reference, _TOLERANCE_MARGIN * tolerance)
