"""Measure resident memory during a long run on the cpu back end.

    python -m benchmarks.loop [--ticks N]

Every tick has a new sample, for 8 gestures of 8 Gaussians on 6 channels.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed.control_loops import build_streaming_tick
from benchmarks.speed.inputs import draw_samples, generate_library
from tactum.recognition.library import Library
from tactum.system.realtime import collect_garbage_if_due, enter_real_time_mode


def build_library_and_samples() -> tuple[Library, np.ndarray]:
    """Return a seeded random library, and 50 samples drawn from each of its gestures."""
    rng = np.random.default_rng(5)
    library = generate_library(rng)
    return library, np.vstack([draw_samples(rng, marginal, 50) for marginal in library.marginals])


def report_memory(directory, tick_count):
    """Save the inputs in `directory`, and run the soak test on them in a subprocess."""
    library, samples = build_library_and_samples()
    library.save(directory / "case.tactum")
    np.save(directory / "case.npy", samples)
    # Use a new process, which imports only what the runtime imports on a Pi.
    command = [sys.executable, "-m", __spec__.name, "--soak", directory, "--ticks", str(tick_count)]
    subprocess.run(command, check=True)


def run_soak_test(directory, tick_count):
    """Run the streaming loop on the inputs in `directory`, and print resident memory ten times."""
    run_tick = build_streaming_tick(
        Library.load(directory / "case.tactum"), np.load(directory / "case.npy")
    )
    with enter_real_time_mode(request_priority=False):
        for tenth in range(1, 11):
            for _ in range(tick_count // 10):
                run_tick()
                collect_garbage_if_due()
            resident_kb = Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]
            print(f"after {tenth * tick_count // 10:>10,} ticks  {int(resident_kb) / 1024:6.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ticks", type=int, default=10_000_000)
    parser.add_argument("--soak", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.soak:
        run_soak_test(arguments.soak, arguments.ticks)
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            report_memory(Path(temporary_directory), arguments.ticks)
