"""The behavior of `tactum run`: recognize each sample, and run the rig's bindings."""

from collections.abc import Sequence

from tactum.behaviors.bindings import BindingDispatcher
from tactum.behaviors.step import GestureHistory
from tactum.events import EventLogger
from tactum.guidance.pipeline import GuidancePipeline
from tactum.ipc.status import BehaviorStatus
from tactum.link.bandwidth import compute_samples_per_tick
from tactum.machine.planning import PlanningMachine
from tactum.sensors import Sample


class GestureBehavior:
    """Passes samples through the guidance pipeline to the bindings and the steps' history."""

    def __init__(
        self,
        machine: PlanningMachine,
        pipeline: GuidancePipeline,
        bindings: BindingDispatcher,
        event_logger: EventLogger,
        history: GestureHistory | None = None,
    ) -> None:
        """Store the pipeline, the bindings, and any `history` to record recognition results in."""
        self._machine, self._event_logger = machine, event_logger
        self._pipeline, self._bindings, self._history = pipeline, bindings, history

    def attach_core(self) -> None:
        """Load the library into the machine's core, or score on the CPU if it has none."""
        nominal_count = compute_samples_per_tick(self._machine.rig, self._machine.control_hz)
        # A slow simulated tick spans several samples, and their number varies from tick to tick.
        max_samples_per_tick = 1 if nominal_count == 1 else nominal_count + 2
        self._pipeline.attach_core(self._machine.core, max_samples_per_tick)

    def handle_samples(self, samples: Sequence[Sample], origin_s: float, may_move: bool) -> bool:
        """Recognize and log `samples`, run the bindings, and return whether one requests a stop."""
        is_stop_requested, results = False, self._pipeline.process_samples(samples)
        for result in results:
            sample, decision, guidance, is_overridden = result
            self._event_logger.log_result(origin_s + sample.time_s, result)
            self._bindings.guidance_controller.blend.apply_override(is_overridden)
            if self._bindings.handle_gesture(
                self._machine,
                decision.gesture,
                guidance,
                sample.time_s,
                may_move,
                self._log_binding_event,
            ):
                is_stop_requested, may_move = True, False
        self._bindings.release_if_expired(self._machine)
        if self._history:
            self._history.record_results(results)
        return is_stop_requested

    def cancel_motion(self) -> None:
        """Cancel the gesture-triggered actions in progress, and stop any motion they sustain."""
        self._bindings.cancel_bindings(self._machine)

    def get_status(self) -> BehaviorStatus:
        """Return the sample counts and the latest recognition result."""
        return self._pipeline.get_status()

    def _log_binding_event(self, text: str) -> None:
        """Log `text` as an event of kind "binding"."""
        self._event_logger.log_event("binding", text)
