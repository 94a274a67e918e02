"""Seeded inputs: libraries, recordings of gestures, and demonstrations of a motion."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tactum import Library
from tactum.recognition.library import GestureState
from tactum.recognition.mixture import Mixture
from tactum.recording import Recording

WRENCH_CHANNELS = ("fx", "fy", "fz", "tx", "ty", "tz")
EM_VARIANCE_FLOOR = 1e-6


def generate_mixture(rng, dimensions, gaussians=8) -> Mixture:
    roots = rng.normal(size=(gaussians, dimensions, 2 * dimensions)) / np.sqrt(2 * dimensions)
    means = rng.normal(size=(gaussians, dimensions))
    return Mixture(rng.dirichlet(np.full(gaussians, 5.0)), means, roots @ roots.mT)


def draw_samples(rng, mixture: Mixture, sample_count):
    sizes = rng.multinomial(sample_count, mixture.weights)
    parts = map(rng.multivariate_normal, mixture.means, mixture.covariances, sizes)
    return rng.permutation(np.concatenate(list(parts)))


def generate_library(rng, gestures=8, gaussians=8, channels=6, rate_hz=1000.0) -> Library:
    """Return a random library with three outputs and uniform transition probabilities.

    With uniform transitions, Tactum's decision is the peer's maximum-likelihood gesture.
    """
    return Library(
        channels=WRENCH_CHANNELS[:channels],
        units=(None,) * channels,
        rate_hz=rate_hz,
        low=np.full(channels, -6.0),
        high=np.full(channels, 6.0),
        states=tuple(
            GestureState(f"g{n}", generate_mixture(rng, channels + 3, gaussians))
            for n in range(gestures)
        ),
        transitions=np.full((gestures, gestures), 1 / gestures),
        threshold_nats=-100.0,
        outputs=("out0", "out1", "out2"),
        output_units=(None,) * 3,
    )


def convert_to_sklearn(mixture: Mixture):
    from sklearn.mixture import GaussianMixture

    model = GaussianMixture(len(mixture.weights))
    model.weights_, model.means_ = mixture.weights, mixture.means.copy()
    model.covariances_ = mixture.covariances.copy()
    model.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(mixture.covariances)).mT.copy()
    model.precisions_ = np.linalg.inv(mixture.covariances)
    return model


def generate_gesture_recording(rng, library: Library, sample_count, run_length=250) -> Recording:
    """Return a labeled recording of the gestures in random order, `run_length` samples at a time.

    Values are rounded to six decimals, as a data logger would write them.
    """
    permutations = [
        rng.permutation(len(library.states)) for _ in range(sample_count // run_length + 1)
    ]
    states = np.concatenate(permutations)[np.arange(sample_count) // run_length]
    samples = np.empty((sample_count, len(library.channels)))
    for state, mixture in enumerate(library.marginals):
        samples[states == state] = draw_samples(rng, mixture, (states == state).sum())
    times_s, labels = np.arange(sample_count) / library.rate_hz, np.array(library.gestures)[states]
    return Recording(times_s, library.channels, library.units, samples.round(6), labels)


def generate_painting_demonstration(rng, sample_count) -> Recording:
    """Return a 100 Hz recording of a tool sweeping a panel, with uneven speed, drift and noise."""
    phase = np.linspace(0, 1, sample_count)
    s = phase + 0.03 * rng.normal(size=2) @ np.sin(np.pi * np.outer([1, 2], phase))
    path = np.column_stack([300 * np.sin(4 * np.pi * s), 400 * s, 50 * np.sin(np.pi * s)])
    path += np.outer(np.sin(3 * s + rng.uniform(0, 6)), rng.normal(0, 2, 3))
    path += rng.normal(0, 0.1, path.shape)
    return Recording(np.arange(sample_count) / 100, ("x", "y", "z"), (None,) * 3, path.round(6))


def convert_to_dataframe(recording: Recording):
    import polars

    columns = {
        "t": recording.times_s,
        **dict(zip(recording.channels, recording.samples.T, strict=True)),
    }
    return polars.DataFrame(
        columns | ({} if recording.labels is None else {"label": recording.labels})
    )


def save_recordings(directory, recordings: Iterable[Recording]):
    Path(directory).mkdir()
    for index, recording in enumerate(recordings):
        convert_to_dataframe(recording).write_csv(f"{directory}/{index:04}.csv")
