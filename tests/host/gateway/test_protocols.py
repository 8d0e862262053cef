"""The real SDKs ask the gateway, and it asks scripted servers that reject what the real ones reject."""

import base64
import json
import time
from contextlib import contextmanager
from functools import partial

import anthropic
import openai
import pytest

from confucius.errors import InfrastructureError, LimitReached
from confucius.events.types import Reply
from confucius.host.api.sampler import SamplerModel
from confucius.host.gateway.callers import ADDRESS
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.protocols import exchange_for
from confucius.models.base import ContextOverflow
from tests.support.front import fronted
from tests.support.scripted import Scripted
from tests.support.servers import PROVIDERS, VARIANTS, Call, Fault, Say, bash, serve
from tests.support.speakers import PNG, SCHEMA, SPEAKERS, ChatSpeaker, MessagesSpeaker, ResponsesSpeaker

each_protocol = pytest.mark.parametrize("speaker", SPEAKERS.values(), ids=SPEAKERS)
streamed_or_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])

ERRORS = (anthropic.APIError, openai.APIError)
SEEING = (
    "anthropic",
    "bedrock",
    "vertex",
    "openai",
    "azure",
    "gpt-4o",
    "gemini",
    "openrouter",
    "litellm_proxy",
)
ODD_NAME = "mcp.files/read é" + "x" * 70
ODD_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "oneOf": [{"properties": {"paths": {"type": "array"}}}, {"properties": {"all": True}}],
}
PATCH = '*** Begin Patch\n*** Add File: é.txt\n+"x"\\n\n*** End Patch\n'
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin Patch" LF'}
APPLY_PATCH = {"type": "custom", "name": "apply_patch", "description": "Edits.", "format": GRAMMAR}


@pytest.fixture
def gateway(tmp_path):
    """Gives the gateway's URL, and the server behind it."""

    @contextmanager
    def opened(provider, script, keep_alive=15.0, settings=None, **options):
        with serve(provider, script, **options) as server:
            models = Gateway(lambda _: server.connect(**{"retries": 0} | (settings or {})))
            with fronted(models, tmp_path / "gateway.jsonl", keep_alive) as server.box:
                yield server.box.url, server

    return opened


def work(agent, steps, **how):
    for _ in range(steps):
        heard = agent.ask()
        agent.give(*((call[0], "ok") for call in heard.calls), **how) if heard.calls else agent.say("Go on.")
    return heard


@each_protocol
@pytest.mark.parametrize("provider", [*PROVIDERS, *VARIANTS])
def test_any_protocol_drives_any_model(gateway, speaker, provider):
    def script(seen):
        if not seen.step:
            return Say("Look\u2028é 😀", [bash("ls"), Call(seen.tools[1], {"paths": ["a"]})])
        return bash("pwd") if seen.step == 1 else Say("Done.")

    with gateway(provider, script) as (url, server):
        agent = speaker(url, [("bash", SCHEMA), (ODD_NAME, ODD_SCHEMA)])
        first = agent.ask()
        assert first.text == "Look\u2028é 😀"
        assert [call[1:] for call in first.calls] == [
            ("bash", {"command": "ls"}),
            (ODD_NAME, {"paths": ["a"]}),
        ]
        assert first.prompt_tokens == server.requests[-1].usage.prompt
        agent.give((first.calls[1][0], "second"), (first.calls[0][0], "first"), picture=PNG)
        agent.say("Mind the date.", agent.system_role)
        agent.stream = False
        agent.give((agent.ask().calls[0][0], ""))
        agent.say("Be careful.", agent.system_role)
        agent.say("And quick.")
        assert agent.ask()[:2] == ("Done.", [])
        assert {call.conversation for call in server.box.calls()} == {0}
    assert not server.rejections
    last = server.requests[-1]
    assert [result.split()[0].partition("<")[0] for result in last.results] == ["first", "second", "(empty)"]
    assert last.system.startswith("Be brief.")
    assert all(word in last.system + last.text for word in ("Mind the date.", "Be careful.", "And quick."))
    assert last.text.count("<picture of" if provider in SEEING else "A picture is left out") == 2
    assert len(last.thinking) == (0 if provider == "gpt-4o" else 2)


@pytest.mark.slow
@each_protocol
def test_any_protocol_drives_a_sampler_whose_template_fails_on_the_agents_schemas(tmp_path, speaker):
    from tests.support.tokens import END, TEMPLATE, Policy, call, tokenizer

    typed = "{% for tool in tools or [] %}{% for each in tool.function.parameters.properties.values() %}"
    words = tokenizer(template=typed + "{{ each.type + ' ' }}{% endfor %}{% endfor %}" + TEMPLATE)
    policy = Policy(call("ls") + call("pwd") + END, call("id") + END, tokenizer=words)
    models = Gateway(callers=partial(SamplerModel, policy.sampler(), None))
    with fronted(models, tmp_path / "gateway.jsonl", model="sampler/policy", base_url=ADDRESS) as box:
        agent = speaker(box.url, [("bash", SCHEMA), (ODD_NAME, ODD_SCHEMA)])
        work(agent, 1, picture=PNG)
        agent.say("Mind the date.", agent.system_role)
        assert work(agent, 2).text == "Done."
    for one, following in zip(policy.calls, policy.calls[1:], strict=False):
        assert following["prompt"][: len(so_far := one["prompt"] + one["sampled"])] == so_far
    shown = words.decode(policy.calls[-1]["prompt"])
    assert "Mind the date." in shown and shown.count("A picture is left out") == 2 and "paths" in shown


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "vertex"])
def test_claude_gets_its_own_agents_thinking_caching_and_tools(gateway, provider):
    mark = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    system = [
        {"type": "text", "text": "Rules. " * 400, **mark},
        {"type": "text", "text": "In /repo.", **mark},
    ]
    billing = {"type": "text", "text": "x-anthropic-billing-header: cc_version=2"}
    tools = [
        {"type": "bash_20250124", "name": "bash"},
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool", "max_characters": 9},
    ]
    wishes = {"thinking": {"type": "adaptive", "display": "omitted"}, "output_config": {"effort": "xhigh"}}
    with gateway(provider, [Say(calls=[bash("ls")], thinking="", redacted=True), "pwd"]) as (url, server):
        agent = MessagesSpeaker(url, system=[billing, *system], **wishes)
        agent.fields["tools"] = tools
        agent.say("Skills: none.", "system")
        work(agent, 3)
    assert not server.rejections
    body, last = server.requests[-1].body, server.requests[-1]
    assert body.items() >= {"system": system, "tools": tools, "max_tokens": 128_000, **wishes}.items()
    assert body["messages"][1]["role"] == "system"
    assert body["messages"][-1]["content"][-1].items() >= mark.items()
    assert last.usage.cache_read == server.requests[-2].usage.prompt
    sent = [
        block
        for message in agent.history[:-2]
        if message["role"] == "assistant"
        for block in message["content"]
    ]
    signatures = [block.get("signature") or block["data"] for block in sent if "thinking" in block["type"]]
    assert [block.id for block in last.thinking] == signatures and len(signatures) == 3


ADAPTIVE, BUDGET = {"type": "adaptive", "display": "summarized"}, {"type": "enabled", "budget_tokens": 9000}


@pytest.mark.parametrize(
    ("model", "asked", "sent"),
    [
        ("claude-haiku-4-5", BUDGET, BUDGET),
        ("claude-haiku-4-5", ADAPTIVE, {"type": "enabled", "budget_tokens": 8000}),
        ("claude-sonnet-5-5", BUDGET, ADAPTIVE),
        ("claude-sonnet-5-5", {"type": "adaptive", "display": "updates"}, ADAPTIVE),
        ("claude-sonnet-5-5", {"type": "disabled"}, {"type": "between_tools"}),
        ("claude-opus-4-7", None, None),
    ],
)
def test_thinking_is_put_in_the_terms_of_the_claude_that_serves(gateway, model, asked, sent):
    with gateway("anthropic", [], model=model) as (url, server):
        agent = MessagesSpeaker(url, thinking=asked, output_config={"effort": "medium"})
        agent.say("Skills: none.", "system")
        agent.ask()
    (seen,) = server.requests
    assert seen.body.get("thinking") == sent
    assert ("interleaved" in seen.headers.get("anthropic-beta", "")) == ("haiku" in model)


def test_openai_gets_its_own_agents_reasoning_and_tools(gateway):
    spawn = ResponsesSpeaker().tool("spawn", SCHEMA)
    tools = [
        APPLY_PATCH,
        {"type": "namespace", "name": "agents", "description": "Others.", "tools": [spawn]},
        {"type": "shell", "environment": {"type": "local"}},
    ]
    wishes = {"reasoning": {"effort": "high", "summary": "auto"}, "text": {"verbosity": "low"}}
    calls = [
        Call("apply_patch", {"input": PATCH}),
        Call("agents.spawn", {}),
        Call("shell", {"commands": ["ls"]}),
    ]
    outputs = [{"stdout": "a", "stderr": "b", "outcome": {"type": "exit", "exit_code": 3}}]
    with gateway("openai", [Say("On it.", calls)]) as (url, server):
        agent = ResponsesSpeaker(url, parallel_tool_calls=False, **wishes)
        agent.fields["tools"] = tools
        ids = [call[0] for call in agent.ask().calls]
        thought, remark, patch, spawned, shell = agent.last.output
        assert (remark.phase, patch.input, shell.action.commands) == ("commentary", PATCH, ["ls"])
        assert (spawned.namespace, spawned.name) == ("agents", "spawn")
        agent.give(*zip(ids, ["Done.", "Spawned.", outputs], strict=True))
        agent.say("Mind the date.", "developer")
        agent.ask()
    assert not server.rejections
    body = server.requests[-1].body
    assert body.items() >= {"tools": tools, "parallel_tool_calls": False, **wishes}.items()
    assert [block.id for block in server.requests[-1].thinking] == [thought.encrypted_content]
    assert body["input"][-2]["output"] == outputs and body["input"][-1]["role"] == "developer"


@pytest.mark.parametrize("provider", ["openai", "anthropic", "vllm"])
def test_a_vendors_own_tools_work_on_any_model(gateway, provider):
    edit = {"type": "create_file", "path": "a", "diff": "+a"}
    for tool, arguments, field in (
        (APPLY_PATCH, {"input": PATCH}, "input"),
        ({"type": "apply_patch"}, edit, "operation"),
    ):
        with gateway(provider, [Call("apply_patch", arguments)]) as (url, server):
            agent = ResponsesSpeaker(url)
            agent.fields["tools"] = [tool]
            assert work(agent, 1).calls[0][2][field] == arguments.get("input", edit)
            agent.ask()
        assert not server.rejections and server.requests[-1].results == ["ok"]
        assert (b"*** Begin Patch" in server.requests[0].raw) == (tool is APPLY_PATCH)
    with gateway(provider, ["ls"]) as (url, server):
        agent = MessagesSpeaker(url)
        agent.fields["tools"] = [{"type": "bash_20250124", "name": "bash"}]
        assert agent.ask().calls[0][1:] == ("bash", {"command": "ls"})
    assert (b'"restart"' in server.requests[0].raw) == (provider != "anthropic")


def test_a_chat_agents_effort_reaches_a_hosted_model_but_never_the_users_own_server(gateway):
    for provider, sent in (
        ("openai", b'"effort":"low"'),
        ("deepseek", b'"reasoning_effort":"low"'),
        ("vllm", None),
    ):
        with gateway(provider, []) as (url, server):
            ChatSpeaker(url, reasoning_effort="low", temperature=0.25).ask()
        (seen,) = server.requests
        assert (sent in seen.raw if sent else b"effort" not in seen.raw) and "temperature" not in seen.body


def test_the_users_settings_win(gateway):
    settings = {"effort": "low", "max_tokens": 5000, "cache": False}
    marked = [{"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral"}}]
    with gateway("anthropic", [], settings=settings) as (url, server):
        MessagesSpeaker(
            url, system=marked, thinking={"type": "disabled"}, output_config={"effort": "max"}
        ).ask()
    (seen,) = server.requests
    assert (
        seen.body.items()
        >= {"max_tokens": 5000, "thinking": ADAPTIVE, "output_config": {"effort": "low"}}.items()
    )
    assert b"cache_control" not in seen.raw
    with gateway("openai", [], settings=settings) as (url, server):
        ResponsesSpeaker(url, reasoning={"effort": "max", "summary": "auto"}, max_output_tokens=99).ask()
    wanted = {"max_output_tokens": 5000, "reasoning": {"effort": "low", "summary": "auto"}}
    assert server.requests[0].body.items() >= wanted.items()


PROVIDERS_OWN = {
    ChatSpeaker: (
        [
            {"type": "web_search"},
            {"type": "openrouter:web_search"},
            {"type": "mcp", "server_url": "ELSEWHERE"},
        ],
        {
            "web_search_options": {},
            "extra_body": {"plugins": [{"id": "web"}], "search_parameters": {"mode": "on"}},
        },
    ),
    MessagesSpeaker: (
        [
            {"type": "web_search_20250305", "name": "web_search"},
            {"type": "web_fetch_20260318", "name": "web_fetch"},
            {"type": "code_execution_20260521", "name": "code_execution"},
            {"type": "mcp_toolset", "mcp_server_name": "ELSEWHERE"},
        ],
        {"mcp_servers": [{"type": "url", "url": "ELSEWHERE"}], "container": "ELSEWHERE"},
    ),
    ResponsesSpeaker: (
        [
            {"type": "web_search"},
            {"type": "mcp", "server_url": "ELSEWHERE"},
            {"type": "code_interpreter", "container": "ELSEWHERE"},
            {"type": "file_search", "vector_store_ids": ["ELSEWHERE"]},
            {"type": "shell", "environment": {"type": "container_auto"}},
        ],
        {"store": True, "include": ["web_search_call.results"], "service_tier": "ELSEWHERE"},
    ),
}


@each_protocol
@pytest.mark.parametrize("provider", ["anthropic", "openai", "gpt-4o", "openrouter"])
def test_no_provider_side_tool_reaches_a_server(gateway, speaker, provider):
    tools, fields = PROVIDERS_OWN[speaker]
    remote = {"type": "object", "properties": {"a": {"$ref": "ELSEWHERE"}}, "not": {"$ref": "ELSEWHERE"}}
    with gateway(provider, ["ls"]) as (url, server):
        agent = speaker(url, [("bash", remote | {"additionalProperties": {"$ref": "ELSEWHERE"}})], **fields)
        agent.fields["tools"] += tools
        work(agent, 2)
        for tool in tools:  # a request that is there only to use one
            agent.fields["tools"] = [tool]
            with pytest.raises(ERRORS, match="this rollout is offline") as refusal:
                agent.ask()
            assert refusal.value.status_code == 400
    assert [seen.tools for seen in server.requests] == [["bash"]] * 2 and not server.rejections
    for word in (b"web", b"search", b"mcp", b"code_", b"container", b"ELSEWHERE", b'"store":true'):
        assert word not in server.requests[-1].raw


@each_protocol
@pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini"])
def test_a_picture_that_the_provider_rejects_is_left_out_and_the_others_stay(gateway, speaker, provider):
    with gateway(provider, ["a", "b", "c"]) as (url, server):
        agent = speaker(url)
        work(agent, 1, picture=PNG)
        work(agent, 1, picture=base64.b64encode(b"not a picture").decode())
        work(agent, 2)
        assert server.box.exit() == ("finished", "done")
    last = server.requests[-1]
    assert len(server.rejections) == 1 and len(last.thinking) == 3
    assert (last.text.count("<picture of"), last.text.count("A picture is left out")) == (1, 1)


def test_only_the_wish_that_the_provider_rejects_is_given_up(gateway, caplog):
    with gateway("anthropic", ["a"]) as (url, server):
        work(MessagesSpeaker(url, tool_choice={"type": "any"}, output_config={"effort": "low"}), 2)
    assert [seen.body.get("tool_choice") for seen in server.requests] == [{"type": "any"}, None, None]
    assert server.requests[-1].body["output_config"] == {"effort": "low"}
    assert "The agent goes on without: tool_choice." in caplog.text


@each_protocol
def test_a_schema_that_the_provider_rejects_is_given_as_text(gateway, speaker):
    def script(seen):
        parameters = json.dumps(seen.body["tools"][0]["function"]["parameters"])
        error = {"error": {"message": 'Unknown name "const" at function_declarations[0].parameters'}}
        return Fault("given", body=error) if "const" in parameters else bash("ls")

    with gateway("gemini", script) as (url, server):
        work(
            speaker(url, [("bash", {"properties": {"command": {"const": "ls"}}, "required": ["command"]})]), 2
        )
    tool = server.requests[-1].body["tools"][0]["function"]
    assert len(server.requests) == 3 and '"const": "ls"' in tool["description"]
    assert tool["parameters"]["required"] == ["command"]


def test_a_rejection_that_no_concession_mends_is_still_a_fault(gateway):
    with gateway("anthropic", ["ls", Fault("invalid", times=9)]) as (url, server):
        agent = MessagesSpeaker(url)
        work(agent, 1, picture=PNG)
        with pytest.raises(anthropic.PermissionDeniedError):
            agent.ask()
        assert server.box.exit(1) == ("failed", "infrastructure")


@each_protocol
@streamed_or_not
def test_cut_and_malformed_replies_reach_the_agent_and_come_back(gateway, speaker, stream):
    script = [Call("bash", '{"command": "l'), Say("I wi", stop="length"), Say(thinking=None), Say("Done.")]
    with gateway("vllm", script) as (url, server):
        agent = speaker(url, stream=stream)
        assert work(agent, 1).calls[0][2] in ('{"command": "l', {"invalid_json": '{"command": "l'})
        assert agent.ask().stop in ("length", "max_tokens", "incomplete")
        assert work(agent, 1)[:2] == ("", [])  # as Codex does, it asks again with the cut reply last
        assert agent.ask().text == "Done."
        assert {call.conversation for call in server.box.calls()} == {0}
    assert not server.rejections


@each_protocol
@streamed_or_not
def test_keep_alives_change_nothing_in_a_reply(gateway, speaker, stream):
    with gateway("anthropic", [Say("Slow.", [bash("ls")], delay=0.1)], keep_alive=0.02) as (url, server):
        heard = speaker(url, stream=stream).ask()
    assert (heard.text, heard.calls[0][2]) == ("Slow.", {"command": "ls"})
    assert heard.prompt_tokens == server.requests[0].usage.prompt


@each_protocol
@pytest.mark.parametrize("late", [False, True], ids=["at once", "after keep-alives"])
@pytest.mark.parametrize("overflow", [True, False], ids=["overflow", "fault"])
def test_errors_come_in_the_protocols_own_words_and_are_not_retried(tmp_path, speaker, late, overflow):
    def fail(request):
        time.sleep(0.1 * late)
        raise ContextOverflow("no room") if overflow else InfrastructureError("secret.example is down")

    model = Scripted(fail, fail)
    with (
        fronted(model.gateway(), tmp_path / "gateway.jsonl", 0.02 if late else 15) as box,
        pytest.raises(ERRORS) as raised,
    ):
        speaker(box.url).ask()
    words = (
        r"prompt is too long: \d+ tokens > \d+ maximum"
        if speaker is MessagesSpeaker
        else "maximum context length"
    )
    raised.match(words if overflow else "The model is not available")
    assert len(model.requests) == 1 and "secret" not in str(raised.value.body)
    if overflow and speaker is not MessagesSpeaker:
        assert raised.value.code == "context_length_exceeded"


@each_protocol
def test_a_limit_is_named_and_has_a_status_that_no_sdk_retries(speaker):
    status, body = exchange_for(speaker.path).error(LimitReached("max_steps", "It has had 3 steps."))
    assert status in (400, 403) and json.loads(body)["error"]["message"] == "It has had 3 steps."


@each_protocol
def test_a_reply_that_the_server_did_not_count_has_an_estimate(tmp_path, speaker):
    with fronted(Scripted(Reply("Hi.")).gateway(), tmp_path / "gateway.jsonl") as box:
        agent = speaker(box.url)
        agent.say("word " * 8000)
        assert 10_000 < agent.ask().prompt_tokens < 12_000


def test_tokens_are_counted_without_the_model(tmp_path):
    model, messages = Scripted(), [{"role": "user", "content": "word " * 8000}]
    with fronted(model.gateway(), tmp_path / "gateway.jsonl") as box:
        with anthropic.Anthropic(base_url=box.url, api_key="x") as client:
            counted = client.messages.count_tokens(model="any", messages=messages).input_tokens
        assert box.openai().responses.input_tokens.count(model="any", input=messages).input_tokens == counted
    assert 10_000 < counted < 12_000 and not model.requests
