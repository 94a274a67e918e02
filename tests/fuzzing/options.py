"""The fuzz target for the numeric options of the offline commands."""

import io
import shutil
from contextlib import chdir, redirect_stderr, redirect_stdout

from tactum.cli import main
from tactum.errors import UserError
from tests.fuzzing.mutation import NUMBERS
from tests.support.paths import STORED_FILES

COMMAND_LINES = (
    "plan --target 1 --position 0 --velocity 0 --acceleration 0 --vmax 1 --amax 1 --jmax 1",
    "plan --target 1,2 --velocity 0 --vmax 1 --amax 1 --jmax 1 --trapezoid",
    "plan --target-velocity 1 --velocity 0 --acceleration 0 --vmax 1 --amax 1 --jmax 1",
    "play slide.skill --dry-run --speed 1 --start 0 --goal 5",
    "convert press.csv --sample-rate 50",
    "recognize press.tactum press.csv --sample-rate 50",
    "evaluate press.tactum press.csv --sample-rate 50",
    "train press.csv -o a.tactum --method gmm --gaussians 1 --seed 0 --sample-rate 50",
)


def fuzz_numeric_options(rng, directory):
    for name in "press.tactum", "press.csv", "slide.skill":
        shutil.copy(STORED_FILES / name, directory)
    for line in [rng.choice(COMMAND_LINES)] if rng else COMMAND_LINES:
        argv = line.split()
        numeric_indices = [index for index, argument in enumerate(argv) if argument[0].isdigit()]
        for index in rng.choices(numeric_indices, k=rng.choice((1, 1, 2))) if rng else ():
            argv[index] = str(rng.choice(NUMBERS))
        with chdir(directory), redirect_stdout(io.StringIO()) as stdout:
            with redirect_stderr(io.StringIO()) as stderr:
                status = main(argv)
        if status:
            raise UserError(stderr.getvalue())
        assert not {"nan", "inf"} & set(stdout.getvalue().replace(",", " ").split()), argv
