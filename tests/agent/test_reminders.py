"""Slips, loops and limits. The models are scripts: this shows what they are told, not that it helps them."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from confucius.agent import prompts
from confucius.agent.run import MOST_OVERFLOWS, Run
from confucius.errors import LimitReached
from confucius.events.branch import cut
from confucius.events.mistakes import count_loops, slip_of
from confucius.events.types import Message, Notice, Reply, Result, ToolCall
from confucius.host.gateway.gateway import MOST_REQUESTS, Gateway
from confucius.models.base import ContextOverflow, Request
from confucius.settings import Settings
from tests.support.fuzz import seeded
from tests.support.local import Scripted, solve
from tests.support.servers import Call, Fault, Say, bash, serve

EDIT = "echo fix >>a.txt"
LEAKED = Reply("<function=bash>\n<parameter=command>ls</parameter>\n</function>", cost=0.0)
SLIPS = {
    "leaked_call": LEAKED,
    "only_thinking": Reply("<think>Hm.</think>\n"),
    "empty": Reply(" "),
    "cut_off": Reply("So", stop="length"),
    "garbled_call": Reply(rejection="Bad {JSON}."),
    "remark": Reply("Now the tests.", stop="paused"),
}


@pytest.mark.parametrize(
    "text",
    [
        'I will look.\n<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>',
        "<tool_call>bash<arg_key>command</arg_key><arg_value>ls</arg_value>",
        "ls\n</parameter>\n</function>\n</tool_call>",
        '<minimax:tool_call><invoke name="bash">',
        "<seed:tool_call>",
        '<function_calls>\n<invoke name="bash">',
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.bash:0",
        'functions.bash:3{"command": "ls"}',
        "<\uff5ctool\u2581calls\u2581begin\uff5c>",
        "<\uff5cDSML\uff5cfunction_calls>",
        '[TOOL_CALLS]bash[ARGS]{"command": "ls"}',
        '<|python_tag|>{"name": "bash"',
        '<|channel|>commentary to=functions.bash <|constrain|>json<|message|>{"command": "ls"}',
        "<|tool_call>call:bash{command:ls}<tool_call|>",
        "<start_function_call>call:bash{}",
        "```tool_code\nbash(command='ls')\n```",
        '```json\n{\n  "name": "bash",\n  "arguments": {"command": "echo `date`"}\n}\n```',
        '{"type": "function", "name": "bash", "parameters": {"command": "ls"}}',
        '[bash(command="ls")]',
        "<think>I will list them.\n<tool_call>{}</tool_call>",
    ],
)
def test_each_familys_markup_is_a_leaked_call(text):
    assert slip_of(Reply(text)) == "leaked_call"


@pytest.mark.parametrize(
    ("text", "slip"),
    [
        ("<think>Still going", "only_thinking"),
        ("The template opened this.</think>", "only_thinking"),
        ("[THINK]Hm.[/THINK]", "only_thinking"),
        ("<think>Use <tool_call>?</think>Fixed.", None),
        ("The parser now takes `<tool_call>` and `</think>`", None),
        ('Fixed `tool_calls`, and the repr is now <function f at 0x1>. It gives {"name": "x"}.', None),
        ("Fixed:\n```python\ndef f(tool_call):\n    return [g(a=1)]\n```", None),
    ],
)
def test_thinking_alone_is_no_answer_and_talk_about_markup_is_one(text, slip):
    assert slip_of(Reply(text)) == slip


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_is_told_three_times_in_a_row_and_then_ends_the_run_with_its_patch(tmp_path, slip):
    model = Scripted(*[SLIPS[slip]] * 3, EDIT, *[SLIPS[slip]] * 9)
    ran = solve(tmp_path, model)
    told = prompts.SLIPS[slip].format(reason="Bad {JSON}.")
    assert [message.text for message in ran.events_of(Message)[1:]] == [told] * 6
    assert (ran.events[-1].status, ran.events[-1].reason, ran.exit_code) == ("limit", "slips", 0)
    assert len(model.requests) == 8 and "+fix" in ran.patch


def test_calls_that_cannot_be_run_are_slips_too(tmp_path):
    broken = [Reply(calls=[ToolCall(f"c{n}", "bash", {}, "{")]) for n in range(5)]
    ran = solve(tmp_path, Scripted(*broken), max_slips=1)
    assert len(ran.events_of(Result)) == 2 and ran.events[-1].reason == "slips"


def notices(ran):
    return [notice.kind for notice in ran.events_of(Notice)]


def test_a_loop_is_named_once_in_the_result_that_shows_it(tmp_path):
    script = [*["true"] * 12, EDIT, *["ls", "pwd"] * 5]
    ran = solve(tmp_path / "on", Scripted(*script))
    named = [n for n, result in enumerate(ran.events_of(Result), 1) if "this is a loop" in result.output]
    assert named == [4, 21] and notices(ran) == ["loop"] * count_loops(ran.events_of(Reply))
    assert not notices(solve(tmp_path / "off", Scripted(*script), loop_warnings=False))


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ({"max_steps": 10}, "2 of your 10 steps"),
        ({"max_cost": 5.0}, "$1.00 of your $5.00"),
        ({"timeout": 100.0}, "20 of your 100 seconds"),
    ],
)
def test_each_limit_is_warned_of_once_even_across_a_resume(tmp_path, monkeypatch, limit, words):
    monkeypatch.setattr(Run, "seconds_used", property(lambda run: run.history.steps * 10))
    steps = [Reply(calls=[ToolCall(f"c{n}", "bash", {"command": f"echo {n}"})], cost=0.5) for n in range(9)]
    first = solve(tmp_path, Scripted(*steps[:8], Reply(stop="refusal", cost=0.0)), **limit)
    ran = solve(tmp_path, Scripted(steps[8]), past=cut(first.events, 8), **limit)
    assert [words in result.output for result in ran.events_of(Result)] == [False] * 7 + [True, False]
    assert len(notices(ran)) == 1
    assert not notices(solve(tmp_path, Scripted(*steps), limit_warnings=False, **limit))


def test_a_first_prompt_that_does_not_fit_is_asked_once_and_earns_no_zero(tmp_path):
    with serve("chat", window=1024) as server:
        end = solve(tmp_path, server.connect()).events[-1]
    assert (end.status, end.reason, len(server.requests)) == ("failed", "setup", 1) and "1024" in end.detail


@pytest.mark.parametrize("provider", ["chat", "vllm"])
@pytest.mark.parametrize("lines", [2500, 6000])
def test_a_summary_is_written_even_after_an_output_larger_than_the_window(tmp_path, provider, lines):
    with serve(provider, [EDIT, "ls", f"seq {lines}", "pwd"], window=3000) as server:
        ran = solve(tmp_path, server.connect(), tools=["bash"], max_cost=0)
    assert ran.events[-1].reason == "done" and not notices(ran)
    asked = [seen for seen in server.requests if seen.summary][-1]
    assert f"\n{lines}\n" in asked.text and "Scripted summary" in server.requests[-1].text


def test_the_task_goes_into_its_template_as_it_is(tmp_path):
    template = 'In {{repo}}, within {{ max_steps }} steps {"a": 1}:\n{{task}}'
    ran = solve(tmp_path, Scripted(EDIT), task=r"Fix {{repo}} \1.", task_template=template)
    assert ran.events[1].text == f'In {tmp_path}/repo, within 250 steps {{"a": 1}}:\nFix {{{{repo}}}} \\1.'


_ANSWERS = [
    *(bash("true"), bash("seq 4000"), Call("bash", "{"), Say("Done."), Say(), Say(LEAKED.text)),
    *(Say("So", stop="length"), Say("word " * 3000, [bash("true")])),
    *map(Fault, ("overflow", "throttle", "error", "half_drop", "invalid")),
    Fault("given", body={"error": {"code": "tool_use_failed", "message": "Garbled."}}),
    Fault("given", body={"error": {"message": "Invalid `signature`"}}),
    Fault("given", status=200, body={"choices": 1}),
]


@pytest.mark.slow
@seeded(60)
@given(
    answers=st.lists(st.sampled_from(_ANSWERS), min_size=1, max_size=12),
    endless=st.integers(1, 12),
    provider=st.sampled_from(["chat", "vllm", "anthropic"]),
    settings=st.fixed_dictionaries(
        {
            "max_steps": st.integers(1, 8),
            "retries": st.integers(0, 2),
            "max_slips": st.integers(0, 3),
            "compaction": st.sampled_from(["summarize", "mask", "off"]),
            "context_limit": st.sampled_from([0, 1, 3000]),
        }
    ),
)
@example(
    answers=[bash("true"), Fault("overflow")],
    endless=1,
    provider="chat",
    settings={"max_steps": 3, "retries": 0, "context_limit": 1},
)
def test_whatever_the_server_answers_a_run_ends_within_its_bound(
    tmp_path_factory, answers, endless, provider, settings
):
    """The last few answers repeat for ever. docs/models.md gives the bound.

    At worst, one step sends its prompt six times, with 22 requests for summaries in between.
    """
    steps, tries = settings["max_steps"], settings["retries"] + 2
    bound = (steps * (MOST_OVERFLOWS + 4 + 3 * MOST_OVERFLOWS) + 1) * tries

    def script(seen):
        number = len(server.requests) - 1
        assert number < bound
        return answers[number] if number < len(answers) else (tail := answers[-endless:])[number % len(tail)]

    with serve(provider, script) as server:
        ran = solve(tmp_path_factory.mktemp("run"), server.connect(**settings), tools=["bash"], **settings)
    end, replies = ran.events[-1], ran.events_of(Reply)
    assert len(server.requests) <= bound and len(replies) <= steps
    assert not server.rejections and "Traceback" not in end.detail
    assert end.reason != "done" or not slip_of(replies[-1])


def test_the_gateway_bounds_requests_that_no_limit_counts(tmp_path):
    model = Scripted(*[ContextOverflow()] * 100)
    with Gateway(lambda _: model).open(Settings(), tmp_path / "record") as session:
        for kind in [ContextOverflow] * MOST_REQUESTS + [LimitReached]:
            with pytest.raises(kind):
                session.complete(Request("", [], [Message("Task.")]))
