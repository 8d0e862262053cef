"""What the three readers make of requests, sound or not."""

import json
import tracemalloc

import pytest

from confucius.events.codec import decode, dumps
from confucius.events.types import Message, Reply, Result, ToolCall
from confucius.host.gateway.protocols import BadRequest, Memory, exchange_for
from confucius.models.base import ContextOverflow
from tests.support import fuzz
from tests.support.servers import serve
from tests.support.speakers import PNG, SCHEMA, SPEAKERS

MARK = {"cache_control": {"type": "ephemeral"}}
URL = f"data:image/png;base64,{PNG}"
LOOSE = {
    "properties": {"a": {"anyOf": [{"type": ["array", "null"], "items": {"enum": [1]}}]}},
    "required": ["a"],
}
FORMAT = {"type": "json_schema", "name": "f", "schema": SCHEMA}


def text(words, kind="text", **more):
    return {"type": kind, "text": words, **more}


def function(call_id, arguments='{"command": "ls"}'):
    return {"id": call_id, "type": "function", "function": {"name": "bash", "arguments": arguments}}


def use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "bash", "input": {"command": "ls"}}


def result(call_id, content, **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


# Each has every kind of part that its reader takes.
BODIES = {
    "chat": {
        "stream": True,
        "stream_options": {"include_usage": True},
        "reasoning_effort": "low",
        "stop": ["x"],
        "response_format": {"type": "json_schema", "json_schema": FORMAT},
        "tool_choice": {"type": "function", "function": {"name": "bash"}},
        "tools": [
            {"type": "function", "function": {"name": "bash", "description": "d", "parameters": LOOSE}},
            {"type": "custom", "custom": {"name": "patch", "format": {"grammar": {"definition": "s: A"}}}},
        ],
        "messages": [
            {"role": "system", "content": "Rules."},
            user([text("Fix."), {"type": "image_url", "image_url": {"url": URL}}]),
            assistant("Sure.", reasoning_content="Hm.", tool_calls=[function("a"), function("b", "{")]),
            {"role": "tool", "tool_call_id": "b", "content": [text("two")]},
            {"role": "tool", "tool_call_id": "a", "content": "one"},
            {"role": "developer", "content": "Later."},
            assistant(
                None, tool_calls=[{"id": "a", "type": "custom", "custom": {"name": "patch", "input": "x"}}]
            ),
            {"role": "tool", "tool_call_id": "a", "content": ""},
        ],
    },
    "messages": {
        "stream": True,
        "max_tokens": 9000,
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "output_config": {"effort": "low", "format": FORMAT},
        "stop_sequences": ["x"],
        "tool_choice": {"type": "auto"},
        "system": [text("Rules.", **MARK), text("More.")],
        "tools": [
            {"name": "a.b", "description": "d", "input_schema": LOOSE, **MARK},
            {"type": "bash_20250124", "name": "bash"},
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        "messages": [
            user([text("Fix."), {"type": "document", "source": {"type": "text", "data": "Notes."}}]),
            {"role": "system", "content": [text("Later.", **MARK)]},
            assistant(
                [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, text("Sure."), use("a"), use("b")]
            ),
            user(
                [
                    result(
                        "b",
                        [
                            {
                                "type": "image",
                                "source": {"type": "base64", "media_type": "image/png", "data": PNG},
                            }
                        ],
                    ),
                    result("a", [{"type": "tool_reference", "tool_name": "bash"}], is_error=True),
                    text("Note.", **MARK),
                ]
            ),
            assistant("Done."),
        ],
    },
    "responses": {
        "stream": True,
        "instructions": "Rules.",
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"verbosity": "low", "format": FORMAT},
        "tool_choice": {"type": "custom", "name": "patch"},
        "tools": [
            {
                "type": "namespace",
                "name": "n",
                "tools": [{"type": "function", "name": "bash", "parameters": LOOSE}],
            },
            {"type": "custom", "name": "patch", "format": {"syntax": "lark", "definition": "s: A"}},
            {"type": "web_search"},
        ],
        "input": [
            {"type": "additional_tools", "tools": [{"type": "shell", "environment": {"type": "local"}}]},
            user([text("Fix.", "input_text"), {"type": "input_image", "image_url": URL}]),
            {
                "type": "reasoning",
                "id": "rs",
                "summary": [text("Hm.", "summary_text")],
                "encrypted_content": "e",
            },
            assistant([text("Sure.", "output_text")], type="message"),
            {"type": "function_call", "call_id": "a", "namespace": "n", "name": "bash", "arguments": "{}"},
            {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "x"},
            {"type": "shell_call", "call_id": "c", "action": {"commands": ["ls"]}},
            {"type": "custom_tool_call_output", "call_id": "b", "output": [text("two", "input_text")]},
            {"role": "developer", "content": "Later."},
            {"type": "function_call_output", "call_id": "a", "output": "one"},
            {
                "type": "shell_call_output",
                "call_id": "c",
                "output": [{"stdout": "", "outcome": {"type": "timeout"}}],
            },
            {"type": "configuration_update", "reasoning": {"effort": "high"}},
        ],
    },
}


def read(protocol, body):
    return exchange_for(SPEAKERS[protocol].path).read(
        body if isinstance(body, bytes) else json.dumps(body).encode()
    )


def test_marks_and_the_form_of_content_make_no_difference():
    reply = assistant([use("a"), use("b")])
    one = [user("Fix."), reply, user([result("a", "one"), result("b", "two", **MARK)])]
    other = [
        user([text("Fix.", **MARK)]),
        reply,
        user([result("b", [text("two")]), result("a", "one", is_error=False)]),
    ]
    first = read("messages", {"system": "Rules.", "messages": one})
    second = read("messages", {"system": [text("Rules.", **MARK)], "messages": other})
    assert (first.system, first.turns) == (second.system, second.turns)
    assert first.turns[2:] == [Result("a", "bash", "one"), Result("b", "bash", "two")]


def test_results_follow_their_reply_in_its_order_and_no_id_comes_twice():
    turns = read("responses", BODIES["responses"]).turns
    assert [getattr(turn, "call_id", None) for turn in turns] == [None, None, "a", "b", "c", None]
    assert turns[-1] == Message("Later.", "system") and turns[1].reasoning == "Hm."
    *_, again, answer = turns = read("chat", BODIES["chat"]).turns
    assert turns[1].calls[1] == ToolCall("b", "bash", {}, malformed="{")
    assert again.calls[0].id == answer.call_id != "a"


def test_pictures_are_stored():
    assert decode(json.loads(dumps(message := Message("x", "system", [URL])))) == message


ELSEWHERE = "http://127.0.0.1:9/a.png"


@pytest.mark.parametrize(
    ("protocol", "change", "why"),
    [
        ("chat", [{"type": "image_url", "image_url": {"url": ELSEWHERE}}], "URL or id"),
        ("chat", [{"type": "file", "file": {"file_id": "file-1"}}], "URL or id"),
        ("chat", [{"type": "video_url", "video_url": {"url": ELSEWHERE}}], "video_url"),
        ("chat", {"n": 2}, "one reply"),
        ("chat", {"tools": [], "web_search_options": {}, "tool_choice": None}, "offline"),
        (
            "chat",
            {"messages": [user("x"), assistant("", tool_calls=[function("a")]), user("y")]},
            "no result",
        ),
        ("chat", {"messages": [user("x"), {"role": "tool", "tool_call_id": "a"}]}, "no open call"),
        ("chat", {"messages": [{"role": "system", "content": "x"}]}, "no message from the user"),
        ("messages", [{"type": "image", "source": {"type": "url", "url": ELSEWHERE}}], "URL or id"),
        ("messages", [{"type": "document", "source": {"type": "file", "file_id": "f"}}], "URL or id"),
        ("messages", [{"type": "container_upload", "file_id": "f"}], "container_upload"),
        ("messages", {"messages": [user("x"), assistant([{"type": "server_tool_use"}])]}, "server_tool_use"),
        ("messages", {"tool_choice": {"type": "tool", "name": "web_search"}}, "offline"),
        ("messages", {"tools": [{"type": "computer_20250124", "name": "computer"}]}, "computer_20250124"),
        ("responses", [{"type": "input_image", "image_url": ELSEWHERE}], "URL or id"),
        ("responses", [{"type": "input_image", "file_id": "f"}], "URL or id"),
        ("responses", [{"type": "input_file", "file_url": ELSEWHERE}], "URL or id"),
        ("responses", {"previous_response_id": "resp_1"}, "stores nothing"),
        ("responses", {"conversation": "conv_1"}, "stores nothing"),
        ("responses", {"prompt": {"id": "pmpt_1"}}, "stores nothing"),
        ("responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "item_reference"),
        ("responses", {"tool_choice": {"type": "web_search"}}, "offline"),
        ("responses", {"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "mcp"}]}]}, "mcp"),
    ],
)
def test_what_only_a_provider_could_serve_gets_a_400_that_says_why(protocol, change, why):
    if isinstance(change, list):
        change = {"messages": [user(change)], "input": [user(change)]}
    with pytest.raises(BadRequest, match=why) as refusal:
        read(protocol, BODIES[protocol] | change)
    assert exchange_for(SPEAKERS[protocol].path).error(refusal.value)[0] == 400


@pytest.mark.parametrize("protocol", SPEAKERS)
def test_huge_requests_are_refused_in_bounded_memory(protocol):
    crowd = [user("x")] * 50_001
    for body in (b"[" * 200_000, b'{"n":%s}' % (b"9" * 200_000), {"messages": crowd, "input": crowd}):
        with pytest.raises(BadRequest):
            read(protocol, body)
    for body in (b'{"a":[%s[]]}' % (b"[]," * 10_000_000), b" " * (33 << 20)):
        tracemalloc.start()
        try:
            with pytest.raises(BadRequest) as refusal:
                read(protocol, body)
            assert tracemalloc.get_traced_memory()[1] < 1 << 20
        finally:
            tracemalloc.stop()
        assert isinstance(refusal.value, ContextOverflow)


def outcome(protocol, body, memory=None):
    try:
        return exchange_for(SPEAKERS[protocol].path, memory).read(json.dumps(body).encode())
    except BadRequest as refusal:
        return str(refusal)


@pytest.mark.parametrize("protocol", SPEAKERS)
def test_memory_skips_the_known_history_and_changes_no_request(protocol):
    key, memory = "input" if protocol == "responses" else "messages", Memory()
    long = BODIES[protocol] | {key: BODIES[protocol][key] + BODIES[protocol][key][1:] * 4}
    first, again = outcome(protocol, long, memory), outcome(protocol, long, memory)
    assert first == again == outcome(protocol, long) and first.turns[5] is again.turns[5]
    for chance in fuzz.cases(150):
        whole = fuzz.damaged(long, chance) if chance.random() < 0.3 else long
        if isinstance(whole, dict) and isinstance(items := whole.get(key), list):
            items = fuzz.damaged(items, chance) if chance.random() < 0.3 else items
            whole = whole | {key: items[: chance.randrange(15, 60)] if isinstance(items, list) else items}
        with fuzz.naming(chance, json.dumps(whole)):
            assert outcome(protocol, whole, memory) == outcome(protocol, whole)


def test_half_a_surrogate_pair_and_stray_bytes_are_mended():
    body = json.dumps({"input": "a\ud83d 😀 X"}).encode().replace(b"X", b"\xff")
    assert read("responses", body).turns[0].text == "a\ufffd 😀 \ufffd"


def damaged_requests(protocol, count):
    """Each with its exchange, and what that has read: None if it refused."""
    for chance in fuzz.cases(count):
        body = BODIES[protocol]
        for _ in range(chance.choice([1, 1, 2, 4])):
            body = fuzz.damaged(body, chance)
        data = json.dumps(body).encode()
        if chance.random() < 0.2:
            data = fuzz.mangled(data, chance)
        exchange = exchange_for(SPEAKERS[protocol].path)
        with fuzz.naming(chance, data):
            try:
                request = exchange.read(data)
            except BadRequest as refusal:
                status, answer = exchange.error(refusal)
                assert status == 400 and 0 < len(json.loads(answer)["error"]["message"]) < 300
                continue
        yield fuzz.naming(chance, data), exchange, request


@pytest.mark.parametrize("protocol", SPEAKERS)
def test_any_bytes_give_a_400_or_a_request_that_can_be_stored_and_answered(protocol):
    taken = 0
    for naming, exchange, request in damaged_requests(protocol, 2500):
        with naming:
            assert isinstance(request.turns[0], Message) and not isinstance(request.turns[-1], Reply)
            assert [decode(each) for each in json.loads(dumps(request.turns))] == request.turns
            json.dumps(request, default=vars, ensure_ascii=False, allow_nan=False).encode()
            calls = [ToolCall(f"call_{n}", tool.name, {}) for n, tool in enumerate(request.tools)]
            assert exchange.answer(Reply("Hi.", calls, "Hm.")).isascii()
            taken += 1
    assert taken > 500


@pytest.mark.parametrize("protocol", SPEAKERS)
@pytest.mark.parametrize("provider", ["anthropic", "openai", "gpt-4o", "vllm"])
def test_whatever_a_reader_takes_the_model_answers(protocol, provider):
    """Anything else would be a fault, and leave the rollout without its reward."""
    with serve(provider) as server:
        for naming, _, request in damaged_requests(protocol, 60):
            with naming:
                assert server.connect(retries=0).complete(request).text
    assert len(server.requests) > 10
