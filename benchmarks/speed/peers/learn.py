"""Usage: DIRECTORY SKILL. Average the demonstrations under DTW, and fit a movement primitive."""

import pickle
import sys
from pathlib import Path

import numpy as np
from dtaidistance.dtw_barycenter import dba_loop
from movement_primitives.dmp import DMP


def learn_primitive(demonstrations):
    mean = dba_loop(demonstrations, demonstrations[0].copy(), max_it=3, thr=None, use_c=True)
    primitive = DMP(mean.shape[1], dt=0.001, n_weights_per_dim=30)
    primitive.imitate(np.linspace(0, 1, len(mean)), mean)
    primitive.configure(start_y=mean[0], goal_y=mean[-1])
    return primitive


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).glob("*.csv"))
    trajectories = [np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:].copy() for path in paths]
    Path(sys.argv[2]).write_bytes(pickle.dumps(learn_primitive(trajectories)))
