"""HTML reports, figures and summaries of a run, generated from its log."""

from tactum_host.report.figure import save_figure_png
from tactum_host.report.page import ReportFigure, write_report
from tactum_host.report.summary import LogSummary, summarize_log

__all__ = ["LogSummary", "ReportFigure", "save_figure_png", "summarize_log", "write_report"]
