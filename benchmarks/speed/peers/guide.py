"""Usage: MODELS FILE. Recognize and regress one sample at a time, and print a line for each."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np


def predict_guidance(models, row):
    """Return the most likely gesture for `row` (1, channels), and that gesture's regression output.

    `models` maps each gesture to a scikit-learn mixture and a gmr mixture.
    """
    gesture = max(models, key=lambda name: models[name][0].score_samples(row)[0])
    return gesture, models[gesture][1].predict(np.arange(row.shape[1]), row)[0].tolist()


if __name__ == "__main__":
    models = pickle.loads(Path(sys.argv[1]).read_bytes())  # trusted: the benchmark wrote it
    for row in np.loadtxt(sys.argv[2], delimiter=",", skiprows=1, usecols=range(7)):
        gesture, values = predict_guidance(models, row[None, 1:])
        print(json.dumps({"t": row[0], "gesture": gesture, "values": values}), flush=True)
