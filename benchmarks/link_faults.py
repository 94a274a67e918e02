"""Inject 100,000 corrupted, truncated, repeated and dropped frames into a moving simulated core.

    python -m benchmarks.link_faults [COUNT]

On every control tick, the core's setpoints must equal those of the committed path bit for bit,
unless the core has stopped with a named fault. Otherwise the script exits with an error.
"""

import sys

from tests.support.faulty_link import run_with_link_faults

if __name__ == "__main__":
    counts = run_with_link_faults(int(sys.argv[1]) if sys.argv[1:] else 100_000, seed=2)
    for event, count in sorted(counts.items()):
        print(f"{event:<22}{count:>8,}")
