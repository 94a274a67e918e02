"""Run the packaging tools that are installed with Tactum."""

import os
import subprocess
import sys
from pathlib import Path

from tactum.errors import UserError

SOURCE_DATE_EPOCH_S = 946_728_000  # timestamp of archive members, for reproducible output


def run_module(purpose: str, hint: str, *arguments: str | Path) -> None:
    """Run `python -m` with `arguments`, capturing its output.

    If it fails, raise `UserError` with "could not `purpose`", its last line of stderr and `hint`.
    """
    result = subprocess.run(
        [sys.executable, "-P", "-m", *arguments],
        env={**os.environ, "SOURCE_DATE_EPOCH": str(SOURCE_DATE_EPOCH_S)},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        last_line = result.stderr.strip().rpartition("\n")[2]
        raise UserError(f"could not {purpose} ({last_line}).", hint=hint)
