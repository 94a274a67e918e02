"""The implementation of `tactum run`: assemble a rig from its file, and run it to the end."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from tactum.backend_names import CPU_BACKEND, SIM_BACKEND
from tactum.behaviors.base import Behavior
from tactum.behaviors.bindings import BindingDispatcher
from tactum.behaviors.feedback.behavior import ExternalFeedbackBehavior, get_feedback_units
from tactum.behaviors.gesture_control import GestureBehavior
from tactum.behaviors.sequencer import StepSequencer
from tactum.behaviors.step import build_step_executors
from tactum.config.rig import load_rig
from tactum.errors import UserError
from tactum.guidance.pipeline import GuidancePipeline
from tactum.ipc.status import Status
from tactum.recognition.library import Library
from tactum.runtime.control_loop import ControlLoop
from tactum.runtime.session import Session
from tactum.runtime.streaming import build_stream_loop, open_output
from tactum.system.rate_limiter import WallClock


def run_rig(
    rig_path: Path,
    backend: str | None = None,
    log_path: Path | None = None,
    socket_path: Path | None = None,
    arm: bool | None = None,
    on_progress: Callable[[float], None] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Status:
    """Run a rig until its steps or its finite sensor end, or `should_stop` returns True.

    Args:
        backend: The back end's name, or None for the rig file's `link.backend`.
        log_path: The MCAP log to write, if any.
        socket_path: The Unix socket on which to accept commands, if any.
        arm: Whether to arm at start-up, or None to follow the rig file's `start.arm`.
        on_progress: Receives the fraction of a finite sensor's duration that has elapsed.

    Returns:
        The final status, including `failures`.
    """
    rig = load_rig(rig_path)
    if not rig.axes and rig.sensor is None:
        raise UserError(
            f"{rig.path}: the rig has no axes and no sensor.", hint="Start from 'tactum init'."
        )
    with ExitStack() as stack:
        session = Session(stack, rig, backend or rig.link.backend, socket_path)
        if session.backend == CPU_BACKEND and (rig.steps or rig.supplies_feedback):
            requirement = "steps need" if rig.steps else "servo.feedback needs"
            raise UserError(f"{rig.path}: {requirement} motors.", hint="Give --backend sim or spi.")
        library = Library.load(rig.resolve_path(rig.library)) if rig.library else None
        if library and rig.sensor is None:
            raise UserError(f"{rig.path}: the library needs a sensor.", hint="Add a [sensor].")
        library_channels = library.channels if library else None
        sensor = None if rig.sensor is None else session.open_sensor(library_channels)
        pipeline = (
            GuidancePipeline(library, sensor, str(rig.path), rig.guidance)
            if library and sensor
            else None
        )

        gpio = session.open_gpio()

        if session.backend == CPU_BACKEND:
            if not (sensor and pipeline):
                raise UserError(f"{rig.path}: the cpu back end needs a library and a [sensor].")
            clock, send_line = WallClock(), stack.enter_context(open_output(rig))
            event_logger = session.open_event_logger(clock, log_path, library)
            stream_loop = build_stream_loop(
                rig,
                event_logger,
                sensor,
                pipeline,
                send_line,
                session.command_server,
                gpio,
                session.get_timing,
            )
            return session.run_loop(
                stream_loop, clock, rig.link.control_hz, should_stop, on_progress
            )

        bindings = BindingDispatcher(rig, library) if library else None
        executors = list(build_step_executors(rig, library))
        machine = session.open_machine(library)
        external_feedback_units = get_feedback_units(rig, sensor) if sensor else {}
        event_logger = session.open_event_logger(
            machine.core.port, log_path, library, external_feedback_units
        )
        steps = StepSequencer(executors, machine, event_logger) if executors else None
        behavior: Behavior | None = None
        if sensor and external_feedback_units:
            behavior = ExternalFeedbackBehavior(machine, sensor, event_logger)
        if pipeline and bindings:
            behavior = GestureBehavior(
                machine, pipeline, bindings, event_logger, steps.gesture_history if steps else None
            )
        loop = session.create_control_loop(machine, event_logger, behavior, gpio, steps)
        if session.is_auto_arm_enabled() if arm is None else arm:
            loop.begin_startup(rig.start.recoveries)
        if steps:
            return _run_steps(session, loop, steps, should_stop, on_progress)
        return session.run_loop(
            loop, machine.core.port, machine.control_hz, should_stop, on_progress
        )


def _run_steps(
    session: Session,
    loop: ControlLoop,
    steps: StepSequencer,
    should_stop: Callable[[], bool],
    on_progress: Callable[[float], None] | None,
) -> Status:
    """Run `loop` until the steps end or `should_stop`, and return the final status.

    A finite sensor that ends before the steps do is logged as a failure.
    """

    def is_over() -> bool:
        """Return whether the steps finished, `should_stop()`, or a simulation is unrecoverable."""
        # After a failure, a real rig holds and waits for an operator. A simulation ends, so that it
        # does not hang a script.
        return (
            steps.is_finished
            or should_stop()
            or (session.backend == SIM_BACKEND and loop.is_unrecoverable)
        )

    clock, rate_hz = loop.machine.core.port, loop.machine.control_hz
    status = session.run_loop(loop, clock, rate_hz, is_over, on_progress, lambda: not loop.is_busy)
    if not (steps.is_finished or should_stop() or status["failures"]):
        loop.event_logger.log_failure(
            f"the recording ended before {steps.current_title} was done. Use a longer one."
        )
    return {**status, "failures": loop.event_logger.failures}
