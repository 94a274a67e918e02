"""Weighting, clamping, override and blending of guidance, tested through `GuidanceStream`."""

import numpy as np
import pytest

from tactum import GuidanceStream, Library, UserError
from tactum.recognition.library import GestureState
from tactum.recognition.mixture import Mixture


def make_state(name, fx, vx, slope=0.0, scatter=0.01):
    """Return a state with mean force `fx`, deviation 1, and output `vx` + `slope` per newton."""
    covariance = [[1, slope], [slope, slope**2 + scatter**2]]
    return GestureState(
        name, Mixture(np.ones(1), np.array([[fx, vx]], float), np.array([covariance]))
    )


def make_stream(*states, **options):
    library = Library(
        channels=("fx",),
        units=("N",),
        rate_hz=100.0,
        low=np.array([-20.0]),
        high=np.array([20.0]),
        states=states,
        transitions=np.full((len(states), len(states)), 1 / len(states)),
        threshold_nats=-20.0,
        outputs=("vx",),
        output_units=("mm/s",),
    )
    return GuidanceStream(library, **options)


def compute_output(fx, *states, operator=(), **options):
    return make_stream(*states, blend_s=0, **options).push([fx], 0, operator).values["vx"]


@pytest.mark.parametrize(("scatter", "expected"), [(0.01, 10), (10, 5), (30, 1)])
def test_guidance_decreases_with_output_variance(scatter, expected):
    assert compute_output(5, make_state("a", 5, 10, scatter=scatter)) == pytest.approx(
        expected, rel=1e-3
    )


def test_guidance_decreases_with_low_confidence():
    states = make_state("a", 4, 10), make_state("b", 6, 10)
    assert compute_output(5, *states) == pytest.approx(5, abs=0.1)
    assert compute_output(1, *states) == pytest.approx(10, abs=0.1)


def test_guidance_is_clamped_to_trained_or_given_limit():
    state = make_state("a", 0, 10, slope=2)
    assert compute_output(2, state) == pytest.approx(14, abs=0.01)
    assert compute_output(5, state) == pytest.approx(10 + 3 * 2, abs=0.01)
    assert compute_output(5, state, limits={"vx": 4}) == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize(
    ("operator_input", "expected"), [(50, 10), (-4, 10), (-6, 5), (-8, 0), (-50, 0), (np.nan, 0)]
)
def test_override_attenuates_opposed_guidance(operator_input, expected):
    output = compute_output(5, make_state("a", 5, 10), operator=[operator_input], override_at=8)
    assert output == pytest.approx(expected, abs=0.01)


def test_blend_fades_between_gestures_and_zeroes_on_unknown():
    stream = make_stream(make_state("a", 5, 10), make_state("b", -5, -10), blend_s=0.04)
    forces_n = [5] * 6 + [-5] * 6 + [15] + [-5] * 2
    outputs = [stream.push([fx], index / 100).values["vx"] for index, fx in enumerate(forces_n)]
    expected = [0, 2.5, 5, 7.5, 10, 10, 10, 5, 0, -5, -10, -10, 0, 0, -2.5]
    assert outputs == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limits": {"vy": 1}}, "no output 'vy'"),
        ({"limits": {"vx": -1}}, "above 0"),
        ({"override_at": 5}, "one for each output"),
    ],
)
def test_stream_rejects_invalid_options(options, message):
    with pytest.raises(UserError, match=message):
        compute_output(5, make_state("a", 5, 10), **options)
