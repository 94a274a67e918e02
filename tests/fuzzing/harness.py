"""Execution of fuzz cases under memory and time limits, and classification of their outcomes.

A target is a function of a random generator and an empty directory. If the generator is None, the
target uses its unmutated input and must succeed. It raises `AssertionError` for a misread value.
"""

import faulthandler
import json
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

from tactum.errors import RigError, UserError

MAX_EXTRA_MEMORY_BYTES = 1 << 30  # address space beyond that of the unmutated case
CPU_TIMEOUT_S = 5
WALL_TIMEOUT_S = 300  # for a case that sleeps or never returns to Python
MAX_MESSAGE_LENGTH = 4000
ACCEPTED, REFUSED = "accepted", "refused"


class CpuTimeout(BaseException):
    """A case exceeded `CPU_TIMEOUT_S`. A parser's `except Exception` does not catch this."""


class ForbiddenAccess(BaseException):
    """A case tried to access a host, a port or a device, and was stopped before the access."""


def get_target_name(target):
    """Return the name that selects `target` on the command line, and that seeds its cases."""
    return target.__name__.removeprefix("fuzz_")


def _forbid_external_access(event, arguments):
    """Raise `ForbiddenAccess` for an audit event that opens a device or uses a socket."""
    is_device = event == "open" and str(arguments[0]).startswith("/dev/")
    if (is_device and arguments[0] != os.devnull) or event in (
        *("socket.connect", "socket.bind", "socket.sendto"),
        *("socket.getaddrinfo", "socket.gethostbyname"),
    ):
        raise ForbiddenAccess(event)


def _handle_cpu_timeout(_, frame):
    """Raise `CpuTimeout`, or restart the timer during one-time kernel compilation or an import."""
    files = [stack_frame.f_code.co_filename for stack_frame, _ in traceback.walk_stack(frame)]
    if not any("/numba/core/" in file or "importlib" in file for file in files):
        raise CpuTimeout
    signal.setitimer(signal.ITIMER_PROF, CPU_TIMEOUT_S)


def _describe_error(error):
    """Return the fault kind (exception type and innermost Tactum line) and a short message."""
    frames = traceback.extract_tb(error.__traceback__)
    non_fuzzer_frames = [
        frame for frame in frames if Path(frame.filename).parts[-2:-1] != ("fuzzing",)
    ]
    frame = ([frame for frame in non_fuzzer_frames if "/tactum" in frame.filename] or frames)[-1]
    location = "/".join(Path(frame.filename).parts[-2:])
    return f"{type(error).__name__} in {location}:{frame.lineno}", ascii(str(error)[:200])


def run_case(target, seed, directory):
    """Run one case, and return (`ACCEPTED`, `REFUSED` or a fault kind; the fault's detail)."""
    signal.setitimer(signal.ITIMER_PROF, CPU_TIMEOUT_S)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            target(random.Random(f"{get_target_name(target)} {seed}"), directory)
    except (UserError, RigError) as error:
        if not 0 < len(str(error)) <= MAX_MESSAGE_LENGTH:
            location, detail = _describe_error(error.__cause__ or error)
            return f"long message: {location}", detail
        return REFUSED, ""
    except (Exception, CpuTimeout, ForbiddenAccess) as error:
        return _describe_error(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return ACCEPTED, ""


def _run_worker(target, seeds, parent_directory, results):
    """Apply the limits to this process, and write one JSON outcome line per seed to `results`."""
    os.fsync = lambda _: None  # waiting for the disk would dominate the run time
    sys.addaudithook(_forbid_external_access)
    signal.signal(signal.SIGPROF, _handle_cpu_timeout)
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + MAX_EXTRA_MEMORY_BYTES,) * 2)
    for seed in seeds:
        faulthandler.dump_traceback_later(WALL_TIMEOUT_S, exit=True, file=sys.__stderr__)
        directory = Path(tempfile.mkdtemp(dir=parent_directory))
        print(json.dumps(run_case(target, seed, directory)), file=results, flush=True)
        shutil.rmtree(directory)


def _generate_outcomes(target, seeds, parent_directory):
    """Yield (seed, kind, detail) per case, from a child process that restarts after a crash."""
    seeds = list(seeds)
    while seeds:
        read_fd, write_fd = os.pipe()
        if not (child_pid := os.fork()):
            try:
                _run_worker(target, seeds, parent_directory, os.fdopen(write_fd, "w"))
            finally:
                os._exit(0)
        os.close(write_fd)
        with os.fdopen(read_fd) as results:
            for line in results:
                yield seeds.pop(0), *json.loads(line)
        status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        if seeds:
            yield seeds.pop(0), "crash", f"exit status {status}"


def run_target(target, seeds):
    """Return the count of each outcome kind, and the first seed and detail of each fault kind."""
    counts, faults = Counter(), {}
    with tempfile.TemporaryDirectory(prefix="tactum-fuzz-") as parent_directory:
        target(None, Path(tempfile.mkdtemp(dir=parent_directory)))
        for seed, kind, detail in _generate_outcomes(target, seeds, parent_directory):
            counts[kind] += 1
            if kind not in (ACCEPTED, REFUSED):
                faults.setdefault(kind, {"seed": seed, "detail": detail})
    return counts, faults
