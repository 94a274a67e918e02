"""A plot of a planned move: position, velocity, acceleration and jerk against time."""

from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tactum.errors import UserError
from tactum.motion.planner import Move
from tactum.motion.profile import advance_state
from tactum.system.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")
_QUANTITIES = ("position", "velocity", "acceleration", "jerk")
_POINTS_PER_PHASE = 40


def save_move_plot(path: Path, move: Move, trapezoid: Move | None = None) -> None:
    """Plot the position, velocity, acceleration and jerk of `move` against time, to `path`.

    The suffix of `path` selects the format. `trapezoid`, a move without a jerk limit, is dashed.
    """
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in FORMATS:
        suffixes = ", ".join(f".{name}" for name in FORMATS)
        raise UserError(
            f"{path}: {path.suffix!r} is not a supported plot format.",
            hint=f"End its name in {suffixes}.",
        )
    buffer = BytesIO()
    draw_move(move, trapezoid).savefig(buffer, format=file_format, dpi=120)
    write_atomically(path, buffer.getvalue())


def draw_move(move: Move, trapezoid: Move | None = None) -> "Figure":
    """Return a figure of each axis's position, velocity, acceleration and jerk against time.

    Each quantity has its own panel. `trapezoid`, a move without a jerk limit, is dashed.
    """
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise UserError(
            "--plot needs matplotlib, which is not installed.",
            hint="Plot on a computer with the full package, or use --json.",
        ) from error

    figure = Figure(figsize=(8, 8), layout="constrained")
    panels = figure.subplots(len(_QUANTITIES), sharex=True)
    title = f"Jerk-limited: {move.duration:.4g} s"
    for axis in range(move.axes):
        times, *curves = _sample_axis(move, axis)
        for panel, curve in zip(panels, curves, strict=True):
            panel.plot(times, curve, color=f"C{axis}", label=f"axis {axis}")
    if trapezoid is not None:
        title += f"     Trapezoid (dashed): {trapezoid.duration:.4g} s"
        for axis in range(trapezoid.axes):
            times, *curves, _ = _sample_axis(trapezoid, axis)  # A trapezoid's jerk is unbounded.
            for panel, curve in zip(panels, curves, strict=False):
                panel.plot(times, curve, color=f"C{axis}", linestyle="--", linewidth=1)
    for panel, quantity in zip(panels, _QUANTITIES, strict=True):
        panel.set_ylabel(quantity)
        panel.grid(alpha=0.3)
    panels[0].set_title(title)
    panels[-1].set_xlabel("time (s)")
    figure.align_ylabels()
    if move.axes > 1:
        figure.legend(handles=panels[0].lines[: move.axes], loc="outside right upper")
    return figure


def _sample_axis(move: Move, axis: int) -> NDArray[np.float64]:
    """Return (5, samples): the time, position, velocity, acceleration and jerk of `axis`.

    Each phase is sampled separately, so that discontinuities stay sharp.
    """
    points = [(0.0, *(values[axis] for values in move.at(-1.0)), 0.0)]
    for position, velocity, acceleration, jerk, start, length in move.phases(axis):
        for t in np.linspace(0, length, _POINTS_PER_PHASE):
            points.append(
                (start + t, *advance_state(position, velocity, acceleration, jerk, t), jerk)
            )
    for end_time in (points[-1][0], move.duration):
        positions, velocities, _ = move.at(end_time)
        points.append((end_time, positions[axis], velocities[axis], 0.0, 0.0))
    return np.array(points).T
