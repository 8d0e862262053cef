"""Families of models: each one's special tokens, how it spells a call, and vLLM's names for its parsers."""

import functools
import json
from collections.abc import Callable
from typing import NamedTuple

from tokenizers import AddedToken

from tests.support.tokens import QWEN_TAGS, tokenizer


def deepseek(name):
    return "<\uff5c" + name.replace(" ", "\u2581") + "\uff5c>"


def _tool(name, **properties):
    described = {key: {**schema, "description": "An input."} for key, schema in properties.items()}
    parameters = {"type": "object", "properties": described, "required": []}
    return {"type": "function", "function": {"name": name, "description": "Works.", "parameters": parameters}}


TOOLS = [
    _tool("bash", command={"type": "string"}, timeout={"type": "integer"}),
    _tool(
        "edit",
        text={"type": "string"},
        share={"type": "number"},
        all={"type": "boolean"},
        lines={"type": "array", "items": {"type": "integer"}},
        where={"type": "object", "properties": {"path": {"type": "string"}, "line": {"type": "integer"}}},
    ),
]
# Schemas that our own tools never have, and that some templates cannot show.
LOOSE_TOOL = _tool(
    "loose",
    maybe={"type": ["string", "null"]},
    either={"anyOf": [{"type": "integer"}, {"type": "string"}]},
    choice={"enum": [1, True, "a"]},
    anything={},
)


def _bare(value):
    return value if isinstance(value, str) else json.dumps(value)


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _hermes(calls):
    return "\n".join(f"<tool_call>\n{_json({'name': n, 'arguments': a})}\n</tool_call>" for n, a in calls)


def _qwen(calls):
    return "\n".join(
        f"<tool_call>\n<function={name}>\n"
        + "".join(f"<parameter={key}>\n{_bare(value)}\n</parameter>\n" for key, value in arguments.items())
        + "</function>\n</tool_call>"
        for name, arguments in calls
    )


def _glm(calls):
    return "\n".join(
        f"<tool_call>{name}\n"
        + "".join(
            f"<arg_key>{k}</arg_key>\n<arg_value>{_bare(v)}</arg_value>\n" for k, v in arguments.items()
        )
        + "</tool_call>"
        for name, arguments in calls
    )


def _minimax(calls):
    invoked = "".join(
        f'<invoke name="{name}">\n'
        + "".join(f'<parameter name="{key}">{_bare(value)}</parameter>\n' for key, value in arguments.items())
        + "</invoke>\n"
        for name, arguments in calls
    )
    return f"<minimax:tool_call>\n{invoked}</minimax:tool_call>"


def _kimi(calls):
    each = "".join(
        f"<|tool_call_begin|>functions.{name}:{n}<|tool_call_argument_begin|>{_json(arguments)}<|tool_call_end|>"
        for n, (name, arguments) in enumerate(calls)
    )
    return f"<|tool_calls_section_begin|>{each}<|tool_calls_section_end|>"


def _deepseek(calls):
    begin, separator, end = map(deepseek, ("tool call begin", "tool sep", "tool call end"))
    each = "\n".join(f"{begin}function{separator}{n}\n```json\n{_json(a)}\n```{end}" for n, a in calls)
    return deepseek("tool calls begin") + each + deepseek("tool calls end")


def _gemma_value(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma_value(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_gemma_value, value))}]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else json.dumps(value)


def _gemma(calls):
    return "".join(f"<|tool_call>call:{name}{_gemma_value(given)}<tool_call|>" for name, given in calls)


def _llama(calls):
    return "; ".join(_json({"name": name, "parameters": arguments}) for name, arguments in calls)


def _harmony(calls):
    return "<|end|><|start|>assistant".join(
        f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{_json(arguments)}"
        for name, arguments in calls
    )


class Family(NamedTuple):
    write: Callable  # from pairs of a name and arguments
    # The tokens that end a reply with calls, and one without.
    ends: tuple
    tokens: tuple
    # For --tool-call-parser and --reasoning-parser.
    parsers: tuple
    thinking: tuple = ("<think>", "</think>")


_IM_END, _THINK, _SENTENCE_END = ("<|im_end|>",) * 2, ("<think>", "</think>"), deepseek("end of sentence")
_GLM = "[gMASK] <sop> <|system|> <|user|> <|assistant|> <|observation|> <arg_key> </arg_key> <arg_value> </arg_value>"
_MINIMAX = "]~!b[ ]~b] [e~[ <minimax:tool_call> </minimax:tool_call>"
_KIMI = (
    "<|im_system|> <|im_user|> <|im_assistant|> <|im_middle|> <|tool_calls_section_begin|> "
    "<|tool_calls_section_end|> <|tool_call_begin|> <|tool_call_argument_begin|> <|tool_call_end|>"
)
_DEEPSEEK = [
    f"tool {what} {end}" for what in ("call", "calls", "output", "outputs") for end in ("begin", "end")
]
_DEEPSEEK += ["tool sep", "User", "Assistant", "end of sentence"]
_GEMMA = '<|turn> <turn|> <|tool> <tool|> <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|"|>'
_LLAMA = "<|start_header_id|> <|end_header_id|> <|eot_id|> <|eom_id|> <|python_tag|>"
_HARMONY = "<|start|> <|end|> <|message|> <|channel|> <|constrain|> <|call|> <|return|>"
FAMILIES = {
    "hermes": Family(_hermes, _IM_END, QWEN_TAGS, ("hermes", "qwen3")),
    "qwen3.5": Family(_qwen, _IM_END, QWEN_TAGS, ("qwen3_coder", "qwen3")),
    "glm-4.5": Family(_glm, ("<|observation|>", "<|user|>"), (*_GLM.split(), *QWEN_TAGS), ("glm45", "glm45")),
    "minimax-m2": Family(_minimax, ("[e~[",) * 2, (*_MINIMAX.split(), *_THINK), ("minimax_m2", "minimax_m2")),
    "kimi-k2": Family(_kimi, _IM_END, (*_KIMI.split(), *_THINK), ("kimi_k2", "kimi_k2")),
    "deepseek-v3": Family(
        _deepseek, (_SENTENCE_END,) * 2, (*map(deepseek, _DEEPSEEK), *_THINK), ("deepseek_v3", "deepseek_r1")
    ),
    "gemma4": Family(
        _gemma,
        ("<|tool_response>", "<turn|>"),
        (*_GEMMA.split(), "<|channel>", "<channel|>"),
        ("gemma4", "gemma4"),
        ("<|channel>thought\n", "<channel|>"),
    ),
    "llama-3": Family(_llama, ("<|eot_id|>",) * 2, tuple(_LLAMA.split()), ("llama3_json", None), ()),
    "gpt-oss": Family(
        _harmony,
        ("<|call|>", "<|return|>"),
        tuple(_HARMONY.split()),
        ("openai", "openai_gptoss"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
    ),
}


@functools.cache
def tokenizer_of(family):
    """A small tokenizer with the family's tokens. Gemma's are special, so a decoder may skip them."""
    made = tokenizer.__wrapped__(*FAMILIES[family].tokens)
    made.add_special_tokens({"bos_token": "<bos>"})
    if family == "gemma4":
        special = [AddedToken(each, special=True) for each in FAMILIES[family].tokens]
        made.add_special_tokens({"extra_special_tokens": special})
    return made
