"""Usage: MODELS PATH. Print each sample's most likely gesture, or the accuracy on a directory."""

import pickle
import sys
from pathlib import Path

import numpy as np
import polars as pl

models = pickle.loads(Path(sys.argv[1]).read_bytes())  # trusted: the benchmark wrote it
is_directory = Path(sys.argv[2]).is_dir()
table = pl.read_csv(f"{sys.argv[2]}/*.csv" if is_directory else sys.argv[2])
samples = table.drop("t", "label").to_numpy()
nats = np.array([model.score_samples(samples) for model in models.values()])
gestures = pl.Series(list(models)).gather(nats.argmax(axis=0))
if is_directory:
    print((gestures == table["label"]).mean())
    print(table.group_by("label", gestures.alias("gesture")).len())
else:
    confidences = 1 / np.exp(nats - nats.max(axis=0)).sum(axis=0)
    decisions = table.select("t", gesture=gestures, confidence=confidences.round(4))
    decisions.write_csv(sys.stdout.buffer)
