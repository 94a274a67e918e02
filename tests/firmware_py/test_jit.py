"""Invalidation of the on-disk cache of compiled kernels."""

import os
import subprocess
import sys

CALLEE = "from tactum.jit import jit\n@jit()\ndef inner():\n    return {}\n"
CALLER = """
import sys
from callee import inner
from tactum.jit import jit
@jit()
def outer():
    return inner()
print(outer(), len(outer.stats.cache_hits), "scipy.linalg" in sys.modules)
"""


def test_jit_reuses_cache_until_callee_in_another_file_changes(tmp_path):
    def run_caller(value):
        (tmp_path / "callee.py").write_text(CALLEE.format(value))
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", tmp_path / "caller.py"]
        return subprocess.check_output(command, env=environment, text=True).split()

    (tmp_path / "caller.py").write_text(CALLER)
    first, cached, changed = run_caller(1), run_caller(1), run_caller(2)
    assert [first[:2], cached[:2], changed[:2]] == [["1", "0"], ["1", "1"], ["2", "0"]]
    assert cached[2] == "False", "loading from the cache should not ready the whole compiler"


def test_jit_invalidates_cache_when_transitive_callee_changes(tmp_path):
    def run_caller(value):
        (tmp_path / "tactum_far/callee.py").write_text(CALLEE.format(value))
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", tmp_path / "caller.py"]
        return subprocess.check_output(command, env=environment, text=True).split()[0]

    for package in "tactum_near", "tactum_far":
        (tmp_path / package).mkdir()
    intermediate_source = "from tactum_far.callee import inner as far\n" + CALLEE.format("far()")
    (tmp_path / "tactum_near/callee.py").write_text(intermediate_source)
    (tmp_path / "caller.py").write_text(CALLER.replace("from callee", "from tactum_near.callee"))
    assert [run_caller(1), run_caller(2)] == ["1", "2"]
