"""The gesture detection score (GGDS), which selects the number of Gaussians for `gmm`.

After Pérez-del-Pulgar et al., Electronics 2019, 8, 772: equations 11 and 12, and Algorithm 1.
"""

from collections.abc import Sequence

import numpy as np

from tactum.arrays import Floats
from tactum.recognition.mixture import Mixture
from tactum_host.algorithms.em import compute_log_likelihoods


def compute_log_likelihood_ratios(mixtures: Sequence[Mixture], samples: Sequence[Floats]) -> Floats:
    """Return the (gestures, gestures) log-likelihood ratios between the gestures' mixtures.

    Element [i, j] is the total log-likelihood of `samples[i]` under mixture j, minus that under
    mixture i. The diagonal is NaN.
    """
    totals = np.array(
        [[compute_log_likelihoods(mixture, rows).sum() for mixture in mixtures] for rows in samples]
    )
    ratios: Floats = totals - np.diag(totals)[:, None]
    np.fill_diagonal(ratios, np.nan)
    return ratios


def compute_detection_scores(ratios: Floats) -> Floats:
    """Return each gesture's detection score (GGDS): the minimum of its row of `ratios`.

    `ratios[i, j]` is the log-likelihood of gesture i's samples under mixture j, minus that under
    their own. This is equation 11 of Pérez-del-Pulgar et al. as printed, whose minimum selects the
    least similar other gesture.
    """
    scores: Floats = np.nanmin(ratios, axis=1)
    return scores


def compute_size_score(mixtures: Sequence[Mixture], samples: Sequence[Floats]) -> float:
    """Return the worst gesture detection score (GGDS), to compare mixture sizes. Lower is better.

    A gesture's GGDS is the log-likelihood of its `samples` under the least similar other mixture,
    minus that under its own. The worst is SCORE in Algorithm 1 of Pérez-del-Pulgar et al. GGDS is
    undefined for a single gesture, which gets the Bayesian information criterion instead.
    """
    if len(mixtures) > 1:
        return float(
            compute_detection_scores(compute_log_likelihood_ratios(mixtures, samples)).max()
        )
    gaussian_count, dimensions = mixtures[0].means.shape
    parameter_count = gaussian_count * (dimensions + 1) * (dimensions + 2) // 2 - 1
    log_likelihood = compute_log_likelihoods(mixtures[0], samples[0]).sum()
    return float(parameter_count * np.log(len(samples[0])) - 2 * log_likelihood)
