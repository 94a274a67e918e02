"""Measure the loop, writer and disk cost of logging six channels and three axes at 1 kHz."""

import json
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from tactum.runlog import LogHeader, RunLogWriter, read_run_log

TICK_COUNT, RATE_HZ = 20_000, 1000
CHANNELS, AXES = ("fx", "fy", "fz", "tx", "ty", "tz"), ("x", "y", "z")


def main() -> None:
    header = LogHeader("bench", "spi", CHANNELS, [None] * 6, ["push"], AXES, AXES, ["mm"] * 3)
    noise = np.random.default_rng(0).normal(size=(TICK_COUNT, 18))  # the worst case for compression
    costs_ns = []
    with tempfile.TemporaryDirectory() as directory:
        with RunLogWriter(Path(directory, "run.mcap"), header) as log:
            started_s = time.monotonic()
            for tick, row in enumerate(noise):
                values, guidance, axes = row[:6], row[6:9], row[9:].reshape(3, 3).tolist()
                before_ns = time.thread_time_ns()
                log.write_sample(tick / RATE_HZ, values, "push", 0.9, guidance)
                log.write_axes(tick / RATE_HZ, *axes)
                costs_ns.append(time.thread_time_ns() - before_ns)
                time.sleep(max(0.0, started_s + (tick + 1) / RATE_HZ - time.monotonic()))
        writer_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        duration_s = TICK_COUNT / RATE_HZ
        metrics = {
            "loop_cpu_us_median": round(float(np.median(costs_ns)) / 1e3, 1),
            "loop_cpu_us_99th_percentile": round(float(np.percentile(costs_ns, 99)) / 1e3, 1),
            "writer_share_of_a_core": round(
                (writer_usage.ru_utime + writer_usage.ru_stime) / duration_s, 3
            ),
            "disk_kb_per_s": round(log.path.stat().st_size / duration_s / 1e3),
            "samples_missing": TICK_COUNT - len(read_run_log(log.path).sample_t_s),
        }
    print(json.dumps(metrics, indent=2))


if __name__ == "__main__":
    main()
