"""Candidates that run as subprocesses, and the lower bounds that several rows share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.speed.probe import Probe
from tactum.jit import compile_specialization, jit

PACKAGE_DIRECTORY = Path(__file__).parent


class ProcessCandidate:
    """A candidate that runs `argv` to completion on each call, and returns its stdout.

    `before()` runs first, and `while_running(process, stdout_path)` after the process starts. Other
    keywords are environment variables. An exit code outside `exit_codes` raises `RuntimeError`.

    Attributes:
        cpu_time_s: The CPU time of the latest call, including that of child processes.
    """

    def __init__(self, *argv, before=None, while_running=None, exit_codes=(0,), **environment):
        self.argv, self._environment = list(map(str, argv)), environment
        self._before, self._while_running, self._exit_codes = before, while_running, exit_codes
        self.cpu_time_s = None

    def __call__(self):
        if self._before:
            self._before()
        stdout_path, stderr_path = Path("stdout.txt"), Path("stderr.txt")
        environment = {**os.environ, "TACTUM_SOCKET": "rig.sock", **self._environment}
        with stdout_path.open("w") as out, stderr_path.open("w") as err:
            process = subprocess.Popen(
                self.argv, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment
            )
        try:
            if self._while_running:
                self._while_running(process, stdout_path)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        finally:
            process.kill()
        if process.returncode not in self._exit_codes:
            raise RuntimeError(f"{' '.join(self.argv)} failed:\n{stderr_path.read_text()[-2000:]}")
        self.cpu_time_s = usage.ru_utime + usage.ru_stime
        return stdout_path.read_text()


def build_tactum_process(*argv, **options):
    return ProcessCandidate(Path(sys.executable).with_name("tactum"), *argv, **options)


def build_peer_process(name, *argv):
    """Return a candidate that runs the script `peers/{name}.py`."""
    return ProcessCandidate(sys.executable, "-P", PACKAGE_DIRECTORY / "peers" / f"{name}.py", *argv)


def build_python_process(code):
    return ProcessCandidate(sys.executable, "-P", "-c", code)


def build_startup_bound():
    """Return the lower bound of any installed command with plug-ins, as (name, candidate)."""
    code = "import argparse, importlib.metadata as m, json, socket; m.entry_points(group='tactum')"
    return "starting Python and finding entry points", build_python_process(code)


def build_numba_import_bound():
    return "importing NumPy and numba", build_python_process("import numpy, numba")


class _ProbedTime:
    """A candidate whose cost is the subject's latest CPU time inside the probed functions."""

    def __init__(self, read_s):
        self._read_s, self.cpu_time_s = read_s, None

    def __call__(self):
        self.cpu_time_s = self._read_s()


def probe_command(name, targets, *argv, **options):
    """Return `Comparison`'s `subject` and `lower_bound` arguments for the command `tactum argv`.

    The lower bound, labeled `name`, is the command's CPU time inside the `Probe` `targets`.
    """
    probe_script, result_path = PACKAGE_DIRECTORY / "probe.py", Path("probed.txt")
    process = ProcessCandidate(
        sys.executable, "-P", probe_script, result_path, ",".join(targets), *argv, **options
    )
    return {
        "subject": process,
        "lower_bound": (name, _ProbedTime(lambda: float(result_path.read_text()))),
    }


def probe_call(name, targets, call):
    """Return the same arguments as `probe_command`, for the in-process callable `call`."""
    probe = Probe(targets)

    def call_with_probe():
        with probe.attach_wrappers():
            return call()

    return {
        "subject": call_with_probe,
        "lower_bound": (name, _ProbedTime(lambda: probe.cpu_time_s)),
    }


@jit(_nrt=False)
def _return_true(first, second, third):
    return True


def build_numba_call_bound(rows, is_specialised=False, results=0):
    """Return a lower bound that calls an empty numba kernel with three arrays, once per row.

    Each call goes through a Python function, which then allocates `results` (0, 1 or 3) small
    arrays.
    """
    kernel = (
        compile_specialization(_return_true, *[rows[0]] * 3) if is_specialised else _return_true
    )

    def call_kernel(row):
        return kernel(row, row, row)

    def call_and_copy(row):
        return kernel(row, row, row) and row.copy()

    def call_and_split(row):
        table = np.empty((3, len(row)))
        return kernel(row, row, row) and (table[0], table[1], table[2])

    wrapper = {0: call_kernel, 1: call_and_copy, 3: call_and_split}[results]
    name = "an empty numba call from a Python function" + ", and making its result" * bool(results)
    return name, lambda: [wrapper(row) is None for row in rows]
