"""Segmentation of unlabelled recordings, and the `tactum label` command."""

import json

import numpy as np
import pytest
from PIL import Image

from tactum.cli import main
from tactum.recording import Recording, read_recording, write_recording
from tactum_host.labelling.segmentation import segment_gestures

# Rest, a press, rest, and a shake that differs from rest only in variance.
TRUE_GESTURES = np.repeat([0, 1, 0, 2], [230, 317, 190, 263])
NAMES = np.array(["rest", "=press", "$shake$"])


def make_recording(scale=1.0):
    """Return a recording of TRUE_GESTURES, with one missing reading and a constant channel."""
    rng = np.random.default_rng(0)
    samples = (
        rng.normal(size=(len(TRUE_GESTURES), 3)) * np.array([0.1, 0.1, 3.0])[TRUE_GESTURES, None]
    )
    samples += np.array([0.0, 5.0, 0.0])[TRUE_GESTURES, None]
    samples[100, 0], samples[:, 2] = np.nan, 7.0
    return Recording(
        100 + np.arange(len(TRUE_GESTURES)) / 100, ("fx", "fy", "fz"), (None,) * 3, samples * scale
    )


@pytest.fixture
def path(tmp_path):
    write_recording(tmp_path / "trial.csv", make_recording())
    return tmp_path / "trial.csv"


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize(
    "counts", [{}, {"gesture_count": 3}, {"gesture_count": 3, "segment_count": 4}]
)
def test_find_gestures_locates_changes_and_clusters_repeats(scale, counts):
    assert (segment_gestures(make_recording(scale), **counts) != TRUE_GESTURES).sum() <= 3


@pytest.mark.parametrize("segment_count", [1, 4, 9, 60])
def test_find_gestures_respects_segment_count(segment_count):
    assert (
        len(set(segment_gestures(make_recording(), segment_count=segment_count))) == segment_count
    )


@pytest.mark.parametrize(
    "samples", [np.random.default_rng(1).normal(size=(3000, 1)), np.ones((1, 1))]
)
def test_find_gestures_returns_one_segment_for_stationary_signal(samples):
    assert not segment_gestures(
        Recording(np.arange(len(samples)) / 50, ("fx",), (None,), samples)
    ).any()


def test_label_writes_file_that_read_recording_and_train_use(path, capsys):
    assert main(["label", str(path), "--names", ",".join(NAMES), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["source"] == "model-labelled"
    assert path.with_suffix(".labels.csv").read_text().count(",model-labelled\n") == 4
    assert Image.open(report["plot"]).format == "PNG"
    assert (read_recording(path).labels != NAMES[TRUE_GESTURES]).sum() <= 3

    library = str(path.with_name("g.tactum"))
    assert main(["train", str(path.parent), "-o", library, "--method", "gmm"]) == 0
    assert main(["label", str(path), "--library", library]) == 2
    assert "may hold corrections" in capsys.readouterr().err
    assert main(["label", str(path), "--library", library, "--force"]) == 0
    assert (read_recording(path).labels == NAMES[TRUE_GESTURES]).mean() > 0.9


@pytest.mark.parametrize("options", ["--pieces 0", "--shortest nan", "--pieces 1 --names a,b"])
def test_label_writes_nothing_for_invalid_options(path, options):
    assert main(["label", str(path), *options.split()]) == 2
    assert list(path.parent.iterdir()) == [path]
