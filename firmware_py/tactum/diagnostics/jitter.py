"""Measurement of this computer's wake-up latency in a periodic loop like that of `tactum run`."""

from tactum.config.rig import RigConfig
from tactum.diagnostics.check_result import CheckResult, Verdict
from tactum.system.rate_limiter import LoopStatus, RateLimiter, WallClock
from tactum.system.realtime import REAL_TIME_PRIORITY, enter_real_time_mode

# A margin, since a long run has worse latency than a short measurement.
MAX_WATCHDOG_FRACTION = 0.5
_LATENCY_HINT = (
    "Stop other programs, set the CPU governor to performance, or use a PREEMPT_RT kernel."
)


def measure_jitter(rate_hz: float, duration_s: float) -> LoopStatus:
    """Run an empty loop at `rate_hz` for `duration_s`, and return its latency statistics.

    The key "real_time" tells whether the loop obtained real-time priority.
    """
    with enter_real_time_mode(request_priority=True) as has_priority:
        rate_limiter = RateLimiter(WallClock(), rate_hz)
        for _ in range(max(1, round(duration_s * rate_hz))):
            rate_limiter.wait_for_tick()
    return {**rate_limiter.get_status(), "real_time": has_priority}


def evaluate_jitter(jitter: LoopStatus, rig: RigConfig, drives_board: bool) -> list[CheckResult]:
    """Return check results for real-time priority and for the worst wake-up latency in `jitter`.

    Missing priority, or latency over one tick, is a warning. If `drives_board`, latency over
    `MAX_WATCHDOG_FRACTION` of `link.watchdog_s` is a failure.
    """
    priority_result = CheckResult("priority", "ok", "real-time scheduling is allowed")
    if not jitter["real_time"]:
        priority_result = CheckResult(
            "priority",
            "warning",
            "real-time scheduling is not allowed",
            f"Put 'YOUR_USER - rtprio {REAL_TIME_PRIORITY}' in /etc/security/limits.d/tactum.conf "
            "and log in again. The service from 'tactum deploy' has it already.",
        )
    worst_s, tick_count = jitter["worst_latency_us"] * 1e-6, jitter["ticks"]
    detail = (
        f"{tick_count} ticks at {jitter['rate_hz']:g} Hz woke at most {worst_s * 1e3:.2f} ms late"
    )
    verdict: Verdict = "ok"
    hint = ""
    if drives_board and worst_s > MAX_WATCHDOG_FRACTION * rig.link.watchdog_s:
        verdict = "failed"
        hint = f"That risks the watchdog. {_LATENCY_HINT} Or raise link.watchdog_s."
    elif worst_s * jitter["rate_hz"] > 1:
        verdict, hint = "warning", f"A late tick delays the response to a gesture. {_LATENCY_HINT}"
    return [priority_result, CheckResult("jitter", verdict, detail, hint)]
