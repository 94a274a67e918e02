"""Fuzz targets for the JSON files that Tactum writes: libraries, skills and bitstream manifests."""

import json
from functools import cache

import numpy as np

from tactum import Library, Recognizer
from tactum.config.rig import RigConfig
from tactum.config.wiring import build_rig_pinout, check_bitstream
from tactum.recording.writer import format_recording
from tactum.skills.axis_trajectory import AxisLimits, ChannelAxisMap
from tactum.skills.file import load_skill, save_skill
from tactum.wire.manifest import get_manifest_path, write_bitstream
from tests.fuzzing.mutation import format_json, serialize_mutated
from tests.support.paths import EXAMPLES, STORED_FILES


def _build_unique_dict(pairs):
    assert len(dict(pairs)) == len(pairs), "a repeated key was read"
    return dict(pairs)


def _assert_values_preserved(saved, original):
    """Assert that every saved value equals the original in type and value, so none was coerced."""
    if isinstance(saved, dict):
        assert isinstance(original, dict), f"{original!r:.40} was read as a table"
        for key in saved:
            _assert_values_preserved(saved[key], original[key])
    elif isinstance(saved, list):
        assert isinstance(original, list), f"{original!r:.40} was read as a list"
        for pair in zip(saved, original, strict=True):
            _assert_values_preserved(*pair)
    else:
        expected = float(original) if type(original) is int and type(saved) is float else original
        assert (type(saved), saved) == (type(expected), expected), (
            f"{original!r:.40} became {saved!r:.40}"
        )


def _check_round_trip(path, save):
    original = json.loads(path.read_bytes(), object_pairs_hook=_build_unique_dict)
    save(path)
    _assert_values_preserved(json.loads(path.read_bytes()), original)


@cache
def _build_library_documents():
    basic = json.loads((STORED_FILES / "press.tactum").read_text())
    features = {"knees": [1.0, 2.0], "time_constants_s": [0.1], "deviation_floors": [0.1, 0.1]}
    states = [
        {"gesture": name, "weights": [0.5, 0.5], "means": [[n] * 7, [n + 1] * 7]}
        | {"covariances": [np.eye(7).tolist()] * 2}
        for n, name in enumerate(("press", "pull", "rest"))
    ]
    ranges = {"low": [-6.0] * 6, "high": [7.0] * 6}
    return basic, basic | ranges | {"features": features, "states": states, "background": ["pull"]}


def fuzz_libraries(rng, directory):
    """Check that a library that loads also round-trips, recognizes, and gives finite guidance."""
    for document in [rng.choice(_build_library_documents())] if rng else _build_library_documents():
        (path := directory / "a.tactum").write_bytes(serialize_mutated(rng, document, format_json))
        library = Library.load(path)
        _check_round_trip(path, library.save)
        for reject in True, False:
            recognizer = Recognizer(library, reject)
            for row, value in enumerate((0.0, 0.0, 1.0, 6.0, -4.0)):
                gesture, confidence = recognizer.step([value] * len(library.channels), row / 50)
                assert gesture in (*library.gestures, "unknown") and 0 <= confidence <= 1 + 1e-9
                assert np.isfinite(recognizer.guidance_and_variances()).all(), "non-finite guidance"


@cache
def _build_skill_documents():
    primitive = json.loads((STORED_FILES / "slide.skill").read_text())
    names = ("x", "y", "z", "qw", "qx", "qy", "qz", "yaw")
    pose = {key: value for key, value in primitive.items() if key != "primitive"} | {
        "channels": [{"name": name, "unit": "mm"} for name in names],
        "points": [[n, n * n, 0.0, 1.0, 0.0, 0.0, n / 10, n] for n in range(5)],
    }
    pose |= {"frame": "start", "turns": True, "still": ["z"], "periods": {"yaw": 6.28}}
    paced = json.loads((EXAMPLES / "spray/panel.skill").read_text())
    paced["paced_points"] = paced["paced_points"][:6]
    return primitive, pose, paced


def fuzz_skills(rng, directory):
    """Check that a skill that loads also round-trips, prints, adapts to a goal and retimes."""
    for document in [rng.choice(_build_skill_documents())] if rng else _build_skill_documents():
        (path := directory / "a.skill").write_bytes(serialize_mutated(rng, document, format_json))
        skill = load_skill(path)
        _check_round_trip(path, lambda path, skill=skill: save_skill(path, skill))
        for goal in {}, {skill.channels[0]: 3.0}:
            trace = skill.trace(goal=goal)
            assert np.isfinite(trace.samples).all()
        "".join(format_recording(trace)).encode()
        pairs = list(zip(skill.channels, skill.units, strict=True))
        axis_limits = {name: AxisLimits(unit, 500, 5e3, 5e4) for name, unit in pairs}
        trajectory = ChannelAxisMap(
            skill, axis_limits, {name: name for name in axis_limits}
        ).build_trajectory()
        assert np.isfinite(trajectory.points).all() and 0 < trajectory.step_s < np.inf


def fuzz_manifests(rng, directory):
    write_bitstream(bitstream := directory / "core.bin", b"bits", build_rig_pinout(RigConfig()))
    path = get_manifest_path(bitstream)
    path.write_bytes(serialize_mutated(rng, json.loads(path.read_text()), format_json))
    check_bitstream(RigConfig(), bitstream)
    original = json.loads(path.read_bytes(), object_pairs_hook=_build_unique_dict)
    assert type(original["version"]) is int
