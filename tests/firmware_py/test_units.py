"""Unit conversion, checked against SciPy's constants."""

import pytest
from scipy import constants

from tactum import UserError
from tactum.units import conversion_factor, derive_rate_unit


@pytest.mark.parametrize(
    ("source", "target", "factor"),
    [
        ("m/s", "mm/s", 1000),
        ("in", "mm", constants.inch * 1000),
        ("rad/s", "deg/s", 1 / constants.degree),
        ("°/s", "rad/s", constants.degree),
        ("rpm", "deg/s", 6),
        ("rev/min", "rpm", 1),
        ("lbf", "N", constants.lbf),
        ("kgf", "kN", constants.kgf / 1000),
        ("N·m", "Nmm", 1000),
        ("N m", "mNm", 1000),
        ("lbf-in", "Nm", constants.lbf * constants.inch),
        ("N*m/s", "Ncm/s", 100),
        ("g", "m/s²", constants.g),
        ("m/s^2", "mm/s/s", 1000),
        ("m s^-2", "cm / s2", 100),
        ("µm", "MM", 0.001),
        ("counts", "counts", 1),
        (None, "N", 1),
        ("N", None, 1),
    ],
)
def test_conversion_factor_matches_reference(source, target, factor):
    assert conversion_factor(source, target) == pytest.approx(factor, rel=1e-12)
    assert conversion_factor(target, source) == pytest.approx(1 / factor, rel=1e-12)
    assert conversion_factor(derive_rate_unit(source), derive_rate_unit(target)) == pytest.approx(
        factor
    )


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("N", "Nm", "measure different things"),
        ("rad/s", "m/s", "measure different things"),
        ("m", "m/s", "measure different things"),
        ("counts", "N", "'counts' is not a known unit"),
        ("N", "N^", "'N\\^' is not a known unit"),
    ],
)
def test_conversion_factor_rejects_unknown_or_incompatible_units(source, target, cause):
    with pytest.raises(UserError, match=f"rig.toml: cannot convert .*{cause}"):
        conversion_factor(source, target, "rig.toml")
