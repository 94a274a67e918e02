"""The tuning result of one axis, and its JSON and text reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import tau
from typing import Any, NamedTuple

import numpy as np

from tactum.config.axes import AxisConfig, ServoConfig
from tactum_host.terminal.tables import format_table
from tactum_host.tuning.gains import TUNED_KEYS
from tactum_host.tuning.identify import PlantFit
from tactum_host.tuning.margins import Margins
from tactum_host.tuning.trial import CRITERIA, Trace, Trial, compute_criterion, compute_overshoot

RESPONSE_TITLES = {
    "before": "before, model",
    "ziegler_nichols": "Ziegler-Nichols, model",
    "ziegler_nichols_fed": "  with feed-forward",
    "tuned": "tuned, model",
    "checked": "tuned, on the core",
}


class Response(NamedTuple):
    """A set of gains, with its modeled margins and one simulated or measured trace per move."""

    servo: ServoConfig
    margins: Margins
    move_traces: Sequence[Trace]


@dataclass
class TuningResult:
    """The model, gains and responses that tuning produced for one axis.

    Attributes:
        responses: Keyed as `RESPONSE_TITLES`. "checked" is absent if the check on the core did not
            complete.
        criterion_by_method: Each optimizer's best criterion, or None if it violated a constraint.
        notes: Warnings for the user.
        failures: The reasons to reject the gains. Empty if they passed.
    """

    axis: AxisConfig
    fit: PlantFit
    trial: Trial
    responses: dict[str, Response]
    criterion_by_method: dict[str, float | None]
    notes: list[str]
    failures: list[str] = field(default_factory=list)

    @property
    def servo(self) -> ServoConfig:
        """The servo configuration with the tuned gains."""
        return self.responses["tuned"].servo

    def compute_metrics(self, key: str) -> dict[str, Any]:
        """Return the gains, error integrals, overshoot, peak effort and margins for `key`.

        `key` selects a set of gains and its traces in `responses`, such as "before" or "tuned". The
        integrals (IAE, ISE, ITAE and ITSE) are in the axis's unit and seconds.
        """
        servo, margins, move_traces = self.responses[key]
        counts_per_unit = self.axis.counts_per_unit
        return {
            "gains": {name: getattr(servo, name) for name in TUNED_KEYS},
            **{
                name: compute_criterion(name, move_traces) / counts_per_unit**power
                for name, (_, power) in CRITERIA.items()
            },
            "overshoot": compute_overshoot(self.trial, move_traces),
            "peak_effort": max(float(np.abs(trace.effort).max()) for trace in move_traces),
            "phase_margin_deg": margins.phase_deg,
            "gain_margin_db": margins.gain_db if margins.phase_deg > 0 else 0.0,
        }

    def build_summary(self) -> dict[str, Any]:
        """Return the axis's entry in the JSON report: its motor model, gains, metrics and failures.

        Values are in the axis's unit. The top-level metrics are those measured on the core, or the
        model's if the check did not complete.
        """
        plant, counts_per_unit, trial = self.fit.plant, self.axis.counts_per_unit, self.trial
        metrics = {key: self.compute_metrics(key) for key in self.responses}
        final = metrics.get("checked", metrics["tuned"])
        model = {
            "top_speed": plant.top_speed / counts_per_unit,
            "time_constant_s": plant.time_constant_s,
            "friction": plant.friction,
            "load_at_start": plant.compute_load(trial.start),
            "load_at_end": plant.compute_load(trial.targets[0]),
            "spring_hz": plant.spring_rad_s / tau,
            "spring_inertia": plant.spring_inertia,
            "misfit": self.fit.rms_error_counts / counts_per_unit,
        }
        return {
            "unit": self.axis.unit,
            "passed": not self.failures,
            "itae": final["itae"],
            "ziegler_nichols_fed_itae": metrics["ziegler_nichols_fed"]["itae"],
            "ziegler_nichols_itae": metrics["ziegler_nichols"]["itae"],
            "overshoot": final["overshoot"],
            "gains": final["gains"],
            "model": model,
            "distances": [distance / counts_per_unit for distance in trial.distances],
            "responses": metrics,
            "searches": self.criterion_by_method,
            "notes": self.notes,
            "failures": self.failures,
        }

    def add_failures(self, *failures: str) -> "TuningResult":
        """Return a copy with `failures` appended."""
        return replace(self, failures=[*self.failures, *failures])


def format_axis_summary(name: str, summary: dict[str, Any], criterion: str) -> str:
    """Format the tuning `summary` of axis `name`: model, metrics, gains, notes and failures.

    `summary` comes from `build_summary`. `criterion` names the error integral in the metrics table.
    """
    model, unit = summary["model"], summary["unit"]
    spring_text = f", a springy load at {model['spring_hz']:.3g} Hz" if model["spring_hz"] else ""
    rows = [["", criterion.upper(), "overshoot", "peak effort", "phase margin", "gain margin"]]
    for key, metrics in summary["responses"].items():
        is_stable = metrics["phase_margin_deg"] > 0
        rows.append(
            [
                RESPONSE_TITLES[key],
                f"{metrics[criterion]:.3g}",
                f"{metrics['overshoot']:.1%}",
                f"{metrics['peak_effort']:.2f}",
                f"{metrics['phase_margin_deg']:.0f} deg" if is_stable else "unstable",
                f"{metrics['gain_margin_db']:.1f} dB" if is_stable else "-",
            ]
        )
    gains = ", ".join(f"{key} = {value:g}" for key, value in summary["gains"].items())
    lines = [
        f"{name}: top speed {model['top_speed']:.4g} {unit}/s, time constant "
        f"{model['time_constant_s']:.3g} s, friction {model['friction']:.3f}, load "
        f"{model['load_at_start']:z.3f} to {model['load_at_end']:z.3f}{spring_text}",
        format_table(rows),
        gains,
        *(f"Note: {note}" for note in summary["notes"]),
        *(f"Failed: {failure}" for failure in summary["failures"]),
    ]
    return "\n".join(lines)
