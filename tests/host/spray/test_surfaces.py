"""Tests of surfaces, the spray model and planned coats, against closed forms and SciPy."""

import json
import re
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.interpolate import BPoly

from tactum.cli import main
from tactum.config.rig import load_rig
from tactum.errors import UserError
from tactum.skills.axis_trajectory import AxisLimits, ChannelAxisMap
from tactum.skills.file import load_skill
from tactum_host.spray.bezier import Surface
from tactum_host.spray.coat import simulate_motion_coat
from tactum_host.spray.job import parse_job
from tactum_host.spray.planning import plan_coat
from tactum_host.spray.plot import render_thickness_map
from tactum_host.spray.raster import generate_best_rasters
from tests.support.paths import EXAMPLES

EXAMPLE = EXAMPLES / "spray"
JOB = tomllib.loads((EXAMPLE / "panel.toml").read_text())
RIG = load_rig(EXAMPLE / "rig.toml")
FLAT = [[[0, 0, 0], [200, 0, 0]], [[0, 160, 0], [200, 160, 0]]]


def make_parabolic_net(rise_mm, size_mm=200):
    heights = zip((0, size_mm / 2, size_mm), (0, rise_mm, 0), strict=True)
    return [[[x, y, z] for x, z in row] for row in [list(heights)] for y in (0, size_mm)]


def make_job(points=None, **changes):
    """Return the example job with `changes` by table. A key whose value is None is removed."""
    changes |= {"surface": {"control_points": points}} if points else {}
    table = JOB | {name: JOB[name] | keys for name, keys in changes.items()}
    for name in changes:
        table[name] = {key: value for key, value in table[name].items() if value is not None}
    return parse_job(table)


def make_rig(**changes):
    """Return the example rig with `changes` applied to every axis."""
    return replace(RIG, axes={name: replace(axis, **changes) for name, axis in RIG.axes.items()})


@pytest.mark.parametrize("orders", [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (0, 2)])
def test_surface_matches_scipy_and_extrapolates_smoothly(orders):
    net = np.random.default_rng(0).normal(size=(3, 6, 3)) * 100
    surface, t = Surface(net), np.linspace(0, 1, 7)
    curves = BPoly(net[:, None], [0, 1])(t, orders[1])
    expected = BPoly(curves.swapaxes(0, 1)[:, None], [0, 1])(t, orders[0])
    assert surface.evaluate_derivative(t[:, None], t, *orders) == pytest.approx(expected)
    if orders[0]:
        u, lower = np.array([-0.3, -0.02, 0, 1, 1.1]), (orders[0] - 1, orders[1])
        ahead, behind = (
            surface.evaluate_derivative(u + step, 1.2, *lower) for step in (1e-6, -1e-6)
        )
        slopes = surface.evaluate_derivative(u, 1.2, *orders)
        assert slopes == pytest.approx((ahead - behind) / 2e-6, rel=1e-4)


def test_find_min_concave_radius_matches_parabola():
    assert Surface(np.array(make_parabolic_net(-80.0))).find_min_concave_radius()[
        0
    ] == pytest.approx(125)
    assert Surface(np.array(make_parabolic_net(80.0))).find_min_concave_radius()[0] > 1e6


@pytest.mark.parametrize("fan", [None, {"along": "y", "depth_mm": 25}])
@pytest.mark.parametrize("scale", [1, 1.5])
def test_coat_of_straight_pass_matches_measured_stripe(fan, scale):
    job = make_job(FLAT, stripe={"fan": fan}, coat={"stand_off_mm": 100 * scale})
    positions = np.tile([0.0, 80, 60 + 100 * scale, 0, 0], (801, 1))
    positions[:, 0] = np.linspace(-100, 300, 801)
    coat = simulate_motion_coat(job, positions, np.full(801, 0.5 / 200))
    section_um = coat.thickness_um.reshape(coat.grid.shape)[20]
    y_mm = 80 + scale * np.array([0, 22, -22, 41])
    actual_um = np.interp(y_mm, 160 * coat.grid.v, section_um)
    assert scale * actual_um == pytest.approx([45, 22.5, 22.5, 0], abs=0.1)


@pytest.mark.parametrize("rise_mm", [0, 90, -50])
def test_coat_conserves_volume_at_any_angle_and_distance(rise_mm):
    job = make_job(make_parabolic_net(rise_mm, 300))
    coat = simulate_motion_coat(job, np.array([[160.0, 130, 190, 15, 10]]), np.array([2.0]))
    assert coat.compute_metrics()["on_panel_percent"] == pytest.approx(100, abs=0.05)


def test_coat_aim_errors_match_tilted_gun_over_plate():
    coat = simulate_motion_coat(make_job(FLAT), np.array([[100.0, 50, 160, 20, 0]]), np.ones(1))
    assert coat.normal_error_deg == pytest.approx(20)
    assert coat.stand_off_error_mm == pytest.approx(160 / np.cos(np.radians(20)) - 160)
    assert coat.spots[0] == pytest.approx([100, 50 + 160 * np.tan(np.radians(20)), 0])


@pytest.mark.parametrize("outer", ["tilt_x", "tilt_y"])
def test_kinematics_mounts_inner_tilt_on_outer_tilt(outer):
    job = make_job(tool={"outer_tilt": outer})
    frame = job.tool.compute_poses(np.array([0.0, 0, 0, 30, 40])).frames
    assert frame[0, 1] == pytest.approx(0) if outer == "tilt_y" else frame[1, 0] == pytest.approx(0)
    samples = job.panel.evaluate_points([0.1, 0.9], [0.2, 1.0])
    nozzles, _ = job.tool.compute_poses(job.tool.solve_inverse_kinematics(samples, 100))
    assert nozzles == pytest.approx(samples.points + 100 * samples.normals)


def test_rasters_on_plate_match_best_sum_of_stripes():
    job, y_mm = make_job(FLAT), np.linspace(-80, 80, 801)
    exponent, min_variation = np.log(0.5) / np.log(1 - (22 / 40) ** 2), np.inf
    for spacing_mm in np.arange(30, 60, 0.05):
        radii = (y_mm[:, None] - spacing_mm * np.arange(-2, 3)) / 40
        section = (np.maximum(1 - radii**2, 0) ** exponent).sum(axis=1)
        min_variation = min(min_variation, 100 * section.std() / section.mean())
    for raster in generate_best_rasters(job, 5):
        assert raster.coat.variation_percent == pytest.approx(min_variation, rel=0.1)
        assert raster.coat.mean_um == pytest.approx(job.coat.thickness_um)


@pytest.mark.parametrize("seed", range(3))
def test_plan_coat_is_even_and_respects_limits(seed):
    net = np.array(JOB["surface"]["control_points"]) * 1.3
    net += np.random.default_rng(seed).normal(0, 5, net.shape)
    job, rig = make_job(net.tolist(), coat={"thickness_um": 50}), make_rig(travel=None)
    plan = plan_coat(job, rig)
    coat, skill = plan.coat, plan.skill
    assert coat.mean_um == pytest.approx(50, rel=0.005)
    assert coat.stand_off_error_mm < 0.2 and coat.normal_error_deg < 0.1
    for raster in generate_best_rasters(job, len(plan.passes.positions)):
        max_ratio = 0.5 if raster.steady == "nozzle" else 1
        assert coat.variation_percent < min(2, max_ratio * raster.coat.variation_percent)
    step_s, padding = skill.duration_s / (len(skill.shape) - 1), ((3, 3), (0, 0))
    for order, rate in enumerate(["max_speed", "max_acceleration", "max_jerk"], start=1):
        peaks = np.abs(np.diff(np.pad(skill.shape, padding, "edge"), order, axis=0)).max(axis=0)
        assert (peaks / step_s**order <= [getattr(axis, rate) for axis in rig.axes.values()]).all()
    end_coat = simulate_motion_coat(job, skill.shape[[0, -1], :5], np.ones(2))
    assert not end_coat.thickness_um.any(), "an open gun at either end should miss the panel"


@pytest.mark.parametrize(
    ("tool", "stand_off_mm", "normal_deg"),
    [
        ({"tilt_x": None}, 0, 0),
        ({"tilt_x": None, "tilt_y": None}, 0, 16.7),
        ({"tilt_x": None, "tilt_y": None, "z": None, "fixed_z_mm": 160}, 15, 16.7),
    ],
)
def test_plan_coat_with_fewer_axes_loses_normal_then_stand_off(tool, stand_off_mm, normal_deg):
    coat = plan_coat(make_job(make_parabolic_net(30), tool=tool), RIG).coat
    assert coat.stand_off_error_mm == pytest.approx(stand_off_mm, abs=0.1)
    assert coat.normal_error_deg == pytest.approx(normal_deg, abs=0.3)


def test_plan_coat_is_independent_of_axis_units():
    x = RIG.axes["x"]
    rates = {key: getattr(x, key) / 10 for key in ("max_speed", "max_acceleration", "max_jerk")}
    x = replace(x, unit="cm", counts_per_unit=400, travel=(-25, 45), home_position=0, **rates)
    plans = [plan_coat(make_job(), rig) for rig in (RIG, replace(RIG, axes=RIG.axes | {"x": x}))]
    assert plans[1].skill.shape == pytest.approx(plans[0].skill.shape, abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"points": make_parabolic_net(-150)}, r"concave radius of 67 mm .* at most 60"),
        ({"points": [[[0, 0, 0], [90, 0, 0]]] * 2}, "a line or a point"),
        ({"points": [FLAT[0], FLAT[1][::-1]]}, "pinch or fold"),
        ({"points": [FLAT[0], [[0, 0, 90], [200, 0, 90]]]}, "steeper than 85"),
        ({"points": [FLAT[0], FLAT[1][:1]]}, "rows of equal length"),
        ({"points": (np.array(FLAT) / 1000).tolist()}, "in mm"),
        ({"points": np.add(FLAT, [300, 0, 0]).tolist()}, "need x from .* travel is -250 to 450"),
        ({"coat": {"thickness_um": 5}}, "times the max_speed of"),
        ({"coat": {"thickness_um": 1e5}}, "too slow for a skill"),
        ({"coat": {"passes": 4, "variation_percent": 0.2}}, "varies by 0.9%"),
        ({"tool": {"tilt_x": "tiltx"}}, "no axis 'tiltx'"),
        ({"tool": {"tilt_x": "tilt_y"}}, "named twice"),
        ({"tool": {"z": "tilt_x", "tilt_x": None}}, "cannot convert 'deg'"),
        ({"tool": {"z": None}}, "one of z and fixed_z_mm"),
        ({"tool": {"z": None, "fixed_z_mm": 100}}, "above the panel's top"),
        ({"points": [[[0, 0, 0], [200, 70, 0]], [[0, 160, 0], [200, 90, 0]]]}, "past its ends"),
        ({"stripe": {"fan": {"along": "x", "depth_mm": 20}}}, "fan lies along the passes"),
        ({"stripe": {"half_thickness_width_mm": 79}}, "must be from 16 to 64"),
    ],
)
def test_plan_coat_rejects_invalid_or_infeasible_job(changes, message):
    with pytest.raises(UserError, match=message):
        plan_coat(make_job(**changes), RIG)


def test_thickness_map_labels_scale_without_exponent():
    x, y = np.meshgrid([0.0, 1], [0.0, 1])
    grid = SimpleNamespace(points=np.c_[x.ravel(), y.ravel(), 0 * x.ravel()], shape=x.shape)
    thickness_um = np.array([1490.0, 1500, 1500, 1510])
    coat = SimpleNamespace(
        grid=grid, thickness_um=thickness_um, spots=grid.points, variation_percent=0.5
    )
    svg = render_thickness_map({"Planned": coat}, 1500, "svg").decode()
    assert "<!-- 1500 -->" in svg and "e+03" not in svg


def test_paced_skill_is_played_unretimed_or_rejected():
    skill = load_skill(EXAMPLE / "panel.skill")
    axis_limits = {
        name: AxisLimits(axis.unit, axis.max_speed, axis.max_acceleration, axis.max_jerk)
        for name, axis in RIG.axes.items()
    }
    trajectory = ChannelAxisMap(skill, axis_limits, {}).build_trajectory(speed=0.5)
    assert trajectory.points == pytest.approx(skill.shape)
    assert trajectory.step_s * (len(trajectory.points) - 1) == pytest.approx(2 * skill.duration_s)
    with pytest.raises(UserError, match=r"paced skill needs \d+% of the max_"):
        ChannelAxisMap(skill, axis_limits, {}).build_trajectory(speed=1.5)
    with pytest.raises(UserError, match="no axis plays z, tilt_x"):
        ChannelAxisMap(skill, axis_limits, {"x": "x", "y": "y"})


def test_spray_command_reproduces_example_skill(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "spray"))
    Path("panel.skill").unlink()
    arguments = re.search(r"tactum (spray .*)", Path("rig.toml").read_text())[1].split()
    assert main([*arguments, "--compare", "--plot", "map.png", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["variation_percent"] < report["rasters"][0]["variation_percent"]
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    actual, expected = load_skill("panel.skill"), load_skill(EXAMPLE / "panel.skill")
    assert actual.duration_s == pytest.approx(expected.duration_s)
    assert actual.shape == pytest.approx(expected.shape, abs=0.05)
    assert main([*arguments[:-1], "panel.toml"]) == 2
    assert main(arguments) == 0 and "Passes    4" in capsys.readouterr().out
