"""Rendering of a peg-in-hole trial as an animated SVG, with side and top views."""

import numpy as np
from numpy.typing import NDArray

from tactum.recording import Recording
from tactum_sim.scenes.peg_in_hole import HOLE_DEPTH_MM, PEG_RADIUS_MM, PLATE_RADIUS_MM
from tactum_sim.scenes.peg_trial import (
    SIDE_FORCE_CHANNEL,
    TILT_CHANNELS,
    TIP_CHANNELS,
    select_channels,
)

FRAME_HZ = 20
PAUSE_S = 1.5  # before the animation repeats

# SVG units are the scene's millimeters, with y pointing down the page.
_DRAWN_PEG_MM = 42
_TOP_VIEW_CENTER = "112 -2"
_GAUGE_N, _GAUGE_MM = 25, 150
_PLATE_COLOR, _PEG_COLOR, _FORCE_COLOR, _TEXT_COLOR = "#d5dbe2", "#0072b2", "#d55e00", "#5b6773"


def render_animation(trial: Recording, duration_s: float) -> bytes:
    """Return a looping SVG of the peg's pose and side force in `trial`, encoded as UTF-8.

    A trial shorter than `duration_s` holds its last frame, so that two animations stay
    synchronized.
    """
    loop_s = duration_s + PAUSE_S
    times_s = np.linspace(0, loop_s, round(loop_s * FRAME_HZ) + 1)
    columns = select_channels(trial, *TIP_CHANNELS, TILT_CHANNELS[1], SIDE_FORCE_CHANNEL).T
    columns = np.vstack([columns, np.maximum.accumulate(columns[-1])])
    x, y, z, tilt_rad, force_n, peak_n = (
        np.interp(times_s, trial.times_s, column) for column in columns
    )

    def format_transform(kind: str, *tracks: NDArray[np.float64]) -> str:
        """Return a looping `<animateTransform>` of type `kind`, with one track per argument.

        Each of `tracks` holds one argument of the transform, with one value per frame.
        """
        values = ";".join(
            " ".join(f"{value:.1f}" for value in row) for row in zip(*tracks, strict=True)
        )
        return (
            f'<animateTransform attributeName="transform" type="{kind}" values="{values}" '
            f'dur="{loop_s:g}s" repeatCount="indefinite"/>'
        )

    def format_gauge(forces_n: NDArray[np.float64], opacity: float) -> str:
        """Return an SVG bar whose length follows `forces_n` per frame, clamped at `_GAUGE_N`."""
        lengths = np.minimum(forces_n / _GAUGE_N, 1) * _GAUGE_MM
        animation = format_transform("scale", lengths, np.ones_like(lengths))
        style = f'fill="{_FORCE_COLOR}" opacity="{opacity}"'
        return f'<rect width="1" height="6" {style}>{animation}</rect>'

    radius, plate, depth = PEG_RADIUS_MM, PLATE_RADIUS_MM, HOLE_DEPTH_MM
    ticks = "".join(
        f'<text x="{tick_n / _GAUGE_N * _GAUGE_MM:g}" y="14">{tick_n} N</text>'
        for tick_n in range(0, _GAUGE_N + 1, 5)
    )
    return f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="-54 -74 234 150"
 font-family="system-ui, sans-serif" font-size="6.5" fill="{_TEXT_COLOR}" text-anchor="middle">
<rect x="{-plate}" width="{2 * plate}" height="{depth + 5}" fill="{_PLATE_COLOR}"/>
<rect x="{-radius}" y="-1" width="{2 * radius}" height="{depth + 1}" fill="#fff"/>
<g>{format_transform("translate", x, -z)}
<rect x="{-radius}" y="{-_DRAWN_PEG_MM}" width="{2 * radius}" height="{_DRAWN_PEG_MM}"
 fill="{_PEG_COLOR}" opacity=".85">{format_transform("rotate", np.degrees(tilt_rad))}</rect></g>
<text y="49">From the side</text>
<g transform="translate({_TOP_VIEW_CENTER})">
<circle r="{plate}" fill="{_PLATE_COLOR}"/><circle r="{radius}" fill="#fff"/>
<circle r="{radius}" fill="{_PEG_COLOR}" opacity=".7">\
{format_transform("translate", x, -y)}</circle>
<text y="51">The tip, from above</text></g>
<g transform="translate(0 58)"><text x="-4" y="5.5" text-anchor="end">Side force</text>
<rect width="{_GAUGE_MM}" height="6" fill="#edf0f3"/>
{format_gauge(peak_n, 0.3)}{format_gauge(force_n, 1)}{ticks}</g>
</svg>""".encode()
