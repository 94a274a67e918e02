"""The guidance pipeline, from a sensor's samples to decisions and scaled guidance."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tactum.arrays import Floats
from tactum.config.actions import GuidanceConfig
from tactum.errors import UserError, suggest_name
from tactum.guidance.scaling import GuidanceScaler, find_output
from tactum.ipc.status import BehaviorStatus
from tactum.recognition.library import Library
from tactum.recognition.recognizer import Decision, Recognizer, ScoringCore
from tactum.sensors import Sample


class RecognitionResult(NamedTuple):
    """One sample, with its decision and guidance."""

    sample: Sample  # in the library's channels and units
    decision: Decision
    guidance: list[float]  # scaled, but not yet blended
    is_overridden: bool  # whether an operator input reaches `override_at`


class ChannelSource(Protocol):
    """The channel names and units of a sensor, in column order."""

    @property
    def channels(self) -> Sequence[str]:
        """The name of each column."""

    @property
    def units(self) -> Sequence[str | None]:
        """The unit of each column, or None if it is unknown."""


_new_tuple = tuple.__new__  # twice as fast as calling a NamedTuple


def compute_guidance(
    recognizer: Recognizer,
    scaler: GuidanceScaler,
    sample: Floats | Sequence[float],
    time_s: float,
    operator_inputs: Sequence[float],
) -> tuple[Decision, list[float], bool]:
    """Advance `recognizer` by one sample, then regress and scale the gesture's outputs.

    Args:
        sample: One value per library channel, in the library's units.
        operator_inputs: The operator's input along each output, or empty if not measured.

    Returns:
        The decision, the scaled but unblended guidance for each output, and whether the operator
        overrides the guidance.
    """
    decision = recognizer.step(sample, time_s)
    means, variances = recognizer.guidance_and_variances()
    values, is_overridden = scaler.scale_outputs(
        means, variances, decision.confidence, operator_inputs
    )
    return decision, values, is_overridden


def _find_operator_columns(
    library: Library, sensor: ChannelSource, config: GuidanceConfig, error_context: str
) -> list[int | None]:
    """Return, for each output, the sensor column that measures the operator's input, or None.

    The list is empty if `config.override` is.
    """
    columns: list[int | None] = [None] * len(library.outputs) if config.override else []
    for output, channel in config.override.items():
        if channel not in sensor.channels:
            raise UserError(
                f"{error_context}: the sensor has no {channel!r}.",
                hint=suggest_name(channel, sensor.channels),
            )
        columns[find_output(library, output, error_context)] = sensor.channels.index(channel)
    return columns


class GuidancePipeline:
    """Converts a sensor's samples to a library's channels, recognizes them, and computes guidance.

    Call `attach_core` before `process_samples`.
    """

    def __init__(
        self,
        library: Library,
        sensor: ChannelSource,
        error_context: str,
        config: GuidanceConfig | None = None,
    ) -> None:
        """Match the channels and units of `sensor` to `library`, and create the guidance scaler.

        Args:
            error_context: The prefix of error messages.
            config: The output limits and the operator override. None selects the defaults.

        Raises:
            UserError: If `sensor` does not match `library`, or `config` is invalid for either.
        """
        self.library, self.config = library, config or GuidanceConfig()
        limits, override_at = self.config.limits, self.config.override_at
        self._scaler = GuidanceScaler(library, limits, override_at, f"{error_context}: guidance")
        self._operator_columns = _find_operator_columns(
            library, sensor, self.config, f"{error_context}: guidance.override"
        )
        self._columns, self._factors = library.match_channels(
            sensor.channels, sensor.units, f"{error_context}: sensor"
        )
        is_same_order = self._columns.tolist() == list(range(len(sensor.channels)))
        self._is_identity_mapping = is_same_order and bool((self._factors == 1).all())
        self.latest_result: RecognitionResult | None = None
        self.sample_count = self.skipped_count = 0

    def attach_core(self, core: ScoringCore | None, max_samples_per_tick: int) -> None:
        """Create a new recognizer that scores on `core`, which must be disarmed, or on the CPU."""
        self._recognizer = Recognizer(self.library, core=core)
        self._max_samples_per_tick = max_samples_per_tick

    def process_samples(self, samples: Sequence[Sample]) -> list[RecognitionResult]:
        """Return the gesture and guidance for the newest `max_samples_per_tick` of `samples`.

        Older samples are skipped, because working through a backlog would delay the motion frames.
        """
        newest, results = samples[-self._max_samples_per_tick :], []
        self.sample_count += len(samples)
        self.skipped_count += len(samples) - len(newest)
        for sample in newest:
            operator_inputs = [
                0.0 if column is None else sample.values.item(column)
                for column in self._operator_columns
            ]
            if not self._is_identity_mapping:
                sample = sample._replace(values=sample.values[self._columns] * self._factors)
            decision, guidance, is_overridden = compute_guidance(
                self._recognizer, self._scaler, sample.values, sample.time_s, operator_inputs
            )
            self.latest_result = _new_tuple(
                RecognitionResult, (sample, decision, guidance, is_overridden)
            )
            results.append(self.latest_result)
        return results

    def get_status(self) -> BehaviorStatus:
        """Return the sample counts, the latest result, and each gesture's best score in nats."""
        library = self.library
        totals: BehaviorStatus = {"samples": self.sample_count, "skipped": self.skipped_count}
        if self.latest_result is None:
            return totals
        sample, decision, guidance, _ = self.latest_result
        scores: dict[str, float] = {}
        nats = library.quantized.to_nats(self._recognizer.scores()).tolist()
        for state, score in zip(library.states, nats, strict=True):
            scores[state.gesture] = max(score, scores.get(state.gesture, score))
        return {
            **totals,
            "gesture": decision.gesture,
            "confidence": decision.confidence,
            "sample": dict(zip(library.channels, sample.values.tolist(), strict=True)),
            "units": dict(zip(library.channels, library.units, strict=True)),
            "scores": scores,
            "guidance": dict(zip(library.outputs, guidance, strict=True)),
        }
