"""A contour plot of the coat's thickness, projected on the xy plane."""

from collections.abc import Mapping
from io import BytesIO

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from tactum_host.spray.coat import Coat


def render_thickness_map(coats: Mapping[str, Coat], target_um: float, file_format: str) -> bytes:
    """Return an image file with a map for each of `coats`, which are keyed by title.

    The maps have one color scale, centered on `target_um`. `file_format` is png, svg or pdf.
    """
    figure = Figure(figsize=(1.2 + 4.6 * len(coats), 3.9), layout="constrained")
    panels = figure.subplots(1, len(coats), sharey=True, squeeze=False)[0]
    max_error_um = max(np.abs(coat.thickness_um - target_um).max() for coat in coats.values())
    levels = target_um + max(max_error_um, 0.01 * target_um) * np.linspace(-1, 1, 42)
    for panel, (title, coat) in zip(panels, coats.items(), strict=True):
        x, y, _ = coat.grid.points.T.reshape(3, *coat.grid.shape)
        contours = panel.contourf(x, y, coat.thickness_um.reshape(x.shape), levels, cmap="RdBu")
        panel.plot(*coat.spots.T[:2], color="0.2", linewidth=0.6, linestyle="--")
        panel.set_title(f"{title}: varies by {coat.variation_percent:.2g}%")
        panel.set(xlabel="x (mm)", aspect="equal")
    panels[0].set_ylabel("y (mm)")
    colorbar = figure.colorbar(contours, ax=panels, label="modelled thickness (µm)")
    colorbar.locator, colorbar.formatter = MaxNLocator(6), ScalarFormatter(useOffset=False)
    figure.savefig(buffer := BytesIO(), format=file_format, dpi=100, bbox_inches="tight")
    return buffer.getvalue()
