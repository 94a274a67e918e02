"""Access to the true positions and velocities of the simulated motors that move a scene."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tactum.config.rig import RigConfig
from tactum.errors import UserError
from tactum.units import conversion_factor
from tactum_sim.motors import Motors


class HasMotors(Protocol):
    """A simulated board or core that exposes its motor records."""

    motors: Motors


class MotorCoupling:
    """Reads the state of selected simulated motors, in the units that a scene uses."""

    def __init__(self, rig: RigConfig, units: Mapping[str, str]) -> None:
        """Select the axes of `rig` that `units` names; it maps each to the scene's unit.

        Raises:
            UserError: An axis is missing, or its unit cannot be converted.
        """
        if missing := [name for name in units if name not in rig.axes]:
            raise UserError(
                f"sensor: this scene needs the axes {', '.join(units)}; {missing[0]} is missing.",
                hint=f"Add [axes.{missing[0]}].",
            )
        self.ports = [rig.ports[list(rig.axes).index(name)] for name in units]
        self.units_per_count = np.array(
            [
                conversion_factor(rig.axes[name].unit, unit, f"axes.{name}")
                / rig.axes[name].counts_per_unit
                for name, unit in units.items()
            ]
        )
        self._motors: Motors | None = None

    def attach_board(self, board: HasMotors) -> None:
        """Read the motors of `board` from now on."""
        self._motors = board.motors

    def read_positions(self) -> NDArray[np.float64]:
        """Return each selected axis's true position, or zeros if no board is attached."""
        return self._read_field("position")

    def read_velocities(self) -> NDArray[np.float64]:
        """Return each selected axis's true velocity, or zeros if no board is attached."""
        return self._read_field("velocity")

    def _read_field(self, field: str) -> NDArray[np.float64]:
        """Return the motors' `field` in the scene's units, or zeros if no board is attached."""
        if self._motors is None:
            return np.zeros(len(self.ports))
        return np.asarray(self._motors[field][self.ports] * self.units_per_count)
