"""Rendering of docs/benchmarks/speed.md. The page's prose does not depend on the results."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed.comparison import MAX_ROUNDS, BenchmarkRow

TARGET_SPEEDUP = 2.0
PACKAGES = (
    *("numpy", "numba", "scipy", "scikit-learn", "polars", "matplotlib", "mcap", "dtaidistance"),
    *("emlearn", "gmr", "hmmlearn", "movement-primitives", "pyperplan", "ruckig", "ruptures"),
)
PAGE_TEMPLATE = """\
# Benchmarks: speed

```sh
make bench                                    # every row; writes this page
python -m benchmarks.speed recognize Scorer   # the rows whose job has one of these words
```

The aim is twice the speed of the fastest peer. Of the {rows} rows, {compared} have a peer. \
{on_target} of those reach the aim at every size, and {slower} are slower than the peer at some \
size. The [method](#method) is below the table.

| Job | Usual size | Fastest peer | Tactum | Peer | Ratio | Tactum, ten times | Peer | Ratio \
| Limit, and its share of Tactum's time |
|---|---|---|--:|--:|--:|--:|--:|--:|---|
{table}

## Hardware

{processor}, {cores} cores, {system}. Nothing was timed on a Pi, where the ratios will differ;
`tactum bench` measures [your own](../first-contact.md#tactum-bench).

Python {python}, {versions}.

## Method

- **Times are CPU time on one thread,** so waiting is not counted. A busy machine can still double
  them, for both sides alike. A command is a real process with its start-up, and is charged for
  those that it starts.
- Tactum, its peers and its limit run in turn, for up to {rounds} rounds, and each keeps its least
  time. The slowest rows get one or two rounds. The ratio is the peer's time over Tactum's.
- Chosen rows replace their own figures, kept in `build/speed.json`, if the seed, hardware and
  versions are the same. So rows may come from different runs, but each ratio is from one.
- Caches of bytecode and compiled code are warm. The first use after installing compiles, which
  takes seconds.
- Inputs are generated from the seed, {seed}, which is the date unless `--seed` gives one. Ten
  times multiplies the first number of the size. A size that starts with no number has one form.
- A row fails unless each peer's result agrees with Tactum's: to rounding where the algorithm is the
  same, and otherwise by accuracy or distance from the truth. The tick with a core is checked only
  for guiding. The tests are in `benchmarks/speed/rows/`.
- A command's peer is a script on the field's libraries, in `benchmarks/speed/peers/`. The peers
  check no input. Their training fits once, to every sample. Tactum's also cross-validates, and
  thins a large set.
- A limit is shown where a row misses the aim or has no peer. It is work that Tactum's design cannot
  do without, timed alone or by a probe around it in the same run. The rest could still be won.
- `tactum arm` and its like talk to a running simulated rig, whose own time is not counted. `flash`
  has a stand-in for openFPGALoader, and `deploy` has local stand-ins for the wheels.
- `tactum run` on the `cpu` back end replays at the recording's pace, so its idle ticks count.
- emlearn is its generated C for all states in one extension, built with
  `-O3 -march=native -ffast-math`, filling an array that it is given. dtaidistance is called at its
  C entry points, and movement_primitives with its compiled Euler steps.
- polars reads and prints CSV in Rust. The runtime keeps to NumPy and orjson for that, to stay
  small on a Pi. A pickle loads faster than a library's JSON, but runs code and checks nothing.
- A report draws every chart twice, for a desk and for a phone. Its peer draws each once.
- pyperplan runs greedy best-first search with the FF heuristic on the same problem in PDDL, which
  is less work to read than Turtle and OWL. Its moves name only their destination, to spare it work.
- `Path` also rounds a plan to ticks and lands it on the exact count, which Ruckig does not, and
  `Path.follow` also plans its expiry and keeps to the travel. Its peer is Ruckig's velocity
  interface, which does neither.
- A control tick has a new sample. With a core it also plans three axes, and frames and checks two
  exchanges. The board's answers come from a tape, so the wire's time is left out.

[The core's page](core.md) has the gateware's simulated cycles and its delay from sample to motor.
"""


def describe_environment(seed):
    """Return the seed, hardware and package versions that the results depend on."""
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"(?m)^[Mm]odel.*: (\D.*)", cpuinfo.read_text())
    return {
        "seed": seed,
        "processor": model[1] if model else platform.processor(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} on {platform.machine()}",
        "python": platform.python_version(),
        "versions": ", ".join(f"{name} {version(name)}" for name in PACKAGES),
    }


def _format_number(value):
    """Format `value` with two significant digits, or as an integer if it rounds to 10 or more."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def _format_duration(time_s):
    unit, per_s = next(
        pair
        for pair in (("s", 1), ("ms", 1e3), ("µs", 1e6))
        if time_s * pair[1] >= 1 or pair[1] > 1e3
    )
    return f"{_format_number(time_s * per_s)}\N{NO-BREAK SPACE}{unit}"


def _compute_min_speedup(timings):
    """Return the minimum of peer time / Tactum time over the sizes, or 0 if there is no peer."""
    return min(
        (timing["peer"][0] / timing["ours_s"] for timing in timings if timing["peer"]), default=0
    )


def _format_lower_bound(timings):
    """Format the lower bound as a percentage of Tactum's time, or "" at the target speedup."""
    if _compute_min_speedup(timings) >= TARGET_SPEEDUP:
        return ""
    if not timings[0]["limit"]:
        return "none measured"
    name = timings[0]["limit"][1]
    percentages = " and ".join(f"{timing['limit'][0] / timing['ours_s']:.0%}" for timing in timings)
    return f"{name}: {percentages}"


def format_table_row(row: BenchmarkRow, timings):
    peers = dict.fromkeys(timing["peer"][1] for timing in timings if timing["peer"])
    cells = [row.job, row.size, ", then ".join(peers) or "none"]
    for timing in timings:
        cells.append(_format_duration(timing["ours_s"]))
        peer_s = timing["peer"] and timing["peer"][0]
        cells += (
            [_format_duration(peer_s), _format_number(peer_s / timing["ours_s"])]
            if peer_s
            else ["", ""]
        )
    cells += [""] * 3 * (2 - len(timings))
    return f"| {' | '.join([*cells, _format_lower_bound(timings)])} |"


def format_page(rows: list[BenchmarkRow], results, environment):
    ratios = [ratio for row in rows if (ratio := _compute_min_speedup(results[row.job]))]
    return PAGE_TEMPLATE.format(
        table="\n".join(format_table_row(row, results[row.job]) for row in rows),
        rows=len(rows),
        compared=len(ratios),
        on_target=sum(ratio >= TARGET_SPEEDUP for ratio in ratios),
        slower=sum(ratio < 1 for ratio in ratios),
        rounds=MAX_ROUNDS,
        **environment,
    )
