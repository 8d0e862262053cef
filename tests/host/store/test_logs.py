import json
import os

import pytest

from confucius.events.types import End, Reply, Result
from confucius.host.store import logs as reading
from confucius.host.store.logs import LogReader, Restart
from confucius.host.store.rollout import RolloutFolder
from confucius.host.viewer.transcript import read_transcript
from tests.support import logs
from tests.support.runs import make_run


@pytest.fixture
def log(tmp_path):
    return logs.running(make_run(tmp_path), "a", logs.opening())


@pytest.fixture
def reader(log):
    reader = LogReader(log.parents[3])
    assert len(list(reader.read())) == 2
    return reader


def write(log, text):
    with log.open("a") as file:
        file.write(text)


def test_a_line_is_read_once_and_only_when_it_is_whole(log, reader):
    line = logs.as_lines([logs.call("ls")])
    write(log, line[:30])
    assert list(reader.read()) == []
    assert reader.problems(growing=True) == []
    assert "torn" in reader.problems(growing=False)[0]
    write(log, line[30:])
    assert list(reader.read()) == [logs.call("ls")]
    assert list(reader.read()) == reader.problems(growing=False) == []


def test_a_collected_log_is_not_read_again(log, reader):
    logs.append(log, End("finished", "done"))
    RolloutFolder(log.parents[3]).collect()
    assert list(reader.read()) == [End("finished", "done")]


def test_another_attempts_log_is_read_from_its_start(log, reader):
    log.write_text(logs.as_lines([*logs.opening(), logs.call("ls")]))
    first, *events = reader.read()
    assert isinstance(first, Restart) and len(events) == 3


@pytest.mark.parametrize(
    "line",
    [
        "not json",
        "[" * 100_000,
        '{"type": "reply", "text": 5}',
        '{"type": "reply", "cost": NaN}',
        '{"type": "reply", "time": "noon"}',
        '{"type": "reply", "calls": [{"id": "c", "name": "bash", "arguments": []}]}',
        '{"type": "message", "text": "", "source": {"href": "x"}}',
        '{"type": "changes", "step": 1, "left_out": {"a": null}}',
    ],
    ids=lambda line: line[:40],
)
def test_a_damaged_line_is_named_and_the_rest_is_read(log, reader, line):
    write(log, line + "\n")
    logs.append(log, Reply("after"))
    assert list(reader.read()) == [Reply("after")]
    assert reader.problems(growing=True) == ["The log is damaged. Left out: line 3."]


def test_a_line_over_the_limit_is_passed_over(log, reader, monkeypatch):
    monkeypatch.setattr(reading, "LINE_LIMIT", 1000)
    logs.append(log, Reply("x" * 5000), Reply("after"))
    assert [event for _ in range(9) for event in reader.read(budget=1)] == [Reply("after")]
    assert "line 3" in reader.problems(growing=True)[0]


def test_a_flood_of_nonsense_ends_the_reading(log, reader):
    write(log, "x\n" * 100_000)
    assert list(reader.read()) == []
    assert reader.problems(growing=True)[-1] == "Reading stopped after 1,000 damaged lines."


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path.with_name("other"))])
def test_only_a_regular_file_is_a_log(log, make):
    log.rename(log.with_name("other"))
    make(log)
    transcript = read_transcript(log.parents[3])
    assert transcript["start"] is None
    assert transcript["problems"] == ["There is no event log that can be read."]


def test_a_later_format_is_not_guessed_at(log):
    log.write_text(json.dumps({"type": "start", "version": 3}) + "\n" + logs.as_lines([Reply("new")]))
    transcript = read_transcript(log.parents[3])
    assert len(transcript["steps"]) == 1 and "Upgrade" in transcript["problems"][0]


def test_steps_pair_calls_with_results_and_never_take_an_unknown_cost_for_zero(log):
    logs.append(
        log, *logs.step("ls", "\x1b[31mred\x1b[0m"), logs.call("pwd", cost=None), Result("?", "bash", "stray")
    )
    _, first, second = read_transcript(log.parents[3])["steps"]
    assert (first["items"][0]["output"], first["spent"]) == ("red", 0.01)
    assert [item.get("output") for item in second["items"]] == [None, "stray"]
    assert second["spent"] is None
