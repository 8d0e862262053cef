"""What a model's replies show it doing wrong: slips, which get no work done, and loops."""

import re
from collections.abc import Sequence
from typing import Literal

from confucius.events.types import Reply

Slip = Literal["leaked_call", "only_thinking", "empty", "cut_off", "garbled_call", "remark"]

# A loop is up to so many steps, whose calls are made so many times in a row.
LONGEST_LOOP, LOOP_ROUNDS = 3, 4

_BAR = "[|\uff5c]"  # DeepSeek's is the wide one
_CALL = "|".join(
    (
        # Hermes, Qwen, GLM, MiniMax, Seed, Granite, Claude and others
        r"</?(?:[\w:|]{1,20}[:|_])?(?:tool[_-]?(?:calls?|use)|function_calls?)\b[^<>\n]{0,40}>",
        r"<function(?:=| name=)|<(?:\w+:)?invoke name=|<parameter[= ]|<tools?>\s*\{",
        # The special tokens of Kimi, DeepSeek, Llama, Gemma, Phi, InternLM and Command
        rf"<{_BAR}(?:tools?[_\u2581](?:call|prefix)|DSML|python_(?:tag|start)|action_start|START_ACTION)",
        r"\[TOOL_CALLS\]|\w\[ARGS\]\s*\{",  # Mistral
        r"\bto=functions\.\w|\bfunctions\.\w+:\d",  # gpt-oss, and Kimi without its tokens
        r"```tool_c(?:ode|all)",  # Gemma and Gemini
        # Bare JSON, and Python's form
        r'"(?:name|tool)"\s*:\s*"[\w.-]+"\s*,\s*"(?:arguments|parameters)"\s*:',
        r"\A\s*\[[a-z_]+\(\w+=",
    )
)
_OPENS = r"<(?:\w+:)?think(?:ing)?>|\[THINK\]|\u25c1think\u25b7|<\|channel\|>analysis"
_CLOSES = r"</(?:\w+:)?think(?:ing)?>|\[/THINK\]|\u25c1/think\u25b7|<\|channel\|>final<\|message\|>"
# Markup that is only being talked about.
_QUOTED = r"(?<!`)`[^`\n]+`(?!`)"


def slip_of(reply: Reply) -> Slip | None:
    """Why a reply is neither a call that can be run nor an answer, if it is neither."""
    if reply.stop in ("length", "refusal"):
        return "cut_off" if reply.stop == "length" else None
    if reply.calls or reply.rejection:
        return "garbled_call" if all(call.malformed is not None for call in reply.calls) else None
    text = re.sub(_QUOTED, "quoted", reply.text)
    # Some templates open the thinking themselves, so the reply has only its end.
    answer = re.split(_OPENS, re.split(_CLOSES, text)[-1])[0].strip()
    if re.search(_CALL, answer or text):
        return "leaked_call"
    if answer:
        return "remark" if reply.stop == "paused" else None
    return "only_thinking" if text.strip() or reply.reasoning else "empty"


def new_loop(replies: Sequence[Reply]) -> int:
    """The length in steps of the loop that the last reply makes plain, or 0. One loop counts once."""
    steps = [
        [(call.name, call.arguments) for call in reply.calls]
        for reply in replies[-LONGEST_LOOP * LOOP_ROUNDS - 1 :]
    ]

    def ends_in_loop(steps: Sequence[object], length: int) -> bool:
        tail = steps[-length * LOOP_ROUNDS :]
        return len(tail) == length * LOOP_ROUNDS and any(tail) and tail[length:] == tail[:-length]

    length = next((each for each in range(1, LONGEST_LOOP + 1) if ends_in_loop(steps, each)), 0)
    return length if length and not ends_in_loop(steps[:-1], length) else 0


def count_loops(replies: Sequence[Reply]) -> int:
    return sum(bool(new_loop(replies[:end])) for end in range(1, len(replies) + 1))
