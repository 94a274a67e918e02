"""Text formatting of an evaluation."""

from collections.abc import Iterator

from tactum_host.evaluation import Evaluation
from tactum_host.terminal.tables import format_table

_MAX_LISTED_ITEMS = 5


def format_metrics(evaluation: Evaluation) -> Iterator[str]:
    """Yield the report's lines on accuracy, delay, misses, false switches and unusable labels."""
    yield f"Accuracy        {evaluation.accuracy:.2%} of {evaluation.samples} samples"
    yield f"Unknown         {evaluation.unknown_share:.2%}"
    if evaluation.median_delay_s is not None:
        yield (
            f"Delay           median {evaluation.median_delay_s:.3f} s, "
            f"longest {evaluation.max_delay_s:.3f} s"
        )
    yield f"Missed          {evaluation.missed_stretches} of {evaluation.stretches} stretches"
    rate = evaluation.false_switches_per_minute
    per_minute = "" if rate is None else f" ({rate:.1f} a minute)"
    yield f"False switches  {evaluation.false_switches}{per_minute}"
    if evaluation.unlabelled_samples:
        yield f"Not judged      {evaluation.unlabelled_samples} samples with no label"
    if evaluation.untaught_labels:
        yield f"Never taught    {', '.join(evaluation.untaught_labels)} (counted as wrong)"


def format_confusion_table(evaluation: Evaluation) -> str:
    """Return a table of sample counts by label (rows) and decision, with each label's recall."""
    header = ("label \\ decision", *next(iter(evaluation.confusion.values())), "recall")
    rows = [
        (label, *row.values(), f"{evaluation.recall[label]:.1%}")
        for label, row in evaluation.confusion.items()
    ]
    return format_table([header, *rows])


def _format_list(title: str, items: list[str]) -> Iterator[str]:
    """Yield `title` and up to _MAX_LISTED_ITEMS `items`, one per line, then a count of the rest."""
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    overflow = [f"and {omitted_count} more"] if omitted_count > 0 else []
    for index, item in enumerate([*items[:_MAX_LISTED_ITEMS], *overflow] or ["none"]):
        yield f"{'' if index else title:<16}{item}"


def format_warnings(evaluation: Evaluation) -> Iterator[str]:
    """Yield the report's lines on confused gestures and outlier demonstrations."""
    pairs = [
        f"{pair.share:.0%} of {pair.gesture} is taken for {pair.taken_for}"
        for pair in evaluation.confused
    ]
    yield from _format_list("Confused", pairs)
    if evaluation.demonstrations:
        outliers = [
            f"{fit.gesture} in {fit.source} (recall {fit.recall:.0%}, oddness {fit.oddness:.1f})"
            for fit in evaluation.demonstrations
            if fit.is_odd
        ]
        yield from _format_list("Odd ones out", outliers)
