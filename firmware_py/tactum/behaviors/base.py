"""The interface between the control loop and the code that acts on sensor samples."""

from collections.abc import Sequence
from typing import Protocol

from tactum.ipc.status import BehaviorStatus
from tactum.sensors import Sample


class Behavior(Protocol):
    """The logic that turns a rig's sensor samples into actions."""

    def attach_core(self) -> None:
        """Set up the behavior's state, such as its gesture library, on a newly configured core.

        The core is disarmed during the call.
        """

    def handle_samples(self, samples: Sequence[Sample], origin_s: float, may_move: bool) -> bool:
        """Act on one tick's samples, which may be none, and return True to stop all motion.

        Args:
            origin_s: The event logger's time at which sample time is 0.
            may_move: Whether the behavior may command the axes in this tick.
        """

    def cancel_motion(self) -> None:
        """Release the axes, because a task takes them or the enable switch was released."""

    def get_status(self) -> BehaviorStatus:
        """Return the fields that this behavior adds to the rig's status, such as the gesture."""
