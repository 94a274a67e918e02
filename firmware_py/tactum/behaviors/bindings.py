"""Dispatch of recognized gestures to the actions that the rig file binds them to."""

import math
from collections.abc import Callable, Sequence

from tactum.behaviors.actions import MotionAction, require_known_travel
from tactum.behaviors.guide import GuidanceController
from tactum.config.actions import BindingConfig
from tactum.config.rig import RigConfig
from tactum.errors import UserError
from tactum.guidance.stream import compute_default_expiry_s
from tactum.guidance.triggers import GestureDebouncer, WakeGate, check_gesture
from tactum.machine.planning import PlanningMachine
from tactum.machine.playback import load_action_trajectory
from tactum.recognition.library import Library


class _ResolvedBinding:
    """A binding that has been checked against the library, with its debouncer and its motion."""

    def __init__(
        self, binding: BindingConfig, rig: RigConfig, library: Library, error_context: str
    ) -> None:
        """Check that `library` has the gesture, create its debouncer, and load any trajectory.

        `error_context` is the prefix of the message of any `UserError` that is raised.
        """
        self.binding, self.error_context = binding, error_context
        self.debouncer = GestureDebouncer(binding.dwell_s, binding.release_s)
        check_gesture(binding.gesture, library, error_context)
        self.motion = MotionAction(binding, load_action_trajectory(binding, rig, error_context))


class BindingDispatcher:
    """Runs a rig's gesture bindings. The binding that fired last controls the axes."""

    def __init__(self, rig: RigConfig, library: Library) -> None:
        """Resolve the rig's bindings against `library`, and create the guidance controller.

        No binding is active initially, and a rig with a wake gesture starts asleep. Raises
        `UserError` if a binding or the wake gesture is invalid for `rig` and `library`.
        """
        self._bindings = [
            _ResolvedBinding(binding, rig, library, f"{rig.path}: bindings[{number}]")
            for number, binding in enumerate(rig.bindings, start=1)
        ]
        self._expiry_s = compute_default_expiry_s(library, rig)
        self._held_binding: _ResolvedBinding | None = None  # the held move that controls the axes
        guides = [
            (resolved.binding.gesture, resolved.binding, resolved.error_context)
            for resolved in self._bindings
            if resolved.binding.action == "guide"
        ]
        self.guidance_controller, self._is_guiding = GuidanceController(rig, library, guides), False
        self._hold_deadline_s = math.inf
        self._wake_gate = WakeGate(rig.wake) if rig.wake else None
        self._is_awake = rig.wake is None
        if rig.wake:
            check_gesture(rig.wake.gesture, library, f"{rig.path}: wake")

    def cancel_bindings(self, machine: PlanningMachine) -> None:
        """Stop any motion that a gesture sustains, and cancel every gesture in progress.

        A rig with a wake gesture then needs that gesture again before it moves.
        """
        if self._held_binding or self._is_guiding:
            self._release_axes(machine)
        for resolved in self._bindings:
            resolved.debouncer.cancel_activation()
        if self._wake_gate:
            self._wake_gate.enter_sleep()

    def handle_gesture(
        self,
        machine: PlanningMachine,
        gesture: str,
        guidance: Sequence[float],
        time_s: float,
        may_move: bool,
        log_event: Callable[[str], None],
    ) -> bool:
        """Update the bindings with one sample's decision, and run those that fire or are held.

        Args:
            guidance: The scaled guidance for each library output.
            may_move: If false, only stop bindings act, and any other gesture in progress is
                cancelled.
            log_event: Receives a line for each binding that fires or is rejected, and on waking or
                sleeping.

        Returns:
            Whether a stop binding acted. The caller must then stop the axes.
        """
        self._update_wake_gate(gesture, time_s, may_move, log_event)
        if self._held_binding and not (
            self._is_awake and self._held_binding.binding.gesture == gesture
        ):
            self._release_axes(machine)
        may_move = may_move and self._is_awake
        if self._is_guiding and not (may_move and self.guidance_controller.keeps_control(gesture)):
            self._release_axes(machine)
        is_stop_requested = has_acted = is_stop_active = False
        for resolved in self._bindings:
            if resolved.debouncer.is_idle and resolved.binding.gesture != gesture:
                continue
            binding, is_present = resolved.binding, resolved.binding.gesture == gesture
            fires = resolved.debouncer.update_presence(is_present, time_s)
            should_act = fires or (binding.is_held and is_present and resolved.debouncer.is_active)
            is_stop_active |= binding.action == "stop" and resolved.debouncer.is_active
            if should_act and binding.action == "stop":
                is_stop_requested = True
            elif should_act and may_move:
                try:
                    self._run_binding(machine, resolved, guidance, time_s, fires)
                    has_acted = True
                except UserError as error:
                    resolved.debouncer.cancel_activation()
                    log_event(f"{gesture}: {binding.action} rejected: {error}")
                    continue
                if self._wake_gate:
                    self._wake_gate.extend_timeout(time_s)
            elif binding.action != "stop" and not may_move:
                resolved.debouncer.cancel_activation()
                continue
            if fires:
                log_event(f"{gesture}: {binding.action}")
        is_idle = may_move and not (has_acted or is_stop_requested or is_stop_active)
        if is_stop_requested and self._is_guiding:
            self._release_axes(machine)
        if is_idle and (self._is_guiding or self.guidance_controller.can_free_handle(machine)):
            self.guidance_controller.fade_guidance(machine, gesture, time_s)
            self._renew_hold(machine, None, is_guiding=True)
        if is_stop_requested and self._wake_gate:
            self._wake_gate.enter_sleep()
        return is_stop_requested

    def _update_wake_gate(
        self, gesture: str, time_s: float, may_move: bool, log_event: Callable[[str], None]
    ) -> None:
        """Update `_is_awake`, whether the wake gesture has enabled motion, and log any change.

        It is false whenever `may_move` is.
        """
        if self._wake_gate:
            if not may_move:
                self._wake_gate.enter_sleep()
            was_awake = self._is_awake
            self._is_awake = self._wake_gate.update_gesture(gesture, time_s)
            self._is_awake &= may_move
            if self._is_awake != was_awake:
                log_event(f"{gesture}: awake" if self._is_awake else "asleep")

    def release_if_expired(self, machine: PlanningMachine) -> None:
        """Stop a held motion or guidance that no sample has renewed in time. Call on every tick."""
        controls_axes = self._held_binding or self._is_guiding
        if controls_axes and machine.clock.now_s() > self._hold_deadline_s:
            self._release_axes(machine)

    def _release_axes(self, machine: PlanningMachine) -> None:
        """End the motion or guidance that a gesture sustains, zero the fade, and queue a stop."""
        self._held_binding, self._is_guiding = None, False
        self.guidance_controller.reset_blend()
        machine.stop_motion()

    def _renew_hold(
        self, machine: PlanningMachine, held_binding: _ResolvedBinding | None, is_guiding: bool
    ) -> None:
        """Record whether `held_binding` or guidance drives the axes, and restart the expiry timer.

        `held_binding` is a gesture-to-action binding that acts only while its gesture lasts.
        """
        self._held_binding, self._is_guiding = held_binding, is_guiding
        self._hold_deadline_s = machine.clock.now_s() + self._expiry_s

    def _run_binding(
        self,
        machine: PlanningMachine,
        resolved: _ResolvedBinding,
        guidance: Sequence[float],
        time_s: float,
        fires: bool,
    ) -> None:
        """Send a guide binding's guidance, or start a move or play binding's motion.

        `fires` is true on the sample that triggers the binding, and false while it is held. Raises
        `UserError` if the motion is not allowed.
        """
        binding = resolved.binding
        if fires:  # homing cannot be lost without a stop, so one check suffices
            require_known_travel(machine, binding)
        if binding.action == "guide":
            self.guidance_controller.apply_guidance(machine, binding.gesture, guidance, time_s)
        elif fires or self._held_binding is not resolved:
            if fires:
                resolved.motion.resolve_targets(machine)
            resolved.motion.start_motion(machine)
        is_guide = binding.action == "guide"
        self._renew_hold(machine, resolved if binding.is_held and not is_guide else None, is_guide)
