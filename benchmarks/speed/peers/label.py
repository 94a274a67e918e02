"""Usage: FILE SEGMENTS MIN_LENGTH. Print and plot the change points of mean and variance."""

import sys

import polars as pl
import ruptures
from matplotlib.figure import Figure

table, segment_count, min_length = pl.read_csv(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
times, samples = table["t"].to_numpy(), table.drop("t").to_numpy()
search = ruptures.BottomUp("normal", min_size=min_length, jump=min_length // 4)
change_points = times[search.fit(samples).predict(segment_count - 1)[:-1]]
figure = Figure(figsize=(11, 5), layout="constrained")
for panel, first in zip(figure.subplots(2, sharex=True), (0, 3), strict=True):
    panel.plot(times, samples[:, first : first + 3], label=table.columns[1 + first : 4 + first])
    panel.vlines(change_points, 0, 1, transform=panel.get_xaxis_transform())
    panel.legend(loc="upper right")
figure.savefig("peer.png", dpi=110)
print(*change_points)
