"""Measure the CPU time spent inside selected functions, including their child processes.

    python -P probe.py FILE TARGETS ARGUMENTS...

This runs `tactum ARGUMENTS...` and writes the time in seconds to FILE. TARGETS is comma-separated.
Each target is `module:attribute`, or `imports` for the import of everything except Tactum.
"""

import builtins
import resource
import sys
import time
from contextlib import ExitStack, contextmanager
from importlib import import_module


def _read_cpu_time_s():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Probe:
    """A timer that sums in `cpu_time_s` the outermost calls of the functions in `targets`."""

    def __init__(self, targets):
        self.targets, self.cpu_time_s, self._is_inside = targets, 0.0, False

    def _wrap_function(self, function):
        def call_timed(*arguments, **keywords):
            if self._is_inside:
                return function(*arguments, **keywords)
            self._is_inside, start_s = True, _read_cpu_time_s()
            try:
                return function(*arguments, **keywords)
            finally:
                self._is_inside = False
                self.cpu_time_s += _read_cpu_time_s() - start_s

        return call_timed

    def _wrap_import(self, original):
        """Wrap `__import__` so that only imports of modules outside Tactum are timed."""
        call_timed = self._wrap_function(original)
        return lambda name, *arguments, **keywords: (
            original if name.startswith("tactum") else call_timed
        )(name, *arguments, **keywords)

    @contextmanager
    def attach_wrappers(self):
        """Reset the time, and replace each target with a timing wrapper inside the context."""
        self.cpu_time_s = 0.0
        with ExitStack() as stack:
            for target in self.targets:
                owner, name, wrap = builtins, "__import__", self._wrap_import
                if target != "imports":
                    module, _, path = target.partition(":")
                    *parents, name = path.split(".")
                    owner, wrap = import_module(module), self._wrap_function
                    for parent in parents:
                        owner = getattr(owner, parent)
                stack.callback(setattr, owner, name, original := getattr(owner, name))
                setattr(owner, name, wrap(original))
            yield


if __name__ == "__main__":
    probe, started_s = Probe(sys.argv[2].split(",")), _read_cpu_time_s()
    with probe.attach_wrappers():
        from tactum.cli import main

        status = main(sys.argv[3:])
    with open(sys.argv[1], "w") as file:  # noqa: PTH123
        file.write(str(probe.cpu_time_s + started_s * ("imports" in probe.targets)))
    sys.exit(status)
