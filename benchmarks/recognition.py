"""Measure how often integer and floating-point scoring select the same gesture.

    python -m benchmarks.recognition DATA

Each directory in DATA that has `train/` and `test/` is a labelled dataset.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.recognition_sets import load_train_test_split
from tactum import Library, Recognizer
from tactum.recognition.mixture import compute_whitening
from tactum.recognition.quantize import QuantizedLibrary
from tactum.recording import Recording
from tactum.wire.scores import SCORE_PER_NAT
from tactum_host.terminal.tables import format_table
from tactum_host.training import train
from tactum_host.training.trainer import METHODS


class FloatCore:
    """A replacement for the FPGA that scores the unquantized features in floating point."""

    def __init__(self, library: Library) -> None:
        self._factors = [
            (marginal.means, *compute_whitening(marginal)) for marginal in library.marginals
        ]
        self.recognizer = Recognizer(library, reject=False, core=self)

    def load_library(self, quantized: QuantizedLibrary) -> None:
        self._offset_nats = quantized.offset_nats

    def score(self, codes: NDArray[np.int16]) -> NDArray[np.int32]:
        features, nats = self.recognizer.features(), []
        for means, factors, log_peaks in self._factors:
            squares = (factors @ (features - means)[..., None]) ** 2
            nats.append(np.logaddexp.reduce(log_peaks - squares.sum(axis=(1, 2)) / 2))
        scores = (np.array(nats) - self._offset_nats) * SCORE_PER_NAT
        return np.rint(scores).clip(min=-(2**30)).astype(np.int32)


def compute_float_agreement(library: Library, recordings: list[Recording]) -> float:
    """Return the fraction of samples on which integer and floating-point scoring agree."""
    recognizers = Recognizer(library, reject=False), FloatCore(library).recognizer
    replays = (
        zip(*(recognizer.replay(recording) for recognizer in recognizers), strict=True)
        for recording in recordings
    )
    return float(np.mean([a.gesture == b.gesture for replay in replays for a, b in replay]))


def format_agreement_row(dataset_directory: Path) -> list[str]:
    train_set, test_set = load_train_test_split(dataset_directory)
    libraries = (train(train_set, method=method).library for method in METHODS)
    return [
        dataset_directory.name,
        *(f"{compute_float_agreement(library, test_set):.3%}" for library in libraries),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="DATA", help="labelled sets")
    data = parser.parse_args().data
    if not (dataset_directories := sorted(path.parent for path in data.glob("*/train"))):
        parser.error(f"no dataset in {data} has a train/ directory")
    print(
        format_table(
            [
                ["decided as in floating point", *METHODS],
                *map(format_agreement_row, dataset_directories),
            ]
        )
    )


if __name__ == "__main__":
    main()
