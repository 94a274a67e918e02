"""Validate a rig before bundling, so that errors appear on the host instead of on the Pi."""

from importlib.metadata import entry_points

from tactum.backend_names import CPU_BACKEND, SPI_BACKEND
from tactum.behaviors.bindings import BindingDispatcher
from tactum.behaviors.step import build_step_executors
from tactum.config.rig import RigConfig
from tactum.errors import UserError, suggest_name
from tactum.link.bandwidth import check_bandwidth
from tactum.machine.core_settings import compute_core_settings
from tactum.recognition.library import Library
from tactum.wire.boards import get_core_spec
from tactum_deploy.runtime import is_runtime_plugin


def check_rig(rig: RigConfig, backend: str, has_plugins: bool) -> None:
    """Raise `UserError` if the Pi would reject `rig` on `backend`.

    This loads the library, and for the spi back end checks the core settings, SPI bandwidth, steps
    and bindings. The sensor kind must be part of the runtime, unless `has_plugins`.
    """
    if backend == CPU_BACKEND and not rig.library:
        raise UserError(
            f"{rig.path}: the cpu back end has no FPGA, so the rig needs a library.",
            hint="Add the library key.",
        )
    library = Library.load(rig.resolve_path(rig.library)) if rig.library else None
    # A board's tick is shorter than the simulator's, so its limits can be stricter.
    if backend == SPI_BACKEND:
        spec = get_core_spec(rig.board)
        compute_core_settings(rig, spec)
        check_bandwidth(rig, spec, library, rig.link.control_hz)
        list(build_step_executors(rig, library))
        if library:
            BindingDispatcher(rig, library)
    kinds = [
        entry.name for entry in entry_points(group="tactum.sensors") if is_runtime_plugin(entry)
    ]
    if rig.sensor is not None and not has_plugins and rig.sensor.get("kind") not in kinds:
        kind = str(rig.sensor.get("kind", ""))
        raise UserError(
            f"{rig.path}: sensor.kind is {kind!r}, which the Pi will not have.",
            hint=f"{suggest_name(kind, kinds)} For a sensor plug-in, give its package to --with.",
        )
