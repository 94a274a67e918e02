"""Write a recording as plain CSV."""

from collections.abc import Iterator
from operator import add
from pathlib import Path

import numpy as np
import orjson
from numpy.typing import NDArray

from tactum.recording.recording import Recording
from tactum.recording.text import escape_formula, format_cell, format_csv
from tactum.recording.times import compute_median_step, is_unambiguously_seconds
from tactum.system.files import write_atomically

_CHUNK_ROWS = 8192


def _format_rows(table: NDArray[np.float64]) -> list[str]:
    """Return one comma-separated line per row of a C-contiguous 2-D `table`.

    orjson formats floats as exactly as `repr` does, and ten times faster.
    """
    text = orjson.dumps(table, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    if "n" in text:  # orjson writes null for every non-finite value
        text = text.replace("null", "{}").format(*table[~np.isfinite(table)])
    return text[2:-2].split("],[")


def format_recording(recording: Recording) -> Iterator[str]:
    """Yield the CSV text of `recording`: the header, then chunks of up to 8,192 rows.

    The columns are `t`, the channels with their units, and `label` if there are labels.
    """
    needs_no_unit = (
        is_unambiguously_seconds(recording.times_s) or compute_median_step(recording.times_s) == 1
    )
    header = ["t" if needs_no_unit else "t [s]"] + [
        escape_formula(name if unit is None else f"{name} [{unit}]")
        for name, unit in zip(recording.channels, recording.units, strict=True)
    ]
    yield format_csv([header + ["label"] * (recording.labels is not None)])
    for start in range(0, len(recording.times_s), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        table = np.column_stack([recording.times_s[rows], recording.samples[rows]])
        lines = _format_rows(np.ascontiguousarray(table, np.float64))
        if recording.labels is not None:
            labels = np.asarray(recording.labels[rows]).tolist()
            cells = {label: f",{format_cell(str(label))}" for label in set(labels)}
            lines = list(map(add, lines, map(cells.__getitem__, labels)))
        yield "\n".join(lines) + "\n"


def write_recording(path: str | Path, recording: Recording) -> None:
    """Atomically write `recording` to `path` as plain CSV, whose numbers read back exactly."""
    write_atomically(Path(path), "".join(format_recording(recording)))
