import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from confucius.errors import SetupError
from confucius.events.branch import cut
from confucius.events.log import EventLog, LogEnded, read_events
from confucius.events.tokens import TokenChain
from confucius.events.types import (
    Changes,
    Compaction,
    End,
    Message,
    Notice,
    Reply,
    Result,
    Start,
    Tokens,
    ToolCall,
    ToolSpec,
    Usage,
)

EVENTS = [
    Start("task", "a/b", "system", [ToolSpec("bash", "Run.", {})], "/repo", {"max_steps": 3}, "0.1.0"),
    Message("é\u2028\ud800\n", "task"),
    Changes(0, shell={"cwd": "/repo"}),
    Reply(
        "x",
        [ToolCall("1", "bash", {"type": "end"})],
        usage=Usage(1, 2, 3, 4),
        tokens=Tokens([1], [2], [-0.5]),
    ),
    Result("1", "bash", "out", exit_code=0),
    Changes(1, "diff"),
    Compaction({"1": "hidden"}),
    Notice("retry"),
    Reply("done", native={"blocks": []}),
    End("finished", "done"),
]


@pytest.fixture
def path(tmp_path):
    log = EventLog(tmp_path / "log")
    for event in EVENTS:
        log.append(event)
    with pytest.raises(LogEnded):
        log.append(Notice("late"))
    return log.path


def test_a_log_cut_at_any_byte_opens_and_can_be_resumed(path):
    whole = path.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        events = list(read_events(path))
        assert events == EVENTS[: whole[:size].count(b"\n")]
        assert cut(events) == events[: 3 if len(events) < 6 else 9]


@pytest.mark.parametrize(
    "line", [b"{", b"[]", b'{"type":"other"}', b'{"type":"end"}', b"\xff", b"[" * 100_000]
)
def test_damage_before_the_last_line_is_named(path, line):
    path.write_bytes(path.read_bytes() + line + b"\n")
    with pytest.raises(SetupError, match="line 11: the log is damaged"):
        list(read_events(path))


@pytest.mark.parametrize(
    "line",
    [
        b'{"type":"message","text":5}',
        b'{"type":"reply","usage":{"input":"many"}}',
        b'{"type":"reply","calls":[{"id":"1","name":"x","arguments":[]}]}',
        b'{"type":"changes","step":1,"shell":{"cwd":1}}',
        b'{"type":"end","status":"won","reason":""}',
        b'{"type":"notice","text":"","time":NaN}',
    ],
)
def test_a_field_of_the_wrong_type_is_damage(path, line):
    path.write_bytes(line + b"\n")
    with pytest.raises(SetupError, match="line 1: the log is damaged"):
        list(read_events(path))


def test_a_newer_format_asks_for_an_upgrade(path):
    path.write_bytes(path.read_bytes().replace(b'"version":2', b'"version":3'))
    with pytest.raises(SetupError, match="Upgrade"):
        list(read_events(path))


def test_a_cut_at_a_step_keeps_what_followed_its_results():
    assert cut(EVENTS, 1) == EVENTS[:8] and cut(EVENTS, 0) == EVENTS[:3]
    with pytest.raises(SetupError, match="from 0 to 2"):
        cut(EVENTS, 3)


@settings(derandomize=True)
@given(st.lists(st.tuples(st.lists(st.integers(0, 1)), st.lists(st.integers(0, 1)))))
def test_packed_token_ids_come_back_whole(calls):
    writer, again, reader = TokenChain(), TokenChain(), TokenChain()
    for prompt, sampled in calls:
        packed = writer.pack(tokens := Tokens(prompt, sampled, []))
        assert again.pack(packed) == packed and reader.unpack(packed) == tokens
