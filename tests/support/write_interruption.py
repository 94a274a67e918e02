"""Helpers that interrupt a process while it writes a file, at a reproducible byte offset.

The kernel's file size limit causes the interruption, so the method of writing does not matter. The
resulting SIGXFSZ is converted to SIGKILL.
"""

import os
import resource
import signal
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from itertools import count
from pathlib import Path

KILLED_STATUS = -signal.SIGKILL
TIMEOUT_S = 600


def interrupt_write(directory, file_number, after_bytes=10, kill=True, name_contains=""):
    """Limit file sizes to `after_bytes` once the `file_number`th matching file is opened to write.

    A file matches if it is under `directory` and its path contains `name_contains`. At the limit,
    the process is killed if `kill` is true. Otherwise the write fails as on a full disk.
    """
    open_counter = count(1)

    def audit_open(event, arguments):
        if event == "open" and not isinstance(arguments[0], int) and arguments[2] & os.O_ACCMODE:
            is_inside = Path(os.path.realpath(arguments[0])).is_relative_to(directory)
            if (
                is_inside
                and name_contains in str(arguments[0])
                and next(open_counter) == file_number
            ):
                resource.setrlimit(resource.RLIMIT_FSIZE, (after_bytes, after_bytes))

    def kill_process(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    signal.signal(signal.SIGXFSZ, kill_process if kill else signal.SIG_IGN)
    sys.addaudithook(audit_open)


def run_in_child(function, *setup_functions):
    """Call `setup_functions`, then `function`, in a fork. Return its exit status and output."""
    from threadpoolctl import threadpool_limits

    read_fd, write_fd = os.pipe()
    if not (child_pid := os.fork()):
        status = 70
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(TIMEOUT_S)
            threadpool_limits(1)  # OpenMP's threads do not survive a fork
            with os.fdopen(write_fd, "w", 1) as pipe, redirect_stdout(pipe), redirect_stderr(pipe):
                try:
                    for set_up in setup_functions:
                        set_up()
                    status = function() or 0
                except Exception:
                    traceback.print_exc()
        finally:
            os._exit(status)
    os.close(write_fd)
    with os.fdopen(read_fd) as pipe:
        output = pipe.read()
    return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]), output
