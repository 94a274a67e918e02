"""Post-processing of regression outputs: weighting, clamping, operator override and blending."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tactum.errors import UserError, suggest_name
from tactum.recognition.library import Library
from tactum.scalars import clamp_symmetric

LIMIT_STANDARD_DEVIATIONS = 3.0


def compute_trained_limits(library: Library) -> list[float]:
    """Return the default maximum magnitude of each guidance output of `library`.

    This is the output's |mean| + 3 standard deviations under each model state's Gaussian mixture,
    maximized over the states.
    """
    outputs, state_limits = slice(library.feature_count, None), []
    for mixture in (state.mixture for state in library.states):
        means = mixture.means[:, outputs]
        variances = np.diagonal(mixture.covariances, axis1=1, axis2=2)[:, outputs]
        mean = mixture.weights @ means
        deviation = np.sqrt(mixture.weights @ (variances + (means - mean) ** 2))
        state_limits.append(np.abs(mean) + LIMIT_STANDARD_DEVIATIONS * deviation)
    return list(map(float, np.max(state_limits, axis=0)))


def find_output(library: Library, name: str, error_context: str) -> int:
    """Return the index of `name` among the guidance signals in `library.outputs`.

    Raises `UserError`, prefixed with `error_context`, if it is not one of them.
    """
    if name not in library.outputs:
        raise UserError(
            f"{error_context}: the library has no output {name!r}; 'tactum train --guide' names "
            "the outputs.",
            hint=suggest_name(name, library.outputs),
        )
    return library.outputs.index(name)


class GuidanceScaler:
    """Attenuates each output by its uncertainty, and by the operator's opposition to it."""

    def __init__(
        self,
        library: Library,
        limits: Mapping[str, float] | None = None,
        override_at: float | None = None,
        error_context: str = "guidance",
    ) -> None:
        """Compute each output's limit from the training data, and apply `limits` over them.

        Args:
            limits: Output name to maximum magnitude. The default comes from the training data.
            override_at: The magnitude of opposing operator input that cancels an output.
            error_context: The prefix of error messages.

        Raises:
            UserError: If `limits` names an unknown output, or a limit or `override_at` is not above
                0.
        """
        self.limits = compute_trained_limits(library)
        for name, limit in (limits or {}).items():
            self.limits[find_output(library, name, f"{error_context}.limits")] = limit
        self._override_at = math.inf if override_at is None else override_at
        if not all(magnitude > 0 for magnitude in (*self.limits, self._override_at)):
            raise UserError(
                f"{error_context}: limits and override_at must be above 0, got limits "
                f"{self.limits} and override_at {override_at}."
            )

    def scale_outputs(
        self,
        means: Sequence[float],
        variances: Sequence[float],
        confidence: float,
        operator_inputs: Sequence[float],
    ) -> tuple[list[float], bool]:
        """Clamp and weight each regression mean, and attenuate those that the operator opposes.

        An opposed output falls linearly to 0 as the magnitude of its operator input rises from
        `override_at / 2` to `override_at`.

        Args:
            means: The regression mean of each output.
            variances: The regression variance of each output.
            confidence: The probability of the recognized gesture, from 0 to 1.
            operator_inputs: The operator's input along each output, or empty if not measured.

        Returns:
            The scaled outputs, and whether any operator input is NaN or reaches `override_at`
            in either direction.
        """
        values, is_overridden = [], False
        for mean, variance, limit in zip(means, variances, self.limits, strict=True):
            # The fraction of the demonstrations' mean square that the mean explains. No unit.
            agreement = mean * mean / (mean * mean + variance) if mean else 0.0
            values.append(confidence * agreement * clamp_symmetric(mean, limit))
        for index, operator_input in enumerate(operator_inputs):
            # Both comparisons are negated so that a NaN input overrides too.
            magnitude = abs(operator_input)
            if not operator_input * values[index] >= 0:
                values[index] *= min(1.0, max(0.0, 2 - 2 * magnitude / self._override_at))
            if not magnitude < self._override_at:
                is_overridden = True
        return values, is_overridden


class GuidanceBlender:
    """Cross-fades linearly over `blend_s`, from the last values to those of a new gesture."""

    def __init__(self, value_count: int, blend_s: float) -> None:
        """Start with `value_count` values of zero.

        Raises `UserError` if `blend_s` is negative or not finite.
        """
        if not 0 <= blend_s < math.inf:
            raise UserError(f"blend_s must be finite and at least 0 s, got {blend_s:g}.")
        self._blend_s, self._zeros = blend_s, [0.0] * value_count
        self.reset_state()

    def reset_state(self) -> list[float]:
        """Reset the cross-fade, so that the next gesture fades in from zero, and return zeros."""
        self._gesture: str | None = None
        self._fade_start_values = self._latest_values = self._zeros
        self._fade_start_s = -math.inf
        return self._zeros

    def apply_override(self, is_overridden: bool) -> None:
        """Discard the values that are fading out if the operator overrides the guidance.

        Call once per sample, before `blend_values`. The scaler attenuates only the current
        gesture's outputs, so the previous gesture's would otherwise still oppose the operator.
        """
        if is_overridden:
            self._fade_start_values = self._latest_values = self._zeros

    def blend_values(self, gesture: str, values: list[float], time_s: float) -> list[float]:
        """Return the guidance `values` of `gesture`, cross-faded from the previous gesture's.

        The fade is linear over `blend_s`, and starts from the values last returned before `gesture`
        changed.
        """
        if gesture != self._gesture:
            self._gesture = gesture
            self._fade_start_values, self._fade_start_s = self._latest_values, time_s
        if (elapsed_s := max(0.0, time_s - self._fade_start_s)) < self._blend_s:
            fraction = elapsed_s / self._blend_s
            values = [
                old + fraction * (new - old)
                for old, new in zip(self._fade_start_values, values, strict=True)
            ]
        self._latest_values = values
        return values
