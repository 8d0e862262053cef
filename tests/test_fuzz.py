"""Whatever a reader is given, it answers with something that the rest can use, or with a clear error."""

import csv
import gzip
import io
import json
import re

import pyarrow
import pyarrow.parquet
import pytest

from confucius.errors import SetupError
from confucius.events.branch import cut
from confucius.events.codec import dumps
from confucius.events.history import History
from confucius.events.log import read_events
from confucius.events.readable import Narrator
from confucius.events.types import Message, Reply, Result, Tokens, ToolCall, ToolSpec
from confucius.host.analysis.report import Report, render
from confucius.host.gateway.record import RecordWriter, paid, read_calls
from confucius.host.gateway.server import serve
from confucius.host.store.task import Task
from confucius.host.tasks import load_tasks
from confucius.host.viewer.transcript import read_transcript
from confucius.models.base import Request
from confucius.models.gateway import RequestEncoder, frame, read_frame
from confucius.settings import Settings
from tests.events.test_log import EVENTS
from tests.support.fuzz import cases, damaged, mangled, naming
from tests.support.runs import make_run, result
from tests.support.scripted import Scripted
from tests.support.tasks import TEST_PATCH, own_row

ROWS = [
    own_row(
        "own", "some/image:1", test_patch=TEST_PATCH, test_timeout="60", test_network="no", repo_path="/r"
    ),
    own_row("a__b-1", "image", test_command="", repo="a/b", FAIL_TO_PASS='["t"]', PASS_TO_PASS="[]")
    | {"eval_script": "pytest\n", "log_parser": "parse_log_pytest", "version": "1.10"},
    own_row("instance_a__b-5f", "image", test_command="", repo="a/b", base_commit="5f", fail_to_pass="['t']")
    | {"before_repo_set_cmd": "git checkout 5f", "requirements": '"Do."', "interface": "None"},
]
TURNS = [Message("Fix it.", "task"), Reply("a", [ToolCall("1", "bash", {})]), Result("1", "bash", "ok")]
REQUEST = Request("System.", [ToolSpec("bash", "Runs.", {"type": "object"})], TURNS)


def as_lines(values):
    return "".join(json.dumps(value) + "\n" for value in values).encode()


def timeless(data):
    """So that a seed damages the same bytes on every run."""
    return re.sub(rb'("time": ?)[\d.]+', rb"\g<1>1.5", data)


def fuzz(path, whole, read, count, *, json_lines=True):
    """`read` is given `whole`, then damaged copies. It must accept some, and refuse the rest by name."""
    path.write_bytes(whole := timeless(whole))
    read()
    values, outcomes = [json.loads(line) for line in whole.splitlines()] if json_lines else None, set()
    for chance in cases(count):
        broken = damaged(values, chance) if values and chance.number % 3 else None
        data = as_lines(broken) if isinstance(broken, list) else mangled(whole, chance)
        path.write_bytes(data)
        with naming(chance, data):
            try:
                read()
                outcomes.add("read")
            except SetupError as error:
                assert path.name in str(error) and len(str(error)) < 1000
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def rows_as(form):
    names = list({name.lower(): None for row in ROWS for name in row})
    rows = [dict.fromkeys(names, "") | {name.lower(): row[name] for name in row} for row in ROWS[:1]]
    if form == "csv":
        writer = csv.DictWriter(text := io.StringIO(), names)
        writer.writerows([dict(zip(names, names, strict=True)), *rows])
        return text.getvalue().encode()
    if form == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO(), compression="none")
        return file.getvalue()
    return gzip.compress(as_lines(ROWS), mtime=0) if form == "gzip" else as_lines(ROWS)


@pytest.mark.parametrize(("form", "count"), [("jsonl", 200), ("csv", 100), ("parquet", 130), ("gzip", 60)])
def test_task_rows(tmp_path, form, count):
    def read():
        for task in load_tasks(tmp_path / "rows", gradable=False):
            assert Task.from_json(json.loads(json.dumps(task.to_json()))) == task
            # These go into file names, prompts and Docker's requests.
            assert task.prompt.strip().encode() and "/" not in task.id and task.id.encode()
            assert b"\0" not in (task.image + task.repo_path + task.grading.base_commit).encode()

    fuzz(tmp_path / "rows", rows_as(form), read, count, json_lines=form == "jsonl")


def test_event_logs(tmp_path):
    def read():
        json.dumps(read_transcript(tmp_path), allow_nan=False)
        events = list(read_events(tmp_path / "events.jsonl"))
        History(cut(events))
        "".join(map(Narrator(), events)).encode()

    fuzz(tmp_path / "events.jsonl", as_lines(json.loads(dumps(EVENTS))), read, 230)


def test_gateway_records(tmp_path):
    writer = RecordWriter(path := tmp_path / "gateway.jsonl", "some/model")
    for turns in (TURNS[:1], TURNS):
        writer.append(Request("System.", REQUEST.tools, turns), Reply(tokens=Tokens([1, 2], [3], [-0.5])))
    writer.close()

    def read():
        paid(path)
        list(read_calls(path))

    fuzz(path, path.read_bytes(), read, 150)


def test_results(tmp_path):
    lost = result("b", resolved=None, status="failed", reason="infrastructure", detail="Down.")
    run = make_run(tmp_path, [result(), result("a", 1, False, verdict="tests_failed"), lost])
    fuzz(run.results_file, run.results_file.read_bytes(), lambda: render([Report.of(run)]), 200)


def test_gateway_requests(tmp_path):
    valid, outcomes = json.loads(timeless(dumps(RequestEncoder().changes(REQUEST)).encode())), set()
    for chance in cases(200):
        kinds = [
            frame(valid),
            *(frame(damaged(valid, chance)) for _ in range(4)),
            mangled(frame(valid), chance),
        ]
        data, model, sent = b"".join(chance.choices(kinds, k=2)), Scripted(), io.BytesIO()
        with naming(chance, data):
            with model.gateway().open(Settings(), tmp_path / "record") as session:
                serve(session, io.BytesIO(data), sent)
            sent.seek(0)
            answers = list(iter(lambda: read_frame(sent), None))[1:]  # noqa: B023
            assert session.fault is None
            assert [
                call.request for call in read_calls(tmp_path / "record")
            ] == model.requests or b"NaN" in data
            assert ["reply" in each for each in answers] == [True] * len(model.requests) + [False] * bool(
                session.refused
            )
            for request in model.requests:
                assert isinstance(request.turns[0], Message)
                assert all(
                    type(getattr(turn, "text", None) or getattr(turn, "output", "")) is str
                    for turn in request.turns
                )
            outcomes.add(bool(session.refused))
    assert outcomes == {True, False}
