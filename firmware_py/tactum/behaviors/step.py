"""Validation and tick-by-tick execution of one of a rig's steps."""

import math
from collections.abc import Iterator

from tactum.behaviors.actions import MotionAction, require_known_travel
from tactum.behaviors.guide import GuidanceController
from tactum.config.actions import StepConfig
from tactum.config.rig import RigConfig
from tactum.errors import RigError, UserError
from tactum.guidance.pipeline import RecognitionResult
from tactum.guidance.triggers import GestureDebouncer, check_gesture
from tactum.machine import operations
from tactum.machine.machine import Machine
from tactum.machine.operations import Operation
from tactum.machine.playback import load_action_trajectory
from tactum.recognition.library import Library
from tactum.skills.axis_trajectory import AxisTrajectory


class GestureHistory:
    """The current tick's recognition results, and the last time that each gesture was seen.

    Attributes:
        gesture: The latest recognized gesture, or None before the first sample.
    """

    def __init__(self) -> None:
        """Start with no recognition results and no gesture seen."""
        self.results: list[RecognitionResult] = []
        self.gesture: str | None = None
        self._latest_s = -math.inf
        self._last_seen_s: dict[str, float] = {}

    def record_results(self, results: list[RecognitionResult]) -> None:
        """Store this tick's results, and update the latest gesture and its time."""
        self.results = results
        for sample, decision, _, _ in results:
            self.gesture = decision.gesture
            self._latest_s = self._last_seen_s[decision.gesture] = sample.time_s

    def is_gesture_active(self, gesture: str, release_s: float) -> bool:
        """Return whether `gesture` is the latest, or was seen within `release_s` of the latest."""
        seen_s = self._last_seen_s.get(gesture)
        return self.gesture == gesture or (
            seen_s is not None and self._latest_s - seen_s < release_s
        )

    def is_gesture_released(self, gesture: str, release_s: float) -> bool:
        """Return whether a sample has arrived and `gesture` has been absent for `release_s`."""
        return self.gesture is not None and not self.is_gesture_active(gesture, release_s)


class StepExecutor:
    """A step that has been checked against the rig and library, and can be run and resumed."""

    def __init__(
        self,
        step: StepConfig,
        rig: RigConfig,
        library: Library | None,
        trajectory: AxisTrajectory | None,
        error_context: str,
    ) -> None:
        """Validate the timeout and gestures of `step`, and create a guide step's controller.

        Args:
            library: The gesture library. If None, the gestures are not checked.
            trajectory: The skill that a play step plays, or None for any other action.
            error_context: The prefix of error messages, which identifies the step.

        Raises:
            UserError: If playback would always exceed `step.timeout_s`, a gesture is unknown, or a
                guide step has no gesture to guide by.
        """
        self.step, self._motion = step, MotionAction(step, trajectory)
        self._guidance_controller: GuidanceController | None = None
        self._guiding_gestures: list[str] = []
        self._origin: dict[str, float] | None = None  # axis positions at the first start
        self._unhomed_axes: list[int] = []  # indices of the axes unhomed at the first start
        self._is_origin_invalid = False
        self.pending_condition = ""  # what the step is waiting for, for the timeout message
        playback_s = (
            trajectory.step_s * len(trajectory.points) if trajectory and not step.until else 0
        )
        if playback_s >= step.timeout_s:
            raise UserError(
                f"{error_context} would always time out: its skill takes {playback_s:.0f} s, and "
                f"timeout_s is {step.timeout_s:g}.",
                hint="Raise timeout_s.",
            )
        if library is None:
            return
        for gesture in filter(None, (step.until, step.gesture)):
            check_gesture(gesture, library, error_context)
        if step.action == "guide":
            stop_gestures = [
                binding.gesture for binding in rig.bindings if binding.action == "stop"
            ]
            excluded_gestures = {*library.background, *stop_gestures, step.until}
            self._guiding_gestures = [
                gesture
                for gesture in ([step.gesture] if step.gesture else library.gestures)
                if gesture not in excluded_gestures
            ]
            if not self._guiding_gestures:
                raise UserError(
                    f"{error_context}: the library has no gesture to guide by, apart from "
                    "background, stop and until gestures.",
                    hint="Train another gesture.",
                )
            self._guidance_controller = GuidanceController(
                rig, library, [(name, step, error_context) for name in self._guiding_gestures]
            )

    @property
    def homing_requirements(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Two tuples of names of axes that must be homed before this step.

        The first, the axes of a skill or an absolute move, always applies. The second, the axes
        that the step names, applies only to those with travel limits.
        """
        trajectory = self._motion.trajectory
        required_axes = trajectory.axes if trajectory else self.step.to or ()
        return tuple(required_axes), tuple(self.step.axis_names)

    def check_preconditions(self, machine: Machine) -> None:
        """Raise `UserError` if the step needs an unhomed axis, or its start position is invalid.

        The stored start position is invalid if an axis that was unhomed when the step first started
        has since been homed, or the core has been reset.
        """
        require_known_travel(machine, self.step)
        for name in self.homing_requirements[0]:
            operations.require_homed(machine, machine.names.index(name))
        for axis_index in self._unhomed_axes:
            if self._is_origin_invalid or machine.readings[axis_index].is_homed:
                raise UserError(
                    f"{machine.names[axis_index]} has been given a new zero since this step began, "
                    "so its remaining distance is unknown.",
                    hint="Start the run again.",
                )

    def invalidate_origin(self) -> None:
        """Record that a core reset has discarded the positions of the unhomed axes."""
        self._is_origin_invalid = True

    def execute_step(self, machine: Machine, history: GestureHistory) -> Operation:
        """Run the step from rest to rest, yielding once per tick. Return only if it completes."""
        step = self.step
        self.check_preconditions(machine)
        # Wait for the release, or one gesture could end two steps, and a move could push further
        # into a contact.
        self.pending_condition = f"{step.until!r}, which began before the step, to end"
        while step.until and not history.is_gesture_released(step.until, step.release_s):
            yield
        if step.action in ("move", "play"):
            self.pending_condition = "its motion to end"
            yield from self._start_motion(machine)
        start_count = machine.start_count
        if step.until or step.for_s:
            self.pending_condition = (
                f"the gesture {step.until!r}" if step.until else "for_s to elapse"
            )
            yield from self._run_until_end_condition(machine, history)
            self.pending_condition = "the axes to stop"
            yield from operations.stop_machine(machine)
        else:
            yield from operations.wait_until(machine, lambda: machine.is_at_rest)
            if machine.start_count != start_count:
                raise RigError("the core halted the motion.")

    def _start_motion(self, machine: Machine) -> Operation:
        """Queue the step's move or skill, resolving its targets and origin on the first attempt.

        A relative skill that is resumed first moves back to its origin.
        """
        motion = self._motion
        if self._origin is None:
            motion.resolve_targets(machine)
            names = motion.trajectory.axes if motion.trajectory else self.step.axis_names
            axis_indices = {name: machine.names.index(name) for name in names}
            self._origin = {
                name: machine.get_nominal_position(axis_index)
                for name, axis_index in axis_indices.items()
            }
            self._unhomed_axes = [
                axis_index
                for axis_index in axis_indices.values()
                if not machine.readings[axis_index].is_homed
            ]
            self._is_origin_invalid = False
        elif motion.trajectory and motion.trajectory.relative:  # replay from the original start
            start_count = machine.start_count
            yield from operations.move_axes(machine, self._origin)
            if machine.start_count != start_count:
                raise RigError("the core halted the motion.")
        motion.start_motion(machine)

    def _run_until_end_condition(self, machine: Machine, history: GestureHistory) -> Operation:
        """Apply any guidance on each tick until the `until` gesture fires or `for_s` elapses."""
        step, clock = self.step, machine.clock
        end_s = clock.now_s() + (step.for_s or math.inf)
        end_debouncer, guide_debouncer = (
            GestureDebouncer(step.dwell_s, step.release_s) for _ in range(2)
        )
        if self._guidance_controller:
            self._guidance_controller.reset_blend()
        while clock.now_s() < end_s:
            yield
            for result in history.results:
                gesture, time_s = result.decision.gesture, result.sample.time_s
                if end_debouncer.update_presence(gesture == step.until, time_s):
                    return
                if self._guidance_controller:
                    guide_debouncer.update_presence(gesture in self._guiding_gestures, time_s)
                    self._guidance_controller.blend.apply_override(result.is_overridden)
                    if guide_debouncer.is_active and gesture in self._guiding_gestures:
                        self._guidance_controller.apply_guidance(
                            machine, gesture, result.guidance, time_s
                        )
                    else:
                        self._guidance_controller.fade_guidance(machine, gesture, time_s)


def build_step_executors(rig: RigConfig, library: Library | None) -> Iterator[StepExecutor]:
    """Yield an executor for each step, loading and retiming each distinct skill once."""
    trajectories: dict[str, AxisTrajectory | None] = {}
    for number, step in enumerate(rig.steps, start=1):
        error_context = f"{rig.path}: steps[{number}]"
        if (key := repr((step.skill, step.axes, step.speed))) not in trajectories:
            trajectories[key] = load_action_trajectory(step, rig, error_context)
        yield StepExecutor(step, rig, library, trajectories[key], error_context)
