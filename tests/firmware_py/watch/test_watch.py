"""`tactum watch` as a separate process, tested through a real browser."""

import http.client
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tactum.cli import main
from tactum.ipc.command_socket import open_command_server, send_request
from tests.support.pressing_rig import AXIS, RIG, make_recording, write_rig
from tests.support.waiting import wait_until

MARKUP = "<img src=x onerror=document.title='ran'>"
expect.set_options(timeout=120_000)


@contextmanager
def start_command(*arguments):
    """Run `tactum` with `arguments` as a subprocess, and kill it on exit."""
    command = [sys.executable, "-m", "tactum", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def socket_path(tmp_path_factory):
    return tmp_path_factory.mktemp("w") / "rig.sock"


@pytest.fixture
def watch(socket_path):
    with start_command("watch", "--port", 0, "--socket", socket_path, "--json") as process:
        process.url = json.loads(process.stdout.readline())["url"]
        yield process


@pytest.fixture
def fake_rig(socket_path):
    """Serve a mutable status on the rig's socket, and yield it with the requests received."""
    axis = {"unit": MARKUP, "position": 2.5, "setpoint": 2.75, "effort": -0.4, "mode": "path"}
    status = {
        "state": "armed",
        "time_s": 1.0,
        "faults": [],
        "axes": {"x": axis},
        "sample": {"fx": math.nan, MARKUP: 4.5},
        "units": {"fx": "N", MARKUP: None},
        "gesture": MARKUP,
        "scores": {MARKUP: -2.0, "far": -math.inf},
    }
    requests, stop_event = [], threading.Event()

    def serve_requests():
        while not stop_event.wait(0.005):
            for client in console.poll_requests():
                requests.append(json.loads(client.request_line))
                client.send_reply(dict(status))

    with open_command_server(socket_path) as console:
        (thread := threading.Thread(target=serve_requests)).start()
        yield status, requests
        stop_event.set()
        thread.join()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        options = {"executable_path": chromium, "chromium_sandbox": os.geteuid() != 0}
        with closing(playwright.chromium.launch(**options)) as browser:
            yield browser


@pytest.fixture
def page(browser, watch):
    with closing(browser.new_page()) as page:
        errors, urls = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(watch.url, timeout=120_000)
        yield page
        assert errors == []
        assert all(url.startswith((watch.url, "data:")) for url in urls)


def send_http_request(watch, method, path, **options):
    with closing(http.client.HTTPConnection(urlsplit(watch.url).netloc, timeout=120)) as connection:
        connection.request(method, path, **options)
        response = connection.getresponse()
        return response.status, response.read()


COUNT_COLORED_PIXELS_JS = """(canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, at) => at % 4 == 0 && Math.abs(red - data[at + 2]) > 100).length;
}"""


def test_page_tracks_rig_through_start_suspension_and_exit(page, socket_path, tmp_path):
    expect(page.locator("#alarms")).to_contain_text("no rig is running")
    recording = make_recording(600, seed=4)
    recording.samples[50:, :2] += (1, 6)  # 1 s of rest, then a press that outlasts the test.
    rig_path = write_rig(tmp_path, RIG + AXIS, recording)
    with start_command("run", rig_path, "--socket", socket_path, "--arm") as rig:
        expect(page.locator("#state")).to_have_text("armed")
        expect(page.locator("#gesture")).to_have_text("press")
        assert page.locator("#alarms").inner_text() == ""
        assert page.locator("#charts h2").all_inner_texts() == ["Force [N]", "Position [mm]"]
        expect(page.locator("#scores td:first-child")).to_have_text(["press", "pull", "rest"])
        position = page.locator("#axes td:nth-child(2)")
        wait_until(lambda: float(position.inner_text().removesuffix(" mm")) > 2)
        wait_until(lambda: page.locator("canvas").first.evaluate(COUNT_COLORED_PIXELS_JS) > 50)

        send_request(socket_path, {"command": "stop", "disarm": True})
        expect(page.locator("#state")).to_have_text("disarmed")
        rig.send_signal(signal.SIGSTOP)
        expect(page.locator("#state")).to_have_text("no data")
        expect(page.locator("main")).to_have_class("stale")
        rig.send_signal(signal.SIGCONT)
        expect(page.locator("#state")).to_have_text("disarmed")
    expect(page.locator("#alarms")).to_contain_text("no rig is running")


def test_page_keeps_fault_history_and_escapes_names(fake_rig, page):
    status, _ = fake_rig
    expect(page.locator("#gesture")).to_have_text(MARKUP)
    expect(page.locator("#axes td")).to_contain_text(["x", f"2.500 {MARKUP}", "0.250", "-40%"])
    status.update(state="fault", faults=[{"name": "travel", "axes": ["x"], "meaning": MARKUP}])
    expect(page.locator("#alarms")).to_have_text(f"travel on x: {MARKUP}")
    status.update(state="armed", faults=[])
    expect(page.locator("#alarms")).to_be_empty()
    expect(page.locator("#history")).to_contain_text("travel on x")
    steps = {"state": "paused", "done": 1, "total": 3, "name": MARKUP, "action": "move"}
    status.update(steps=steps, feedback={"tilt": 1.5})
    expect(page.locator("#run")).to_contain_text(f"step 2 of 3 ({MARKUP}) paused")
    expect(page.locator("#charts")).to_contain_text("tilt")
    assert page.locator("img, a, button, form, input").count() == 0


def test_server_forwards_no_client_input_to_rig(fake_rig, watch):
    _, requests = fake_rig
    for method in "POST", "PUT", "DELETE":
        assert send_http_request(watch, method, "/status")[0] == 501
    for path in "/arm", "/server.py":
        assert send_http_request(watch, "GET", path)[0] == 404
    code, body = send_http_request(watch, "GET", "/status?command=arm")
    assert code == 200 and json.loads(body)["status"]["sample"]["fx"] is None
    assert requests == [{"command": "status"}]


def test_server_binds_loopback_checks_host_and_exits_on_sigint(watch):
    assert urlsplit(watch.url).hostname == "127.0.0.1"
    assert send_http_request(watch, "GET", "/", headers={"Host": "localhost:9"})[0] == 200
    assert send_http_request(watch, "GET", "/status", headers={"Host": "example.test"})[0] == 403
    watch.send_signal(signal.SIGINT)
    assert watch.wait(120) == 0


def test_watch_rejects_occupied_or_invalid_port(capsys):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        for port in occupied_socket.getsockname()[1], 70_000:
            assert main(["watch", "--port", str(port)]) == 2
            assert "Choose another --host or --port" in capsys.readouterr().err
