"""Sample-by-sample gesture recognition, and guidance from the recognized gesture."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tactum.arrays import Floats
from tactum.errors import UserError
from tactum.jit import compile_specialization
from tactum.recognition import decision, features, stream, zeroing
from tactum.recognition.decision import NO_STATE
from tactum.recognition.library import UNKNOWN, Library
from tactum.recognition.quantize import QuantizedLibrary, Scores
from tactum.recognition.regression import build_regression_table, regress_outputs
from tactum.recognition.scorer import encode_features, pack_tables
from tactum.recording import Recording
from tactum.wire.scores import MAX_CODE


class Decision(NamedTuple):
    """The result of recognizing one sample.

    Attributes:
        gesture: The gesture's name, or "unknown" if the sample is rejected.
        confidence: The gesture's probability among the trained gestures, or 0 for "unknown".
    """

    gesture: str
    confidence: float


class Decisions(NamedTuple):
    """The results of recognizing many samples, with one row per sample.

    Attributes:
        gestures: Indices into `library.gestures`, or `len(library.gestures)` for "unknown".
        confidences: As in `Decision`.
        scores: (samples, states) integer scores.
        probabilities: (samples, gestures) if they were requested, else (samples, 0).
    """

    gestures: NDArray[np.intp]
    confidences: Floats
    scores: Scores
    probabilities: Floats


class ScoringCore(Protocol):
    """A back end that computes scores in place of the CPU, such as the FPGA's driver."""

    def load_library(self, library: QuantizedLibrary, /) -> object:
        """Load the fixed-point Gaussian mixtures for `score`, replacing the previous ones."""

    def score(self, codes: NDArray[np.int16], /) -> Scores:
        """Return each HMM state's integer log-likelihood for `codes`, one sample's 16-bit
        features.
        """


def _create_stream_state(library: Library, reject: bool) -> Floats:
    """Return one array with the initial state of sensor zeroing, features and the HMM filter.

    Their parameters come from `library`. `reject` enables the tests that report a sample as
    unknown.
    """
    quantized, channel_count = library.quantized, len(library.channels)
    gesture_names = [state.gesture for state in library.states]
    filter_state = decision.create_filter_state(
        list(map(library.gestures.index, gesture_names)),
        library.transitions,
        library.evidence_weight,
        library.evidence_cap_nats,
    )
    if reject:
        decision.set_rejection(
            filter_state,
            library.threshold_nats - quantized.offset_nats,
            may_rest=[
                library.zeroing is None or name in library.zeroing.gestures
                for name in gesture_names
            ],
            is_background=[name in library.background for name in gesture_names],
        )
    if reject and (rejection := library.rejection):
        reference_nats = rejection.usual_nats - quantized.offset_nats
        decision.set_deficit_test(
            filter_state, reference_nats, rejection.tolerance_nats, library.rate_hz
        )
    # Codes saturate outside this range, where the scores would describe a different sample.
    center = quantized.center[:channel_count]
    half_range = MAX_CODE / quantized.codes_per_unit[:channel_count]
    return stream.stack_states(
        zeroing.create_state(library.zeroing, library.rate_hz),
        features.create_state(
            library.features, library.rate_hz, center - half_range, center + half_range, reject
        ),
        filter_state,
    )


_create_tuple = tuple.__new__  # Twice as fast as calling a NamedTuple class.


class Recognizer:
    """Classifies each sample of a stream as one of a library's gestures. Not thread-safe."""

    def __init__(
        self, library: Library, reject: bool = True, core: ScoringCore | None = None
    ) -> None:
        """Build the scoring and regression tables, compile the kernels, and reset the stream state.

        Args:
            library: The trained library.
            reject: If false, every finite sample gets its most probable gesture, never "unknown".
            core: If given, it is loaded with the library and computes the scores. The decisions are
                the same as on the CPU.
        """
        self.library = library
        self._core = core
        self._channel_count = len(library.channels)
        self._output_count = len(library.outputs)
        # The last entry is for NO_STATE, which is -1.
        self._gesture_by_state = (*(state.gesture for state in library.states), UNKNOWN)
        self._tables = pack_tables(library.quantized)
        self._stream_state = _create_stream_state(library, reject)
        self._sample = self._stream_state[stream.SAMPLE, : self._channel_count]
        self._features = self._stream_state[stream.FEATURES, : library.feature_count]
        self._codes = np.zeros(library.feature_count, np.int16)
        self._scores = np.zeros(len(library.states), np.int32)
        self._regression_tables = [
            build_regression_table(state.mixture, library.feature_count) for state in library.states
        ]
        self._variances = np.zeros(self._output_count)
        self._state_index = NO_STATE
        self._compile_kernels()
        if core is not None:
            core.load_library(library.quantized)

    def _compile_kernels(self) -> None:
        """Compile or load each kernel, so that a control loop's first step is not seconds late."""
        if self._core is None:
            arrays = self._tables, self._stream_state, self._scores
            self._step_on_cpu = compile_specialization(stream.process_sample, *arrays, math.nan)
        else:
            stream.prepare_features(self._stream_state, math.nan)
            encode_features(self._tables, self._features, self._codes)
            stream.decide_from_scores(self._stream_state, self._scores, 1)
        if self._output_count:
            inputs = self._regression_tables[0], self._features, self._variances, self._variances
            self._regress = compile_specialization(regress_outputs, *inputs)
        self.reset()

    def reset(self) -> None:
        """Clear the features' moving averages, the gesture probabilities and the sensor's
        offsets.
        """
        stream.reset_state(self._stream_state)
        self._state_index = NO_STATE

    def step(self, sample: Floats | Sequence[float], t: float | None = None) -> Decision:
        """Recognize one sample, and advance the history and the filter.

        Args:
            sample: (channels,) readings in the library's channel order and units.
            t: The sample's time in seconds. If None, samples are assumed to arrive at the library's
                rate.

        Raises:
            UserError: If `sample` is not one number per channel.
        """
        try:
            if len(sample) != self._channel_count:
                raise ValueError(f"got {len(sample)}")
            self._sample[...] = sample  # Copy, so that the kernels receive only one array type.
        except (TypeError, ValueError) as error:
            self._state_index = NO_STATE
            raise UserError(
                f"a sample must be {self._channel_count} numbers ({error}).",
                hint=f"Pass a 1-D array of {', '.join(self.library.channels)}.",
            ) from error
        time_s = math.nan if t is None else float(t)
        if self._core is None:
            state, confidence = self._step_on_cpu(
                self._tables, self._stream_state, self._scores, time_s
            )
        else:
            self._state_index = NO_STATE  # If the link fails, guidance must not use a stale state.
            state, confidence = self._step_on_core(self._core, time_s)
        self._state_index = state
        return _create_tuple(Decision, (self._gesture_by_state[state], confidence))

    def _step_on_core(self, core: ScoringCore, time_s: float) -> tuple[int, float]:
        """Classify the stored sample, with log-likelihoods computed by `core` instead of the CPU.

        Returns the HMM state index and its gesture's probability, or (NO_STATE, 0.0) if rejected.
        """
        periods = stream.prepare_features(self._stream_state, time_s)
        if periods == stream.REJECTED:
            self._scores[:] = stream.NO_SCORE
            return NO_STATE, 0.0
        encode_features(self._tables, self._features, self._codes)
        self._scores[:] = core.score(self._codes)
        return stream.decide_from_scores(self._stream_state, self._scores, periods)

    def features(self) -> Floats:
        """Return a copy of the latest feature vector, which starts with the zeroed channels."""
        return self._features.copy()

    def scores(self) -> Scores:
        """Return each state's integer score for the latest sample.

        `library.quantized.to_nats` converts the scores to log-likelihoods.
        """
        return self._scores.copy()

    def probabilities(self) -> Floats:
        """Return each gesture's probability in `library.gestures` order, or zeros on "unknown"."""
        probabilities = self._stream_state[stream.PROBABILITIES, : len(self.library.gestures)]
        return probabilities * (self._state_index != NO_STATE)

    def guidance(self) -> Floats:
        """Return the expected outputs at the latest sample, in `library.outputs` order.

        They are the Gaussian mixture regression on the recognized state, or zeros on "unknown".
        """
        outputs = np.zeros(self._output_count)
        if self._state_index != NO_STATE and self._output_count:
            self._regress(
                self._regression_tables[self._state_index], self._features, outputs, self._variances
            )
        return outputs

    def guidance_and_variances(self) -> tuple[list[float], list[float]]:
        """Return the mean and variance of each library output given the latest sample, as lists.

        They are the Gaussian mixture regression on the recognized state, or zeros on "unknown".
        """
        means = self.guidance().tolist()
        return means, means.copy() if self._state_index == NO_STATE else self._variances.tolist()

    def replay(self, recording: Recording) -> Iterator[Decision]:
        """Reset, and return an iterator of the decision for each sample of `recording`.

        The recording's channels are matched by name, and converted to the library's units.
        """
        samples, times_s = self._start_replay(recording), np.asarray(recording.times_s, np.float64)
        if self._core is None:
            return self._replay_on_cpu(samples, times_s)
        return map(self.step, samples, times_s)

    def _replay_on_cpu(self, samples: Floats, times_s: Floats) -> Iterator[Decision]:
        """Yield the gesture and confidence for each row of `samples`, without validating it."""
        step, names, sample_buffer = self._step_on_cpu, self._gesture_by_state, self._sample
        tables, stream_state, scores = self._tables, self._stream_state, self._scores
        for sample, time_s in zip(samples, times_s, strict=True):
            sample_buffer[...] = sample
            self._state_index, confidence = step(tables, stream_state, scores, time_s)
            yield _create_tuple(Decision, (names[self._state_index], confidence))

    def replay_at_once(self, recording: Recording, probabilities: bool = False) -> Decisions:
        """Reset, and return the recognized gesture and confidence of each sample of `recording`.

        The result holds arrays, which is faster than `replay`. It includes each gesture's
        probability only if `probabilities` is true.
        """
        return self.step_each(self._start_replay(recording), recording.times_s, probabilities)

    def step_each(
        self, samples: Floats, times_s: Floats | None = None, probabilities: bool = False
    ) -> Decisions:
        """Run `step` on each row of `samples`, continuing from the latest sample.

        Args:
            samples: (samples, channels), in the library's channel order and units.
            times_s: (samples,) timestamps, or None for the library's rate.
            probabilities: Whether the result includes each gesture's probability.

        Raises:
            UserError: If `samples` or `times_s` has another shape.
        """
        samples, sample_count = np.ascontiguousarray(samples, np.float64), len(samples)
        times_s = (
            np.full(sample_count, np.nan) if times_s is None else np.array(times_s, np.float64)
        )
        if samples.shape != (sample_count, self._channel_count) or times_s.shape != (sample_count,):
            raise UserError(
                f"samples must have shape (n, {self._channel_count}) and times_s shape (n,), got "
                f"{samples.shape} and {times_s.shape}.",
                hint=f"Pass a row of {', '.join(self.library.channels)} for each time.",
            )
        gestures = self.library.gestures
        states, confidences = np.empty(sample_count, np.intp), np.empty(sample_count)
        scores = np.empty((sample_count, len(self._scores)), np.int32)
        gesture_probabilities = np.empty((sample_count, len(gestures) * probabilities))
        if self._core is not None:
            for row in range(sample_count):
                confidences[row] = self.step(samples[row], times_s[row]).confidence
                states[row], scores[row] = self._state_index, self._scores
                gesture_probabilities[row] = self.probabilities()[: gesture_probabilities.shape[1]]
        elif sample_count:
            results = states, confidences, scores, gesture_probabilities
            stream.process_batch(self._tables, self._stream_state, samples, times_s, *results)
            self._state_index, self._scores[:] = int(states[-1]), scores[-1]
        gesture_indices = np.array(list(map((*gestures, UNKNOWN).index, self._gesture_by_state)))
        return Decisions(gesture_indices[states], confidences, scores, gesture_probabilities)

    def _start_replay(self, recording: Recording) -> Floats:
        """Reset, and return the samples of `recording` in the library's channels and units."""
        columns, factors = self.library.match_channels(
            recording.channels, recording.units, recording.source
        )
        self.reset()
        return np.take(recording.samples, columns, axis=1) * factors
