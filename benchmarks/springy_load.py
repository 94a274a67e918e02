"""Compare S-curve and trapezoidal moves of a compliant load on the simulated gateware.

    python -m benchmarks.springy_load

The trapezoid uses the same planner, with a jerk so high that acceleration steps within one servo
tick. It runs twice: with the S-curve's limits, and slowed to the S-curve's duration.
"""

import numpy as np

from tests.support.rig_bench import (
    COUNTS_PER_MM,
    Bench,
    make_compiled_board,
    make_rig,
    make_servo_axis,
)

SPEED, ACCELERATION, JERK = 100, 1000, 10_000  # in mm and s; acceleration ramps up in 0.1 s
RESONANCES_HZ = (7, 12, 17, 26)
DISTANCES_MM = (23, 31, 40, 52, 67)
OBSERVATION_S = 0.3
TICK_S = 0.001


def measure_move(spring_hz, distance_mm, acceleration, jerk):
    """Return a move's duration in s, and the load's end error and residual vibration in microns."""
    motor = {"spring_hz": spring_hz, "friction": 0.01}
    gains = {"kp": 1.0, "ki": 20, "kd": 0.004, "ka": 0.012 / 400, "stall_s": 1}
    rig = make_rig(make_servo_axis(gains, motor, max_acceleration=acceleration, max_jerk=jerk))
    bench: Bench = Bench(rig, make_compiled_board(rig)).arm_axes().home_axes()
    bench.move_to(x=distance_mm)
    path, errors_um = bench.machine.path, []
    for _ in range(round(OBSERVATION_S * bench.machine.control_hz)):
        load_mm = bench.get_true_position_mm() + bench.motors["deflection"][0] / COUNTS_PER_MM
        errors_um.append(1000 * (load_mm - distance_mm))
        bench.tick()
    assert not bench.fault_names
    return (path.end_tick - path.start_tick) * TICK_S, abs(errors_um[0]), np.ptp(errors_um) / 2


def main():
    print("| Spring | Profile | Time | End error | Residual vibration |\n|---|---|---|---|---|")
    for spring_hz in RESONANCES_HZ:
        results = {"S-curve": [], "Trapezoid": [], "Trapezoid, same time": []}
        for distance_mm in DISTANCES_MM:
            results["S-curve"].append(measure_move(spring_hz, distance_mm, ACCELERATION, JERK))
            matched_acceleration = SPEED / (results["S-curve"][-1][0] - distance_mm / SPEED)
            for name, acceleration in (
                ("Trapezoid", ACCELERATION),
                ("Trapezoid, same time", matched_acceleration),
            ):
                results[name].append(
                    measure_move(spring_hz, distance_mm, acceleration, acceleration / TICK_S)
                )
        for name, rows in results.items():
            time_s, error_um, vibration_um = np.mean(rows, axis=0)
            cells = f"{time_s:.2f} s | {error_um:.0f} µm | {vibration_um:.0f} µm"
            print(f"| {spring_hz} Hz | {name} | {cells} |")


if __name__ == "__main__":
    main()
