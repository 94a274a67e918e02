"""Learn a letter from synthetic demonstrations, play it on simulated servos, and plot the result.

python -m benchmarks.skills_letter docs/skills.png
"""

import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tactum.machine.playback import build_playback_plan, execute_plan
from tactum.skills.axis_trajectory import ChannelAxisMap, extract_axis_limits
from tactum_host import learn
from tests.support.rig_bench import (
    Bench,
    PathChecker,
    make_compiled_board,
    make_rig,
    make_servo_axis,
)
from tests.support.skill_cases import compute_curve_distances, letter_spline, make_demonstration


def main(figure_path: Path) -> None:
    demonstrations = [make_demonstration(letter_spline, seed) for seed in range(8)]
    skill = learn(demonstrations).skill
    axis = make_servo_axis(travel=(-5, 60), max_speed=60, max_acceleration=1000, max_jerk=50_000)
    rig = make_rig(axis, axis)
    trajectory = ChannelAxisMap(
        skill, dict.fromkeys(rig.axes, extract_axis_limits(asdict(axis))), {}
    ).build_trajectory()
    bench: Bench = Bench(rig, make_compiled_board(rig)).arm_axes().home_axes()
    PathChecker(bench)
    rows = []
    for _ in execute_plan(bench.machine, lambda: build_playback_plan(bench.machine, trajectory)):
        bench.tick()
        rows.append([bench.get_true_position_mm(0), bench.get_true_position_mm(1)])
    positions_mm = np.array(rows)
    times_s = np.arange(len(positions_mm)) / bench.machine.control_hz
    speeds = np.gradient(positions_mm, times_s, axis=0)
    playback_s = len(trajectory.points) * trajectory.step_s
    is_letter = times_s > times_s[-1] - playback_s
    errors_mm = compute_curve_distances(skill.trace().samples, positions_mm[is_letter])
    print(f"shown in {skill.duration_s:.2f} s, played in {playback_s:.2f} s")
    print(f"simulated motors from the skill: {errors_mm.max():.3f} mm at most")

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    path_plot, speed_plot = figure.subplots(1, 2, width_ratios=(1, 1.3))
    for index, demonstration in enumerate(demonstrations):
        path_plot.plot(
            *demonstration.samples.T, color="0.75", lw=0.8, label="_" * index + "demonstrations"
        )
    path_plot.plot(*positions_mm[~is_letter].T, "C0:", label="lead-in")
    path_plot.plot(*positions_mm[is_letter].T, "C0", lw=2, label="simulated motors")
    path_plot.set(aspect="equal", xlabel="x (mm)", ylabel="y (mm)", ylim=(-6, 48))
    path_plot.legend(loc="lower right", fontsize=8, frameon=False)
    speed_plot.plot(times_s, speeds[:, 0], "C1", times_s, speeds[:, 1], "C2")
    speed_plot.hlines([-axis.max_speed, axis.max_speed], 0, times_s[-1], "0.4", "dashed", lw=0.8)
    speed_plot.legend(
        ["x", "y", "max_speed"],
        loc="lower left",
        fontsize=8,
        frameon=False,
        bbox_to_anchor=(0, 0.05),
    )
    speed_plot.set(xlabel="time (s)", ylabel="simulated speed (mm/s)")
    figure.savefig(figure_path, dpi=100)


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
