"""Rows for learning, playing and recognizing skills."""

import io
import pickle
from functools import partial
from pathlib import Path

import numpy as np
from dtaidistance import dtw_ndim
from movement_primitives import dmp_fast  # noqa: F401  (fails if only the Python fallback exists)
from movement_primitives.dmp import DMP
from sklearn.cluster import affinity_propagation
from sklearn.metrics import homogeneity_score

from benchmarks.speed.candidates import (
    build_numba_import_bound,
    build_peer_process,
    build_tactum_process,
    probe_call,
    probe_command,
)
from benchmarks.speed.checks import assert_decisions_agree, assert_true
from benchmarks.speed.comparison import BenchmarkCase, Comparison
from benchmarks.speed.inputs import generate_painting_demonstration, save_recordings
from benchmarks.speed.peers.learn import learn_primitive
from benchmarks.speed.rows import register_row
from benchmarks.speed.rows.windows import compute_peer_distances
from tactum.recording import Recording
from tactum.skills.dmp import INTEGRATION_STEPS
from tactum.skills.file import load_skill, save_skill
from tactum.skills.skill import Skill
from tactum_host import MotionClassifier, cluster_motions, dtw_align, learn
from tactum_host.skill_learning.dmp import fit_primitive

DEMONSTRATIONS_SIZE = "6 demonstrations of 500 samples, 3 channels"
DTW_TARGETS = [
    "tactum_host.algorithms.dtw:_compute_pair_distance",
    "tactum_host.algorithms.dtw:_compute_distance_matrix",
]


def generate_demonstrations(case: BenchmarkCase) -> list[Recording]:
    return [generate_painting_demonstration(case.rng, 500) for _ in range(6 * case.scale)]


def assert_paths_agree(actual, expected):
    """Assert that the RMS DTW distance is under 10% of the path's extent. About 5% is typical."""
    distance, path = dtw_align(actual, expected)
    relative_error = distance / np.sqrt(len(path)) / np.linalg.norm(np.ptp(expected, axis=0))
    assert_true(relative_error < 0.1, f"the paths differ by {relative_error:.1%} of their size")


def roll_out_peer(primitive):
    return primitive.open_loop(step_function="euler-cython")[1]


@register_row("`tactum learn`", DEMONSTRATIONS_SIZE)
def prepare_learn_command(case: BenchmarkCase) -> Comparison:
    save_recordings("demonstrations", generate_demonstrations(case))
    argv = "learn", "demonstrations", "-o", "a.skill"
    return Comparison(
        **probe_command("imports, and compiled warping", ["imports", *DTW_TARGETS], *argv),
        peers={
            "dtaidistance, movement_primitives": build_peer_process(
                "learn", "demonstrations", "a.pickle"
            )
        },
        check=lambda *_: assert_paths_agree(
            load_skill("a.skill").trace().samples,
            roll_out_peer(pickle.loads(Path("a.pickle").read_bytes())),
        ),
    )


def fit_skill_and_peer(case: BenchmarkCase) -> tuple[Skill, DMP]:
    """Fit a skill and the peer's DMP to the same path, each with 30 Gaussians and 1,000 steps."""
    points = np.hstack(
        [
            generate_painting_demonstration(case.rng, INTEGRATION_STEPS + 1).samples
            for _ in range(case.scale)
        ]
    )
    peer = DMP(
        points.shape[1],
        dt=1 / INTEGRATION_STEPS,
        n_weights_per_dim=30,
        int_dt=1 / INTEGRATION_STEPS,
    )
    peer.imitate(np.linspace(0, 1, len(points)), points)
    peer.configure(start_y=points[0], goal_y=points[-1])
    channels = tuple(f"axis{n}" for n in range(points.shape[1]))
    return Skill("dmp", channels, (None,) * len(channels), 1.0, fit_primitive(points, 30)), peer


@register_row("`tactum play --dry-run`", "3 channels, 1,000 steps")
def prepare_play_dry_run(case: BenchmarkCase) -> Comparison:
    skill, peer = fit_skill_and_peer(case)
    save_skill("a.skill", skill)
    Path("a.pickle").write_bytes(pickle.dumps(peer))
    return Comparison(
        build_tactum_process("play", "a.skill", "--dry-run"),
        {"movement_primitives": build_peer_process("play", "a.pickle")},
        lambda *texts: assert_paths_agree(
            *(np.loadtxt(io.StringIO(text), delimiter=",", skiprows=1)[:, 1:] for text in texts)
        ),
        build_numba_import_bound(),
    )


@register_row("`learn`", DEMONSTRATIONS_SIZE)
def prepare_learn(case: BenchmarkCase) -> Comparison:
    demonstrations = generate_demonstrations(case)
    return Comparison(
        **probe_call("the compiled warping", DTW_TARGETS, lambda: learn(demonstrations).skill),
        peers={
            "dtaidistance, movement_primitives": lambda: learn_primitive(
                [x.samples for x in demonstrations]
            )
        },
        check=lambda actual, expected: assert_paths_agree(
            actual.trace().samples, roll_out_peer(expected)
        ),
    )


def prepare_learn_with_method(method, name, targets, case: BenchmarkCase) -> Comparison:
    demonstrations = generate_demonstrations(case)
    return Comparison(
        **probe_call(name, [*DTW_TARGETS, *targets], lambda: learn(demonstrations, method).skill),
        check=lambda skill: assert_paths_agree(skill.trace().samples, demonstrations[0].samples),
    )


for method, name, targets in (
    ("gmr", "compiled warping and EM", ["tactum_host.algorithms.em:_run_e_step"]),
    (
        "keypoints",
        "compiled warping and Baum-Welch",
        ["tactum_host.skill_learning.hmm:run_forward_backward"],
    ),
    (
        "crf",
        "compiled warping, and CRFsuite",
        ["tactum_host.skill_learning.crf:predict_crf_states"],
    ),
):
    register_row(f"`learn`, by `{method}`", DEMONSTRATIONS_SIZE)(
        partial(prepare_learn_with_method, method, name, targets)
    )


@register_row("`Skill.trace`, a primitive's rollout", "3 channels, 1,000 steps")
def prepare_skill_trace(case: BenchmarkCase) -> Comparison:
    skill, peer = fit_skill_and_peer(case)
    peers = {"movement_primitives": partial(roll_out_peer, peer)}
    return Comparison(lambda: skill.trace().samples, peers, assert_paths_agree)


def generate_labeled_motions(case: BenchmarkCase, *counts):
    """Return (motions, labels) for each of `counts`: noisy copies of four smooth shapes."""
    waves = np.sin(np.outer(np.linspace(0, np.pi, 200), np.arange(1, 7) / 2))
    shapes, labels = case.rng.normal(size=(4, 6, 2)), [np.arange(count) % 4 for count in counts]
    noises = (0.03 * case.rng.normal(size=(count, 6, 2)) for count in counts)
    return [
        (waves @ (shapes[classes] + noise), classes)
        for classes, noise in zip(labels, noises, strict=True)
    ]


@register_row("`MotionClassifier`, fit and predict", "20 motions of 200 samples, and 20 to name")
def prepare_motion_classifier(case: BenchmarkCase) -> Comparison:
    (motions, labels), (test_set, _) = generate_labeled_motions(case, 20 * case.scale, 20)
    return Comparison(
        **probe_call(
            "fitting the primitives",
            ["tactum_host.skill_learning.motions:fit_primitive"],
            lambda: MotionClassifier().fit(motions, labels).predict(test_set),
        ),
        peers={
            "dtaidistance": lambda: labels[compute_peer_distances(test_set, motions).argmin(axis=1)]
        },
        check=assert_decisions_agree,
    )


@register_row("`cluster_motions`", "20 motions of 200 samples")
def prepare_cluster_motions(case: BenchmarkCase) -> Comparison:
    ((motions, labels),) = generate_labeled_motions(case, 20 * case.scale)

    def cluster_with_peer():
        distances = dtw_ndim.distance_matrix(motions, use_c=True, parallel=False)
        return affinity_propagation(-(distances**2), damping=0.7, max_iter=1000, random_state=0)[1]

    return Comparison(
        **probe_call(
            "fitting the primitives, and affinity propagation",
            [
                f"tactum_host.skill_learning.motions:{x}"
                for x in ("fit_primitive", "affinity_propagation")
            ],
            lambda: cluster_motions(motions),
        ),
        peers={"dtaidistance, scikit-learn": cluster_with_peer},
        check=lambda *clusterings: assert_true(
            min(homogeneity_score(labels, x) for x in clusterings) > 0.7
        ),
    )
