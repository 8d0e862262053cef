"""Each family's calls, as we read them and as vLLM does."""

import functools
import json
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as some

from confucius.host.gateway.tokens.calls.formats import FORMATS
from confucius.host.gateway.tokens.sequence import _call
from tests.support import vllm_parsers
from tests.support.families import FAMILIES, LOOSE_TOOL, TOOLS

OFFERED = [*TOOLS, LOOSE_TOOL]
JSON = ("hermes", "kimi-k2", "deepseek-v3", "llama-3", "gpt-oss")
TAGGED = ("qwen3.5", "glm-4.5", "minimax-m2", "gemma4")
TYPING = (*TAGGED, "kimi-k2", "llama-3")
MINIMAX_END = "</minimax:tool_call>"
LS = ("bash", {"command": "ls"})


def ours(family, text):
    """The calls as the agent gets them. One that it cannot run has no arguments."""
    form = FORMATS[family]
    pieces = re.split(f"({'|'.join(map(re.escape, form.dividers))})", text) if form.dividers else [text]
    calls = map(_call, form.read(pieces, "", OFFERED).calls)
    return [(each.name, each.arguments if each.malformed is None else None) for each in calls]


def exactly(calls):
    """Tells 1 from 1.0 and from True."""
    return json.dumps(calls, sort_keys=True)


def cases():
    """A family, a reply, and the calls that it makes."""

    def written(families, calls, expected=None):
        for family in families:
            yield family, FAMILIES[family].write(calls), calls if expected is None else expected

    for text in (
        "    x = 1",
        "\n\n\ta\n\n  b  \n\n",
        "",
        " ",
        "\r\n",
        "<b>&amp;</b> ```json",
        'é "\\n" {[:,',
    ):
        yield from written(FAMILIES, [("edit", {"text": text})])
    for text in ("42", "007", "1.50", "true", "null", '{"a": 1}', '"quoted"', "a </think> b <think>"):
        yield from written(FAMILIES, [("edit", {"text": text})])
    typed = {"share": 0.5, "all": False, "lines": [1, 2], "where": {"path": "7", "line": 7}}
    yield from written(FAMILIES, [LS, ("edit", typed), ("bash", {}), ("bash", {"timeout": 5})])
    yield from written(FAMILIES, [("bash", {"command": "ls", "timeout": "", "unknown": "5"})])
    yield from written(TAGGED, [("bash", {"unknown": 5})], [("bash", {"unknown": "5"})])
    yield from written(FAMILIES, [("bash", {"timeout": None})])
    loose = [("bash", {"command": 42, "timeout": "5"})]
    yield from written(TYPING, loose, [("bash", {"command": "42", "timeout": 5})])
    yield from written([each for each in FAMILIES if each not in TYPING], loose)
    yield from written(
        TYPING, [("edit", {"all": "True", "share": "2.0"})], [("edit", {"all": True, "share": 2})]
    )
    yield from written(TYPING, [("edit", {"share": "nan", "lines": "[1,"})])
    yield from written(
        TYPING,
        [("loose", {"maybe": "NULL", "either": "7", "choice": "true", "anything": "7"})],
        [("loose", {"maybe": None, "either": 7, "choice": True, "anything": "7"})],
    )
    dropping = ("glm-4.5", "minimax-m2")
    yield from written(dropping, [("other", {}), LS], [LS])
    yield from written([each for each in FAMILIES if each not in dropping], [("other", {}), LS])
    for family, each in FAMILIES.items():
        if each.thinking:
            begin, end = each.thinking
            yield family, f"{begin}Hm.{end}{each.write([LS])}", [LS]
            kept = family not in ("deepseek-v3", "gpt-oss")
            yield family, f"{begin}Hm. {each.write([LS])}", [LS] if kept else []
    closing = [("bash", {"command": "echo </tool_call> a"})]
    yield from written(["hermes"], [LS, *closing], [])
    yield from written(["qwen3.5"], closing)
    yield from written(["glm-4.5"], closing, [("bash", {})])
    yield from written(["qwen3.5"], [("edit", {"text": "a</parameter>b"})], [("edit", {"text": "a"})])
    yield "hermes", '<tool_call>{"name": "bash", "arguments": {"command": "ls"}}', [LS]
    yield "hermes", '<tool_call>{"name": "bash", "arguments": {"command": "a\nb"}}</tool_call>', []
    yield "hermes", '<tool_call>{"name": "bash", "arguments": "{}"}</tool_call>', [("bash", None)]
    yield "qwen3.5", "<function=bash><parameter=command>ls</parameter></function>", [LS]
    empty = "<tool_call><function=bash><parameter=command>ls<parameter=timeout></parameter></function>"
    yield "qwen3.5", empty, [("bash", {"command": "ls", "timeout": ""})]
    for unclosed, read in {
        'lines:[<|"|>a<|"|>,b': {"lines": ["a"]},
        "lines:[a,b.,c,d": {"lines": ["a"]},
        'where:{path:<|"|>a<|': {"where": {"path": "a"}},
        "where:{path:": {"where": {}},
    }.items():
        yield "gemma4", f"<|tool_call>call:edit{{{unclosed}}}<tool_call|>", [("edit", read)]
    yield "gpt-oss", ' to=functions.bash<|channel|>commentary json<|message|>{"command": "ls"}', [LS]
    yield "gpt-oss", "<|channel|>analysis to=python code<|message|>print(1)", []
    yield "gpt-oss", "<|channel|>commentary to=functions.bash<|message|>{oops", [("bash", None)]


@pytest.mark.parametrize("family", FORMATS)
def test_a_reply_makes_the_calls_that_it_would_make_in_serving(family):
    own = [(text, expected) for each, text, expected in cases() if each == family]
    assert len(own) > 20
    for text, expected in own:
        assert exactly(ours(family, text)) == exactly(expected), text


UNTIDY = ["\n", "\n\n", "    ", "\t", "\r\n", "<b>", "</b>", "&lt;", "```", '"', "'", "\\", *"{}[](),:;<>"]
UNTIDY += ["0", "1", "42", "-", "1.0", "1e3", "1e999", "NaN", "true", "True", "null", "[1]", '{"line": "2"}']
TEXTS = some.lists(some.sampled_from(UNTIDY) | some.text(max_size=4), max_size=6).map("".join)


@pytest.mark.parametrize("family", FORMATS)
@settings(max_examples=30, deadline=None)
@given(TEXTS)
def test_any_text_arrives_as_it_was_written(family, text):
    calls = [("edit", {"text": text}), ("bash", {"command": text, "timeout": 3})]
    assert ours(family, FAMILIES[family].write(calls)) == calls


def test_markup_that_makes_no_call_stays_in_the_text_for_the_agent_to_see():
    for family in ("hermes", "qwen3.5", "glm-4.5"):
        parsed = FORMATS[family].read(["Now. <tool_call>{oops}</tool_call>"], "", TOOLS)
        assert parsed == ("Now. <tool_call>{oops}</tool_call>", "", [])


@pytest.fixture(scope="module")
def theirs():
    with vllm_parsers.started() as ask:

        def read(family, text):
            # vLLM's reasoning parser is for a model that thinks.
            thinks = text.startswith(FAMILIES[family].thinking[:1])
            return [(name, _as_a_client_reads(raw)) for name, raw in ask(family, text, OFFERED, thinks)]

        yield read


def _as_a_client_reads(arguments):
    try:
        value = json.loads(arguments.strip() or "{}", strict=False)
        json.dumps(value, allow_nan=False)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


@pytest.mark.release
def test_vllm_itself_reads_the_expected_calls(theirs):
    for family, text, expected in cases():
        assert exactly(theirs(family, text)) == exactly(expected), (family, text)


@functools.cache
def replies(family):
    """Calls with any arguments, the family's own tags among them, after words or thinking."""
    each = FAMILIES[family]
    sample = each.write([("bash", {"command": "ls"})])
    tags = re.findall(r"<[^<>]*>|<\w+[= ]", sample) + re.findall(r"<\w+=|<\w+ name=", sample)
    texts = TEXTS | some.lists(TEXTS | some.sampled_from(tags or ["}"]), max_size=3).map("".join)
    names = [name for tool in OFFERED for name in tool["function"]["parameters"]["properties"]]
    keys = some.sampled_from([*names, "path", "line", "unknown"])
    values = some.recursive(
        texts | some.none() | some.booleans() | some.integers() | some.floats(allow_nan=False),
        lambda inner: some.lists(inner, max_size=3) | some.dictionaries(keys, inner, max_size=3),
        max_leaves=4,
    )

    def call(tool):
        own = some.sampled_from(list(tool["function"]["parameters"]["properties"]))
        name = some.sampled_from([tool["function"]["name"]] * 5 + ["other"])
        return some.tuples(name, some.dictionaries(own | keys, texts | values, max_size=4))

    calls = some.lists(some.sampled_from(OFFERED).flatmap(call), min_size=1, max_size=3).map(each.write)
    before = ["", "" if family == "gpt-oss" else "First this.\n"]
    if each.thinking:
        before += ["Hm.\n".join(each.thinking), each.thinking[0] + "Hm.\n"]
    return some.builds(str.__add__, some.sampled_from(before), calls)


@pytest.mark.release
@pytest.mark.parametrize("family", FORMATS)
@settings(max_examples=1000, deadline=None)
@given(data=some.data())
def test_for_any_arguments_we_read_what_vllm_reads(theirs, family, data):
    text = data.draw(replies(family))
    assume(not (text.startswith("<think>") and text.count(MINIMAX_END) > 2))  # the next test has that
    assert exactly(ours(family, text)) == exactly(theirs(family, text))


@pytest.mark.release
def test_a_repeated_end_tag_stays_in_an_argument_though_vllm_loses_it_after_thinking(theirs):
    calls = [("bash", {"command": MINIMAX_END * 2})]
    text = "<think>Hm.</think>" + FAMILIES["minimax-m2"].write(calls)
    assert ours("minimax-m2", text) == calls
    assert theirs("minimax-m2", text) == [("bash", {"command": MINIMAX_END})]
