"""Write and read run logs: MCAP files of JSON messages."""

from tactum.runlog.format import LogHeader
from tactum.runlog.reader import LogEvent, RunLog, read_run_log
from tactum.runlog.writer import RunLogWriter

__all__ = ["LogEvent", "LogHeader", "RunLog", "RunLogWriter", "read_run_log"]
