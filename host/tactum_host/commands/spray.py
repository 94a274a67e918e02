"""Plan a spray trajectory that coats a curved panel evenly, and write it as a skill."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tactum.errors import UserError, add_context
from tactum_host.commands.outputs import is_same_path_as_any
from tactum_host.commands.plotting import parse_plot_path

if TYPE_CHECKING:
    from tactum_host.spray.job import Job
    from tactum_host.spray.planning import SprayPlan
    from tactum_host.spray.raster import Raster


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `tactum spray` to `parser`."""
    add = parser.add_argument
    add("job", type=Path, metavar="JOB", help="the TOML job file: panel, spray, coat and tool")
    add("--rig", type=Path, required=True, help="the rig file, for its axes' limits")
    add("-o", "--output", type=Path, required=True, metavar="SKILL", help="the file to write")
    add(
        "--plot",
        type=parse_plot_path,
        metavar="FILE",
        help="plot the thickness (.png, .svg or .pdf)",
    )
    add("--compare", action="store_true", help="compare with rasters of constant speed and spacing")
    add("--json", action="store_true", help="report as JSON")


def run(arguments: argparse.Namespace) -> int:
    """Plan the coat, write the skill and any plot, print the report, and return the exit status."""
    from tactum.config.rig import load_rig
    from tactum.skills.file import format_skill
    from tactum.system.files import write_files_atomically
    from tactum_host.spray.job import load_job
    from tactum_host.spray.planning import plan_coat
    from tactum_host.spray.raster import generate_best_rasters
    from tactum_host.terminal.progress import open_progress_bar

    if is_same_path_as_any(arguments.output, arguments.job, arguments.rig, arguments.plot):
        raise UserError(
            f"{arguments.output}: the output file is also the job, rig or plot file.",
            hint="Give -o another name.",
        )
    job, rig = load_job(arguments.job), load_rig(arguments.rig)
    try:
        with open_progress_bar() as progress:
            plan = plan_coat(job, rig, progress)
    except UserError as error:
        raise add_context(arguments.job, error) from error
    report = {"skill": str(arguments.output), **_build_report(job, plan)}
    coats = {"Planned": plan.coat}
    if arguments.compare:
        baselines = sorted(
            generate_best_rasters(job, report["passes"]),
            key=lambda raster: raster.coat.variation_percent,
        )
        report["rasters"] = list(map(_build_raster_report, baselines))
        coats["Best constant raster"] = baselines[0].coat
    files: dict[Path, str | bytes] = {}
    if arguments.plot:
        from tactum_host.spray.plot import render_thickness_map

        file_format = arguments.plot.suffix[1:].lower()
        files[arguments.plot] = render_thickness_map(coats, job.coat.thickness_um, file_format)
    write_files_atomically(files | {arguments.output: format_skill(plan.skill)})
    print(json.dumps(report, indent=2) if arguments.json else _format_report(report))
    return 0


def _build_report(job: "Job", plan: "SprayPlan") -> dict[str, Any]:
    """Return the JSON report of `plan`: its passes, coat, use of limits and start position."""
    from tactum_host.spray.rig_axes import RATE_KEYS

    skill, names = plan.skill, plan.axes.names
    spacings_mm, speeds_mm_s = plan.compute_spacings_and_speeds(job)
    limit_fractions = zip(RATE_KEYS, plan.axes.compute_limit_fractions(skill).tolist(), strict=True)
    start = dict(zip(skill.channels, skill.ends[0].tolist(), strict=True))
    return {
        "duration_s": skill.duration_s,
        "passes": len(plan.passes.positions),
        "spacing_mm": [spacings_mm.min(), spacings_mm.max()],
        "speed_mm_s": [speeds_mm_s.min(), speeds_mm_s.max()],
        **plan.coat.compute_metrics(),
        "limit_shares": {rate: dict(zip(names, row, strict=True)) for rate, row in limit_fractions},
        "start": plan.axes.build_channel_map(skill).convert_to_axes(start),
        "trigger": job.trigger and job.trigger.axis,
    }


def _build_raster_report(raster: "Raster") -> dict[str, Any]:
    """Return the settings and coat thickness metrics of the baseline `raster` path, for JSON."""
    settings = {key: value for key, value in vars(raster).items() if key != "coat"}
    metrics = raster.coat.compute_metrics()
    del metrics["on_panel_percent"]  # A raster has no turns, so the figure is not comparable.
    return settings | metrics


def _format_thickness(metrics: dict[str, Any]) -> str:
    """Return the mean, range and variation of the thickness in `metrics` as one phrase."""
    return (
        "{mean_um:.4g} µm, from {least_um:.4g} to {most_um:.4g}; it varies by "
        "{variation_percent:.2f}%"
    ).format(**metrics)


def _format_report(report: dict[str, Any]) -> str:
    """Return `report` as the lines of text that the command prints."""
    peak_usages = (
        f"{max(fractions.values()):.0%} of {rate} ({max(fractions, key=fractions.get)})"
        for rate, fractions in report["limit_shares"].items()
    )
    manual_text = "open it at the start, off the panel, and close it at the end"
    lines = [
        f"Skill     {report['skill']}: {report['duration_s']:.4g} s",
        "Passes    {}, {:.3g} to {:.3g} mm apart, at {:.4g} to {:.4g} mm/s".format(
            report["passes"], *report["spacing_mm"], *report["speed_mm_s"]
        ),
        f"Coat      {_format_thickness(report)} (modelled)",
        f"Paint     {report['on_panel_percent']:.0f}% lands on the panel",
        f"Aim       within {report['stand_off_error_mm']:.2f} mm of the stand-off and "
        f"{report['normal_error_deg']:.2f} degrees of the normal",
        f"Limits    {', '.join(peak_usages)}",
        f"Start     {' '.join(f'{name}={value:.2f}' for name, value in report['start'].items())}",
        f"Gun       {f'worked by axis {axis}' if (axis := report['trigger']) else manual_text}. "
        "A stop leaves it open",
    ]
    for raster in report.get("rasters", ()):
        lines.append(
            f"Raster    {_format_thickness(raster)}: {raster['layout']}, steady {raster['steady']}"
        )
    return "\n".join(lines)
