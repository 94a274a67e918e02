"""Compare the planner with Ruckig for robustness and optimality, and check exactness in ticks.

    python -m benchmarks.planner [random] [line] [chain] [--cases N] [--moves N]

Exits with 1 if a plan fails a check.
"""

import argparse
import platform
import sys
from collections import Counter
from collections.abc import Callable

import numpy as np
import ruckig

from tactum import plan_move
from tactum.motion.path import Limits
from tactum_host.terminal.tables import format_table
from tests.support.motion_cases import (
    check_move,
    check_random_move_chain,
    generate_random_case,
    generate_random_limits,
    plan_with_ruckig,
)

MOVES_PER_CHAIN = 1000


def check_random_cases(case_count: int) -> bool:
    """Print statistics of random moves. Return whether all are valid and as fast as Ruckig's."""
    rng, counts, max_excess = np.random.default_rng(1), Counter[str](), 0.0
    for _ in range(case_count):
        case = generate_random_case(rng, int(rng.choice([1, 1, 1, 2, 3, 6])))
        move = plan_move(**case, straight=False)
        try:
            check_move(move, case)
        except AssertionError:
            counts["failed"] += 1
        if (peer := plan_with_ruckig(case)) is None:
            counts["unsolved"] += 1
            continue
        excess = move.duration / peer.duration - 1
        peer_error = np.abs(peer.at_time(peer.duration)[0] - case["target"])
        if excess > 1e-6 and np.any(peer_error > 1e-3 * np.abs(case["target"] - case["position"])):
            counts["off target"] += 1  # Ruckig's position tolerance is an absolute 1e-8
            continue
        max_excess = max(max_excess, excess)
        counts["longer"] += excess > 1e-6
        counts["shorter"] += excess < -1e-6
    rows = [
        ("Random cases", case_count),
        ("failed, or exceeded a limit", counts["failed"]),
        ("longer than Ruckig by 1e-6", counts["longer"]),
        ("longer, but Ruckig ends 0.1% or more off target", counts["off target"]),
        ("shorter than Ruckig by 1e-6", counts["shorter"]),
        ("not solved by Ruckig", counts["unsolved"]),
        ("worst relative excess", f"{max_excess:.1e}"),
    ]
    print(format_table(rows), end="\n\n")
    return not counts["failed"] and not counts["longer"]


def check_straight_lines(case_count: int) -> bool:
    """Compare straight moves from rest with Ruckig's, on 3 axes whose limits differ up to 4 times.

    Returns whether each move is as fast as Ruckig's whenever Ruckig also stays on the line.
    """
    rng, ratios, curved_count, passed = np.random.default_rng(2), [], 0, True
    for _ in range(case_count):
        case = dict(zip(("vmax", "amax", "jmax"), rng.uniform(1, 4, (3, 3)), strict=True))
        case |= dict.fromkeys(("position", "velocity", "acceleration"), np.zeros(3))
        case["target"] = rng.uniform(-10, 10, 3)
        peer = plan_with_ruckig(case, synchronization=ruckig.Synchronization.Phase)
        ratios.append(plan_move(**case).duration / peer.duration)
        progress_fractions = (
            np.array([peer.at_time(fraction * peer.duration)[0] for fraction in (0.1, 0.3)])
            / case["target"]
        )
        is_curved = bool(np.ptp(progress_fractions, axis=1).max() > 1e-9)
        curved_count += is_curved
        passed &= is_curved or ratios[-1] <= 1 + 1e-6
    rows = [
        ("Straight moves from rest", case_count),
        ("where Ruckig's phase mode leaves the line", curved_count),
        ("longer than Ruckig by 1e-6", sum(ratio > 1 + 1e-6 for ratio in ratios)),
        ("of those, with Ruckig on the line", "none" if passed else "some"),
        ("mean and worst ratio of durations", f"{np.mean(ratios):.3f}, {max(ratios):.3f}"),
    ]
    print(format_table(rows), end="\n\n")
    return passed


def check_chained_moves(move_count: int) -> bool:
    """Check one chain of `move_count` moves, then as many in short chains with random limits."""
    rng = np.random.default_rng(3)
    limits = Limits([5.0, 2.0], [2e-3, 1e-3], [4e-6, 1e-6], -200_000, 200_000)
    max_segment_count = check_random_move_chain(rng, limits, move_count)
    for _ in range(move_count // MOVES_PER_CHAIN):
        check_random_move_chain(rng, generate_random_limits(rng, 2), MOVES_PER_CHAIN)
    rows = [
        ("Chained moves, exact and within limits", move_count),
        ("more, with random limits", move_count // MOVES_PER_CHAIN * MOVES_PER_CHAIN),
        ("most segments in a whole path of the first chain", max_segment_count),
    ]
    print(format_table(rows), end="\n\n")
    return True  # a chain raises AssertionError at its first mismatch


def main() -> int:
    parts: dict[str, Callable[[], bool]] = {
        "random": lambda: check_random_cases(arguments.cases),
        "line": lambda: check_straight_lines(max(arguments.cases // 100, 1)),
        "chain": lambda: check_chained_moves(arguments.moves),
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--moves", type=int, default=100_000)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"parts must be in {list(parts)}, got {sorted(unknown)}")
    print(
        f"{platform.machine()}, Python {platform.python_version()}, Ruckig {ruckig.__version__}\n"
    )
    passed = [parts[name]() for name in arguments.parts or parts]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
