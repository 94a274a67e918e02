"""Scalar arithmetic for the control loop."""


def clamp_symmetric(value: float, limit: float) -> float:
    """Return `value` clamped to [-limit, limit]. NaN gives `-limit`.

    Comparisons are several times faster than `min` and `max`, and every tick clamps many values.
    """
    return limit if value > limit else value if value > -limit else -limit
