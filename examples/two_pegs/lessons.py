"""Generate the synthetic demonstrations for training this example's library and skill."""

from pathlib import Path

import numpy as np

RATE_HZ = 100
rng = np.random.default_rng(0)


def write_csv(path: str, header: str, columns: list[np.ndarray]) -> None:
    """Write a time column at `RATE_HZ` and `columns`, which `header` names, to a CSV file."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows = np.column_stack([np.arange(len(columns[0])) / RATE_HZ, *columns])
    np.savetxt(path, rows, "%.4f", ",", header=f"t,{header}", comments="")


def write_gesture(
    name: str, trial_number: int, fx_n: float, fy_n: float, fz_n: tuple[float, float]
) -> None:
    """Write a 2 s demonstration of the gesture `name`.

    fx is uniform within ±`fx_n`, fy is within 30% of `fy_n`, and fz is uniform in the range `fz_n`.
    For "sliding" the velocity follows fx and points down; for other gestures it is zero.
    """
    sample_count = 2 * RATE_HZ
    fx = rng.uniform(-fx_n, fx_n, sample_count)
    forces = [fx, fy_n * rng.uniform(0.7, 1.3, sample_count), rng.uniform(*fz_n, sample_count)]
    rates = (
        [3 * fx, np.full(sample_count, -10.0)]
        if name == "sliding"
        else [np.zeros(sample_count)] * 2
    )
    write_csv(
        f"lessons/gestures/{name}/{trial_number}.csv",
        "fx [N],fy [N],fz [N],vx [mm/s],vz [mm/s]",
        [column + rng.normal(0, 0.1, sample_count) for column in (*forces, *rates)],
    )


for trial_number in range(1, 4):
    write_gesture("free", trial_number, 0, 0, (0, 0))
    write_gesture("sliding", trial_number, 4, 0, (3, 5))
    write_gesture("home", trial_number, 1, 0, (9, 17))
    write_gesture("tap", trial_number, 0.5, 6, (-0.5, 0.5))

    # A loop: down beside the lever, up across the lever, and back to the start.
    phase_rad = np.pi * (1 - np.cos(np.linspace(0, np.pi, rng.integers(140, 160))))
    offsets_mm = [-5 * np.sin(phase_rad), -5 * (1 - np.cos(phase_rad))]
    path = [
        offset_mm * rng.uniform(0.97, 1.03) + rng.normal(0, 0.01, len(phase_rad))
        for offset_mm in offsets_mm
    ]
    write_csv(f"lessons/flick/{trial_number}.csv", "x [mm],z [mm]", path)
