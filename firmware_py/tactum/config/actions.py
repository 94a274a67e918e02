"""The rig file's [[bindings]], [[steps]], [guidance] and [wake] tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from tactum.config.axes import AxisConfig
from tactum.config.schema import Between, Fraction, Positive
from tactum.errors import UserError, suggest_name

DEFAULT_BLEND_S = 0.1


@dataclass(frozen=True, kw_only=True)
class ActionConfig:
    """The keys that bindings and steps have in common."""

    dwell_s: Annotated[float, Between(0, 60)] = 0.1
    release_s: Annotated[float, Between(0, 60)] = 0.1
    axes: Mapping[str, str] | None = None
    gain: float = 1.0
    effort: Fraction | None = None
    to: Mapping[str, float] | None = None
    by: Mapping[str, float] | None = None
    skill: str | None = None
    speed: Positive = 1.0

    @property
    def axis_names(self) -> list[str]:
        """Names of the axes in `axes`, `to` and `by`."""
        return [*(self.axes or {}), *(self.to or {}), *(self.by or {})]


@dataclass(frozen=True)
class BindingConfig(ActionConfig):
    """A [[bindings]] table: the action that a gesture triggers."""

    gesture: str
    action: Literal["guide", "move", "play", "stop"]
    fires: Literal["once", "held"] | None = None

    @property
    def is_held(self) -> bool:
        """Whether the action lasts only while the gesture is held."""
        return self.fires == "held" or self.action == "guide"


@dataclass(frozen=True)
class StepConfig(ActionConfig):
    """A [[steps]] table: one action of a sequence, and the condition that ends it."""

    action: Literal["guide", "move", "play", "wait"]
    name: str | None = None
    gesture: str | None = None  # If set, only this gesture produces guidance.
    until: str | None = None
    for_s: Positive | None = None
    timeout_s: Annotated[float, Between(0, 86_400, excludes_low=True)] = 60.0


@dataclass(frozen=True)
class GuidanceConfig:
    """The [guidance] table. `limits` and `override` are keyed by the library's output names."""

    blend_s: Annotated[float, Between(0, 5)] = DEFAULT_BLEND_S
    limits: Mapping[str, Positive] = field(default_factory=dict)
    override: Mapping[str, str] = field(default_factory=dict)
    override_at: Positive | None = None


@dataclass(frozen=True)
class WakeConfig:
    """The [wake] table: a gesture that, held for `dwell_s`, enables the bindings for `awake_s`."""

    gesture: str
    dwell_s: Annotated[float, Between(0, 60)] = 1.0
    awake_s: Annotated[float, Between(0.1, 3600)] = 5.0


def check_binding(
    key: str,
    binding: BindingConfig,
    bindings: Sequence[BindingConfig],
    axes: Mapping[str, AxisConfig],
) -> None:
    """Raise a `UserError` if `binding` is inconsistent, or conflicts with `bindings` or `axes`.

    `key` is its key path for messages, and `bindings` includes `binding` itself.
    """
    _check_action_keys(key, binding)
    if binding.action == "guide" and binding.fires == "once":
        raise UserError(
            f"{key}.fires cannot be 'once': guidance lasts while its gesture is held.",
            hint="Remove fires.",
        )
    if binding.action == "play" and binding.fires == "held":
        raise UserError(
            f"{key}.fires cannot be 'held': a skill plays once, to its end.", hint="Remove fires."
        )
    uses_position_control = binding.action != "stop" and not binding.effort
    if uses_position_control and any(other.effort for other in bindings):
        raise UserError(
            f"{key} uses position control, and other bindings guide by effort.",
            hint="Make it a guide with an effort, or a stop.",
        )
    if sum(other.gesture == binding.gesture for other in bindings) > 1:
        raise UserError(
            f"{key}: {binding.gesture!r} is bound twice.", hint="Keep one binding per gesture."
        )
    _check_action_axes(key, binding, axes)


def check_step(
    key: str,
    step: StepConfig,
    bindings: Sequence[BindingConfig],
    axes: Mapping[str, AxisConfig],
    can_recognize: bool,
) -> None:
    """Raise a `UserError` if `step` is inconsistent, or conflicts with `bindings` or `axes`.

    Args:
        key: The step's key path, for messages.
        can_recognize: Whether the rig has both a library and a sensor.
    """
    _check_action_keys(key, step)
    _check_action_axes(key, step, axes)
    gestures = [gesture for gesture in (step.until, step.gesture) if gesture is not None]
    if "" in gestures:
        raise UserError(f"{key} has an empty gesture name.", hint="Name a gesture of the library.")
    if (gestures or step.action == "guide") and not can_recognize:
        raise UserError(f"{key} needs a library and a [sensor].", hint="Add what is missing.")
    if step.gesture and step.action != "guide":
        raise UserError(
            f"{key}.gesture is only for guidance, and the action is {step.action!r}.",
            hint="To end on a gesture, use until.",
        )
    if step.action in ("guide", "wait") and bool(step.until) == bool(step.for_s):
        raise UserError(
            f"{key} is a {step.action}, which needs exactly one end condition.",
            hint="Set either until or for_s.",
        )
    if step.action in ("move", "play") and step.for_s:
        raise UserError(
            f"{key}.for_s only ends a guide or a wait, and the action is {step.action!r}.",
            hint="Remove for_s.",
        )
    if step.for_s and step.for_s >= step.timeout_s:
        raise UserError(
            f"{key} would always time out: for_s must be less than timeout_s = "
            f"{step.timeout_s:g}, got {step.for_s:g}.",
            hint="Raise timeout_s.",
        )
    if step.gesture and step.gesture == step.until:
        raise UserError(
            f"{key}: {step.until!r} cannot both guide it and end it.",
            hint="Change gesture or until.",
        )
    for binding in bindings:
        if binding.action == "stop" and binding.gesture in gestures:
            raise UserError(
                f"{key}: {binding.gesture!r} is bound to stop.", hint="Use another gesture."
            )


def _check_action_keys(key: str, action: BindingConfig | StepConfig) -> None:
    """Raise a `UserError` if `action` lacks a required key, or has one invalid for its kind."""
    present_keys = " ".join(name for name in ("skill", "axes", "to", "by") if getattr(action, name))
    valid_combinations, description = {
        "guide": (["axes"], 'only axes, such as axes = { x = "x_rate" }'),
        "move": (["to", "by"], "either to or by, such as to = { x = 10 }"),
        "play": (["skill", "skill axes"], 'a skill, such as skill = "wipe.skill", and maybe axes'),
    }.get(action.action, ([""], "none of skill, axes, to and by"))
    if present_keys not in valid_combinations:
        raise UserError(
            f"{key} has the wrong keys for a {action.action}.", hint=f"Give it {description}."
        )
    if action.action != "play" and action.speed != 1:
        raise UserError(f"{key}.speed is only for playing a skill.", hint="Remove speed.")
    if action.action != "guide" and action.gain != 1:
        raise UserError(f"{key}.gain is only for guidance.", hint="Remove gain.")
    if action.action != "guide" and action.effort:
        raise UserError(f"{key}.effort is only for guidance.", hint="Remove effort.")


def _check_action_axes(key: str, action: ActionConfig, axes: Mapping[str, AxisConfig]) -> None:
    """Raise a `UserError` if `action` names an unknown axis or a target outside the travel."""
    for name in action.axis_names:
        if name not in axes:
            raise UserError(f"{key}: there is no axis {name!r}.", hint=suggest_name(name, axes))
    for name, target in (action.to or {}).items():
        if (travel := axes[name].travel) and not travel[0] <= target <= travel[1]:
            raise UserError(
                f"{key}.to.{name} must be within the travel {list(travel)}, got {target:g}.",
                hint="Change the target.",
            )
