"""Simulate the balancing example for its full minute, and random robots with the manual's gains."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from tests.support.balancing_cases import make_random_robot, run_balancer

RANDOM_ROBOT_DURATION_S = 14


def report_example(directory: Path) -> None:
    """Print the example's settling time and displacement after its release and after each push."""
    status, t_s, lean_deg, position_m, wheel_offset_m = run_balancer(directory)
    is_settled = t_s % 20 > 8
    print("failures", status["failures"])
    for name, start_s in (("release", 1), ("push", 20), ("push", 40)):
        is_in_window = (t_s > start_s) & (t_s < start_s + 19)
        settling_s = t_s[is_in_window & (abs(lean_deg) > 2)].max() - start_s
        displacement_m = abs(position_m[is_in_window]).max()
        print(f"{name}: within 2 deg after {settling_s:.2f} s, {displacement_m:.3f} m")
    print(
        f"calm: {abs(position_m[is_settled]).max():.3f} m, "
        f"{abs(lean_deg[is_settled]).max():.2f} deg"
    )
    print(f"wheels apart: {abs(wheel_offset_m).max():.4f} m")


def report_random_robots(directory: Path, robot_count: int, seed: int) -> None:
    """Print how many random robots stay upright, and their median and worst displacement."""
    rng, max_displacements_m = np.random.default_rng(seed), []
    for _ in range(robot_count):
        robot = make_random_robot(rng)
        robot["scene"]["duration_s"] = RANDOM_ROBOT_DURATION_S
        status, _, _, position_m, _ = run_balancer(directory, **robot)
        if status["failures"]:
            print("fell:", status["failures"][0].split(":")[0], robot, flush=True)
        else:
            max_displacements_m.append(abs(position_m).max())
    median_m, worst_m = np.median(max_displacements_m), max(max_displacements_m)
    print(
        f"{len(max_displacements_m)} of {robot_count} stood; "
        f"furthest {median_m:.2f} m, at worst {worst_m:.2f} m"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robots", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        report_random_robots(Path(temporary_directory), arguments.robots, arguments.seed)
        report_example(Path(temporary_directory))
