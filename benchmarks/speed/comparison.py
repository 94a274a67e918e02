"""Interleaved timing of Tactum, its peers and its lower bound.

A candidate is a callable. Its cost is this process's CPU time during the call, unless it has a
`cpu_time_s` attribute, which then holds the cost of its latest call.
"""

import math
import time
import warnings
import zlib
from collections.abc import Callable
from contextlib import ExitStack, chdir
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

Candidate = Callable[[], Any]

MIN_ROUND_S = 0.003  # a faster call is repeated until it takes this long
MAX_ROUNDS = 60


@dataclass
class Comparison:
    """The candidates of one table row at one input size.

    Attributes:
        subject: The candidate that runs Tactum.
        peers: Equivalent candidates from other libraries, by name.
        check: Raises on a wrong result. It receives the subject's result and, if there are peers,
            one peer's result per call.
        lower_bound: The name and candidate of the work that Tactum cannot avoid. The page calls
            this the limit.
        jobs_per_call: The number of jobs that one call of a candidate performs.
        needs_warm_up: Whether the first round may be slower than later rounds.
    """

    subject: Candidate
    peers: dict[str, Candidate] = field(default_factory=dict)
    check: Callable[..., object] | None = None
    lower_bound: tuple[str, Candidate] | None = None
    jobs_per_call: int = 1
    needs_warm_up: bool = True


@dataclass
class BenchmarkCase:
    """The context in which a row generates its inputs. The working directory is new and empty.

    Attributes:
        scale: The multiplier of the nominal input size, 1 or 10.
        stack: Resources to release after the comparison.
    """

    rng: np.random.Generator
    scale: int
    stack: ExitStack


@dataclass(frozen=True)
class BenchmarkRow:
    """One row of the speed table.

    Attributes:
        job: The row's title, which also seeds its inputs.
        size: The nominal input size. If it starts with a number, the row also runs with that number
            multiplied by 10.
        prepare: Generates the inputs, and returns the candidates.
    """

    job: str
    size: str
    prepare: Callable[[BenchmarkCase], Comparison]

    @property
    def scales(self) -> tuple[int, ...]:
        return (1, 10) if self.size[:1].isdigit() else (1,)


def _time_candidate(candidate: Candidate, repeat_count: int) -> tuple[float, Any]:
    """Return the CPU seconds per call of `candidate`, and the result of its last call."""
    start_s = time.process_time()
    for _ in range(repeat_count):
        result = candidate()
    return getattr(candidate, "cpu_time_s", (time.process_time() - start_s) / repeat_count), result


def measure_min_times_s(
    candidates: list[Candidate], budget_s: float, min_rounds: int
) -> tuple[list[float], list[Any]]:
    """Return each candidate's minimum time over interleaved rounds, and its first-round result."""
    min_times_s, results = [math.inf] * len(candidates), []
    for round_number in range(1, MAX_ROUNDS + 1):
        for index, candidate in enumerate(candidates):
            repeats = (
                1 if hasattr(candidate, "cpu_time_s") else int(MIN_ROUND_S / min_times_s[index]) + 1
            )
            time_s, result = _time_candidate(candidate, repeats)
            min_times_s[index] = min(min_times_s[index], time_s)
            if round_number == 1:
                results.append(result)
        if round_number >= min_rounds and round_number * sum(min_times_s) > budget_s:
            break
    return min_times_s, results


def run_comparison(comparison: Comparison, budget_s: float, min_rounds: int) -> dict[str, Any]:
    """Time and check `comparison`. Return per-job times of the subject, fastest peer and bound."""
    candidates = [
        comparison.subject,
        *comparison.peers.values(),
        *(comparison.lower_bound or ())[1:],
    ]
    times_s, results = measure_min_times_s(candidates, budget_s, min_rounds)
    for peer_result in results[1 : 1 + len(comparison.peers)]:
        comparison.check(results[0], peer_result)
    if comparison.check and not comparison.peers:
        comparison.check(results[0])
    subject_s, *reference_times_s = (time_s / comparison.jobs_per_call for time_s in times_s)
    return {
        "ours_s": subject_s,
        "peer": min(zip(reference_times_s, comparison.peers, strict=False), default=None),
        "limit": comparison.lower_bound and (reference_times_s[-1], comparison.lower_bound[0]),
    }


def run_row(row: BenchmarkRow, seed: int, budget_s: float) -> list[dict[str, Any]]:
    """Run `row` at each of its scales in a temporary directory, and return the timings of each.

    The first round at the nominal size warms the compiled-code caches for both sizes.
    """
    results = []
    for scale in row.scales:
        rng = np.random.default_rng([seed, scale, zlib.crc32(row.job.encode())])
        with TemporaryDirectory() as directory, chdir(directory), ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings(action="ignore"))  # from the peers
            comparison = row.prepare(BenchmarkCase(rng, scale, stack))
            results.append(
                run_comparison(
                    comparison, budget_s, 2 if scale == 1 and comparison.needs_warm_up else 1
                )
            )
    return results
