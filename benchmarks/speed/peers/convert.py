"""Usage: FILE. Print the recording with time in seconds from 0, and forces in newtons."""

import sys

import polars as pl

table = pl.read_csv(sys.argv[1])
table.select(
    ((pl.col("time [ms]") - pl.col("time [ms]").first()) / 1000).alias("t"),
    *(pl.col(f"{name} [kN]").alias(name) * 1000 for name in ("fx", "fy", "fz")),
    *("tx", "ty", "tz", "label"),
).write_csv(sys.stdout.buffer)
