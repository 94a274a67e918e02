"""Usage: SKILL. Print a movement primitive's trajectory."""

import pickle
import sys
from pathlib import Path

import numpy as np

primitive = pickle.loads(Path(sys.argv[1]).read_bytes())  # trusted: the benchmark wrote it
rows = np.column_stack(primitive.open_loop(step_function="euler-cython"))
np.savetxt(sys.stdout, rows, "%.17g", ",", header="t")
