"""Hyperparameter search: by cross-validation for `auto` and `hmm`, and by GGDS for `gmm`.

"The paper" and its Algorithm 1 are those that `tactum_host.training.ggds` cites.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from tactum.recognition.features import FeatureSet
from tactum.recognition.quantize import compute_max_gaussians
from tactum.recognition.zeroing import ZeroingParameters
from tactum.wire.boards import MAX_FEATURES, MAX_STATES
from tactum_host.algorithms.mixture_fitting import Scaling
from tactum_host.terminal.progress import Progress
from tactum_host.training.corpus import Corpus, FeatureTable
from tactum_host.training.ggds import compute_size_score
from tactum_host.training.model import NO_FILTER, FilterParameters, Hyperparameters, fit_model
from tactum_host.training.validation import ValidationResult, cross_validate

MAX_SEARCHED_GAUSSIANS = 8  # N_MAX in the paper's Algorithm 1.

# (gaussians, variance_floor, shrinkage, fits), for large data sets, for small ones, and for
# gestures whose variances differ by orders of magnitude.
_MIXTURE_PRESETS = ((4, 3e-3, 0.0, 1), (4, 1e-2, 0.5, 1), (1, 3e-3, 0.3, 1), (4, 1e-5, 0.0, 3))
_TIME_CONSTANTS_S = ((0.1,), (0.3,), (0.12, 0.8))
_REFINEMENTS: dict[str, tuple[object, ...]] = {
    "gaussians": (1, 2, 3, 4, 6, 8),
    "variance_floor": (3e-2, 3e-3, 1e-4, 1e-6),
    "shrinkage": (0.0, 0.25, 0.5, 0.75),
    "deviation_floor": (0.03, 0.1, 0.3),
    "fits": (3,),
    "is_chain": (True,),
    "discriminates": (True,),
}
_EVIDENCE_HZ = (50.0, 18.0, 6.0, 2.0)  # Independent samples per second.
_CAPS_NATS, _SWITCH_SCALES = (20.0, 6.0), (1.0, 1e-3)
_MAX_SWITCH_TIME_S = 0.75  # With the evidence at its cap.
_SLOW_RATE_HZ = 25.0  # Below this rate, all times here scale up in proportion.

# A candidate must lower the cost by _MARGIN plus _MARGIN_FRACTION of it. Some choices have risks
# that the demonstrations may not show, and so have their own margins: history lags after a step,
# compression amplifies an offset, and without zeroing the sensor drifts.
_MARGIN, _MARGIN_FRACTION = 0.0002, 0.06
_ROBUSTNESS_MARGIN, _ZEROING_MARGIN_FRACTION = 0.004, 0.1


@dataclass
class HyperparameterSearch:
    """The state of one search for hyperparameters.

    Attributes:
        rest: The calibrated zeroing parameters, if any.
        gaussians: The number of Gaussians per gesture, if the user has fixed it.
        library_words: The size of the board's library memory.
        jobs: The number of parallel validations, as joblib's `n_jobs`.
        size_scores: Algorithm 1's SCORE by number of Gaussians. Only `search_gmm` fills it.
        costs: The cross-validation cost of each candidate validated so far.
    """

    corpus: Corpus
    rest: ZeroingParameters | None
    gaussians: int | None
    library_words: int
    jobs: int
    progress: Progress
    size_scores: dict[int, float] = field(default_factory=dict)
    costs: dict[Hyperparameters, float] = field(default_factory=dict)
    _tables: dict[tuple[FeatureSet, bool], FeatureTable] = field(default_factory=dict)

    def build_feature_set(self, candidate: Hyperparameters) -> FeatureSet:
        """Return the feature extraction settings of `candidate`, scaled to the training readings.

        These are the time constants, each channel's knee in the compression asinh(reading / knee),
        and the floor added to each moving deviation.
        """
        values, knees, floors = self.corpus.readings, np.empty(0), np.empty(0)
        if candidate.compresses:
            knees = np.maximum(
                np.median(np.abs(values), axis=0), 0.01 * Scaling.from_samples(values).scales
            )
            values = np.arcsinh(values / knees)
        if candidate.time_constants_s:
            floors = candidate.deviation_floor * Scaling.from_samples(values).scales
        return FeatureSet(tuple(knees.tolist()), candidate.time_constants_s, tuple(floors.tolist()))

    def get_feature_table(self, candidate: Hyperparameters) -> FeatureTable:
        """Return the training rows' standardized features under `candidate`, computed only once."""
        key = self.build_feature_set(candidate), candidate.zeroes
        if key not in self._tables:
            self._tables[key] = self.corpus.compute_features(
                key[0], self.rest if candidate.zeroes else None
            )
        return self._tables[key]

    def compute_capacity(self, candidate: Hyperparameters) -> int:
        """Return the maximum Gaussians per gesture on the board, or 0 if features are too many."""
        examples = self.corpus.examples
        feature_set = FeatureSet(time_constants_s=candidate.time_constants_s)
        feature_count = feature_set.count_features(len(examples.channels))
        if feature_count > MAX_FEATURES:
            return 0
        total = compute_max_gaussians(feature_count, self.library_words)
        return (min(total, MAX_STATES) if candidate.is_chain else total) // len(examples.gestures)

    def search_gmm(self) -> ValidationResult:
        """Select the Gaussian count that best separates the gestures, and return its validation.

        The count minimizes the worst gesture detection score (GGDS), a log-likelihood ratio between
        another gesture's mixture and the gesture's own (Algorithm 1 of Pérez-del-Pulgar et al.).
        The cross-validation only calibrates the rejection threshold and provides the report.
        """
        rows, features = self.corpus.rows, self.get_feature_table(Hyperparameters(1)).features
        samples = [features[rows.gestures == gesture] for gesture in np.unique(rows.gestures)]
        candidates = self._list_size_variants(Hyperparameters(1))
        for done, candidate in enumerate(candidates):
            self.progress("fitting", done, len(candidates))
            model = fit_model(features, rows, rows.folds >= 0, candidate, self.corpus.seed)
            self.size_scores[candidate.gaussians] = compute_size_score(model.mixtures, samples)
        size = min(self.size_scores, key=self.size_scores.__getitem__)
        return self._validate_candidates([Hyperparameters(size)], [NO_FILTER], "validating")[0]

    def search_hmm(self) -> ValidationResult:
        """Cross-validate each number of states per gesture, and return the best result."""
        candidates = self._list_size_variants(Hyperparameters(1, is_chain=True, stops_early=True))
        return min(
            self._validate_candidates(candidates, [FilterParameters()], "states"),
            key=lambda result: result.cost,
        )

    def search_auto(self) -> ValidationResult:
        """Search the hyperparameters greedily, and return the best cross-validation result.

        The search tries each kind of features on a few mixture presets, and then varies one
        hyperparameter at a time.
        """
        filters, zeroes = self._list_filters(), self.rest is not None and self.rest.zeroes
        presets = [
            Hyperparameters(*shape, zeroes=zeroes, stops_early=True) for shape in _MIXTURE_PRESETS
        ]
        initial_candidates = self._constrain_candidates(presets[:1])
        best = self._validate_candidates(initial_candidates, filters, "starting")[0]
        best = self._select_best(
            best, [replace(best.hyperparameters, zeroes=False)], filters, "zeroing"
        )
        presets = [replace(preset, zeroes=best.hyperparameters.zeroes) for preset in presets]
        best = self._select_best(best, presets, filters, "mixtures")
        time_scale, is_time_series = self._compute_time_scale(), self.corpus.is_time_series
        histories = [
            tuple(time_scale * time_s for time_s in times_s) for times_s in _TIME_CONSTANTS_S
        ]
        combinations = product([(), *histories * is_time_series], (False, True), presets)
        feature_variants = (
            replace(preset, time_constants_s=history, compresses=compresses)
            for history, compresses, preset in combinations
        )
        best = self._select_best(best, feature_variants, filters, "features")
        for name, values in _REFINEMENTS.items():
            variants = (replace(best.hyperparameters, **{name: value}) for value in values)  # type: ignore[arg-type]
            valid_variants = (
                variant for variant in variants if is_time_series or not variant.is_chain
            )
            best = self._select_best(best, valid_variants, filters, name.replace("_", " "))
        # More fits only reduce the variance from initialization, so they need no validation.
        doubled = replace(best.hyperparameters, fits=2 * best.hyperparameters.fits)
        is_doubled = (
            best.hyperparameters.fits > 1
            and doubled.mixture_count * doubled.gaussians <= self.compute_capacity(doubled)
        )
        return replace(best, hyperparameters=doubled) if is_doubled else best

    def _compute_time_scale(self) -> float:
        """Return the factor on the search's time constants: _SLOW_RATE_HZ / rate, at least 1."""
        return max(1.0, _SLOW_RATE_HZ / self.corpus.examples.rate_hz)

    def _list_filters(self) -> list[FilterParameters]:
        """Return the settings to try for the HMM forward filter, which smooths gesture decisions.

        The list starts with no filter and the least smoothing. A filter is included only if it can
        follow a clear change of gesture within _MAX_SWITCH_TIME_S.
        """
        if not self.corpus.is_time_series:
            return [NO_FILTER]
        rows = self.corpus.rows
        rate_hz = rows.rate_hz * self._compute_time_scale()
        counts = rows.transition_counts.sum(axis=0)
        switch_probability = max(1 - np.trace(counts) / counts.sum(), 1 / counts.sum())
        filters = [NO_FILTER]
        for evidence_hz, scale, cap_nats in product(_EVIDENCE_HZ, _SWITCH_SCALES, _CAPS_NATS):
            weight = min(1.0, evidence_hz / rate_hz)
            log_odds_nats = -np.log(switch_probability * rows.stride * scale)
            if log_odds_nats / (weight * cap_nats * rate_hz) <= _MAX_SWITCH_TIME_S:
                filters.append(FilterParameters(weight, cap_nats, scale))
        return filters

    def _list_size_variants(self, base: Hyperparameters) -> list[Hyperparameters]:
        """Return copies of `base` with 1 to MAX_SEARCHED_GAUSSIANS Gaussians per gesture.

        Only copies that fit the board's memory and are not yet validated are included.
        """
        sizes = range(1, MAX_SEARCHED_GAUSSIANS + 1)
        return self._constrain_candidates(replace(base, gaussians=size) for size in sizes)

    def _constrain_candidates(self, candidates: Iterable[Hyperparameters]) -> list[Hyperparameters]:
        """Adjust `candidates` to the board's capacity and to a fixed `gaussians`.

        Duplicates, candidates that cannot fit, and those already validated are dropped.
        """
        feasible = []
        for candidate in candidates:
            if self.gaussians or candidate.gaussians == 1 or candidate.is_chain:
                candidate = replace(candidate, fits=1)
            capacity = self.compute_capacity(candidate) // candidate.mixture_count
            candidate = replace(
                candidate, gaussians=self.gaussians or min(candidate.gaussians, capacity)
            )
            if not candidate.time_constants_s:
                candidate = replace(candidate, deviation_floor=Hyperparameters.deviation_floor)
            if 1 <= candidate.gaussians <= capacity and candidate not in self.costs:
                feasible.append(candidate)
        return list(dict.fromkeys(feasible))

    def _select_best(
        self,
        best: ValidationResult,
        candidates: Iterable[Hyperparameters],
        filters: Sequence[FilterParameters],
        stage: str,
    ) -> ValidationResult:
        """Validate `candidates`, and return the result that is furthest below its cost threshold.

        The threshold is the cost of `best` minus a margin. Returns `best` if no result is below it.
        `stage` is the name for progress reports.
        """

        def compute_cost_threshold(candidate: Hyperparameters) -> float:
            """Return the cost below which `candidate` may replace `best`.

            The margin depends on whether `candidate` drops zeroing, or adds history or compression.
            """
            gains_history = candidate.time_constants_s and not best.hyperparameters.time_constants_s
            loses_zeroing = best.hyperparameters.zeroes and not candidate.zeroes
            if loses_zeroing:
                return (1 - _ZEROING_MARGIN_FRACTION) * best.cost - _ROBUSTNESS_MARGIN
            if gains_history or candidate.compresses > best.hyperparameters.compresses:
                return best.cost - _ROBUSTNESS_MARGIN
            return (1 - _MARGIN_FRACTION) * best.cost - _MARGIN

        viable = [
            candidate
            for candidate in self._constrain_candidates(candidates)
            if compute_cost_threshold(candidate) > 0
        ]
        results = self._validate_candidates(viable, filters, stage)
        improvements = [
            result
            for result in results
            if result.cost < compute_cost_threshold(result.hyperparameters)
        ]
        return min(
            improvements,
            key=lambda result: result.cost - compute_cost_threshold(result.hyperparameters),
            default=best,
        )

    def _validate_candidates(
        self, candidates: Sequence[Hyperparameters], filters: Sequence[FilterParameters], stage: str
    ) -> list[ValidationResult]:
        """Cross-validate `candidates` in parallel, record their costs, and return the results."""
        # Use batches, because not every joblib back end can return results as they complete.
        batch_size, results = 4 * effective_n_jobs(self.jobs), []
        rows, seed = self.corpus.rows, self.corpus.seed
        for done in range(0, len(candidates), batch_size):
            self.progress(stage, done, len(candidates))
            tasks = [
                delayed(cross_validate)(
                    self.get_feature_table(candidate), rows, candidate, filters, seed
                )
                for candidate in candidates[done : done + batch_size]
            ]
            results += Parallel(self.jobs, prefer="threads")(tasks)
        self.costs.update((result.hyperparameters, result.cost) for result in results)
        return results
