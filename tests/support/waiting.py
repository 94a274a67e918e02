"""Poll for a condition in tests that use threads or subprocesses."""

import time


def wait_until(condition, timeout_s=180):
    """Poll `condition` and return its first truthy result. `timeout_s` only bounds a hang."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, (
            f"Timed out after {timeout_s} s waiting for {condition!r}"
        )
        time.sleep(0.02)
    return result
