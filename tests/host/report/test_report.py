import json
import re
from base64 import b64decode
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from tactum.cli import main
from tactum.errors import UserError
from tactum.runlog import LogEvent, LogHeader, RunLog, RunLogWriter, read_run_log
from tactum_host.report import save_figure_png, summarize_log, write_report
from tactum_host.report.decimate import merge_spans, select_peak_indices
from tactum_host.report.summary import format_percent

HEADER = LogHeader(
    "bench", "sim", ["fx", "tx"], ["N", "Nm"], ["push", "pull"], ["x_rate"], ["x"], ["mm"]
)


def write_and_read_log(path, header=HEADER, ticks=10, labelled=True):
    """Log a run whose label changes at tick 5 and decision at 7, with an axis error at tick 3."""
    with RunLogWriter(path, header) as log:
        for tick in range(ticks):
            label = ("Push" if tick < 5 else "pull") if labelled and tick else None
            gesture = header.gestures[tick >= 7] if header.gestures else None
            if header.channels:
                log.write_sample(tick / 10, [tick, -tick], gesture, 0.9, [1.0], label)
            if header.axes:
                log.write_axes(tick / 10, [tick], [tick + 0.25 * (tick == 3)], [-0.05 * tick])
            if tick == 8:
                log.write_event(0.8, "fault", "the watchdog expired")
    return read_run_log(path)


def render_report(log, tmp_path, **texts):
    """Return the report's HTML, and the text elements of its desktop SVG."""
    write_report(log, tmp_path / "page.html", **texts)
    page = (tmp_path / "page.html").read_text()
    svgs = [ElementTree.fromstring(b64decode(svg)) for svg in re.findall('base64,(.*)"', page)]
    svg_texts = [text.text for svg_root in svgs[-1:] for text in svg_root.findall(".//{*}text")]
    return page, svg_texts


def test_report_command_writes_page_and_prints_summary(tmp_path, capsys):
    write_and_read_log(tmp_path / "run.mcap")
    assert main(["report", str(tmp_path / "run.mcap"), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["agreement"] == 7 / 9 and summary["simulated"]
    assert [gesture["recall"] for gesture in summary["gestures"]] == [1, 3 / 5]
    assert summary["axes"] == [
        {
            "name": "x",
            "unit": "mm",
            "travel": 9,
            "worst_error": 0.25,
            "rms_error": pytest.approx(0.25 / 10**0.5),
            "peak_effort": 0.45,
        }
    ]
    assert summary["faults"] == [{"t_s": 0.8, "kind": "fault", "text": "the watchdog expired"}]
    page = (tmp_path / "run.html").read_text()
    for text in "77.8%", "0.25 <span>mm", "the watchdog expired", "This run was simulated":
        assert text in page
    assert not re.search(r'(src|srcset|href)="(?!data:|#)', page)


def test_report_command_refuses_to_overwrite_log(tmp_path, capsys):
    write_and_read_log(path := tmp_path / "run.html")
    assert main(["report", str(path)]) == 2
    assert "would replace its own log" in capsys.readouterr().err
    assert read_run_log(path).complete


@pytest.mark.parametrize(
    ("changes", "run", "present", "absent"),
    [
        ({}, {}, {"Force [N]", "Torque [Nm]", "true", "mistaken", "Guidance", "set-point"}, set()),
        ({"output_units": ["mm/s"]}, {}, {"Guidance [mm/s]"}, {"Guidance"}),
        ({}, {"labelled": False}, {"recognised"}, {"true", "mistaken"}),
        ({"axes": [], "axis_units": []}, {}, {"Force [N]"}, {"set-point"}),
        ({"channels": [], "channel_units": [], "gestures": []}, {}, {"set-point"}, {"Gesture"}),
        ({"channel_units": [None, None]}, {"ticks": 1}, {"Force", "Torque"}, {"true"}),
    ],
)
def test_write_report_draws_only_logged_data(tmp_path, changes, run, present, absent):
    log = write_and_read_log(tmp_path / "run.mcap", replace(HEADER, **changes), **run)
    _, svg_texts = render_report(log, tmp_path)
    assert present <= set(svg_texts) and not absent & set(svg_texts)


def test_report_states_that_empty_run_has_nothing_to_draw(tmp_path):
    log = write_and_read_log(tmp_path / "run.mcap", ticks=0)
    assert "nothing to draw" in render_report(log, tmp_path)[0]
    with pytest.raises(UserError, match="nothing to draw"):
        save_figure_png(log, tmp_path / "run.png")


def test_report_marks_killed_hardware_run_as_incomplete_not_simulated(tmp_path):
    log = replace(
        write_and_read_log(tmp_path / "run.mcap", replace(HEADER, backend="spi")), complete=False
    )
    page, svg_texts = render_report(log, tmp_path)
    assert "ends early" in page and "ends early" in summarize_log(log).to_text()
    assert "simulated" not in page + " ".join(svg_texts)


def test_write_report_escapes_markup_and_math(tmp_path):
    markup, formula = "<b id=x>", r"$\nosuch{$"
    header = LogHeader(
        markup, "sim", ["_fx", "力\x01"], [formula] * 2, [formula, markup], [markup], [markup], [""]
    )
    log = replace(
        write_and_read_log(tmp_path / "run.mcap", header), events=(LogEvent(0, markup, markup),)
    )
    page, svg_texts = render_report(log, tmp_path, title=markup, introduction=markup)
    assert markup not in page and "&lt;b id=x&gt;" in page
    assert {markup, formula, "_fx", f"Sensor [{formula}]"} <= set(svg_texts)


def test_write_report_of_one_hour_is_small_and_keeps_peak_and_last_fault(tmp_path):
    rng, count = np.random.default_rng(0), 360_000
    t_s, noise = np.arange(count) / 100, rng.normal(size=(count, 2))
    noise[123_457, 0] = 4000
    names = np.array(HEADER.gestures, dtype=object)
    gestures, labels = (names[np.cumsum(rng.random(count) < rate) % 2] for rate in (0.1, 0.01))
    events = (*(LogEvent(t, "state", "moving") for t in t_s[::50]), LogEvent(3600, "fault", "late"))
    column = noise[:, 1:]
    samples = t_s, noise, gestures, rng.random(count), column, labels
    log = RunLog(HEADER, *samples, t_s, column, column * 0.9, column, events, True)
    page, svg_texts = render_report(log, tmp_path)
    assert len(page) < 700_000
    assert "4000" in svg_texts and "<td>late</td>" in page


def test_select_peak_indices_keeps_extremes_next_to_nan():
    values = np.random.default_rng(1).normal(size=10_007)
    values[[500, 9000]], values[[501, 8999]], values[2000:3000] = (50, -50), np.nan, np.nan
    indices = select_peak_indices(values, bins=100)
    assert len(indices) <= 202 and {0, 500, 9000, 10_006} <= set(indices)
    assert (
        np.isnan(values[indices[(indices > 2100) & (indices < 2900)]]).sum() > 5
    )  # the gap stays visible


def test_merge_spans_widens_short_spans_and_joins_adjacent_ones():
    assert merge_spans([(0, 0), (0.5, 3), (7, 7)], 1) == [(0, 3), (7, 8)]


def test_format_percent_never_rounds_up_to_100():
    assert (format_percent(0.99999), format_percent(1.0)) == ("99.9%", "100.0%")


def test_save_figure_png_writes_compact_png(tmp_path):
    save_figure_png(write_and_read_log(tmp_path / "run.mcap"), tmp_path / "run.png")
    with Image.open(tmp_path / "run.png") as image:
        assert image.format == "PNG" and len(image.getcolors()) > 20
    assert (tmp_path / "run.png").stat().st_size < 80_000
