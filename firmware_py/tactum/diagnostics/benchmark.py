"""Benchmarks of the work in a control tick, on this computer and its FPGA board."""

import platform
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tactum.backend_names import CPU_BACKEND
from tactum.config.rig import RigConfig
from tactum.diagnostics.jitter import measure_jitter
from tactum.errors import RigError, UserError
from tactum.link.backends import open_core
from tactum.motion import path as motion
from tactum.motion.limits import Limits
from tactum.recognition.library import Library
from tactum.recognition.mixture import Mixture
from tactum.recognition.quantize import QuantizedLibrary, quantize_mixtures
from tactum.recognition.scorer import Scorer
from tactum.system.realtime import enter_real_time_mode
from tactum.wire.frames import Command

# Size of the synthetic library, for a rig that has none.
STATE_COUNT, GAUSSIANS_PER_STATE, FEATURE_COUNT = 8, 8, 6
REPLAN_AXES = 3
# In counts and 20 kHz ticks: 100 mm/s, 1 m/s^2 and 20 m/s^3 at 200 counts per mm.
REPLAN_LIMITS = (1.0, 5e-4, 5e-7)
TICKS_PER_REPLAN, HOLD_TICKS, HORIZON_TICKS = 20, 2000, 1000
INPUT_COUNT = 256
MAX_CALLS = 100_000
WARM_UP_CALLS = 3
_PI_MODEL_PATH = Path("/proc/device-tree/model")

Timing = dict[str, Any]


def run_benchmarks(rig: RigConfig, backend: str, duration_s: float) -> dict[str, Any]:
    """Time scoring, replanning, SPI exchanges and scheduling, each for about `duration_s`.

    Returns:
        The report that `tactum bench --json` prints. If the core cannot be measured, its timings
        are omitted and "link_problem" holds the error.
    """
    rng = np.random.default_rng(0)
    library = (
        Library.load(rig.resolve_path(rig.library)).quantized
        if rig.library
        else _build_synthetic_library(rng)
    )
    scorer = Scorer(library)
    codes = rng.integers(-8000, 8000, (INPUT_COUNT, library.feature_count))
    samples = list(library.center + codes / library.codes_per_unit)
    axis_count = len(rig.axes) or REPLAN_AXES
    timings = {
        "score_on_cpu": _time_calls(
            lambda call_index: scorer.score(samples[call_index % INPUT_COUNT], copy=False),
            duration_s,
        ),
        "replan": _time_calls(_build_replan_workload(axis_count, rng), duration_s),
    }
    link_problem = None
    if backend != CPU_BACKEND:
        try:
            timings |= _time_core(rig, backend, scorer, samples, duration_s)
        except (UserError, RigError) as error:
            link_problem = str(error)
    return {
        "computer": _describe_computer(),
        "backend": backend,
        "spi_hz": rig.link.clock_hz,
        "gaussians": len(library.gaussians.peaks),
        "features": library.feature_count,
        "axes": axis_count,
        "timings": timings,
        "link_problem": link_problem,
        "jitter": measure_jitter(rig.link.control_hz, duration_s),
    }


def _build_synthetic_library(rng: np.random.Generator) -> QuantizedLibrary:
    """Return a quantized library with random means, for a rig that has no library."""
    weights = np.full(GAUSSIANS_PER_STATE, 1 / GAUSSIANS_PER_STATE)
    covariances = np.tile(np.eye(FEATURE_COUNT) + 0.3, (GAUSSIANS_PER_STATE, 1, 1))
    means = rng.uniform(-2, 2, (STATE_COUNT, GAUSSIANS_PER_STATE, FEATURE_COUNT))
    limit = np.full(FEATURE_COUNT, 5.0)
    return quantize_mixtures(
        [Mixture(weights, state_means, covariances) for state_means in means], -limit, limit
    )


def _build_replan_workload(axis_count: int, rng: np.random.Generator) -> Callable[[int], object]:
    """Return a function that replans to a new velocity and computes the segments to send.

    Guidance does the same work on each control tick. The function takes the call's index.
    """
    limits = Limits(*(np.full(axis_count, limit) for limit in REPLAN_LIMITS))
    velocities = list(rng.uniform(-1, 1, (INPUT_COUNT, axis_count)) * REPLAN_LIMITS[0])
    path, tick = motion.Path.at_rest(0, [0] * axis_count), 0

    def replan_path(call_index: int) -> object:
        """Advance time, replan the motion path to velocity `call_index`, and return segments."""
        nonlocal path, tick
        tick += TICKS_PER_REPLAN
        path = path.follow(tick, velocities[call_index % INPUT_COUNT], HOLD_TICKS, limits)
        return [path.segments(axis, tick, tick + HORIZON_TICKS) for axis in range(axis_count)]

    return replan_path


def _time_core(
    rig: RigConfig, backend: str, scorer: Scorer, samples: list[Any], duration_s: float
) -> dict[str, Timing]:
    """Load the library into the core, and return timings of a status request and of scoring.

    Raises:
        RigError: The core's scores differ from the CPU's.
    """
    with open_core(backend, rig) as core:
        core.load_library(scorer.library)
        codes = [scorer.encode_sample(sample) for sample in samples]
        for sample, code in zip(samples[:16], codes, strict=False):
            if not np.array_equal(core.score(code), scorer.score(sample)):
                raise RigError(
                    "the core's scores differ from the CPU's.", hint="Build and flash it again."
                )
        now_s = core.port.now_s
        return {
            "spi_exchange": _time_calls(
                lambda _: core.execute_command(Command.STATUS), duration_s, now_s
            ),
            "score_on_core": _time_calls(
                lambda call_index: core.score(codes[call_index % INPUT_COUNT]), duration_s, now_s
            ),
        }


def _time_calls(
    workload: Callable[[int], object],
    duration_s: float,
    now_s: Callable[[], float] = time.perf_counter,
) -> Timing:
    """Call `workload(call_index)` repeatedly for `duration_s` of wall time, after a warm-up.

    Returns:
        The call count, and the median, 99th percentile and worst duration in microseconds by the
        clock `now_s`.
    """
    for call_index in range(WARM_UP_CALLS):
        workload(call_index)
    durations_s: list[float] = []
    # No real-time priority, since Linux throttles a real-time process that never sleeps.
    with enter_real_time_mode(request_priority=False):
        end_s = time.monotonic() + duration_s
        while not durations_s or (time.monotonic() < end_s and len(durations_s) < MAX_CALLS):
            started_s = now_s()
            workload(len(durations_s))
            durations_s.append(now_s() - started_s)
    median, p99, worst = np.round(np.percentile(durations_s, [50, 99, 100]) * 1e6, 2).tolist()
    return {"calls": len(durations_s), "median_us": median, "p99_us": p99, "worst_us": worst}


def _describe_computer() -> str:
    """Return the Pi model or CPU architecture, the OS release and the Python version."""
    model = platform.machine()
    with suppress(OSError):
        model = _PI_MODEL_PATH.read_text().rstrip("\0")
    return f"{model}, {platform.system()} {platform.release()}, Python {platform.python_version()}"
