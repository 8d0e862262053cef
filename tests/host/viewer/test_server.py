import json
import re
import signal
import socket
import time
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support import logs
from tests.support.browser import chromium, serving
from tests.support.runs import confucius, make_run, result, start_confucius


@pytest.fixture
def run(tmp_path):
    run = make_run(
        tmp_path / "run", [result("a")], settings={"base_url": "https://me:hunter2@example.test/v1"}
    )
    logs.finished(run, "a", logs.long_log(2))
    return run


def get(url, **headers):
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc, timeout=60)
    connection.request("GET", address.path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read().decode(), response.headers


def test_it_answers_only_at_loopback_names_and_at_its_own_address(run):
    with serving(run) as url:
        assert get(url)[0] == get(url, Host="localhost:9000")[0] == 200
        for host in ("example.test", "127.0.0.1.example.test", "localhost@example.test", ""):
            assert get(url + "index", Host=host)[0] == 403
        root = url.rsplit("/", 2)[0]
        for wrong in (
            f"{root}/",
            f"{root}/index",
            f"{root}/guess/index",
            url + "0/../run.json",
            url + "1/a.0",
        ):
            assert get(wrong)[0] == 404


def test_a_document_is_sent_again_only_once_it_has_changed(run):
    with serving(run) as url:
        _, body, headers = get(url + "index")
        assert "https://example.test/v1" in body and "hunter2" not in body
        assert len(json.loads(get(url + "0/a.0")[1])["transcript"]["steps"]) == 3
        unchanged = {"If-None-Match": headers["ETag"]}
        assert get(url + "index", **unchanged)[0] == 304
        run.add_result(result("b", cost=None))
        status, body, _ = get(url + "index", **unchanged)
        assert status == 200 and json.loads(body)["runs"][0]["rows"][1]["cost"] is None


def test_the_command_serves_on_loopback_opens_the_browser_and_ends_on_ctrl_c(run, tmp_path, monkeypatch):
    opened, browser = tmp_path / "opened", tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {opened}.part && mv {opened}.part {opened}\n')
    browser.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(browser))
    # A test runner that was started in the background hands down an ignored SIGINT.
    with start_confucius(
        "view", run.path / "a", preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as process:
        try:
            url = re.search(r"http\S+", process.stdout.readline())[0]
            assert url.endswith("/#run=0&rollout=a.0") and get(url)[0] == 200
            assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
            while not opened.exists():
                time.sleep(0.05)
            door = Path(urlsplit(given := opened.read_text().strip()).path)
            assert urlsplit(url).path.strip("/") not in given and door.stat().st_mode & 0o777 == 0o600
            with chromium() as real:
                (page := real.new_page()).goto(given)
                page.wait_for_url(url)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0 and not door.exists()


def test_mistakes_are_named_and_overwrite_nothing(run, tmp_path):
    before = run.results_file.read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, fix in {
            (tmp_path,): "is not a run",
            (run.path, tmp_path / "none"): "is not a run",
            (run.path / "b",): "names no rollout",
            (run.path, "--out", tmp_path): "is a folder",
            (run.path, "--out", run.results_file): "ends in .html",
            (run.path, "--port", taken.getsockname()[1]): "another --port",
        }.items():
            done = confucius("view", *arguments)
            assert done.returncode == 1 and fix in done.stderr
    assert run.results_file.read_bytes() == before
