"""Run-length encode a log's decisions as intervals of constant gesture and label."""

from typing import NamedTuple

import numpy as np

from tactum.recording.channels import normalize_name
from tactum.runlog import RunLog


class DecisionInterval(NamedTuple):
    """Consecutive samples with the same recognized `gesture` and the same true `label`."""

    start_s: float
    end_s: float
    sample_count: int
    gesture: str
    label: str  # spelled as in the library; "" if the samples have no label

    @property
    def is_misclassified(self) -> bool:
        """Whether the interval has a label that differs from the recognized gesture."""
        return self.label not in ("", self.gesture)


def find_intervals(log: RunLog) -> list[DecisionInterval]:
    """Split the samples of `log` into intervals wherever the gesture or the label changes."""
    if not len(log.sample_t_s):
        return []
    changed = (log.gestures[1:] != log.gestures[:-1]) | (log.labels[1:] != log.labels[:-1])
    starts = np.r_[0, np.flatnonzero(changed) + 1]
    edges_s = np.r_[log.sample_t_s[starts], log.sample_t_s[-1]].tolist()
    counts = np.diff(starts, append=len(log.sample_t_s)).tolist()
    spellings = {normalize_name(name): name for name in log.header.gestures}
    labels = {
        label: spellings.get(normalize_name(label), label) for label in set(log.labels[starts])
    }
    pairs = zip(log.gestures[starts], log.labels[starts], strict=True)
    return [
        DecisionInterval(edges_s[index], edges_s[index + 1], counts[index], gesture, labels[label])
        for index, (gesture, label) in enumerate(pairs)
    ]


def list_gesture_names(log: RunLog, intervals: list[DecisionInterval]) -> list[str]:
    """Return each gesture name once: labels in order of appearance, decisions, then the rest."""
    labels = [interval.label for interval in intervals]
    decisions = [interval.gesture for interval in intervals]
    return [name for name in dict.fromkeys([*labels, *decisions, *log.header.gestures]) if name]
