"""Bulk parsing and cell-by-cell parsing of CSV give the same results and the same errors."""

import random

from tactum import UserError
from tactum.recording import read_recording
from tactum.recording.csv import row_parser
from tactum.recording.csv.table import parse_columns_in_bulk

EDGE_CASE_CELLS = (
    *("", " ", "nan", "-inf", "Infinity", "1e400", "1_0", "0x10", "1d3", "+.5", "5.", "1e", " 7 "),
    *("1,5", "1 000", "1.234.567", "\N{MINUS SIGN}2", "\uff11", "\u0663", "1\0", "\0", "1\t2"),
    *('"3"', '"a', "#", "# 1", "\n", "\n\n", "\x0c", "\x1c4", "4\u2028", "'=x", "x" * 101, "0"),
)
TIME_FORMATTERS = (
    lambda row: f"{row / 100}",
    lambda row: f"{1_700_000_000_000_000_000 + 10_000_001 * row}",
    lambda row: f"2024-03-05T12:00:{row / 10:06.3f}",
)


def make_random_csv(rng):
    separator, format_time = rng.choice(",;\t| "), rng.choice(TIME_FORMATTERS)
    digits = rng.choice([None, 3, 17])
    rows = [
        [
            format_time(row),
            *(str(round(rng.gauss(0, 9), digits)) for _ in "xy"),
            "ok",
            rng.choice("aü"),
        ]
        for row in range(60)
    ]
    for _ in range(rng.randrange(3)):
        row, column = rng.choice(rows), rng.randrange(5)
        row[column : column + rng.choice([0, 1, 1, 1, 5])] = [rng.choice(EDGE_CASE_CELLS)]
    return "\n".join(map(separator.join, [["t", "fx", "fy", "note", "label"], *rows]))


def read_result_or_error(path):
    try:
        recording = read_recording(path, ["fy", "fx"])
    except UserError as error:
        return str(error)
    return (
        recording.times_s.tobytes(),
        recording.samples.tobytes(),
        recording.labels.tolist(),
        recording.origin_s,
    )


def test_bulk_parsing_matches_cell_by_cell_parsing(tmp_path, monkeypatch):
    rng, path, bulk_results, error_count = random.Random(0), tmp_path / "a.csv", [], 0

    def parse_and_record(*arguments):
        bulk_results.append(parse_columns_in_bulk(*arguments))
        return bulk_results[-1]

    monkeypatch.setattr(row_parser, "_CHUNK_ROWS", 15)
    for _ in range(400):
        path.write_text(make_random_csv(rng), encoding="utf-8")
        monkeypatch.setattr(row_parser, "parse_columns_in_bulk", parse_and_record)
        bulk_outcome = read_result_or_error(path)
        monkeypatch.setattr(row_parser, "parse_columns_in_bulk", lambda *_: None)
        assert bulk_outcome == read_result_or_error(path)
        error_count += isinstance(bulk_outcome, str)
    assert sum(result is not None for result in bulk_results) > 500
    assert 50 < error_count < 300
