"""A short run of the fuzzer, and tests that its harness detects each kind of fault."""

import os
import re
import signal
import subprocess
import sys
import warnings

import pytest

from tactum.errors import UserError
from tests.fuzzing import harness
from tests.fuzzing.targets import TARGETS
from tests.support.paths import ROOT

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the memory limit needs Linux"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]
SLOW_TARGETS = ("spray_plans", "log_reports")


def test_fuzzer_finds_no_fault_in_short_run():
    names = [name for name in TARGETS if name not in SLOW_TARGETS]
    argv = [sys.executable, "-m", "tests.fuzzing", "--share", "0.04", *names]
    result = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall(r"(\w+): [1-9]\d* accepted, \d+ refused, 0 faults", result.stdout) == names


def loop_forever():
    while True:
        pass


def raise_user_error(message):
    raise UserError(message)


@pytest.mark.parametrize(
    ("action", "kind"),
    [
        (lambda: raise_user_error("no"), "refused"),
        (lambda: raise_user_error("no" * 5000), "long message"),
        (lambda: [][0], "IndexError"),
        (lambda: warnings.warn("careful", RuntimeWarning, stacklevel=1), "RuntimeWarning"),
        (lambda: bytearray(2 * harness.MAX_EXTRA_MEMORY_BYTES), "MemoryError"),
        (loop_forever, "CpuTimeout"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "crash"),
        (lambda: sys.audit("socket.connect"), "ForbiddenAccess"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_harness_classifies_outcome(monkeypatch, action, kind):
    monkeypatch.setattr(harness, "CPU_TIMEOUT_S", 0.1)
    counts, _ = harness.run_target(lambda rng, directory: rng and action(), range(2))
    assert [(outcome.startswith(kind), count) for outcome, count in counts.items()] == [(True, 2)]
