"""The types of the status that a running rig reports as JSON.

Clients import this module, so it must not import NumPy or numba.
"""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

from tactum.system.rate_limiter import LoopStatus

StepsState = Literal["waiting", "running", "paused", "done", "timed_out"]


class FaultStatus(TypedDict):
    """A latched fault. `axes` is empty unless the fault belongs to particular axes."""

    name: str
    axes: Sequence[str]
    meaning: str


class AxisStatus(TypedDict):
    """The limits and telemetry of one axis, in `unit` and seconds."""

    unit: str
    max_speed: float
    max_acceleration: float
    max_jerk: float
    position: float
    setpoint: float
    effort: float  # from -1 to 1
    mode: str
    homed: bool
    on_switch: bool
    illegal_transitions: int


class MachineStatus(TypedDict):
    """The fields that describe the core and the axes."""

    state: str
    faults: list[FaultStatus]
    late_frames: NotRequired[int]  # absent on the cpu back end
    axes: dict[str, AxisStatus]


class BalanceStatus(TypedDict):
    """A balancing robot's distance ahead of its start, and its learned tilt correction."""

    offset_m: float
    trim_deg: float


class BehaviorStatus(TypedDict, total=False):
    """The fields that the active behavior adds."""

    # Recognition
    samples: int
    skipped: int
    gesture: str | None
    confidence: float
    sample: dict[str, float]  # by channel
    units: dict[str, str | None]  # by channel
    scores: dict[str, float]  # by gesture, in nats
    guidance: dict[str, float]  # by output
    # External feedback
    feedback: dict[str, float]
    gyro_bias_deg_s: float
    balance: BalanceStatus
    # Recording
    label: str


class StepsStatus(TypedDict):
    """Progress through the steps. `name` and `action` describe the first step that is not done."""

    state: StepsState
    done: int
    total: int
    name: str | None
    action: str | None
    reason: str | None  # why the steps paused or timed out


class TimingStatus(TypedDict, total=False):
    """The fields that the session adds."""

    backend: str
    loop: LoopStatus


class ExtraStatus(BehaviorStatus, TimingStatus):
    """The fields that a loop takes from its behavior and its session."""


class Status(MachineStatus, ExtraStatus):
    """The complete status, which answers every request and summarizes a run."""

    time_s: float
    sensor_problem: str | None
    obeys_gestures: bool
    steps: NotRequired[StepsStatus]
    failures: NotRequired[list[str]]  # only at the end of a run
    rows: NotRequired[int]  # only at the end of a recording
