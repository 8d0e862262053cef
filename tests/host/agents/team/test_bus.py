"""One conformance suite for both buses."""

import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError

import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Usage
from confucius.host.agents.team.entries import (
    Answered,
    Charged,
    Check,
    Claimed,
    Opened,
    Proposed,
    Relayed,
    encode,
)
from confucius.host.agents.team.fluss import FlussEventBus
from tests.support.fluss import free_ports
from tests.support.runs import CHECKOUT
from tests.support.team import EmbeddedEventBus


@pytest.fixture(params=["embedded", pytest.param("fluss", marks=[pytest.mark.slow, pytest.mark.release])])
def place(request, tmp_path):
    """The kind of bus, and what it is made with."""
    if request.param == "embedded":
        return EmbeddedEventBus, tmp_path
    return FlussEventBus, request.getfixturevalue("fluss_address")


@pytest.fixture
def connect(place):
    buses = []
    yield lambda: buses.append(place[0](place[1])) or buses[-1]
    for bus in buses:
        bus.close()


@pytest.fixture
def name():
    return f"test_{uuid.uuid4().hex}"


def claim(worker="w", role="coder"):
    return Claimed(role=role, turn="1", worker=worker)


def read(reader, count):
    entries, deadline = [], time.monotonic() + 120
    while len(entries) < count and time.monotonic() < deadline:
        entries += reader.poll(1)
    return entries


def test_entries_come_back_whole_and_in_order_on_a_new_connection(connect, name):
    awkward = "é 漢 \0 \r\n \u2028 \udc80 😀"
    entries = [
        Opened(task_id="t", statement=awkward, image="i", settings={"a": [1.5]}, sandbox={}, sidecar={}),
        Charged(role="critic", turn="1", step=True, usage=Usage(1, 2, 3, 4), cost=None, seconds=0.1),
        Answered(role="verifier", status="finished", reason="done", checks=[Check("x", None, awkward)]),
        *(Relayed(role="researcher", event={"n": n}) for n in range(2000)),
    ]
    (first := connect()).open(name).append(*entries)
    first.close()
    found = connect().open(name).reader().poll()
    assert found == entries
    with pytest.raises(FrozenInstanceError):
        found[0].statement = "changed"


def test_each_of_the_four_streams_can_be_read_alone(connect, name):
    log = connect().open(name)
    log.append(*(claim(role=role) for role in ("architect", "researcher", "coder", "critic", "verifier")))
    streams = ("task", "research", "diff", "test")
    assert [[entry.role for entry in log.reader([stream]).poll()] for stream in streams] == [
        ["architect"],
        ["researcher"],
        ["coder", "critic"],
        ["verifier"],
    ]


def test_a_reader_waits_for_news_and_gives_each_entry_once(connect, name):
    log, first, second = connect().open(name), claim("first"), claim("second")
    reader = log.reader()
    assert reader.poll() == reader.poll(0.05) == []
    threading.Timer(0.1, log.append, [first]).start()
    assert reader.poll(120) == [first]
    log.append(first, second)
    assert read(reader, 1) == [second]
    assert log.reader().poll() == [first, second]


def test_runs_do_not_see_each_other(connect, name):
    bus = connect()
    bus.open(name).append(claim())
    assert bus.open(name + "_other").reader().poll() == []
    with pytest.raises(ValueError, match="cannot be called"):
        bus.open("../up")


def test_many_can_open_a_new_log_at_once(connect, name):
    buses, together = [connect() for _ in range(6)], threading.Barrier(6, timeout=60)

    def join(bus):
        together.wait()
        bus.open(name).append(claim())

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(join, buses))
    assert len(connect().open(name).reader().poll()) == 6


def test_an_entry_larger_than_a_request(connect, name):
    log = connect().open(name)
    entries = [claim(), Proposed(candidate="1a", patch="+a line\n" * 1_500_000), claim()]
    log.append(*entries)
    assert log.reader().poll() == entries


def test_writers_in_threads_and_processes_give_one_order(place, connect, name):
    kind, where = place
    program = (
        f"from pathlib import PosixPath; from {kind.__module__} import {kind.__name__}\n"
        "from confucius.host.agents.team.entries import Claimed\n"
        f"log = {kind.__name__}({where!r}).open({name!r})\n"
        "for n in range(20): log.append(Claimed(turn=str(n), worker='process'))"
    )
    log = connect().open(name)
    early = log.reader()

    def write(worker):
        for n in range(20):
            log.append(Claimed(turn=str(n), worker=worker))

    with (
        subprocess.Popen([sys.executable, "-c", program], cwd=CHECKOUT) as child,
        ThreadPoolExecutor() as pool,
    ):
        list(pool.map(write, "abc"))
    assert child.returncode == 0
    seen = read(early, 80)
    assert seen == connect().open(name).reader().poll()
    for worker in ("a", "b", "c", "process"):
        assert [int(entry.turn) for entry in seen if entry.worker == worker] == list(range(20))


@pytest.mark.parametrize("whole", [0, 2])
def test_a_torn_line_is_not_read_and_is_written_over(tmp_path, whole):
    log, entries = EmbeddedEventBus(tmp_path).open("run"), [claim() for _ in range(whole)]
    log.append(*entries)
    with log.path.open("a") as file:
        file.write(encode(claim("x" * 10_000))[:-5])
    reader = log.reader()
    assert reader.poll() == entries
    log.append(last := claim())
    assert reader.poll() == [last]


@pytest.mark.parametrize(("line", "error"), [("[]", "line 1, is damaged"), ('{"version": 2}', "Upgrade")])
def test_other_damage_is_an_error(tmp_path, line, error):
    (tmp_path / "run.jsonl").write_text(line + "\n")
    with pytest.raises(SetupError, match=error):
        EmbeddedEventBus(tmp_path).open("run").reader().poll()


@pytest.mark.slow
@pytest.mark.parametrize("server", ["absent", "silent", "misspelt"])
def test_an_unreachable_fluss_is_a_clear_error_within_seconds(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = {"absent": free_ports(1)[0], "silent": silent.getsockname()[1], "misspelt": "port"}[server]
        started = time.monotonic()
        with pytest.raises(
            SetupError, match=rf"Fluss at 127.0.0.1:{port} failed to connect.*Start the server"
        ):
            FlussEventBus(f"127.0.0.1:{port}", timeout=1).open("run")
    assert time.monotonic() - started < 30


@pytest.mark.slow
def test_a_call_that_fluss_never_answers_ends_as_an_infrastructure_error():
    import asyncio

    with pytest.raises(InfrastructureError, match=r"no answer within 0\.1 s"):
        FlussEventBus("127.0.0.1:1", timeout=0.1).call("wait", lambda: asyncio.sleep(60))
