"""Fuzz targets for files of samples: CSV recordings, label files, run logs and ROS bags."""

import io
import json
import shutil
from functools import cache
from itertools import islice

import numpy as np
from mcap.records import Channel, Message, Metadata
from mcap.stream_reader import StreamReader
from mcap.writer import Writer

from tactum.recording import Recording, read_recording, write_recording
from tactum.runlog import read_run_log
from tests.fuzzing.mutation import TEXTS, format_json, mutate_bytes, mutate_tree, serialize_mutated
from tests.fuzzing.streams import CELLS
from tests.support.paths import STORED_FILES

ROW_COUNT = 12
_TIME_FORMATTERS = {
    "t": lambda n: f"{n / 50}",
    "time [ms]": lambda n: f"{20 * n}",
    "timestamp": lambda n: f"{1_700_000_000_000_000_000 + 20_000_000 * n}",
    "date": lambda n: f"2024-03-31 23:59:{48 + n}.5",
    "Time": lambda n: f"12:00:{n:02}",
}
_HEADERS = (
    "t [h^4]",
    "t [h]",
    "end [h]",
    "fx [kN]",
    "fx [[N]]",
    "(N)",
    "force.x",
    "Time (s)",
    "rate 1e999 Hz",
    "#",
)
_TIMES = ("1e9", "1e18", "1e-320", "1e-" + "9" * 20, "99:59:59+99", "0001-01-01 0:00:00", "٣")


def _mutate_table(rng, rows):
    """Mutate `rows` in place. Return (data row, column) if only that cell changed, else None."""
    row, column = rng.randrange(len(rows)), rng.randrange(len(rows[0]))
    cell = rng.choice(rng.choice((CELLS, TEXTS, _TIMES, _HEADERS)))
    match rng.randrange(9):
        case 0:
            rows[0][column] = rng.choice((cell, rng.choice(_HEADERS), rng.choice(rows[0])))
        case 1:
            rows.insert(rng.randrange(len(rows)), rng.choice((rows[row], [cell], [cell] * 4)))
        case 2:
            for cells in rows:
                cells += [cells[column]] * rng.choice((1, 1, 100))
        case 3:
            del rows[rng.choice((row, slice(row + 1, None)))]
        case 4:
            power = rng.choice((-320, -12, -3, 3, 9, 300, 307))
            for cells in rows[1:]:
                cells[column] += f"e{power}"
        case 5:
            rows[1][column], rows[-1][column] = rng.choices((*CELLS, *_TIMES), k=2)
        case _:
            rows[row][column] = cell
            return (row - 1, column) if row and "\n" not in cell else None
    return None


def _write_mutated_table(rng, path, rows):
    """Write `rows` as CSV, mutated unless `rng` is None. Return the only changed cell, or None."""
    changed_cell = _mutate_table(rng, rows) if rng else None
    separator = rng.choice(",,;\t") if rng else ","
    data = "".join(separator.join(row) + "\n" for row in rows).encode(errors="surrogatepass")
    if rng and rng.random() < 0.25:
        data, changed_cell = mutate_bytes(rng, data), None
    path.write_bytes(data)
    return changed_cell


def _check_recording(recording: Recording):
    times_s = recording.times_s
    assert len(times_s) and np.isfinite(times_s).all() and (times_s[1:] >= times_s[:-1]).all()
    assert np.isfinite(times_s[-1] - times_s[0]) and np.isfinite(recording.origin_s)


def fuzz_csv_recordings(rng, directory):
    """Check that one bad cell changes no other, and that a recording that is read round-trips."""
    time_header, format_time = (
        rng.choice(list(_TIME_FORMATTERS.items())) if rng else ("t", _TIME_FORMATTERS["t"])
    )
    samples = np.arange(2.0 * ROW_COUNT).reshape(ROW_COUNT, 2) + 0.25
    rows = [
        [format_time(n), *map(str, row), "ab"[n // 6]] for n, row in enumerate(samples.tolist())
    ]
    changed_cell = _write_mutated_table(
        rng, directory / "a.csv", [[time_header, "fx [N]", "fz", "label"], *rows]
    )
    recording = read_recording(directory / "a.csv")
    _check_recording(recording)
    if changed_cell:
        assert recording.samples.shape == samples.shape, "rows or channels were lost"
        differing_cells = np.argwhere(recording.samples != samples).tolist()
        assert differing_cells in ([], [[changed_cell[0], changed_cell[1] - 1]]), (
            "another cell changed"
        )
    write_recording(directory / "b.csv", recording)
    reread = read_recording(directory / "b.csv", recording.channels)
    assert np.array_equal(reread.samples, recording.samples, equal_nan=True)


def fuzz_label_files(rng, directory):
    shutil.copy(STORED_FILES / "press.csv", directory)
    rows = [
        ["start", "end [s]", "label"],
        ["0", "0.2", "a"],
        ["0.2", "0.4", "b"],
        [".5", ".6", "c"],
    ]
    changed_cell = _write_mutated_table(rng, path := directory / "press.labels.csv", rows)
    labels = read_recording(directory / "press.csv").labels
    assert not path.read_bytes().startswith(b"start,end [s],label,start\n"), "duplicate column"
    if changed_cell and changed_cell[0] == 2 and changed_cell[1] > 0:
        assert labels[5] == "a" and labels[15] == "b"


@cache
def read_stored_log():
    """Return the stored log's metadata, and the first five messages of each topic."""
    records = list(StreamReader(io.BytesIO((STORED_FILES / "run.mcap").read_bytes())).records)
    metadata = next(record.metadata for record in records if isinstance(record, Metadata))
    messages = [record for record in records if isinstance(record, Message)]
    return {
        "metadata": metadata | {"header": json.loads(metadata["header"])},
        "topics": {
            channel.topic: [
                json.loads(message.data)
                for message in islice((m for m in messages if m.channel_id == channel.id), 5)
            ]
            for channel in records
            if isinstance(channel, Channel)
        },
    }


def encode_log(metadata, topics):
    """Return a valid MCAP file with the given metadata and messages, which are not validated."""
    writer = Writer(file := io.BytesIO())
    writer.start()
    writer.add_metadata("tactum.run", metadata)
    for topic, messages in topics.items():
        channel = writer.register_channel(topic, "json", 0)
        for message in messages:
            writer.add_message(channel, 0, message, 0)
    writer.finish()
    return file.getvalue()


def _generate_mutated_log(rng):
    if rng and rng.random() < 0.2:
        return mutate_bytes(rng, (STORED_FILES / "run.mcap").read_bytes())
    metadata, topics = dict(read_stored_log()["metadata"]), read_stored_log()["topics"]
    mutated_key = rng.choice([*topics, *topics, "header", "header", *metadata]) if rng else None
    for key, value in metadata.items():
        if key == "header":
            metadata[key] = format_json(mutate_tree(rng, value) if key == mutated_key else value)
        elif key == mutated_key:
            metadata[key] = serialize_mutated(rng, int(value), format_json).decode(errors="replace")
    row = rng.choice((0, 1, 4)) if rng else 0
    texts = {
        topic: [
            serialize_mutated(
                rng if (topic, n) == (mutated_key, row) else None, message, format_json
            )
            for n, message in enumerate(messages)
        ]
        for topic, messages in topics.items()
    }
    return encode_log(metadata, texts)


def fuzz_run_logs(rng, directory):
    """Check that a log that is read can also be summarized, and read as a recording."""
    from tactum_host.report.summary import summarize_log

    (path := directory / "run.mcap").write_bytes(_generate_mutated_log(rng))
    summary = summarize_log(read_run_log(path))
    summary.to_text(), json.dumps(summary.to_json(), allow_nan=False)
    _check_recording(read_recording(path))


def fuzz_log_reports(rng, directory):
    from tactum_host.report import write_report

    (path := directory / "run.mcap").write_bytes(_generate_mutated_log(rng))
    write_report(read_run_log(path), directory / "run.html")


_BAG_CACHE = {}


def _build_bag_bytes(directory):
    from rosbags.rosbag1 import Writer as BagWriter
    from rosbags.typesys import Stores, get_typestore

    if not _BAG_CACHE:
        store, message_type = get_typestore(Stores.ROS1_NOETIC), "geometry_msgs/msg/Vector3"
        with BagWriter(directory / "seed.bag") as bag:
            topic = bag.add_connection("/force", message_type, typestore=store)
            for n in range(ROW_COUNT):
                message = store.serialize_ros1(store.types[message_type](n, 2.0, 3.0), message_type)
                bag.write(topic, 10**18 + n * 10**7, message)
        _BAG_CACHE["ros1"] = (directory / "seed.bag").read_bytes()
    return _BAG_CACHE["ros1"]


def fuzz_ros_bags(rng, directory):
    data = _build_bag_bytes(directory)
    if rng:  # overwrite after the padded header; otherwise almost no bag would open
        start = rng.randrange(4096, len(data))
        fragment = rng.choice((rng.randbytes(1), rng.randbytes(4), b"\xff" * 4, bytes(4)))
        data = data[:start] + fragment + data[start + len(fragment) :]
    (directory / "a.bag").write_bytes(data)
    _check_recording(read_recording(directory / "a.bag"))
