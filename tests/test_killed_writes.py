"""Each command that writes a file leaves existing files intact when killed or out of disk space."""

import inspect
import os
import pkgutil
import shutil
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from tactum.cli import main
from tactum.errors import UserError
from tactum.recording import read_recording, write_recording
from tactum.runlog import read_run_log
from tactum.system import files
from tactum.system.files import write_atomically
from tactum.wire.manifest import read_manifest
from tests.support.paths import EXAMPLES, STORED_FILES
from tests.support.skill_cases import letter_spline, make_demonstration
from tests.support.write_interruption import KILLED_STATUS, interrupt_write, run_in_child

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
ORIGINAL_CONTENT = b"what was there before\n"


@pytest.fixture(autouse=True)
def directory(tmp_path, tmp_path_factory, monkeypatch):
    shutil.copytree(STORED_FILES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TACTUM_SOCKET", str(tmp_path_factory.mktemp("s") / "s"))
    return tmp_path.resolve()


def read_files(directory, include_hidden=True):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {
        str(p.relative_to(directory)): p.read_bytes()
        for p in paths
        if include_hidden or p.name[0] != "."
    }


def restore_files(directory, before):
    for name in read_files(directory):
        (directory / name).unlink()
    for name, content in before.items():
        (directory / name).write_bytes(content)


def assert_writes_are_atomic(directory, function, outputs, write_count=None):
    """Assert that `function` changes no file if the disk fills or it is killed in any write.

    An uninterrupted run must then change exactly `outputs`. `write_count` is the number of files
    that it opens for writing, by default `len(outputs)`.
    """
    before, write_count = read_files(directory, include_hidden=False), write_count or len(outputs)
    status, output = run_in_child(
        function, partial(interrupt_write, directory, write_count, kill=False)
    )
    assert read_files(directory, include_hidden=False) == before, "a full disk changed a file"
    assert (status, "Free some space" in output) == (2, True), output
    assert not list(directory.rglob("*.partial"))
    for file_number in range(1, write_count + 1):
        status, output = run_in_child(function, partial(interrupt_write, directory, file_number))
        assert status == KILLED_STATUS, output
        assert read_files(directory, include_hidden=False) == before, "SIGKILL changed a file"
    assert list(directory.rglob("*.partial")), "SIGKILL did not interrupt a write"
    status, output = run_in_child(function)
    assert status == 0, output
    after = read_files(directory, include_hidden=False)
    assert {name for name in after if after[name] != before.get(name)} == set(outputs)
    assert not list(directory.rglob("*.partial"))


def build_command(line):
    return partial(main, line.split())


def warm_up(directory, function):
    """Run `function` here and undo its writes, so that forks inherit its imports and caches."""
    before = read_files(directory)
    assert function() == 0
    restore_files(directory, before)


def cache_first_result(monkeypatch, name):
    """Patch the slow, side-effect-free function `name` to return its first result on every call."""
    results, original = [], pkgutil.resolve_name(name)

    def get_first_result(*arguments, **options):
        results.append(results[0] if results else original(*arguments, **options))
        return results[0]

    monkeypatch.setattr(name, get_first_result)


def check_command(directory, line, *outputs):
    """Create placeholder `outputs`, and assert that the command `line` replaces them atomically."""
    for name in outputs:
        if name != "rig.toml":
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_bytes(ORIGINAL_CONTENT)
    warm_up(directory, build_command(line))
    assert_writes_are_atomic(directory, build_command(line), outputs)


@pytest.fixture
def stub_savefig(monkeypatch):
    """Replace `Figure.savefig` with a stub that writes 100 bytes to the same destination."""

    def write_placeholder(figure, target, **_):
        if isinstance(target, str | Path):
            Path(target).write_bytes(bytes(100))
        else:
            target.write(bytes(100))

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", write_placeholder)


@pytest.mark.parametrize(
    ("line", "outputs"),
    [
        ("convert press.csv -o out.csv", ["out.csv"]),
        ("train press.csv -o out.tactum --method gmm --gaussians 1 --jobs 1", ["out.tactum"]),
        ("label press.csv --force", ["press.labels.csv", "press.labels.png"]),
        ("evaluate press.tactum press.csv --plot out.png", ["out.png"]),
        ("plan --target 1 --vmax 1 --amax 1 --jmax 1 --plot out.svg", ["out.svg"]),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_fast_commands_write_atomically(directory, stub_savefig, line, outputs):
    check_command(directory, line, *outputs)


def test_train_keeps_library_if_killed_while_writing_plot(directory, stub_savefig):
    (directory / "out.png").write_bytes(ORIGINAL_CONTENT)
    train = build_command("train press.csv -o a.tactum --method gmm --gaussians 1 --plot out.png")
    assert run_in_child(train, partial(interrupt_write, directory, 2))[0] == KILLED_STATUS
    assert (directory / "out.png").read_bytes() == ORIGINAL_CONTENT
    assert main(["recognize", "a.tactum", "press.csv"]) == 0


def test_learn_writes_atomically(directory, monkeypatch):
    for seed in range(2):
        write_recording(directory / f"demos/{seed}.csv", make_demonstration(letter_spline, seed))
    cache_first_result(monkeypatch, "tactum_host.skill_learning.learning.learn")
    check_command(directory, "learn demos -o out.skill --method dmp", "out.skill")


def test_report_writes_atomically(directory, monkeypatch):
    cache_first_result(monkeypatch, "tactum_host.report.page.draw_svgs")
    check_command(directory, "report run.mcap", "run.html")


def test_init_can_be_rerun_after_interruption(directory):
    assert_writes_are_atomic(directory, build_command("init new.toml"), ["new.toml"])


def test_task_writes_atomically(directory):
    shutil.copytree(EXAMPLES / "two_pegs", directory, dirs_exist_ok=True)
    (directory / "rig.toml").write_text(
        (directory / "rig.toml").read_text().partition("[[steps]]")[0]
    )
    check_command(directory, "task task.ttl --rig rig.toml --write", "rig.toml")


def test_tune_writes_atomically(directory, monkeypatch, stub_savefig):
    cache_first_result(monkeypatch, "tactum_host.commands.tune._tune_interactively")
    check_command(
        directory, "tune rig.toml --backend sim --write --method pso --evaluations 200", "rig.toml"
    )
    check_command(directory, "tune rig.toml --plot out.png", "out.png")


def test_spray_writes_atomically(directory, monkeypatch, stub_savefig):
    shutil.copytree(EXAMPLES / "spray", directory, dirs_exist_ok=True)
    job = (directory / "panel.toml").read_text().replace("[coat]", "[coat]\nvariation_percent = 20")
    (directory / "panel.toml").write_text(job)
    cache_first_result(monkeypatch, "tactum_host.spray.planning.plan_coat")
    check_command(
        directory, "spray panel.toml --rig rig.toml -o a.skill --plot a.png", "a.skill", "a.png"
    )


def test_build_replaces_bitstream_and_manifest_together(directory, monkeypatch):
    def place_and_route(pinout, build_directory, seed):
        (build_directory / f"{build.DESIGN_NAME}.bin").write_bytes(os.urandom(100))
        clocks = {str(mhz): {"constraint": mhz, "achieved": 99} for mhz in (16, 36)}
        return {"fmax": clocks, "utilization": {"ICESTORM_LC": {"used": 1, "available": 2}}}

    from tactum_fpga import build

    monkeypatch.setattr(build, "place_and_route", place_and_route)
    assert main(["build"]) == 0
    bitstream = "build/tactum-icebreaker.bin"
    assert_writes_are_atomic(
        directory, build_command("build"), [bitstream, "build/tactum-icebreaker.json"]
    )
    assert read_manifest(directory / bitstream).board == "icebreaker"


def test_deploy_writes_atomically(directory, monkeypatch):
    for step in "fetch_wheels", "stage_runtime", "pack_wheel":
        monkeypatch.setattr(f"tactum_deploy.bundle.{step}", lambda *_: None)
    check_command(directory, "deploy rig.toml --backend cpu -o out.tar", "out.tar")


def test_demo_writes_atomically(directory, monkeypatch):
    def make_files(output_directory):
        for name in demo._OUTPUT_FILES:
            write_atomically(output_directory / name, os.urandom(100))
        return demo.DemoResult(SimpleNamespace(to_text=str), {}), []

    from tactum_sim import demo

    monkeypatch.setattr(demo, "_generate_files", make_files)
    monkeypatch.setattr(demo, "_OUTPUT_FILES", (demo.RIG_FILE, demo.LOG_FILE, demo.REPORT_FILE))
    assert main(["demo"]) == 0
    outputs = [f"tactum-demo/{name}" for name in demo._OUTPUT_FILES]
    # The checksum list is written three times before the outputs.
    assert_writes_are_atomic(
        directory, build_command("demo"), outputs, write_count=3 + len(outputs)
    )


def test_record_keeps_partial_output_and_never_overwrites(directory, monkeypatch):
    monkeypatch.setattr("tactum.behaviors.record.labels.open_keyboard", lambda: nullcontext(str))
    record, before = build_command("record rig.toml -o new.csv --for 0.5"), read_files(directory)
    assert run_in_child(record)[0] == 0  # compile before limiting the file size
    complete = (directory / "new.csv").read_bytes()
    (directory / "new.csv").unlink()
    assert (
        run_in_child(record, partial(interrupt_write, directory, 1, after_bytes=500))[0]
        == KILLED_STATUS
    )
    truncated = (directory / "new.csv").read_bytes()
    assert read_files(directory) == before | {"new.csv": truncated} and truncated == complete[:500]
    with pytest.raises(UserError, match="Complete or delete the row"):
        read_recording("new.csv")
    assert run_in_child(record)[0] == 2 and (directory / "new.csv").read_bytes() == truncated
    assert run_in_child(build_command("record rig.toml -o next.csv --for 0.5"))[0] == 0


@pytest.mark.parametrize("after_bytes", [10, 3000], ids=["header", "samples"])
def test_run_keeps_previous_log_if_writer_is_killed(directory, monkeypatch, after_bytes):
    """A separate process writes the log, so the test kills that process."""

    def start_interrupted_writer(argv, **options):
        program = (
            f"import runpy; helpers = runpy.run_path({inspect.getfile(interrupt_write)!r});"
            f"helpers[{interrupt_write.__name__!r}]({str(directory)!r}, 1, {after_bytes});"
            "runpy.run_module('tactum.runlog.writer_process', run_name='__main__')"
        )
        return original_popen([sys.executable, "-c", program, argv[-1]], **options)

    rows = (directory / "press.csv").read_text().splitlines(keepends=True)
    (directory / "press.csv").write_text("".join(rows[:20]))
    run = build_command("run rig.toml --log run.mcap")
    before = (directory / "run.mcap").read_bytes()
    assert (
        run_in_child(build_command("run rig.toml"))[0] == 0
    )  # compile before limiting the file size
    original_popen = subprocess.Popen
    _, output = run_in_child(run, lambda: setattr(subprocess, "Popen", start_interrupted_writer))
    assert "did not start" in output or "was killed" in output
    assert before in [path.read_bytes() for path in directory.glob("run*.mcap")]
    assert read_run_log("run.mcap").complete == (after_bytes == 10)
    assert run_in_child(run)[0] == 0 and len(read_run_log("run.mcap").values) == 19
    assert before in [path.read_bytes() for path in directory.glob("run.old-*.mcap")]
    assert not list(directory.glob(".*"))


def test_core_cache_recovers_from_killed_write(directory, monkeypatch):
    from tactum.wire.boards import get_core_spec
    from tactum_sim import compiler

    monkeypatch.setenv("XDG_CACHE_HOME", str(directory))
    monkeypatch.setattr(compiler, "_compile_core", lambda spec: bytes(100))

    def compile_core():
        return len(compiler.get_core_library(get_core_spec("icebreaker")).read_bytes()) - 100

    assert run_in_child(compile_core, partial(interrupt_write, directory, 1))[0] == KILLED_STATUS
    assert run_in_child(compile_core)[0] == 0 and len(list((directory / "tactum").iterdir())) == 1


def test_jit_cache_recovers_from_truncated_files(directory, monkeypatch):
    def call_kernel():
        import kernel

        return kernel.five() - 5

    source = "from tactum.jit import jit\n@jit()\ndef five():\n    return 5\n"
    (directory / "kernel.py").write_text(source)
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setattr("numba.config.CACHE_DIR", str(cache := directory / "cache"))
    pkgutil.resolve_name("numba.njit")(lambda: 1)()  # initialize numba once for all forks
    for suffix in ".nbi", ".nbc":  # numba's index and code files
        assert (
            run_in_child(call_kernel, partial(interrupt_write, cache, 1, name_contains=suffix))[0]
            == KILLED_STATUS
        )
        assert run_in_child(call_kernel) == (0, "")
        (path,) = cache.rglob(f"*{suffix}")
        os.truncate(path, 0)  # the state after a power failure
        assert run_in_child(call_kernel) == (0, "") and path.stat().st_size
        shutil.rmtree(cache)
    assert run_in_child(
        call_kernel, partial(interrupt_write, cache, 1, kill=False, name_contains=".nbi")
    ) == (
        0,
        "",
    )


def test_check_command_detects_in_place_write(directory, monkeypatch):
    def write_in_place(path, text):
        try:
            path.write_text(text)
        except OSError as error:
            raise UserError("Free some space") from error

    monkeypatch.setattr("tactum.recording.writer.write_atomically", write_in_place)
    with pytest.raises(AssertionError, match="a full disk changed a file"):
        check_command(directory, "convert press.csv -o out.csv", "out.csv")
    (directory / "out.csv").write_bytes(ORIGINAL_CONTENT)
    status, _ = run_in_child(
        build_command("convert press.csv -o out.csv"), partial(interrupt_write, directory, 1)
    )
    assert (status, len((directory / "out.csv").read_bytes())) == (KILLED_STATUS, 10)


def test_write_atomically_preserves_symlink_and_permissions(directory):
    (directory / "press.csv").chmod(0o640)
    (link := directory / "link").symlink_to("press.csv")
    write_atomically(link, "new")
    assert link.is_symlink() and (directory / "press.csv").read_text() == "new"
    assert link.stat().st_mode & 0o777 == 0o640


def test_write_together_changes_nothing_if_one_file_is_read_only(directory, monkeypatch):
    (path := directory / "kept").write_bytes(ORIGINAL_CONTENT)
    path.chmod(0o444)
    if os.geteuid() == 0:  # root ignores permission bits
        monkeypatch.setattr(os, "access", lambda path, _: path.stat().st_mode & 0o200)
    with pytest.raises(UserError, match="read-only"):
        files.write_files_atomically({directory / "other": "new", path: "new"})
    assert path.read_bytes() == ORIGINAL_CONTENT and not (directory / "other").exists()


def test_write_atomically_rejects_invalid_paths_and_accepts_max_length_name(directory):
    os.mkfifo(directory / "pipe")
    (directory / "loop").symlink_to("loop")
    for name in "pipe", "loop", ".", "press.csv/x", "x" * 300:
        with pytest.raises(UserError):
            write_atomically(Path(name), "new")
    write_atomically(max_length_path := Path("x" * 255), "new")
    assert max_length_path.read_text() == "new"


@pytest.mark.parametrize(
    "line", ["convert press.csv -o loop", "run rig.toml --backend cpu --log loop"]
)
def test_commands_reject_symlink_loop_as_output(directory, capsys, monkeypatch, line):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (directory / "loop").symlink_to("loop")
    assert main(line.split()) == 2 and "loop: " in capsys.readouterr().err


def test_write_atomically_keeps_partial_file_of_live_process(directory):
    (partial_file := directory / f".tactum-{os.getppid()}-0.partial").touch()
    write_atomically(directory / "new", "new")
    assert partial_file.exists()
