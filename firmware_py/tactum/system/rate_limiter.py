"""Clocks, and rate limiters that keep a loop on schedule and measure its timing."""

import time
from bisect import bisect_left
from typing import Protocol, TypedDict

LATENCY_BINS_US = (50, 100, 200, 500, 1000, 2000, 5000, 20_000)
WALL_CATCH_UP_S = 0.1


class LoopStatus(TypedDict, total=False):
    """Timing statistics of a loop. Only `real_time` is present before the loop starts."""

    rate_hz: float
    ticks: int
    overruns: int
    longest_tick_us: int
    worst_latency_us: int
    latency_us: dict[str, int]  # histogram of wake-up latency: bin label to tick count
    real_time: bool


class Clock(Protocol):
    """A source of real or simulated time."""

    def now_s(self) -> float:
        """Return the monotonic time in seconds."""

    def sleep(self, duration_s: float) -> None:
        """Wait for `duration_s`, or advance simulated time by that much."""


class WallClock:
    """The system's monotonic clock, which setting the date does not affect."""

    def now_s(self) -> float:
        """Return `time.monotonic()`."""
        return time.monotonic()

    def sleep(self, duration_s: float) -> None:
        """Block for `duration_s`."""
        time.sleep(duration_s)


class RateLimiter:
    """Paces a loop by absolute deadlines, so that delays do not accumulate. Skips missed ticks."""

    def __init__(self, clock: Clock, rate_hz: float) -> None:
        """Start a `rate_hz` schedule at `clock.now_s()`, with the timing statistics at zero."""
        self._clock, self._period_s = clock, 1 / rate_hz
        self._deadline_s = self._woke_s = clock.now_s()
        self._tick_count = self._overrun_count = 0
        self._max_tick_s = self._max_latency_s = 0.0
        self._latency_histogram = [0] * (len(LATENCY_BINS_US) + 1)

    def wait_for_tick(self) -> None:
        """Sleep until the next deadline, or count an overrun if it passed. Record the latency."""
        now_s = self._clock.now_s()
        self._tick_count += 1
        self._max_tick_s = max(self._max_tick_s, now_s - self._woke_s)
        self._deadline_s += self._period_s
        if now_s > self._deadline_s:
            self._overrun_count += 1
            self._deadline_s += (now_s - self._deadline_s) // self._period_s * self._period_s
        else:
            # Clamp the deadline, in case the clock jumped back.
            self._deadline_s = min(self._deadline_s, now_s + 2 * self._period_s)
            self._clock.sleep(self._deadline_s - now_s)
        self._woke_s = self._clock.now_s()
        latency_s = self._woke_s - self._deadline_s
        self._max_latency_s = max(self._max_latency_s, latency_s)
        self._latency_histogram[bisect_left(LATENCY_BINS_US, latency_s * 1e6)] += 1

    def get_status(self) -> LoopStatus:
        """Return the rate, the tick and overrun counts, and the wake-up latency statistics."""
        bins = [*(f"<={limit}" for limit in LATENCY_BINS_US), f">{LATENCY_BINS_US[-1]}"]
        return {
            "rate_hz": 1 / self._period_s,
            "ticks": self._tick_count,
            "overruns": self._overrun_count,
            "longest_tick_us": round(self._max_tick_s * 1e6),
            "worst_latency_us": round(self._max_latency_s * 1e6),
            "latency_us": dict(zip(bins, self._latency_histogram, strict=True)),
        }


class RealTimeThrottle:
    """Keeps an interactive simulation from running faster than the wall clock."""

    def __init__(self, rate_hz: float) -> None:
        """Start a schedule of `rate_hz` ticks per second at the current monotonic time."""
        self._period_s, self._deadline_s = 1 / rate_hz, time.monotonic()

    def wait_for_tick(self) -> None:
        """Sleep until the next period. Catch up on at most `WALL_CATCH_UP_S` of lag."""
        now_s = time.monotonic()
        self._deadline_s = max(self._deadline_s + self._period_s, now_s - WALL_CATCH_UP_S)
        time.sleep(max(0, self._deadline_s - now_s))
