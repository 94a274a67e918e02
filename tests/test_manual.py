"""The manual's commands and Python examples run as printed, in order, in one directory per page."""

import os
import re
import shlex
import signal
import subprocess
import sys
import warnings
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tactum.cli import build_parser
from tactum.errors import RigError, UserError
from tactum.ipc.command_socket import send_request
from tests.support.manual_fixtures import prepare_page
from tests.support.paths import ROOT
from tests.support.waiting import wait_until

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Commands on the benchmark pages need minutes or external data, so they are checked but not run.
RUNNABLE_PAGES = [page for page in PAGES if not page.is_relative_to(ROOT / "docs/benchmarks")]
CODE_BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FLAG = re.compile(r"--[a-z][-\w]*")
SYNOPSIS = re.compile(r"\[|\b[A-Z]{3,}\b")

# Replacements for examples that need a board, a person or minutes. Other tests cover those.
SUBSTITUTIONS = {
    "--backend spi --directions": "--backend sim --for 0.2",
    "--backend spi\n": "--backend sim --for 0.2\n",
    "tactum build rig.toml": "tactum build rig.toml --dry-run",
    'backend="dask"': 'backend="threading"',
}
PARSE_ONLY_COMMANDS = (
    "tactum flash",
    "tactum deploy",
    "tactum demo",
    "tactum tune examples",
    "tactum tune rig.toml --backend",
)


def split_commands(block):
    """Split `block` into commands, keeping comments and joining indented continuation lines."""
    return re.sub(r"\n +", " ", block).splitlines()


def check_options(text):
    """Assert that the subcommand and long options in `text`, a command or synopsis, exist."""
    argv = re.findall(r"--?[a-z][-\w]*|\w[-\w.]*", text.split("#")[0])
    parser = build_parser(argv[1:2])._subparsers._group_actions[0].choices[argv[1]]
    flags = {argument for argument in argv if argument.startswith("--")}
    assert flags <= set(parser._option_string_actions), text


def format_page_id(page):
    return page.relative_to(ROOT).with_suffix("").as_posix().removeprefix("docs/")


def find_commands(page, pattern):
    """Return the code-block lines and inline code spans of `page` that start with `pattern`."""
    text = page.read_text()
    lines = [line for _, block in CODE_BLOCK.findall(text) for line in split_commands(block)]
    spans = re.findall(f"`((?:{pattern})[^`]*)`", CODE_BLOCK.sub("", text))
    return spans + [line for line in lines if re.match(pattern, line)]


@pytest.mark.parametrize("page", PAGES, ids=format_page_id)
def test_manual_names_existing_commands_and_flags(page):
    for command in find_commands(page, "tactum [a-z]"):
        check_options(command)


@pytest.mark.parametrize("page", PAGES, ids=format_page_id)
def test_benchmark_commands_name_existing_modules_and_flags(page):
    for command in find_commands(page, r"python (?:-m )?(?:benchmarks|tests)\b"):
        assert command.startswith("python -m "), command
        path = ROOT / command.split()[2].replace(".", "/")
        source = (path / "__main__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
        flags = FLAG.findall(command.split("#")[0])
        assert set(flags) <= set(FLAG.findall(source)), command


@contextmanager
def run_in_background(command):
    """Run `command` for the duration of the context, and then stop it with SIGINT."""
    process = subprocess.Popen(shlex.split(command, comments=True), stdout=subprocess.PIPE)

    def has_started():
        if "watch" in command:
            return process.stdout.readline()
        with suppress(UserError, RigError):
            status = send_request(Path(os.environ["TACTUM_SOCKET"]), {"command": "status"})
            return status["time_s"] > 0.5
        return process.poll() is not None

    try:
        wait_until(has_started)
        yield
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode in (0, 130 * ("watch" in command)), command


def run_line(line, background_processes):
    if "beside 'tactum run'" in line:
        background_processes.enter_context(run_in_background("tactum run rig.toml"))
    elif "another terminal" not in line:
        background_processes.close()
    if line.startswith("cd "):
        os.chdir(line[3:])
    elif line.startswith(("tactum run", "tactum watch")):
        background_processes.enter_context(
            run_in_background(line.replace("watch", "watch --port 0"))
        )
    elif line.startswith(PARSE_ONLY_COMMANDS):
        argv = shlex.split(line, comments=True)[1:]
        build_parser(argv).parse_args(argv)
    else:
        result = subprocess.run(["bash", "-c", line], capture_output=True, stdin=subprocess.DEVNULL)
        assert result.returncode == 0 and b"Traceback" not in result.stderr, (
            line,
            result.stderr.decode(),
        )


@pytest.mark.parametrize(
    "page",
    [page for page in RUNNABLE_PAGES if CODE_BLOCK.search(page.read_text())],
    ids=format_page_id,
)
def test_manual_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TACTUM_SOCKET", str(tmp_path / "s"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    variables = prepare_page(tmp_path, page.stem)
    for language, block in CODE_BLOCK.findall(page.read_text()):
        for original, replacement in SUBSTITUTIONS.items():
            block = re.sub(f"(?m)^([^#\n]*){re.escape(original)}", rf"\1{replacement}", block)
        if language == "python":
            with warnings.catch_warnings():
                warnings.simplefilter("error", UserWarning)
                exec(block, variables)
            continue
        with ExitStack() as background_processes:
            for line in split_commands(block):
                if line.startswith(("tactum ", "cd ")) and not SYNOPSIS.search(line.split("#")[0]):
                    run_line(line, background_processes)
