"""The registry of the table's rows, with commands sorted before calls."""

from importlib import import_module

from benchmarks.speed.comparison import BenchmarkRow

_TOPICS = (
    *("recordings", "training", "recognition", "windows", "skills", "motion", "ticks", "logs"),
    *("tasks", "tuning_and_spraying", "rigs", "boards"),
)
ROWS = []


def register_row(job, size=""):
    """Return a decorator that adds a row to `ROWS`, prepared by the decorated function."""

    def register_function(prepare):
        ROWS.append(BenchmarkRow(job, size, prepare))
        return prepare

    return register_function


for _topic in _TOPICS:
    import_module(f"benchmarks.speed.rows.{_topic}")
ROWS.sort(key=lambda row: not row.job.startswith("`tactum "))
