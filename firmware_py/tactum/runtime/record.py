"""The implementation of `tactum record`: assemble a rig, and record it to a CSV file."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from tactum.backend_names import CPU_BACKEND, SIM_BACKEND
from tactum.behaviors.record.admittance import AdmittanceController
from tactum.behaviors.record.behavior import RecordBehavior
from tactum.behaviors.record.labels import LabelSelector
from tactum.behaviors.record.recorder import open_recorder
from tactum.config.rig import load_rig
from tactum.errors import RigError, UserError
from tactum.ipc.status import Status
from tactum.recording.channels import normalize_name
from tactum.runtime.sensor_loop import SensorLoop
from tactum.runtime.session import Session
from tactum.system.rate_limiter import Clock, WallClock


def record_rig(
    rig_path: Path,
    output_path: Path,
    backend: str | None = None,
    labels: Sequence[str] = (),
    lead: bool = False,
    arm: bool = False,
    duration_s: float | None = None,
    socket_path: Path | None = None,
    read_keys: Callable[[], str] = lambda: "",
    should_stop: Callable[[], bool] = lambda: False,
) -> Status:
    """Record the rig's sensor and axes to a new CSV file at `output_path`.

    Recording ends after `duration_s`, at the end of a finite sensor, on the quit key, or when
    `should_stop` returns True.

    Args:
        labels: The labels that the number keys and the teach button select.
        lead: Whether the axes yield to the measured force.
        read_keys: Returns the keys pressed since its last call.

    Returns:
        The final status, with the number of `rows` written.

    Raises:
        RigError: If writing fails, or no sample is recorded.
    """
    rig, label_selector = load_rig(rig_path), LabelSelector(labels)
    if rig.sensor is None:
        raise UserError(f"{rig.path}: there is nothing to record.", hint="Add a [sensor].")
    with ExitStack() as stack:
        session = Session(stack, rig, backend or rig.link.backend, socket_path)
        axes = {} if session.backend == CPU_BACKEND else rig.axes
        if lead and not (rig.lead and axes):
            raise UserError(
                f"{rig.path}: leading needs motors and a [lead] table.", hint="Add them."
            )
        sensor, gpio = session.open_sensor(None), session.open_gpio()
        reserved_names = {"t", "label", *map(normalize_name, sensor.channels)}
        if duplicate_names := {*map(normalize_name, axes)} & reserved_names:
            raise UserError(
                f"{rig.path}: axes.{min(duplicate_names)} has the name of another column.",
                hint="Rename the axis.",
            )
        columns = [*zip(sensor.channels, sensor.units, strict=True)]
        columns += [(name, axis.unit) for name, axis in axes.items()]
        # A finite sensor (a script or a replay) supplies its own labels.
        has_labels = bool(labels) or sensor.duration_s is not None
        recorder = stack.enter_context(open_recorder(output_path, columns, has_labels))

        machine = None if session.backend == CPU_BACKEND else session.open_machine(None)
        clock: Clock = machine.core.port if machine else WallClock()
        event_logger = session.open_event_logger(clock, None, None)
        behavior = RecordBehavior(
            event_logger, sensor, recorder, label_selector, read_keys, gpio, machine
        )
        if machine and lead and rig.lead:
            behavior.admittance_controller = AdmittanceController(machine, rig.lead, sensor)
            event_logger.log_event("state", "keep your hand off the sensor until it is zeroed")
        control_loop = (
            session.create_control_loop(machine, event_logger, behavior, gpio) if machine else None
        )
        # An operator is present, so a real rig arms only on request, whatever the rig file says.
        if control_loop and (
            arm or (session.backend == SIM_BACKEND and session.is_auto_arm_enabled())
        ):
            control_loop.begin_startup()
        loop = control_loop or SensorLoop(
            event_logger,
            sensor,
            session.command_server,
            state="recording",
            on_samples=lambda samples, origin_s, _: behavior.handle_samples(
                samples, origin_s, may_move=False
            ),
            may_move=False,
            get_extra_status=session.get_timing,
        )

        def is_over() -> bool:
            """Return True on `duration_s`, the quit key, a write failure or `should_stop`."""
            is_duration_reached = duration_s is not None and loop.sensor_time_s >= duration_s
            return (
                is_duration_reached
                or label_selector.is_quit_requested
                or bool(behavior.failure)
                or should_stop()
            )

        rate_hz = machine.control_hz if machine else rig.link.control_hz
        status = session.run_loop(loop, clock, rate_hz, is_over)
    if behavior.failure:
        raise behavior.failure
    if not recorder.row_count:
        raise RigError(f"nothing was recorded from the sensor: {status['sensor_problem']}")
    return {**status, "rows": recorder.row_count}
