"""The reader plug-in for ROS 1 bags, ROS 2 bags and MCAP files of ROS 2 messages."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from tactum.errors import UserError, suggest_name
from tactum.recording import ReadingOptions, Recording
from tactum.recording.channels import normalize_name
from tactum.recording.columns import (
    FORCE_CHANNELS,
    Column,
    assign_channel_names,
    find_columns,
    format_name_list,
    get_mapped_title,
    list_channel_names,
)
from tactum.recording.logger import log_warning
from tactum.recording.text import parse_labels
from tactum.recording.times import check_time_order
from tactum_host.formats.messages import (
    MEASUREMENT_TYPES,
    extract_label,
    extract_numbers,
    get_stamp_ns,
)
from tactum_host.formats.resampling import resample_zero_order_hold

MAX_MESSAGES = 20_000_000  # in the topics that are read: an hour of five topics at 1 kHz
_DISCOVERY_MESSAGE_COUNT = 200  # per topic, read to discover its channels
_MAX_FIRST_LINE_BYTES = 100
_LABEL_TOPICS = ("label", "labels")


class _Signal(NamedTuple):
    """One numeric field of a topic, with times in seconds from the start of the bag."""

    times_s: NDArray[np.float64]
    values: NDArray[np.float64]


def _normalize_topic(topic: str) -> str:
    """Return `topic` with exactly one leading slash."""
    return "/" + topic.lstrip("/")


class _BagReader:
    """Reads columns, signals and labels from an open bag, according to the reading options."""

    def __init__(self, reader: AnyReader, path: Path, options: ReadingOptions) -> None:
        """Index the non-empty topics of `reader`, and select header stamps or bag time.

        Header stamps are used if `options` maps the column "t". `path` is the bag's path.

        Raises:
            UserError: `options` maps "t" to a field whose name does not end in "stamp".
        """
        self._reader, self._path, self._options = reader, path, options
        self.start_ns = reader.start_time
        self.topics = {
            _normalize_topic(name): info for name, info in reader.topics.items() if info.msgcount
        }
        time_title = get_mapped_title(options, "t")
        if time_title is not None and not normalize_name(time_title).endswith("stamp"):
            raise UserError(
                f"{path}: a bag's time cannot be {time_title!r}.", hint="Give --map t=header.stamp."
            )
        self._uses_stamps = time_title is not None

    def _resolve_topic(self, name: str) -> str:
        """Return the normalized topic `name`, or raise `UserError` if it has no messages."""
        if (topic := _normalize_topic(name)) not in self.topics:
            raise UserError(
                f"{self._path}: no messages have the topic {name!r}.",
                hint=suggest_name(topic, self.topics),
            )
        return topic

    def _read_messages(self, topic: str) -> Iterator[tuple[int, Any]]:
        """Yield (recording time in ns, deserialized message) for each message of `topic`."""
        for connection, time_ns, data in self._reader.messages(self.topics[topic].connections):
            yield time_ns, self._reader.deserialize(data, connection.msgtype)

    def find_label_topic(self) -> str | None:
        """Return the label topic in the options, or else the one named label or labels, or None.

        Raises `UserError` if several topics have such a name.
        """
        if name := self._options.label_topic or get_mapped_title(self._options, "label"):
            return self._resolve_topic(name)
        candidates = [
            topic for topic in self.topics if topic.lower().split("/")[-1] in _LABEL_TOPICS
        ]
        if len(candidates) > 1:
            raise UserError(
                f"{self._path}: each of {format_name_list(candidates)} could hold the labels.",
                hint="Choose one with --label-topic.",
            )
        return candidates[0] if candidates else None

    def discover_columns(self) -> tuple[list[Column], list[str]]:
        """Return the numeric columns in each selected topic's first messages, and their topics.

        Raises `UserError` if there are none.
        """
        topics = list(map(self._resolve_topic, self._options.topics)) or [
            topic for topic, info in self.topics.items() if info.msgtype in MEASUREMENT_TYPES
        ]
        columns_by_title: dict[str, tuple[Column, str]] = {}
        for topic in topics:
            for _, message in islice(self._read_messages(topic), _DISCOVERY_MESSAGE_COUNT):
                for title, value in extract_numbers(message, topic).items():
                    if title not in columns_by_title:
                        column = Column(title, normalize_name(title[1:]), None, value)
                        columns_by_title[title] = column, topic
        if not columns_by_title:
            topic_descriptions = [
                f"{topic} ({info.msgtype})" for topic, info in self.topics.items()
            ]
            raise UserError(
                f"{self._path}: found no measurements in its topics: "
                f"{format_name_list(topic_descriptions) or 'none'}.",
                hint="Name a topic that holds numbers with --topic.",
            )
        columns = [column for column, _ in columns_by_title.values()]
        translated = assign_channel_names(columns, self._options, str(self._path))
        return translated, [topic for _, topic in columns_by_title.values()]

    def read_signals(self, topics: Collection[str]) -> dict[str, _Signal]:
        """Return the signal of every numeric field in `topics`, by column title.

        Raises `UserError` if there are too many messages, a required stamp is missing, or the times
        are out of order.
        """
        if (message_count := sum(self.topics[topic].msgcount for topic in topics)) > MAX_MESSAGES:
            raise UserError(
                f"{self._path}: the topics hold {message_count:,} messages, and the limit is "
                f"{MAX_MESSAGES:,}.",
                hint="Choose fewer with --topic, or split the bag.",
            )
        signals = {}
        for topic in topics:
            times_s = array("d")
            rows = defaultdict[str, "array[int]"](lambda: array("q"))
            values = defaultdict[str, "array[float]"](lambda: array("d"))
            for row, (time_ns, message) in enumerate(self._read_messages(topic)):
                if self._uses_stamps and not (time_ns := get_stamp_ns(message)):
                    raise UserError(
                        f"{self._path}, {topic}, message {row + 1}: the message has no stamp.",
                        hint="Omit --map t=header.stamp, to use the time of recording.",
                    )
                times_s.append((time_ns - self.start_ns) / 1e9)
                for title, value in extract_numbers(message, topic).items():
                    rows[title].append(row)
                    values[title].append(value)
            times = np.asarray(times_s)
            check_time_order(times, np.arange(1, len(times) + 1), f"{self._path}, {topic}, message")
            for title, field_rows in rows.items():
                signals[title] = _Signal(times[np.asarray(field_rows)], np.asarray(values[title]))
        return signals

    def read_labels(self, topic: str, times_s: NDArray[np.float64]) -> NDArray[np.str_]:
        """Return the latest label on `topic` at each of `times_s`; "" before the first message."""
        change_times_s, labels = [-np.inf], [""]
        for time_ns, message in self._read_messages(topic):
            if (label := extract_label(message)) is None:
                raise UserError(
                    f"{self._path}: {topic} holds {self.topics[topic].msgtype}, not labels.",
                    hint="Give --label-topic a topic of strings or integers.",
                )
            change_times_s.append((time_ns - self.start_ns) / 1e9)
            labels.append(label)
        parsed_labels = parse_labels(labels, range(len(labels)), f"{self._path}, {topic}, message")
        return parsed_labels[np.searchsorted(change_times_s, times_s, "right") - 1]


@contextmanager
def _open_bag(path: Path, options: ReadingOptions) -> Iterator[_BagReader]:
    """Open the bag at `path`, and re-raise any exception while it is open as a `UserError`."""
    if not path.exists():
        raise UserError(f"{path}: there is no such file or directory.", hint="Check the path.")
    if not (path.is_file() or path.is_dir()):
        raise UserError(
            f"{path}: a bag cannot come from a pipe or a device.", hint="Name its file."
        )
    try:
        if path.is_file() and path.suffix == ".bag":
            with path.open("rb") as file:  # rosbags would read a first line of any length
                if b"\n" not in file.read(_MAX_FIRST_LINE_BYTES):
                    raise ValueError("the file does not start with a bag header")
        # Bags from before ROS 2 Iron do not carry their message definitions.
        with AnyReader([path], default_typestore=get_typestore(Stores.LATEST)) as reader:
            yield _BagReader(reader, path, options)
    except UserError:
        raise
    except Exception as error:  # rosbags propagates any exception of its decoders and databases
        raise UserError(
            f"{path}: cannot read this as a bag of ROS messages ({str(error)[:200]}).",
            hint="If recording was interrupted, run 'rosbag reindex', 'ros2 bag reindex' or "
            "'mcap recover' on it.",
        ) from error


def read_channel_names(path: Path, options: ReadingOptions) -> tuple[str, ...]:
    """Return the channel names of the bag at `path`, from each topic's first messages."""
    with _open_bag(path, options) as bag:
        return list_channel_names(bag.discover_columns()[0], str(path))


def read(
    path: Path, channels: Sequence[str] | None, labels: bool, options: ReadingOptions
) -> Recording:
    """Read `channels` (None for all) from a bag, and its labels if `labels` is true.

    There is one row per message of the force channels, or else of the channel with the most
    messages. Other channels hold their latest value.
    """
    with _open_bag(path, options) as bag:
        columns, topics = bag.discover_columns()
        label_topic = bag.find_label_topic() if labels else None
        reads_all_channels = channels is None
        if channels is None:
            channels = list_channel_names(columns, str(path))
        column_indices = find_columns(columns, channels, str(path))
        used_topics = list(dict.fromkeys(topics[index] for index in column_indices))
        signals = bag.read_signals(used_topics)
        if reads_all_channels:
            skipped_topics = [
                topic for topic in bag.topics if topic not in (*used_topics, label_topic)
            ]
            if skipped_topics and not options.topics:
                log_warning(
                    f"{path}: left out {format_name_list(skipped_topics)}. "
                    "To read a topic, name it with --topic."
                )
            if late_titles := sorted(signals.keys() - {column.title for column in columns}):
                log_warning(
                    f"{path}: left out {format_name_list(late_titles)}, which the first messages "
                    "lack."
                )
        channel_signals = [signals[columns[index].title] for index in column_indices]
        reference_index = max(
            range(len(channel_signals)),
            key=lambda index: (
                channels[index] in FORCE_CHANNELS,
                len(channel_signals[index].times_s),
            ),
        )
        times_s = channel_signals[reference_index].times_s
        if len(used_topics) > 1:
            log_warning(
                f"{path}: rows follow the {len(times_s)} messages of "
                f"{topics[column_indices[reference_index]]}. The other topics give their latest "
                "value."
            )
        samples = np.column_stack(
            [
                signal.values
                if np.array_equal(signal.times_s, times_s)
                else resample_zero_order_hold(*signal, times_s)
                for signal in channel_signals
            ]
        )
        channels_with_nan = [
            name for index, name in enumerate(channels) if np.isnan(samples[:, index]).any()
        ]
        if channels_with_nan:
            log_warning(
                f"{path}: {format_name_list(channels_with_nan)} are nan where their topics gave "
                "no value."
            )
        elapsed_s = (times_s - times_s[0]).round(9)
        if options.sample_rate_hz:
            elapsed_s = np.arange(len(times_s)) / options.sample_rate_hz
        return Recording(
            times_s=elapsed_s,
            channels=tuple(map(normalize_name, channels)),
            units=tuple(columns[index].unit for index in column_indices),
            samples=samples,
            labels=None if label_topic is None else bag.read_labels(label_topic, times_s),
            source=str(path),
            origin_s=bag.start_ns / 1e9 + times_s[0],
        )
