"""Usage: DIRECTORY METHOD GAUSSIANS MODELS. Fit a mixture or an HMM to each gesture."""

import pickle
import sys
from pathlib import Path

import polars as pl

directory, method, gaussians, output_path = sys.argv[1:]
table = pl.read_csv(f"{directory}/*.csv").with_columns(interval=pl.col("label").rle_id())
models = {}
for (gesture,), gesture_rows in table.group_by("label"):
    samples = gesture_rows.drop("t", "label", "interval").to_numpy()
    if method == "gmm":
        from sklearn.mixture import GaussianMixture

        models[gesture] = GaussianMixture(int(gaussians), random_state=0).fit(samples)
    else:
        from hmmlearn.hmm import GaussianHMM

        model = GaussianHMM(int(gaussians), "full", random_state=0, implementation="scaling")
        models[gesture] = model.fit(
            samples, gesture_rows["interval"].rle().struct.field("len").to_numpy()
        )
Path(output_path).write_bytes(pickle.dumps(models))
