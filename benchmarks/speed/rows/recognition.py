"""Rows for loading a library, scoring, recognition and guidance.

Each call gets a new sample, so that the branch predictor cannot learn the input.
"""

import io
import json
import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import gmr
import numpy as np
import polars as pl

from benchmarks.speed.candidates import (
    build_numba_call_bound,
    build_numba_import_bound,
    build_peer_process,
    build_tactum_process,
    probe_call,
    probe_command,
)
from benchmarks.speed.checks import assert_decisions_agree, assert_true, build_tolerance_check
from benchmarks.speed.comparison import BenchmarkCase, Comparison
from benchmarks.speed.emlearn_peer import compile_emlearn
from benchmarks.speed.inputs import (
    convert_to_dataframe,
    convert_to_sklearn,
    generate_gesture_recording,
    generate_library,
)
from benchmarks.speed.peers.guide import predict_guidance
from benchmarks.speed.rows import register_row
from tactum import GuidanceStream, Library, Recognizer
from tactum.recognition.mixture import Mixture
from tactum.recognition.scorer import Scorer
from tactum.recording import Recording

REPLAY_PROBE = (
    "imports, `numpy.loadtxt` and the compiled steps",
    ["imports", "numpy:loadtxt", "tactum.recognition.stream:process_batch"],
)
LIBRARY_SIZE = "64 Gaussians in 8 gestures, 6 channels"


def generate_scaled_library(case: BenchmarkCase) -> Library:
    return generate_library(case.rng, 8, 8 * case.scale)


def save_models(case: BenchmarkCase) -> Library:
    """Return a random library, after saving it as `a.tactum` and as the peer's `a.pickle`."""
    library = generate_library(case.rng)
    library.save("a.tactum")
    models = dict(zip(library.gestures, map(convert_to_sklearn, library.marginals), strict=True))
    Path("a.pickle").write_bytes(pickle.dumps(models))
    return library


def build_guidance_models(library: Library):
    """Map each gesture to (scikit-learn mixture for scoring, gmr mixture for regression)."""
    return {
        state.gesture: (convert_to_sklearn(marginal), convert_to_gmr(state.mixture))
        for state, marginal in zip(library.states, library.marginals, strict=True)
    }


def convert_to_gmr(mixture: Mixture):
    return gmr.GMM(len(mixture.weights), mixture.weights, mixture.means, mixture.covariances)


@register_row("`tactum recognize`", "60,000 samples, 64 Gaussians")
def prepare_recognize_command(case: BenchmarkCase) -> Comparison:
    convert_to_dataframe(
        generate_gesture_recording(case.rng, save_models(case), 60_000 * case.scale)
    ).write_csv("a.csv")
    return Comparison(
        **probe_command(*REPLAY_PROBE, "recognize", "a.tactum", "a.csv"),
        peers={"polars, scikit-learn": build_peer_process("recognize", "a.pickle", "a.csv")},
        check=lambda *texts: assert_decisions_agree(
            *(pl.read_csv(io.StringIO(text))["gesture"] for text in texts)
        ),
    )


@register_row("`tactum run`, guiding on the `cpu` back end", "200 samples at 100 Hz, 64 Gaussians")
def prepare_run_on_cpu(case: BenchmarkCase) -> Comparison:
    library = generate_library(case.rng, rate_hz=100.0)
    library.save("a.tactum")
    Path("a.pickle").write_bytes(pickle.dumps(build_guidance_models(library)))
    convert_to_dataframe(
        generate_gesture_recording(case.rng, library, 200 * case.scale, 50)
    ).write_csv("a.csv")
    sensor = '{ kind = "replay", file = "a.csv" }'
    Path("rig.toml").write_text(f'library = "a.tactum"\nlink.backend = "cpu"\nsensor = {sensor}\n')

    def check_gestures(*texts):
        """Compare by timestamp, because a late tick outputs only its newest sample."""
        actual, expected = (list(map(json.loads, text.splitlines())) for text in texts)
        assert_true(len(actual) > 0.9 * len(expected), "many samples got no line")
        rows = [min(round(100 * line["t"]), len(expected) - 1) for line in actual]
        assert_decisions_agree(
            [line["gesture"] for line in actual], [expected[row]["gesture"] for row in rows]
        )

    peer = build_peer_process("guide", "a.pickle", "a.csv")
    return Comparison(
        build_tactum_process("run", "rig.toml"),
        {"scikit-learn, gmr": peer},
        check_gestures,
        build_numba_import_bound(),
    )


@register_row("`Library.load`", LIBRARY_SIZE)
def prepare_library_load(case: BenchmarkCase) -> Comparison:
    library = generate_scaled_library(case)
    library.save("a.tactum")
    Path("a.pickle").write_bytes(pickle.dumps(list(map(convert_to_sklearn, library.marginals))))
    return Comparison(
        lambda: Library.load("a.tactum"),
        {"scikit-learn's pickle": lambda: pickle.loads(Path("a.pickle").read_bytes())},
        lambda actual, expected: build_tolerance_check(0)(
            actual.marginals[-1].covariances, expected[-1].covariances_
        ),
        (
            "parsing JSON, checking each Gaussian, and quantizing",
            lambda: json.loads(Path("a.tactum").read_bytes()) and replace(library).quantized.image,
        ),
    )


def build_emlearn_inputs(
    case: BenchmarkCase, library: Library, sample_count
) -> tuple[Recording, np.ndarray, Callable]:
    """Return a recording, its samples as float32, and emlearn's compiled scoring function."""
    recording = generate_gesture_recording(case.rng, library, sample_count, 10)
    return recording, recording.samples.astype(np.float32), compile_emlearn(library)


def build_score_comparison(case: BenchmarkCase, library: Library, copy=False) -> Comparison:
    recording, samples_float32, peer = build_emlearn_inputs(case, library, 1000)
    score, nats = Scorer(library.quantized).score, np.zeros(len(library.states), np.float32)
    rows, peer_rows = list(recording.samples), list(samples_float32)
    return Comparison(
        lambda: [score(x, copy) is None for x in rows] and score(rows[-1]),
        {"emlearn": lambda: [peer(x, nats) is None for x in peer_rows] and nats},
        lambda actual, expected: build_tolerance_check(0.05)(
            library.quantized.to_nats(actual), expected
        ),
        build_numba_call_bound(rows, is_specialised=True, results=int(copy)),
        len(rows),
    )


@register_row("`Scorer.score(copy=False)`", LIBRARY_SIZE)
def prepare_score(case: BenchmarkCase) -> Comparison:
    return build_score_comparison(case, generate_scaled_library(case))


@register_row(
    "`Scorer.score(copy=False)`, a small library", "6 Gaussians in 3 gestures, 3 channels"
)
def prepare_score_small(case: BenchmarkCase) -> Comparison:
    return build_score_comparison(case, generate_library(case.rng, 3, 2 * case.scale, 3))


@register_row("`Scorer.score`, a small library", "6 Gaussians in 3 gestures, 3 channels")
def prepare_score_with_copy(case: BenchmarkCase) -> Comparison:
    return build_score_comparison(case, generate_library(case.rng, 3, 2 * case.scale, 3), copy=True)


@register_row("`Scorer.score_batch`", "2,000 samples, 64 Gaussians")
def prepare_score_batch(case: BenchmarkCase) -> Comparison:
    library = generate_library(case.rng)
    recording, samples_float32, peer = build_emlearn_inputs(case, library, 2000 * case.scale)
    nats = np.zeros((len(samples_float32), 8), np.float32)
    models = list(map(convert_to_sklearn, library.marginals))
    return Comparison(
        partial(Scorer(library.quantized).score_batch, recording.samples),
        {
            "emlearn": lambda: peer(samples_float32, nats) or nats,
            "scikit-learn": lambda: (
                np.array([m.score_samples(recording.samples) for m in models]).T
            ),
        },
        lambda actual, expected: build_tolerance_check(0.05)(
            library.quantized.to_nats(actual).max(1), expected.max(1)
        ),
    )


@register_row("`Recognizer.step`", LIBRARY_SIZE)
def prepare_recognizer_step(case: BenchmarkCase) -> Comparison:
    library = generate_scaled_library(case)
    recording, samples_float32, peer = build_emlearn_inputs(case, library, 1000)
    step, nats, names = Recognizer(library).step, np.zeros(8, np.float32), library.gestures
    rows, peer_rows = list(recording.samples), list(samples_float32)
    return Comparison(
        lambda: [step(x)[0] for x in rows],
        {"emlearn": lambda: [peer(x, nats) or names[nats.argmax()] for x in peer_rows]},
        assert_decisions_agree,
        build_numba_call_bound(rows, is_specialised=True),
        len(rows),
    )


def build_replay_comparison(case: BenchmarkCase, replay) -> Comparison:
    library = generate_library(case.rng)
    recording, samples_float32, peer = build_emlearn_inputs(case, library, 10_000 * case.scale)
    nats, names = np.zeros((len(samples_float32), 8), np.float32), np.array(library.gestures)
    recognizer, models = Recognizer(library), list(map(convert_to_sklearn, library.marginals))
    return Comparison(
        lambda: replay(recognizer, recording, names),
        {
            "emlearn": lambda: peer(samples_float32, nats) or names[nats.argmax(axis=1)],
            "scikit-learn": lambda: names[
                np.argmax([model.score_samples(recording.samples) for model in models], axis=0)
            ],
        },
        assert_decisions_agree,
        ("compiled steps alone", lambda: recognizer.replay_at_once(recording)),
    )


@register_row("`Recognizer.replay`", "10,000 samples, 64 Gaussians")
def prepare_replay(case: BenchmarkCase) -> Comparison:
    return build_replay_comparison(
        case, lambda recognizer, recording, _: [x[0] for x in recognizer.replay(recording)]
    )


@register_row("`Recognizer.replay_at_once`", "10,000 samples, 64 Gaussians")
def prepare_replay_at_once(case: BenchmarkCase) -> Comparison:
    comparison = build_replay_comparison(
        case, lambda recognizer, x, names: names[recognizer.replay_at_once(x).gestures]
    )
    targets = ["tactum.recognition.stream:process_batch"]
    return Comparison(
        **probe_call("the compiled steps", targets, comparison.subject),
        peers=comparison.peers,
        check=comparison.check,
    )


@register_row("`Recognizer.guidance`, which is GMR", "8 Gaussians, 6 channels, 3 outputs")
def prepare_regression(case: BenchmarkCase) -> Comparison:
    library = generate_scaled_library(case)
    recognizer = Recognizer(library)
    sample = generate_gesture_recording(case.rng, library, 1).samples
    peer = build_guidance_models(library)[recognizer.step(sample[0]).gesture][1]
    return Comparison(
        recognizer.guidance,
        {"gmr": lambda: peer.predict(np.arange(6), sample)[0]},
        build_tolerance_check(1e-9),
    )


@register_row("`GuidanceStream.push` and `latest`", LIBRARY_SIZE)
def prepare_guidance_stream(case: BenchmarkCase) -> Comparison:
    library = generate_scaled_library(case)
    guidance, models = GuidanceStream(library), build_guidance_models(library)
    samples = generate_gesture_recording(case.rng, library, 10, 1).samples

    def push_samples():
        return [(guidance.push(x, 0.0), guidance.latest(0.0))[1].gesture for x in samples]

    return Comparison(
        push_samples,
        {"scikit-learn, gmr": lambda: [predict_guidance(models, x[None])[0] for x in samples]},
        lambda actual, expected: assert_true(np.mean(np.equal(actual, expected)) >= 0.8),
        jobs_per_call=len(samples),
    )
