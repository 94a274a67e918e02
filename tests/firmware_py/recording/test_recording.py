import csv
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tactum import UserError
from tactum.recording import (
    ReadingOptions,
    Recording,
    read_channel_names,
    read_recording,
    write_recording,
)
from tactum.recording.csv.table import MAX_FILE_BYTES
from tactum.recording.writer import format_recording

HEADER = "t,fx [N],fy [N],label\n"
ROWS = "0,1.5,-2,push\n0.02,1234.5,0.25,pull\n"
CLEAN = HEADER + ROWS
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
EQUIVALENT_VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(" [", "[").replace(",", "   "),
    "numpy savetxt": "# " + CLEAN.replace(" [", "[").replace(",", " "),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": HEADER + '0,"1,5",-2,push\n"0,02","1234,5","0,25",pull\n',
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\N{NO-BREAK SPACE}234"),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "titles": 'Trial 3, "left" hand\nTime,12:30\nRate,50\n\n' + CLEAN,
    "a table of titles": "Date,Time\n2024-03-05,12:30:00\n\n" + CLEAN,
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "comment": CLEAN.replace("push\n", "push\n# paused here\n"),
    "case and padding": " Time (s) , FX (N), Fy[N] , LABEL\n" + ROWS.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "units row": "t,fx,fy,label\ns,N,[N],-\n" + ROWS,
    "units in the header and below it": HEADER + "s,-,m,\n" + ROWS,
    "milliseconds": CLEAN.replace("t,", "time_ms,", 1).replace("0.02", "20"),
    "full-width forms": CLEAN.replace("[N]", "\uff08N\uff09").replace("1.5", "\uff11\uff0e\uff15"),
    "units row with no unit of time": "t,fx,fy,label\n-,N,N,\n" + ROWS,
    "index, notes, other order": (
        ',label,fy [N],note,t,fx [N]\n0,push,-2,"a,\nb",0,1.5\n1,pull,0.25,,0.02,1234.5\n'
    ),
}


@pytest.fixture
def save_csv(tmp_path):
    def write_content(content):
        path = tmp_path / "trial.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.mark.parametrize("form", EQUIVALENT_VARIANTS)
def test_read_recording_accepts_csv_variants(save_csv, form):
    path = save_csv(EQUIVALENT_VARIANTS[form])
    recording = read_recording(path, ["FX", "fy"])
    assert sorted(read_channel_names(path)) == ["fx", "fy"]
    assert (recording.channels, recording.units) == (("fx", "fy"), ("N", "N"))
    assert recording.times_s.tolist() == [0, 0.02]
    assert recording.samples.tolist() == [[1.5, -2], [1234.5, 0.25]]
    assert recording.labels.tolist() == ["push", "pull"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: found no header"),
        (ROWS, "line 1: found no header"),
        (HEADER, "line 1: no samples"),
        ("title\n\n" + CLEAN + "\n0.04,,1,pull\n", "line 7: fx is empty"),
        (CLEAN + "0.04,1_0,1,pull\n", "line 4: fx is '1_0'"),
        (CLEAN + "0.04,1\n", "line 4: the row has 2 cells"),
        (CLEAN + "0,04,1,1,pull\n", "line 4: the row has 5 cells"),
        (CLEAN + "0.01,1,1,pull\n", "line 4: time runs backwards"),
        (CLEAN + "nan,1,1,pull\n", "line 4: the time is nan"),
        (CLEAN + CLEAN, "line 4: t is 't'"),
        ("t,fx\nn/a,1\n1,1\n", "line 2: t is 'n/a'"),
        (CLEAN + '0.04,1,1,"pull\n', "line 4: this row is not valid CSV"),
        ('t,fx,note\n0,1,"\n1,2,"\n2,3,\n', "line 2: .*runs on into the next row"),
        ("t;fx\n0;1,234\n1;5\n", "line 2: the comma in '1,234' may mark decimals or thousands"),
        ("t;fx\n0,5;1\n1;1.234\n", "line 2: '0,5' has a comma, but '1.234' on line 3"),
        ("t,fx,FX\n0,1,2\n", "line 1: two channels are called 'fx'"),
        ("t,fx,fy\n0,1,\n0.1,2,\n", "line 2: fy is empty"),
        ("t,fx,fy\n0,1,2 N\n0.1,2,3 N\n", "line 2: fy is '2 N'"),
        ("time,fx\n0,1\n20,1\n40,1\n", "line 2: 'time' steps by 20 .* --time-unit"),
        ("time,fx\n45356.5,1\n45356.500001,1\n", "line 2: .* or days"),
        ("time,fx\n1.5e12,1\n1.50001e12,1\n", "line 2: 'time' steps by 1e\\+07"),
        ("time,fx\n1.54E+18,1\n1.54E+18,2\n1.54E+18,3\n", "line 4: the time has not advanced"),
        ("secs,nsecs,fx\n0,0,1\n", "line 1: each of secs, nsecs could be"),
        ("pc_time,daq_time,fx\n0,0,1\n", "line 1: each of pc_time, daq_time could be"),
        ("time,fx\n01/02/2024 1:00:00,1\n05/04/2024 1:00:00,1\n", "line 3: the date changes"),
        ("time,fx\n2024-02-29 1:00:00,1\n2024-02-30 1:00:00,1\n", "line 3: the time '2024-02-30"),
        ("time,fx\n2024-02-29T01:00:00,1\n2024-02-29T01:01,1\n", "line 3: the time '2024-02-29"),
        ("time,fx\n2024-02-29T01:00:00,1\n2024-03-01,1\n", "line 3: the time '2024-03-01'"),
        ("time,fx\n12:00:05,1\n12:00:04,1\n", "line 3: time runs backwards"),
        ("t [N],fx\n0,1\n", "t: cannot convert"),
        pytest.param(CLEAN + "0.04,1,1," + "x" * 101, "line 4: the label", id="long label"),
        pytest.param(CLEAN + "1" * 200_000, "line 4: the line is longer", id="long line"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_read_recording_errors_name_file_line_and_cause(save_csv, content, message):
    with pytest.raises(UserError, match=rf"trial\.csv.*{message}"):
        read_recording(save_csv(content))


def test_read_recording_validates_only_requested_channels(save_csv):
    path = save_csv("t,fx,fy\n0,nan,1\n1,2,broken\n")
    recording = read_recording(path, ["fx"])
    np.testing.assert_array_equal(recording.samples, [[np.nan], [2]])
    assert recording.labels is None
    with pytest.raises(UserError, match="no channel 'fz' among t, fx, fy"):
        read_recording(path, ["fx", "fz"])


def test_read_recording_keeps_rows_and_line_numbers_across_chunks(save_csv):
    text = "t,fx\n" + "".join(f"{n},{-n}\n" for n in range(20_000))
    assert read_recording(save_csv(text)).samples[:, 0].tolist() == list(range(0, -20_000, -1))
    with pytest.raises(UserError, match="line 20002: fx is 'x'"):
        read_recording(save_csv(text + "20000,x\n"))


def test_read_recording_rejects_unreadable_and_oversized_files(save_csv, tmp_path):
    for path in tmp_path, tmp_path / "absent.csv":
        with pytest.raises(UserError, match="cannot read"):
            read_recording(path)
    os.truncate(path := save_csv(CLEAN), MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="the limit is 1 GiB"):
        read_recording(path)


@given(
    st.lists(
        st.tuples(st.floats(), st.text("ab=+-@'\",;# ü", max_size=6).map(str.strip)),
        min_size=1,
        max_size=5,
    )
)
def test_write_recording_round_trips_and_escapes_formulas(tmp_path_factory, rows):
    values, labels = map(np.array, zip(*rows, strict=True))
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    times_s = np.arange(len(rows)) / 3
    write_recording(path, Recording(times_s, ("fx",), ("N*m",), values[:, None], labels))
    recording = read_recording(path)
    np.testing.assert_array_equal(recording.times_s, times_s)
    np.testing.assert_array_equal(recording.samples[:, 0], values)
    assert (recording.units, recording.labels.tolist()) == (("N*m",), labels.tolist())
    with path.open(encoding="utf-8") as file:
        assert not any(row["label"].startswith(tuple("=+-@")) for row in csv.DictReader(file))


@pytest.mark.parametrize(
    ("title", "first", "second"),
    [
        ("Time/ms", "0", "250"),
        ("time in microseconds", "0", "250000"),
        ("millis", "0", "250"),
        ("Elapsed time", "0", "0.25"),
        ("timestamp", "1700000000.123456", "1700000000.373456"),
        ("timestamp", "1700000000123", "1700000000373"),
        ("timestamp", "1700000000123456", "1700000000373456"),
        ("%time", "1700000000123456789", "1700000000373456789"),
        ("time", "1,700,000,000,123", "1,700,000,000,373"),
        ("Sample rate: 4 Hz\ntime", "0", "1"),
        ("Sample rate: 4 Hz\ntime", "0", "250"),
        ("DateTime", "2024-12-31T23:59:59.875Z", "2025-01-01T00:00:00.125Z"),
        ("time", "2024-03-31 01:59:59.9+01:00", "2024-03-31 03:00:00.15+02:00"),
        ("time", "2024-03-31T00:00:00.999999999-01:30", "2024-03-31T01:30:01,2499999999Z"),
        ("time", "2024-03-31 23:59:59.9", "2024-03-31 24:00:00.15"),
        ("time", "2024-03-31T09:59:59.9", "31 Mar 2024 10:00:00.15"),
        ("time", "01.02.2024 12:00:00,5", "01.02.2024 12:00:00,75"),
        ("time", "01/02/2024 23:59:59.9", "02/02/2024 00:00:00.15"),
        ("time", "02/01/2024 11:59:59.9 PM", "02/02/2024 12:00:00.15 AM"),
        ("date", "Mar 5, 2024 12:59:59.9 PM", "Mar 5, 2024 1:00:00.15 PM"),
        ("time", "23:59:59.9", "00:00:00.15"),
        ("time", "04:59.9", "05:00.15"),
    ],
)
def test_read_recording_parses_time_formats(save_csv, title, first, second):
    recording = read_recording(save_csv(f"{title};fx\n{first};1\n{second};2\n"))
    assert recording.times_s.tolist() == [0, 0.25]
    assert recording.channels == ("fx",)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("time,fx,label\n0,1,a\n20,2,b\n", {"time_unit": "ms"}),
        ("Trial 4\nfx;label\n1;a\n2;b\n", {"sample_rate_hz": 50}),
        ("time,fx,label\n7,1,a\n7,2,b\n", {"sample_rate_hz": 50}),
        (
            "Zeit [ms],Kraft,fx,Phase\n0,1,9,a\n20,2,9,b\n",
            {"names": {"t": "zeit", "FX": "kraft", "label": "phase"}},
        ),
        ("t,fx,fy,label\n0,9,1,a\n0.02,9,2,b\n", {"names": {"fx": "fy", "fy": "fx"}}),
    ],
)
def test_reading_options_resolve_ambiguous_files(save_csv, text, options):
    recording = read_recording(save_csv(text), ["fx"], options=ReadingOptions(**options))
    assert recording.times_s.tolist() == [0, 0.02]
    assert (recording.samples.tolist(), recording.labels.tolist()) == ([[1], [2]], ["a", "b"])


def test_read_recording_rejects_reversed_name_mapping(save_csv):
    with pytest.raises(UserError, match="the file's own name last"):
        read_recording(save_csv(CLEAN), options=ReadingOptions(names={"fx": "load"}))


def test_read_recording_logs_assumptions_and_skipped_columns(save_csv, caplog):
    assert read_recording(save_csv("t,fx,who\n0,1,me\n1,1,me\n")).times_s.tolist() == [0, 1]
    assert "left out who" in caplog.text
    assert "read as seconds" in caplog.text


def test_read_recording_keeps_nanoseconds_of_iso_timestamps(save_csv):
    text = "time,fx\n2024-03-31T12:00:00.000000001Z,1\n2024-03-31T12:00:00.000001003Z,2\n"
    assert read_recording(save_csv(text)).times_s.tolist() == [0, 1002 / 1e9]


def test_write_recording_round_trips_low_sample_rate(tmp_path):
    slow = Recording(np.array([0.0, 60.0]), ("fx",), (None,), np.ones((2, 1)))
    write_recording(tmp_path / "slow.csv", slow)
    assert read_recording(tmp_path / "slow.csv").times_s.tolist() == [0, 60]


def make_six_sample_csv(start_s):
    return "time [s],fx\n" + "".join(f"{start_s + n / 10:.1f},0\n" for n in range(6))


@pytest.mark.parametrize(
    ("start_s", "spans"),
    [
        (0, "start,end,label\n0,0.2,a\n0.2,0.3,b\n0.5,0.6,a\n"),
        (0, "Label;End [ms];Start [ms]\na;600;500\nb;300;200\na;200;0\n"),
        (50, "start,end,label\n50,50.2,a\n50.2,50.3,b\n50.5,50.6,a\n"),
        (50, "start,end,label\n0,0.2,a\n0.2,0.3,b\n0.5,0.6,a\n"),
        (17e8, "start,end,label\n{0},{0}.2,a\n{0}.2,{0}.3,b\n{0}.5,{0}.6,a\n".format(17 * 10**8)),
    ],
)
def test_read_recording_uses_adjacent_label_file(save_csv, start_s, spans):
    path = save_csv(make_six_sample_csv(start_s))
    path.with_suffix(".labels.csv").write_text(spans)
    assert read_recording(path).labels.tolist() == ["a", "a", "b", "b", "", "a"]
    assert read_recording(path, labels=False).labels is None


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ("0,0.3,a\n0.2,0.5,b\n", "line 3: the span overlaps that on line 2"),
        ("0.3,0.1,a\n", "line 2: the span must start before"),
        ("0,200,a\n200,500,b\n", "line 3: the span lies outside"),
        ("0,,a\n", "line 2: end is empty"),
        ("", "line 1: 1 to 100,000 spans must follow"),
    ],
)
def test_read_recording_rejects_invalid_label_files(save_csv, tmp_path, spans, message):
    (tmp_path / "spans.csv").write_text("start,end,label\n" + spans)
    options = ReadingOptions(label_file=tmp_path / "spans.csv")
    with pytest.raises(UserError, match=rf"spans\.csv, {message}"):
        read_recording(save_csv(make_six_sample_csv(0)), options=options)


def test_format_recording_round_trips_random_float_bits():
    bits = np.random.default_rng(0).integers(0, 1 << 64, (9000, 2), np.uint64)
    samples = np.asfortranarray(bits.view(np.float64))
    samples[[0, 1, 2, 8999], [0, 1, 0, 1]] = np.inf, np.nan, -np.inf, -0.0
    recording = Recording(np.arange(9000) / 100, ("a", "b"), (None, None), samples)
    lines = "".join(format_recording(recording)).splitlines()[1:]
    np.testing.assert_array_equal(
        [list(map(float, line.split(",")))[1:] for line in lines], samples
    )
