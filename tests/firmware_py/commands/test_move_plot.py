"""Tests of `tactum plan --plot`."""

import numpy as np
import pytest

from tactum import UserError, plan_move
from tactum.cli import main
from tactum.commands.move_plot import draw_move, save_move_plot
from tactum.motion.planner import plan_trapezoid


def test_draw_move_curves_reach_target_and_limits():
    figure = draw_move(plan_move(0, 10, 2, 1, 3), plan_trapezoid(0, 10, 2, 1))
    assert [len(panel.lines) for panel in figure.axes] == [2, 2, 2, 1]
    for panel, peak in zip(figure.axes, [10, 2, 1, 3], strict=True):
        for line in panel.lines:
            assert np.max(line.get_ydata()) == pytest.approx(peak)
    ends = [line.get_xdata()[-1] for line in figure.axes[0].lines]
    assert ends == pytest.approx([7 + 1 / 3, 7])


@pytest.mark.parametrize(
    ("name", "target", "magic"), [("move.png", "1,2", b"\x89PNG"), ("still.SVG", "0", b"<?xml")]
)
def test_plan_plot_writes_format_of_suffix(name, target, magic, tmp_path):
    limits = ["--vmax", "1", "--amax", "1", "--jmax", "1"]
    assert main(["plan", "--target", target, *limits, "--plot", str(tmp_path / name)]) == 0
    assert (tmp_path / name).read_bytes().startswith(magic)


def test_save_move_plot_rejects_unknown_format(tmp_path):
    with pytest.raises(UserError, match=r"End its name in \.png"):
        save_move_plot(tmp_path / "move.txt", plan_move(0, 1, 1, 1, 1))
    assert not list(tmp_path.iterdir())
