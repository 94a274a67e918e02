"""Usage: LOG PAGE. Plot a run's samples, gestures and axes as HTML, and print the sample count."""

import io
import sys
from pathlib import Path

import polars as pl
from mcap.reader import make_reader


def read_log(path):
    lines = {"/sample": [], "/axes": []}
    with Path(path).open("rb") as file:
        for _, channel, message in make_reader(file).iter_messages(lines, log_time_order=False):
            lines[channel.topic].append(message.data)
    return [pl.read_ndjson(b"\n".join(messages)) for messages in lines.values()]


def write_page(samples, axes, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 12), layout="constrained")
    charts = [(samples, "values"), (samples, "guidance")]
    charts += [(axes, name) for name in ("setpoints", "positions", "efforts")]
    gesture_panel, *panels = figure.subplots(1 + len(charts), sharex=True)
    gesture_panel.plot(samples["t_s"], samples["gesture"].rank("dense"))
    for panel, (table, name) in zip(panels, charts, strict=True):
        columns = table[name].struct.unnest()
        panel.plot(table["t_s"], columns.to_numpy(), label=columns.columns)
        panel.legend(loc="upper right")
    figure.savefig(svg := io.StringIO(), format="svg")
    Path(path).write_text(f"<html>{svg.getvalue()}</html>")
    return len(samples)


if __name__ == "__main__":
    print(write_page(*read_log(sys.argv[1]), sys.argv[2]))
