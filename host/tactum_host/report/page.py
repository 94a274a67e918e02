"""Render the report as one self-contained HTML page."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from tactum.runlog import LogEvent, RunLog
from tactum.runlog.format import FAULT_EVENT
from tactum.system.files import write_atomically
from tactum_host.report.figure import draw_svgs
from tactum_host.report.summary import LogSummary, format_percent, format_quantity, summarize_log

MAX_EVENTS = 200
_DESKTOP_WIDTH_IN, _PHONE_WIDTH_IN = 9.6, 3.7


class ReportFigure(NamedTuple):
    """An extra SVG figure shown above the run's charts. Its title and caption are plain text."""

    title: str
    caption: str
    svg: bytes


def write_report(
    log: RunLog,
    path: Path | str,
    title: str | None = None,
    introduction: str | None = None,
    exhibits: Sequence[ReportFigure] = (),
) -> LogSummary:
    """Write the HTML report of `log` to `path`, and return the run's summary.

    `title` and `introduction` are plain text. `exhibits` are shown above the run's charts.
    """
    environment = Environment(
        loader=PackageLoader("tactum_host.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=format_percent, quantity=format_quantity, thousands="{:,}".format
    )
    summary = summarize_log(log)
    page = environment.get_template("page.html").render(
        title=title or f"Run of {summary.rig_name}",
        introduction=introduction,
        exhibits=[
            (exhibit.title, exhibit.caption, b64encode(exhibit.svg).decode())
            for exhibit in exhibits
        ],
        summary=summary,
        drawings=[
            b64encode(svg).decode() for svg in draw_svgs(log, (_DESKTOP_WIDTH_IN, _PHONE_WIDTH_IN))
        ],
        events=_select_events(log.events),
        event_count=len(log.events),
    )
    write_atomically(Path(path), page.encode(errors="replace"))
    return summary


def _select_events(events: tuple[LogEvent, ...]) -> list[LogEvent]:
    """Return up to `MAX_EVENTS` events in time order, selecting faults, then the earliest."""
    selected = sorted(events, key=lambda event: event.kind != FAULT_EVENT)[:MAX_EVENTS]
    return sorted(selected, key=lambda event: event.t_s)
