"""Evaluate skill learning, as in Vakanski et al., and motion recognition on public datasets.

    python -m benchmarks.skills DATA [distance] [labelling] [recognition] [tick]

DATA is the directory that holds `helloworld` and `kuleuven_contact`.
"""

import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import ttest_rel
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from tactum.arrays import Floats
from tactum.motion import path as paths
from tactum.recording import ReadingOptions, Recording, read_recording
from tactum.skills.retiming import DERIVATIVE_ORDERS, retime_trajectory
from tactum.skills.skill import Skill
from tactum.skills.spline_path import SplinePath, plan_spline_path
from tactum.wire.boards import MAX_AXES
from tactum_host.algorithms.dtw import dtw_align
from tactum_host.skill_learning import DEFAULT_METHOD, METHODS
from tactum_host.skill_learning.crf import (
    SYMBOL_COUNT,
    LabeledSequence,
    compute_initial_labels,
    predict_crf_states,
)
from tactum_host.skill_learning.demonstrations import (
    prepare_demonstrations,
    resample_rows,
    smooth_rows,
)
from tactum_host.skill_learning.frames import Frame, choose_frame, transform_to_frame
from tactum_host.skill_learning.hmm import LeftRightHmm
from tactum_host.skill_learning.keypoints import find_hmm_key_points, fit_key_point_curve
from tactum_host.skill_learning.learning import LearningResult, build_skill, learn
from tactum_host.skill_learning.motions import MotionClassifier, cluster_motions
from tactum_host.terminal.tables import format_table

Task = list[Recording]
RESAMPLED_LENGTH = 500
POSE_CHANNELS = ["x", "y", "z", "qw", "qx", "qy", "qz"]
READING_OPTIONS = ReadingOptions(time_unit="s")
BEST_DEMONSTRATION = "best demonstration"


def read_datasets(data_directory: Path) -> dict[str, list[Task]]:
    """Return the tasks of each dataset by name. A task is a list of demonstrations."""

    def read_task(directory: Path, channels: list[str]) -> Task:
        return [
            read_recording(path, channels, options=READING_OPTIONS)
            for path in sorted(directory.glob("*.csv"))
        ]

    letter_directories = sorted(
        path for path in (data_directory / "helloworld").iterdir() if path.is_dir()
    )
    contact_tasks = ("peg_on_hole", "contour_following")
    return {
        "helloworld": [read_task(directory, POSE_CHANNELS[:2]) for directory in letter_directories],
        **{
            name: [read_task(data_directory / "kuleuven_contact" / name, POSE_CHANNELS)]
            for name in contact_tasks
        },
    }


def compute_rms_distances(curve: Floats, demonstration: Floats) -> tuple[float, float]:
    """Return the RMS position distance under linear time scaling, and along the DTW path."""
    a = resample_rows(curve[:, :3], RESAMPLED_LENGTH)
    b = resample_rows(demonstration[:, :3], RESAMPLED_LENGTH)
    distance, path = dtw_align(a, b)
    return float(np.linalg.norm(a - b) / np.sqrt(RESAMPLED_LENGTH)), distance / np.sqrt(len(path))


def compute_rms_jerk(curve: Floats) -> float:
    """Return the RMS jerk of `curve`, with its duration as the unit of time.

    The curve is smoothed first, to remove the corners that interpolation introduces.
    """
    third_differences = np.diff(
        smooth_rows(resample_rows(curve[:, :3], RESAMPLED_LENGTH), 1), 3, axis=0
    )
    return float(np.linalg.norm(third_differences) * RESAMPLED_LENGTH**2.5)


def trace_in_frame(skill: Skill, demonstration: Floats) -> Floats:
    """Trace `skill`, giving it only the pose of `demonstration` that defines the skill's frame."""
    ends = {"start": demonstration[0], "goal": demonstration[-1]}
    if skill.frame not in ends:
        return skill.trace().samples
    pose = dict(zip(skill.channels, ends[skill.frame], strict=True))
    if not skill.turns:
        pose = {name: value for name, value in pose.items() if name in POSE_CHANNELS[:3]}
    return skill.trace(**{skill.frame: pose}).samples


def build_baselines(learned: LearningResult) -> dict[str, Skill]:
    """Return baseline skills by name, with the same screening and frame as `learned`."""
    demonstration_set, frame = learned.demo_set, Frame(learned.skill.frame, learned.skill.turns)
    key_points = find_hmm_key_points(demonstration_set)
    trajectories = demonstration_set.trajectories
    common = np.where(np.isnan(key_points.rows).any(axis=0), np.nan, key_points.rows)
    totals = np.array(
        [[compute_rms_distances(a, b) for b in trajectories] for a in trajectories]
    ).sum(axis=1)
    shapes = {
        "common key points": fit_key_point_curve(
            demonstration_set, replace(key_points, rows=common)
        ),
        "likeliest demonstration": trajectories[key_points.reference],
        **{
            f"{BEST_DEMONSTRATION} {metric_index}": trajectories[row]
            for metric_index, row in enumerate(totals.argmin(axis=0))
        },
    }
    return {
        name: build_skill(demonstration_set, shape, name, frame) for name, shape in shapes.items()
    }


def report_distance(datasets: dict[str, list[Task]]) -> None:
    """Print each method's leave-one-out distances and jerk against the best demonstration's."""
    for name, tasks in datasets.items():
        scores, frames = defaultdict(list), set()
        for task in tasks:
            for index, held_out in enumerate(task):
                train_set = task[:index] + task[index + 1 :]
                learned = {method: learn(train_set, method) for method in METHODS}
                skills = {method: learned[method].skill for method in METHODS}
                frames.add((skills["gmr"].frame, skills["gmr"].turns))
                demonstration = prepare_demonstrations([held_out]).trajectories[0]
                for method, skill in (skills | build_baselines(learned["gmr"])).items():
                    curve = trace_in_frame(skill, demonstration)
                    scores[method].append(
                        (*compute_rms_distances(curve, demonstration), compute_rms_jerk(curve))
                    )
        # The best demonstration is chosen anew for each measure.
        best = np.array(scores.pop(f"{BEST_DEMONSTRATION} 1"))
        best[:, 0] = np.array(scores.pop(f"{BEST_DEMONSTRATION} 0"))[:, 0]
        table: list[list[object]] = [[name, "linear", "DTW", "wins", "p", "jerk"]]
        for method, rows in {**scores, BEST_DEMONSTRATION: best}.items():
            method_scores = np.array(rows)
            wins = "/".join(map(str, (method_scores < best).sum(axis=0)[:2]))
            p_values = "/".join(f"{p:.2g}" for p in ttest_rel(method_scores, best).pvalue[:2])
            means = [f"{mean:.4g}" for mean in method_scores.mean(axis=0)[:2]]
            ratio = np.median(method_scores[:, 2] / best[:, 2])
            table.append(
                [method, *means, f"{wins} of {len(method_scores)}", p_values, f"{ratio:.2g}"]
            )
        print(format_table(table), f"frames: {sorted(frames)}\n", sep="\n", flush=True)


def predict_hmm_labels(train_set: list[LabeledSequence], symbols: np.ndarray) -> np.ndarray:
    """Label `symbols` with an HMM, as in Vakanski et al.

    The model is initialized from the labels of one demonstration, and then trained on the symbols
    of all.
    """
    initial_sequence = max(train_set, key=lambda sequence: len(set(sequence.states)))
    model = LeftRightHmm.from_labels(
        initial_sequence.symbols, initial_sequence.states, SYMBOL_COUNT
    )
    return model.run_baum_welch([sequence.symbols for sequence in train_set]).decode_states(symbols)


def report_labeling(datasets: dict[str, list[Task]]) -> None:
    """Print the leave-one-out labeling accuracy of the CRF and the HMM for each feature set."""
    table: list[list[object]] = [["labelling", "features", "CRF", "HMM", "p"]]
    for name, tasks in datasets.items():
        prepared_tasks = [prepare_demonstrations(task) for task in tasks]
        labeled_tasks = [
            compute_initial_labels(transform_to_frame(task, choose_frame(task)))
            for task in prepared_tasks
        ]
        half = labeled_tasks[0][0].symbols.shape[1] // 2
        streams = {"position": slice(half), "velocity": slice(half, None), "both": slice(None)}
        for features, columns in streams.items():
            accuracies = []
            for labeled_task in labeled_tasks:
                sequences = [
                    replace(sequence, symbols=sequence.symbols[:, columns])
                    for sequence in labeled_task
                ]
                for index, held_out in enumerate(sequences):
                    train_set = sequences[:index] + sequences[index + 1 :]
                    labels = [
                        label(train_set, held_out.symbols)
                        for label in (predict_crf_states, predict_hmm_labels)
                    ]
                    accuracies.append(np.mean(labels == held_out.states, axis=1))
            crf, hmm = np.transpose(accuracies)
            p_value = ttest_rel(crf, hmm).pvalue
            table.append(
                [name, features, f"{crf.mean():.1%}", f"{hmm.mean():.1%}", f"{p_value:.2g}"]
            )
    print(format_table(table), "\n", flush=True)


def report_recognition(letters: list[Task]) -> None:
    """Print leave-one-out accuracy on shifted and scaled letters, and the clustering Rand index."""
    rng = np.random.default_rng(0)
    motions = [recording.samples for task in letters for recording in task]
    labels = np.repeat(np.arange(len(letters)), [len(task) for task in letters])
    is_correct = defaultdict(list)
    for index, motion in enumerate(motions):
        model = MotionClassifier().fit(
            motions[:index] + motions[index + 1 :], np.delete(labels, index)
        )
        for name, anisotropy in ("shifted and scaled", 0), ("and each axis by 20% more", 0.2):
            scales = 10 ** rng.uniform(-1, 1, (10, 1, 1)) * (
                1 + anisotropy * rng.uniform(-1, 1, (10, 1, 2))
            )
            transformed = motion * scales + rng.uniform(-100, 100, (10, 1, 2))
            is_correct[name].extend(model.predict(transformed) == labels[index])
    for name, outcomes in is_correct.items():
        print(f"left-out letters, {name}: {np.mean(outcomes):.1%} of {len(outcomes)}")
    clusters = cluster_motions(motions)
    print(
        f"unlabelled: {len(set(clusters))} clusters, "
        f"Rand {adjusted_rand_score(labels, clusters):.2f}\n"
    )


def measure_min_times_s(jobs: dict, round_count: int) -> dict[str, float]:
    """Return each job's minimum time. Rounds are interleaved, so load affects all jobs equally."""
    min_times_s = dict.fromkeys(jobs, np.inf)
    for _ in range(round_count):
        for name, job in jobs.items():
            start_s = time.perf_counter()
            job()
            min_times_s[name] = min(min_times_s[name], time.perf_counter() - start_s)
    return min_times_s


def report_tick(letter: Recording) -> None:
    """Time each playback operation for the longest skill, on `MAX_AXES` axes at 20 kHz."""
    axes, servo_hz = list(range(MAX_AXES)), 20_000
    counts = np.tile(1000 * letter.samples, MAX_AXES // 2)
    rates = np.tile([[1e4], [5e5], [5e7]], MAX_AXES)
    limits = paths.Limits(*rates / float(servo_hz) ** DERIVATIVE_ORDERS)
    rest_path = paths.Path.at_rest(0, counts[0] // 1)
    points, step_s = retime_trajectory(counts, 30, rates)

    def start_playback() -> SplinePath:
        return plan_spline_path(rest_path, 0, axes, points, step_s * servo_hz, False, limits)

    path = start_playback()
    jobs = {
        "retiming, outside the loop": lambda: retime_trajectory(counts, 30, rates),
        "starting": start_playback,
        "steering": lambda: path.steer_to(servo_hz, {0: 0}, limits),
        "stopping": lambda: path.stop(25 * servo_hz, limits),
    }
    for name, time_s in measure_min_times_s(jobs, 50).items():
        print(f"{len(points)} points on {MAX_AXES} axes, {name}: {time_s * 1e3:.3f} ms")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    datasets = read_datasets(Path(sys.argv[1]))
    parts = {
        "distance": lambda: report_distance(datasets),
        "labelling": lambda: report_labeling(datasets),
        "recognition": lambda: report_recognition(datasets["helloworld"]),
        "tick": lambda: report_tick(datasets["helloworld"][0][0]),
    }
    print(f"The default method is {DEFAULT_METHOD}.\n")
    with threadpool_limits(1):
        for part in sys.argv[2:] or parts:
            parts[part]()


if __name__ == "__main__":
    main()
