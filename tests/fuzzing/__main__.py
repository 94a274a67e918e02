"""Feed corrupted input to Tactum's parsers, and list each kind of fault. Exit with 1 on any."""

import argparse
import logging
import os
import random
import sys
import tempfile
from pathlib import Path

# The harness forks, and each BLAS thread would count against the memory limit.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


def main():
    from tests.fuzzing.harness import ACCEPTED, REFUSED, run_target
    from tests.fuzzing.targets import CASE_COUNTS, TARGETS

    parser = argparse.ArgumentParser(prog="python -m tests.fuzzing", description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "targets", nargs="*", metavar="TARGET", help=f"default: all of {', '.join(TARGETS)}"
    )
    add_argument(
        "--share", type=float, default=1.0, help="fraction of a full run's cases (default: 1)"
    )
    add_argument("--first", type=int, default=0, metavar="SEED", help="the first seed (default: 0)")
    add_argument(
        "--replay", type=int, metavar="SEED", help="run one case without limits, and keep its files"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"unknown target {unknown.pop()!r}. See --help for the valid targets.")
    logging.disable()  # the readers' log messages are not faults
    has_faults = False
    for name in arguments.targets or TARGETS:
        target = TARGETS[name]
        if arguments.replay is not None:
            print("Files are in", directory := Path(tempfile.mkdtemp(prefix="tactum-fuzz-")))
            target(random.Random(f"{name} {arguments.replay}"), directory)
            continue
        case_count = max(1, round(arguments.share * CASE_COUNTS[target]))
        counts, faults = run_target(target, range(arguments.first, arguments.first + case_count))
        accepted, refused = counts[ACCEPTED], counts[REFUSED]
        print(
            f"{name}: {accepted} accepted, {refused} refused, "
            f"{case_count - accepted - refused} faults"
        )
        for kind, fault in faults.items():
            print(f"  {counts[kind]} of {kind}, first at seed {fault['seed']}: {fault['detail']}")
        sys.stdout.flush()
        has_faults |= bool(faults)
    return int(has_faults)


if __name__ == "__main__":
    sys.exit(main())
