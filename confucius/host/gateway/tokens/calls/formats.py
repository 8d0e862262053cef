"""The call formats, and what they share: where the thinking ends, and which values get a type."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from confucius.events.types import Json
from confucius.host.gateway.tokens.calls import gemma, harmony, plain, tagged
from confucius.host.gateway.tokens.calls.typed import typed
from confucius.host.gateway.tokens.calls.written import Parsed


class CallFormat(NamedTuple):
    # Gets a reply's text in pieces, the end of its prompt, and the tools.
    read: Callable[[list[str], str, Sequence[Json]], Parsed]
    # If there are any, every other special token is dropped from a reply.
    tags: Collection[str] = ()
    # Tokens that end a reply, beside the end of a turn and the end of a text.
    stops: tuple[str, ...] = ()
    # Tokens that `read` gets as pieces of their own.
    dividers: tuple[str, ...] = ()
    # What the template writes in place of a reply's stop token, once the reply is history.
    past_stop: str = ""
    # An earlier reply, as the template takes it.
    shown: Callable[[Json], Json] = dict


@dataclass(frozen=True)
class _Reader:
    """Reads thinking, and then text with calls."""

    calls: Callable[[str], Parsed]
    # The tag that begins the calls, if it also ends thinking that was left open.
    opener: str = ""
    # Whether values get the types of their schemas, and whether a call to a tool that was not offered is none.
    types: bool = True
    drops_unknown: bool = False
    thinking: tuple[str, str] = ("<think>", "</think>")

    def __call__(self, pieces: list[str], prompt_end: str, tools: Sequence[Json]) -> Parsed:
        reasoning, text = self._thinking("".join(pieces), prompt_end)
        said, _, calls = self.calls(text)
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
        if self.drops_unknown and schemas:
            calls = [call for call in calls if call.name in schemas]
        if self.types:
            calls = [call._replace(arguments=typed(call.arguments, schemas.get(call.name))) for call in calls]
        # Markup that made no call stays in the text, where the agent sees the slip and says so.
        return Parsed(said if calls else text, reasoning, calls)

    def _thinking(self, text: str, prompt_end: str) -> tuple[str, str]:
        begin, end = self.thinking
        if not (prompt_end.rstrip().endswith(begin) or text.lstrip().startswith(begin)):
            return "", text
        thought, closed, rest = text.lstrip().removeprefix(begin).partition(end)
        if self.opener and self.opener in thought:
            thought, opener, calls = thought.partition(self.opener)
            return thought, opener + calls + closed + rest
        return thought, rest


def _first_call(reply: Json) -> Json:
    """Llama's template refuses a reply that has more."""
    return {**reply, "tool_calls": reply["tool_calls"][:1]} if "tool_calls" in reply else reply


FORMATS = {
    "hermes": CallFormat(_Reader(plain.hermes, "<tool_call>", types=False)),
    "qwen3.5": CallFormat(_Reader(tagged.qwen, "<tool_call>"), tagged.QWEN.tags),
    "glm-4.5": CallFormat(
        _Reader(tagged.glm, "<tool_call>", drops_unknown=True),
        tagged.GLM.tags,
        ("<|user|>", "<|observation|>"),
    ),
    "minimax-m2": CallFormat(
        _Reader(tagged.minimax, tagged.MINIMAX_OPEN, drops_unknown=True), tagged.MINIMAX.tags
    ),
    "kimi-k2": CallFormat(_Reader(tagged.kimi, tagged.KIMI_OPEN), tagged.KIMI.tags),
    "deepseek-v3": CallFormat(_Reader(plain.deepseek, types=False)),
    "gemma4": CallFormat(
        _Reader(gemma.read, gemma.OPEN, thinking=gemma.THINKING),
        gemma.GRAMMAR.tags,
        ("<turn|>", "<|tool_response>"),
    ),
    "llama-3": CallFormat(
        _Reader(plain.llama), [plain.LLAMA_TAG], ("<|eot_id|>", "<|eom_id|>"), shown=_first_call
    ),
    "gpt-oss": CallFormat(
        lambda pieces, *_: harmony.read(pieces),
        stops=harmony.STOPS,
        dividers=harmony.DIVIDERS,
        past_stop=harmony.END,
        shown=harmony.shown,
    ),
}

# Families that write their calls as another does.
_ALIKE = {
    "hermes": ("qwen3", "qwen3-vl"),
    "qwen3.5": ("qwen3.6", "qwen3.8", "prime-qwen3", "nemotron-3", "nemotron-3-ultra", "nemotron-3.5"),
    "glm-4.5": ("glm-5", "glm-5.1", "glm-5.3"),
    "kimi-k2": ("kimi-k2.5",),
    "deepseek-v3": ("deepseek-r1",),
}
OTHER_NAMES = {other: name for name, others in _ALIKE.items() for other in others}
