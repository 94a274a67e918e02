"""Checks that Tactum's result agrees with a peer's."""

import numpy as np


def assert_true(condition, message="the results differ"):
    """Raise `AssertionError` unless `condition` is true. Usable in a lambda."""
    if not condition:
        raise AssertionError(message)


def build_tolerance_check(tolerance):
    """Return a check that two arrays agree within `tolerance`, both relative and absolute."""
    return lambda actual, expected: np.testing.assert_allclose(
        actual, expected, tolerance, tolerance
    )


def assert_decisions_agree(actual, expected):
    """Assert that at least 98% of decisions agree. Rounding can change a near tie."""
    agreement = np.mean(np.asarray(actual) == np.asarray(expected))
    assert_true(
        len(actual) == len(expected) and agreement >= 0.98,
        f"only {agreement:.1%} of decisions agree",
    )


def build_output_check(text):
    """Return a check that a command's output contains `text`."""
    return lambda output: assert_true(text in output, f"{text!r} is not in: {output}")
