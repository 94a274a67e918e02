"""Progress callbacks, and a progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

Progress = Callable[[str, int, int], None]  # Called as progress(stage, done, total).


def ignore_progress(stage: str, done: int, total: int) -> None:
    """Do nothing. This is the default `Progress` callback."""


@contextmanager
def open_progress_bar() -> Iterator[Progress]:
    """Yield a `Progress` callback that draws a bar, if standard error is a terminal."""
    with tqdm(disable=None, leave=False, bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt}") as bar:

        def update_bar(stage: str, done: int, total: int) -> None:
            """Show `done` of `total` steps, with `stage` as the bar's description."""
            bar.total, bar.n = total, done
            bar.set_description(stage)

        yield update_bar
