"""Time every command and public call against its peers, and write docs/benchmarks/speed.md.

With WORDS, only the rows whose job contains one of the words run. The page is then written only if
earlier runs with the same seed, hardware and versions have measured all the other rows.
"""

import argparse
import json
import os
import sys
import time
import traceback

from tests.support.paths import ROOT

for pool in "OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "POLARS_MAX":
    os.environ[f"{pool}_THREADS"] = "1"
for variable in "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED":
    os.environ.pop(variable, None)

PAGE_PATH, RESULTS_PATH = ROOT / "docs/benchmarks/speed.md", ROOT / "build/speed.json"


def main() -> int:
    from benchmarks.speed import page
    from benchmarks.speed.comparison import run_row
    from benchmarks.speed.rows import ROWS
    from tactum.system.files import write_atomically

    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add_argument = parser.add_argument
    add_argument("words", nargs="*", metavar="WORDS")
    add_argument("--list", action="store_true", help="list the rows without running them")
    add_argument(
        "--seed", type=int, default=int(time.strftime("%Y%m%d")), help="default: today's date"
    )
    add_argument(
        "--seconds", type=float, default=2.0, help="time budget for each row and size (default: 2)"
    )
    arguments = parser.parse_args()
    for word in arguments.words:
        if not any(word in row.job for row in ROWS):
            parser.error(f"no row's job contains {word!r}. See --list.")
    selected_rows = [
        row for row in ROWS if any(word in row.job for word in arguments.words or [""])
    ]
    if arguments.list:
        print(*(row.job for row in selected_rows), sep="\n")
        return 0

    environment, results, failed_jobs = page.describe_environment(arguments.seed), {}, []
    if arguments.words and RESULTS_PATH.exists():
        cached = json.loads(RESULTS_PATH.read_text())
        results = cached["results"] if cached["setting"] == environment else {}
    for row in selected_rows:
        results.pop(row.job, None)
        try:
            results[row.job] = run_row(row, arguments.seed, arguments.seconds)
            print(page.format_table_row(row, results[row.job]), flush=True)
        except Exception:
            traceback.print_exc()
            failed_jobs.append(row.job)
        write_atomically(RESULTS_PATH, json.dumps({"setting": environment, "results": results}))
    if failed_jobs:
        print(f"These rows failed: {'; '.join(failed_jobs)}", file=sys.stderr)
    elif all(row.job in results for row in ROWS):
        write_atomically(PAGE_PATH, page.format_page(ROWS, results, environment))
        print(f"Wrote {PAGE_PATH}", file=sys.stderr)
    return 1 if failed_jobs else 0


sys.exit(main())
