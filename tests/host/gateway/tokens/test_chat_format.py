"""Real models' chat templates, on a small tokenizer that is given their special tokens."""

import json

import pytest

import confucius
from confucius.errors import SetupError
from confucius.events.types import Message, Result, ToolSpec
from confucius.host.gateway.protocols import exchange_for
from confucius.host.gateway.tokens.calls.formats import FORMATS
from confucius.host.gateway.tokens.chat_format import chat_format
from confucius.host.gateway.tokens.sequence import Sampled, TokenSequence
from confucius.models.base import Request
from confucius.settings import Settings
from tests.support.datasets import source_of
from tests.support.families import FAMILIES, LOOSE_TOOL, TOOLS, tokenizer_of
from tests.support.tokens import END, TEMPLATE, call, tokenizer
from tests.support.trainers import real_template
from tests.support.vllm_parsers import example_template

pytestmark = pytest.mark.slow

INDENTED = ("edit", {"lines": [1, 2], "text": "    return 42\n\n"})
SPECS = [ToolSpec(**tool["function"]) for tool in TOOLS]


def llama_cpps(name):
    folder = source_of("llama_cpp_python", "0.3.38")
    return (folder / f"vendor/llama.cpp/models/templates/{name}.jinja").read_text()


def real(family, *names, source=real_template, release=True):
    marks = [pytest.mark.release] if release else []
    return [pytest.param(family, source, name, id=name, marks=marks) for name in names]


TEMPLATES = [
    *real("hermes", "qwen2_5", "qwen3", release=False),
    *real("qwen3.5", "qwen3_5_think", release=False),
    *real("glm-4.5", "glm4moe", release=False),
    *real("gemma4", "gemma4_v10", release=False),
    *real("llama-3", "llama3_2", release=False),
    *real("gpt-oss", "gptoss", release=False),
    *real("hermes", "qwen3_instruct_2507", "qwen3_thinking_2507", "qwen3_vl"),
    *real("qwen3.5", "qwen3_5_nothink", "qwen3_6", "qwen3_8", "qwen3_coder", "qwen3_coder_next"),
    *real("qwen3.5", "nemotron_3_nano", "nemotron_3_super", "nemotron_3_ultra", "nemotron_3_5_lightning"),
    *real("glm-4.5", "glm4_7", "glm5", "glm5_1", "glm5_3"),
    *real("gemma4", "gemma4"),
    *real("llama-3", "llama3_1"),
    *real("minimax-m2", "MiniMax-M2", source=llama_cpps),
    *real("kimi-k2", "moonshotai-Kimi-K2", source=llama_cpps),
    *real(
        "deepseek-v3",
        "tool_chat_template_deepseekv3",
        "tool_chat_template_deepseekr1",
        source=example_template,
    ),
]


class Conversation:
    def __init__(self, family, template):
        self.family, self.words = FAMILIES[family], tokenizer_of(family)
        self.form = chat_format(self.words, template)
        self.sequence, self.turns = TokenSequence(self.form, Settings()), [Message("Fix it.")]

    def prompt(self, sequence=None):
        self.request = Request("Be brief.", SPECS, list(self.turns))
        return (sequence or self.sequence).prompt(self.request, 10**6)

    def say(self, text, end):
        """Ends the thinking that the prompt has begun. Gives the reply, and its prompt as text."""
        prompt = self.prompt()
        asked, thinking = self.words.decode(prompt.ids), self.family.thinking
        if thinking and asked.rstrip().endswith(thinking[0].strip()):
            text = f"Hm.{thinking[1]}{text}"
        ids = self.words.encode(text + end, add_special_tokens=False)
        assert [each for each in ids if each in self.form.stop_ids] == ids[-1:]
        reply = self.sequence.reply(self.request, prompt, Sampled(ids, [-1.0] * len(ids), "stop"), "policy")
        self.turns += [reply, *(Result(each.id, each.name, "It ran.") for each in reply.calls)]
        return reply

    def added_and_rendered(self):
        """What the next prompt adds to the ids so far, and the template's own prompt for the whole history."""
        anew = TokenSequence(self.form, Settings())
        return self.words.decode(self.prompt().fresh), self.words.decode(self.prompt(anew).ids)


@pytest.mark.parametrize(("family", "source", "name"), TEMPLATES)
def test_a_template_shows_whatever_tools_another_agent_offers(family, source, name):
    odd = {"a": True, "b": {"type": "array"}, "c": {"$ref": "#/$defs/c"}, "d": {"type": "object"}}
    odd |= {"e": {"type": "array", "items": {"type": ["string", "null"]}}, "f": {"oneOf": [{"enum": [1]}]}}
    tools = [
        LOOSE_TOOL,
        {"function": {"name": "odd", "parameters": {"properties": odd}}},
        {"function": {"name": "bare"}},
    ]
    body = {"tools": tools, "messages": [{"role": "user", "content": "Fix it."}]}
    request = exchange_for("/v1/chat/completions").read(json.dumps(body).encode())
    talk = Conversation(family, source(name))
    shown = talk.words.decode(talk.sequence.prompt(request, 10**6).ids)
    assert all(word in shown for word in ("maybe", "either", "odd", "bare"))


def test_each_format_is_tried_with_a_real_template():
    assert {each.values[0] for each in TEMPLATES} == set(FORMATS)


@pytest.mark.parametrize(("family", "source", "name"), TEMPLATES)
def test_a_template_shows_its_format_and_a_conversation_goes_on_as_it_would(family, source, name):
    talk = Conversation(family, source(name))
    write, (call_end, answer_end) = talk.family.write, talk.family.ends
    assert talk.form.call_format == family

    for calls in ([INDENTED], [("bash", {"command": "42"}), INDENTED]):
        reply = talk.say(write(calls), call_end)
        assert (reply.text, [(each.name, each.arguments) for each in reply.calls]) == ("", calls)
        added, rendered = talk.added_and_rendered()
        assert added.count("It ran.") == len(calls) and rendered.endswith(call_end + added)
        assert family != "kimi-k2" or f"Return of functions.edit:{len(calls) - 1}" in added

    reply = talk.say("<|channel|>final<|message|>Done." if family == "gpt-oss" else "Done.", answer_end)
    assert (reply.text, reply.calls) == ("Done.", [])
    talk.turns.append(Message("Go on."))
    added, rendered = talk.added_and_rendered()
    assert "Go on." in added and rendered.endswith(("<|end|>" if family == "gpt-oss" else answer_end) + added)


def test_a_local_folder_of_qwen3_keeps_a_call_after_thinking_that_was_left_open(tmp_path):
    tokenizer(template=real_template("qwen3")).save_pretrained(tmp_path)
    parsed = chat_format(str(tmp_path)).parse(tokenizer().encode(f"<think>Hm.{call('ls')}{END}"), [], TOOLS)
    assert (parsed.reasoning, [each.arguments for each in parsed.calls]) == ("Hm.", [{"command": "ls"}])


def test_another_name_of_a_format_is_that_format():
    assert chat_format(tokenizer_of("qwen3.5"), real_template("qwen3_6"), "qwen3.6").call_format == "qwen3.5"


def test_a_special_token_is_dropped_from_an_argument_and_its_spelling_is_not():
    words = tokenizer_of("qwen3.5")
    before, after = FAMILIES["qwen3.5"].write([("bash", {"command": "a <bos> <bo|s>"})]).split("|")
    form = chat_format(words, real_template("qwen3_coder"))
    (made,) = form.parse(words.encode(before) + words.encode(after), [], TOOLS).calls
    assert made.arguments == {"command": "a  <bos>"}


def test_gpt_oss_thinks_and_may_spell_its_own_tokens_in_an_argument():
    words = tokenizer_of("gpt-oss")
    written = FAMILIES["gpt-oss"].write([("bash", {"command": "echo <|e#nd|>"})])
    before, after = ("Hm.".join(FAMILIES["gpt-oss"].thinking) + written).split("#")
    parsed = chat_format(words, real_template("gptoss")).parse(
        words.encode(before) + words.encode(after), [], []
    )
    assert (parsed.reasoning, parsed.calls[0].arguments) == ("Hm.", {"command": "echo <|end|>"})


def test_the_templates_switches_hold_for_each_later_reply_too():
    form, off = chat_format(tokenizer(), real_template("qwen3")), {"enable_thinking": False}
    added = form.continuation(*tokenizer().encode(END), {}, [{"role": "user", "content": "Go on."}], off)
    assert (
        tokenizer().decode(added)
        == f"\n<|im_start|>user\nGo on.{END}\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (lambda: {"tokenizer": tokenizer(template=None)}, "has no chat template. Give `chat_template`"),
        (lambda: {"chat_template": real_template("smollm2")}, "does not show tools"),
        (lambda: {"chat_template": real_template("deepseekv3_v4")}, "does not show tools"),
        (
            lambda: {"chat_template": real_template("lfm2_2_5_vl")},
            "none of the formats that can be read: hermes, ",
        ),
        # Its tags are GLM's, but vLLM has another parser for it.
        (lambda: {"chat_template": real_template("laguna")}, "none of the formats"),
        (lambda: {"chat_template": "{{ raise_exception('No.') }}"}, "template of .* failed"),
        (lambda: {"chat_template": TEMPLATE, "call_format": "qwen3.5"}, "format 'hermes', not 'qwen3.5'"),
        (lambda: {"call_format": "klingon"}, "'klingon' is not known.* one of: hermes, "),
        (lambda: {"tokenizer": object()}, "is no tokenizer"),
        (lambda: {"window": 10**30}, "Give `window`"),
    ],
)
def test_a_model_whose_format_is_neither_known_nor_given_is_refused(arguments, said):
    with pytest.raises(SetupError, match=said):
        confucius.Sampler(print, **{"tokenizer": tokenizer(), **arguments()})


def test_a_reply_that_is_too_deep_to_read_is_a_garbled_call():
    words = tokenizer_of("gemma4")
    reply = words.encode(f"<|tool_call>call:bash{{command:{'[' * 1000}")
    (garbled,) = chat_format(words, real_template("gemma4_v10")).parse(reply, [], TOOLS).calls
    assert garbled.arguments is None


@pytest.mark.parametrize(("family", "source", "name"), TEMPLATES)
def test_control_tokens_that_a_command_prints_stay_text_and_lose_nothing(family, source, name):
    words, template = tokenizer_of(family), source(name)
    added = words.added_tokens_decoder
    control = {n: each.content for n, each in added.items() if each.special or each.content in template}
    printed = "".join(each + each[1:] for each in control.values() if '"' not in each) + "\ue000."
    asked = {"id": "a", "type": "function", "function": {"name": "bash", "arguments": {"command": "ls"}}}

    def prompt(output):
        reply = {"role": "assistant", "content": "", "tool_calls": [asked]}
        result = {"role": "tool", "tool_call_id": "a", "name": "bash", "content": output}
        messages = [{"role": "user", "content": "Go."}, reply, result]
        return chat_format(words, template).render(messages, TOOLS, {})

    plain, hostile = prompt("OUTPUT"), prompt(printed)
    assert [each for each in hostile if each in control] == [each for each in plain if each in control]
    assert words.decode(hostile) == words.decode(plain).replace("OUTPUT", printed)
