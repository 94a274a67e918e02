"""Load a rig and compile every kernel that running it needs, without opening its hardware.

The Pi's installer runs this module with `python -m` and the arguments RIG BACKEND.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tactum.backend_names import CPU_BACKEND
from tactum.config.rig import load_rig
from tactum.errors import UserError
from tactum.machine.machine import load_motion_kernels
from tactum.machine.playback import load_action_trajectory
from tactum.plugins import load_plugin
from tactum.recognition.library import Library
from tactum.recognition.quantize import QuantizedLibrary
from tactum.recognition.recognizer import Recognizer
from tactum.sensors.sensor_input import SensorInput


class _StubCore:
    """A stub that makes a recognizer compile the kernels for scoring on a core."""

    def load_library(self, library: QuantizedLibrary, /) -> None:
        """Discard `library`, because the stub has no core to load it into."""

    def score(self, codes: NDArray[np.int16], /) -> NDArray[np.int32]:
        """Raise `AssertionError`, because the warm-up scores no samples."""
        raise AssertionError("warming up takes no samples")


def warm_up_rig(rig_path: Path, backend: str) -> None:
    """Load the rig's library, sensor plug-in and skills, and compile the kernels for `backend`."""
    rig = load_rig(rig_path)
    library = Library.load(rig.resolve_path(rig.library)) if rig.library else None
    if rig.sensor is not None:
        if (kind := str(rig.sensor.get("kind", ""))) == "replay":
            SensorInput(rig, CPU_BACKEND, library.channels if library else None).close()
        else:
            load_plugin("sensors", kind)  # import only: the running release has the device open
    if library:
        Recognizer(library, core=None if backend == CPU_BACKEND else _StubCore())
        Recognizer(library).step_each(np.zeros((1, len(library.channels))))  # `tactum recognize`
    if backend != CPU_BACKEND:
        load_motion_kernels()
        for action in (*rig.bindings, *rig.steps):
            load_action_trajectory(action, rig, str(rig.path))


if __name__ == "__main__":
    try:
        warm_up_rig(Path(sys.argv[1]), sys.argv[2])
    except UserError as error:
        sys.exit(str(error))
