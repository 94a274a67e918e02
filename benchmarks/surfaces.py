"""Compare planned coatings with the best constant raster on random panels, and time a large one.

python -m benchmarks.surfaces [evenness] [large] [--seed N] [--panels N] [--variation PERCENT]
"""

import argparse
import time
import tomllib
from dataclasses import replace

import numpy as np

from tactum.config.rig import load_rig
from tactum.errors import UserError
from tactum_host.spray.job import Job, parse_job
from tactum_host.spray.planning import plan_coat
from tactum_host.spray.raster import generate_best_rasters
from tests.support.paths import EXAMPLES

EXAMPLE = EXAMPLES / "spray"
JOB = tomllib.loads((EXAMPLE / "panel.toml").read_text())
RIG = load_rig(EXAMPLE / "rig.toml")
RIG = replace(RIG, axes={name: replace(axis, travel=None) for name, axis in RIG.axes.items()})


def generate_random_job(seed, variation_percent) -> Job:
    """Return a job with a random bicubic panel (size, taper, outline, heights) and stripe."""
    rng = np.random.default_rng(seed)
    size_mm = rng.uniform([200, 150], [450, 350])
    u, v = np.meshgrid(*[np.linspace(-0.5, 0.5, 4)] * 2)
    outline = np.dstack([u, v * (1 + rng.uniform(-0.3, 0.3) * u)])
    outline += rng.normal(0, 0.02, outline.shape)
    curvatures_mm = rng.uniform(-0.8, 0.4, 2) * size_mm
    heights_mm = (
        curvatures_mm[0] * u**2
        + curvatures_mm[1] * v**2
        + rng.normal(0, 0.04 * min(size_mm), u.shape)
    )
    overrides = {
        "surface": {"control_points": np.dstack([outline * size_mm, heights_mm]).tolist()},
        "stripe": JOB["stripe"] | {"half_thickness_width_mm": rng.uniform(32, 56)},
        "coat": JOB["coat"] | {"thickness_um": 50, "variation_percent": variation_percent},
    }
    return parse_job(JOB | overrides)


def report_evenness(seeds, variation_percent):
    """Print the ratio of the plan's thickness variation to each raster's, per seed and overall."""
    ratios = {}
    for seed in seeds:
        try:
            plan = plan_coat(job := generate_random_job(seed, variation_percent), RIG)
        except UserError as error:
            print(f"{seed}: refused: {error}")
            continue
        pass_count, planned = len(plan.passes.positions), plan.coat
        coats = {
            f"{raster.layout}, steady {raster.steady}": raster.coat
            for raster in generate_best_rasters(job, pass_count)
        }
        best = coats["best of the four"] = min(
            coats.values(), key=lambda coat: coat.variation_percent
        )
        for name, coat in coats.items():
            ratios.setdefault(name, []).append(planned.variation_percent / coat.variation_percent)
        spreads = [np.ptp(coat.thickness_um) for coat in (planned, best)]
        ratios.setdefault("the best's range", []).append(spreads[0] / spreads[1])
        times_s = plan.passes.dwells_s.sum(), best.sprayed_um_mm2 / job.spray.flow_um_mm2_s
        ratios.setdefault("the best's time in passes", []).append(times_s[0] / times_s[1])
        print(
            f"{seed}: {pass_count} passes, {planned.variation_percent:.2f}% against "
            f"{best.variation_percent:.2f}%; aim within {planned.stand_off_error_mm:.3f} mm and "
            f"{planned.normal_error_deg:.3f} degrees; ratios",
            *(f"{values[-1]:.3f}" for values in ratios.values()),
            flush=True,
        )
    for name, values in ratios.items():
        minimum, median, maximum = np.percentile(values, [0, 50, 100])
        halved_count = sum(value <= 0.5 for value in values)
        print(
            f"over {name}: median {median:.2f}, {minimum:.2f} to {maximum:.2f}; "
            f"half or less in {halved_count} of {len(values)}"
        )


def report_large_panel():
    """Print the planning time for the example panel scaled to 100 times its area."""
    plan_coat(parse_job(JOB), RIG)  # loads the compiled code
    points = (10 * np.array(JOB["surface"]["control_points"])).tolist()
    start_s = time.process_time()
    plan = plan_coat(parse_job(JOB | {"surface": {"control_points": points}}), RIG)
    print(
        f"100 times the area: {len(plan.passes.positions)} passes, "
        f"{plan.skill.duration_s:.0f} s to spray, varies by "
        f"{plan.coat.variation_percent:.2f}%; {time.process_time() - start_s:.2f} s to plan"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["evenness", "large"])
    parser.add_argument("--seed", type=int, default=2000)
    parser.add_argument("--panels", type=int, default=20)
    parser.add_argument("--variation", type=float, default=2.0)
    arguments = parser.parse_args()
    if "evenness" in arguments.parts:
        seeds = range(arguments.seed, arguments.seed + arguments.panels)
        report_evenness(seeds, arguments.variation)
    if "large" in arguments.parts:
        report_large_panel()
