"""Chat rows with tools, for supervised training. Each holds a conversation as the model saw it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any

from confucius.errors import SetupError
from confucius.events.types import Json, Message, Reply, Result, Turn
from confucius.host.export.calls import conversations, policy_calls, shared_columns
from confucius.host.export.tables import ROW_VERSION, write_rows
from confucius.host.gateway.decoder import without_tokens
from confucius.host.gateway.record import Call
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.models.concessions import without_pictures


def sft_rows(run: RunFolder, result: RolloutResult) -> Iterator[Json]:
    chats = (
        (conversation.role, chat)
        for conversation in conversations(run.rollout(*result.key))
        for chat in _chats(policy_calls(conversation.calls))
    )
    for number, (role, chat) in enumerate(chats):
        yield shared_columns(result, role, number) | chat | {"version": ROW_VERSION}


def write_sft(run: RunFolder, results: Sequence[RolloutResult], out: Path) -> int:
    written = 0

    def rows() -> Iterator[Json]:
        nonlocal written
        for result in results:
            for row in sft_rows(run, result):
                written += row["segment"] == 0
                yield row
        if not written:
            raise SetupError(f"The model gave no reply in these rollouts of {run.path}. See their logs.")

    write_rows(out, rows(), _columns)
    return written


def _chats(calls: Iterable[Call]) -> Iterator[Json]:
    """A new one begins wherever a request does not extend its conversation's last one and that one's reply."""
    growing: dict[int, tuple[Call, Call]] = {}
    for call in calls:
        if call.reply.stop == "refusal":  # its text may be ours, not the model's
            continue
        call = replace(call, reply=without_tokens(call.reply))
        first, last = growing.get(call.conversation, (call, None))
        if last and not _extends(call, last):
            yield _chat(first, last)
            first = call
        growing[call.conversation] = first, call
    yield from starmap(_chat, growing.values())


def _extends(call: Call, last: Call) -> bool:
    now, before = call.request, last.request
    turns = [*before.turns, last.reply]
    same_start = now.system == before.system and list(now.tools) == list(before.tools)
    # Another agent may put words in the model's mouth, which are not to be trained on.
    foreign = any(isinstance(turn, Reply) for turn in now.turns[len(turns) :])
    return same_start and not foreign and list(now.turns[: len(turns)]) == turns


def _chat(first: Call, last: Call) -> Json:
    request = last.request
    return {
        "model": last.reply.model,
        "messages": _messages(request.system, [*request.turns, last.reply]),
        "tools": [{"type": "function", "function": vars(tool)} for tool in request.tools],
        "prompt_messages": len(_messages(request.system, first.request.turns)),
    }


def _messages(system: str, turns: Iterable[Turn]) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": system}] if system.strip() else []
    for turn in map(without_pictures, turns):
        if isinstance(turn, Result):
            answer = {"name": turn.tool, "tool_call_id": turn.call_id, "content": turn.output}
            messages.append({"role": "tool", **answer})
        elif isinstance(turn, Message):
            # Many chat templates refuse two user messages in a row.
            earlier = [messages.pop()["content"]] if messages and messages[-1]["role"] == "user" else []
            messages.append({"role": "user", "content": "\n\n".join([*earlier, turn.text])})
        else:
            messages.append(_assistant(turn))
    return messages


def _assistant(reply: Reply) -> Json:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.calls
    ]
    optional = {"reasoning_content": reply.reasoning, "tool_calls": calls}
    return {"role": "assistant", "content": reply.text} | {key: it for key, it in optional.items() if it}


def _columns(arrow: Any) -> Json:
    free_form = arrow.list_(arrow.json_())
    return {"messages": free_form, "tools": free_form, "prompt_messages": arrow.int32()}
