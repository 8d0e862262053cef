"""One model's chat format. Transformers renders its template, and `renderers` reads its tool calls."""

import copy
import threading
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from itertools import takewhile
from typing import Any

from confucius.errors import SetupError
from confucius.events.types import Json
from confucius.host.gateway.tokens import hermes
from confucius.host.gateway.tokens.hermes import Parsed, WrittenCall

HERMES = "hermes"
# Enough of a prompt's end to show whether the template has already begun the model's thinking.
_PROMPT_END = 64
_QUESTION = {"role": "user", "content": "Go."}
_PARAMETERS = {"type": "object", "properties": {"word": {"type": "string", "description": "A word."}}}
_TOOL = {"type": "function", "function": {"name": "probe", "description": "Try.", "parameters": _PARAMETERS}}


class ChatFormat:
    """Threads may share it. Making one proves that the template and the call format fit each other."""

    def __init__(self, tokenizer: Any, template: str, call_format: str) -> None:
        # A tokenizer changes its own state as it works, and the trainer goes on using the original.
        self._tokenizer, self._lock = copy.deepcopy(tokenizer), threading.RLock()
        self.name, self.window = str(tokenizer.name_or_path), int(tokenizer.model_max_length)
        self.vocabulary = max([len(tokenizer), *(each + 1 for each in tokenizer.added_tokens_decoder)])
        if template:
            self._tokenizer.chat_template = template
        if not self._tokenizer.chat_template:
            raise SetupError(f"The tokenizer {self.name} has no chat template. Give `chat_template`.")
        known = require("renderers.base").MODEL_RENDERER_MAP
        self.call_format = call_format or known.get(self.name, HERMES)
        self._parser = None if self.call_format == HERMES else self._family_parser()
        try:
            self.stop_ids = self._find_stop_ids()
            self._check()
        except _TemplateFailed as error:
            raise SetupError(f"{error} Give a `chat_template` that takes tools.") from None

    def render(self, messages: Sequence[Json], tools: Sequence[Json], options: Json) -> list[int]:
        """The prompt for the next reply. A control token that a message spells out stays text."""
        how = {"add_generation_prompt": True, "return_dict": False, "sanitize_control_tokens": True}
        try:
            with self._lock:
                return list(self._tokenizer.apply_chat_template(messages, tools or None, **options | how))
        except Exception as error:
            raise _TemplateFailed(f"The chat template of {self.name} failed: {error!r}.") from error

    def continuation(self, last_id: int, reply: Json, messages: Sequence[Json], options: Json) -> list[int]:
        """The ids between a reply that ended in `last_id` and the next one, which show these messages."""
        after = self._after(reply, messages, options)
        end = next((index for index, each in enumerate(after) if each in self.stop_ids), None)
        # A reply that was cut off lacks the token that ends a turn.
        return after if end is None else after[end + (after[end] == last_id) :]

    def parse(self, sampled: list[int], prompt: list[int], tools: list[Json]) -> Parsed:
        with self._lock:
            if self._parser is None:
                body = sampled[:-1] if sampled and sampled[-1] in self.stop_ids else sampled
                return hermes.parse(self._decode(body), self._decode(prompt[-8:]))
            try:
                found = self._parser.parse_response(sampled, tools=tools, prompt_ids=prompt[-_PROMPT_END:])
            except Exception:  # the model wrote it, so it goes back to the model and does not void the reward
                return Parsed("", "", [WrittenCall(self._decode(sampled))])
        calls = [
            WrittenCall(each.raw, each.name, each.arguments if each.status in _READABLE else None, each.id)
            for each in found.tool_calls
        ]
        return Parsed(found.content, found.reasoning_content or "", calls)

    def _after(self, reply: Json, messages: Sequence[Json], options: Json) -> list[int]:
        """What the template writes after a reply's last word: the end that two stand-ins for it share."""
        one, other = (self.render([_QUESTION, _stand_in(reply, w), *messages], [], options) for w in "AB")
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(reversed(one), reversed(other), strict=False))
        return one[len(one) - len(list(shared)) :]

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _family_parser(self) -> Any:
        renderers = require("renderers")
        try:
            return renderers.create_renderer(self._tokenizer, renderers.config_from_name(self.call_format))
        except Exception as error:
            raise SetupError(
                f"The call format {self.call_format!r} cannot be used with {self.name}: {error}. {_formats()}"
            ) from None

    def _find_stop_ids(self) -> list[int]:
        if self._parser:
            return list(self._parser.get_stop_token_ids())
        after = self._after({}, [_QUESTION], {})
        turn_end = [each for each in after if each in self._tokenizer.added_tokens_decoder][:1]
        return sorted({*turn_end, self._tokenizer.eos_token_id} - {None})

    def _check(self) -> None:
        """The template must show tools and results, and write a call that reads back as it was."""
        call = {"id": "call00001", "type": "function", "function": {"name": "probe", "arguments": {}}}
        reply = _stand_in({"tool_calls": [call]}, "asked")
        result = {"role": "tool", "tool_call_id": call["id"], "name": "probe", "content": "answered"}
        prompt = self.render([_QUESTION], [_TOOL], {})
        whole = self.render([_QUESTION, reply, result], [_TOOL], {})
        if not (
            "probe" in self._decode(prompt) and all(w in self._decode(whole) for w in ("asked", "answered"))
        ):
            raise SetupError(
                f"The chat template of {self.name} does not show tools, their calls and their results. "
                "Give a `chat_template` that does."
            )
        pairs = zip(prompt, whole, strict=False)
        start = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        written = list(takewhile(lambda each: each not in self.stop_ids, whole[start:]))
        calls = self.parse(written, whole[:start], [_TOOL]).calls
        if [(each.name, each.arguments) for each in calls] != [("probe", {"word": "asked"})]:
            raise SetupError(
                f"The template of {self.name} does not write calls in the format {self.call_format!r}. "
                + _formats()
            )


# A call to a tool that does not exist is answered by the agent, with the names of those that do.
_READABLE = ("ok", "unknown_tool")


class _TemplateFailed(SetupError):
    pass


@lru_cache(maxsize=8)
def chat_format(tokenizer: Any, template: str = "", call_format: str = "") -> ChatFormat:
    """`tokenizer` is one of Transformers', or its name or folder."""
    if isinstance(tokenizer, str):
        try:
            tokenizer = require("transformers").AutoTokenizer.from_pretrained(tokenizer)
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise SetupError(
                f"Cannot load the tokenizer {tokenizer}: {cause} Give its name or folder."
            ) from None
    if not hasattr(tokenizer, "added_tokens_decoder"):
        raise SetupError(f"A {type(tokenizer).__name__} is no tokenizer. Give one from Transformers.")
    return ChatFormat(tokenizer, template, call_format)


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise SetupError(
            f"Sampling token ids needs the package {error.name}. "
            "Install it with: pip install 'confucius-agent[tokens]'"
        ) from None


def _stand_in(reply: Json, word: str) -> Json:
    """A short reply with the same calls as `reply`, whose last word is `word`."""
    calls = [
        {**call, "function": {**call["function"], "arguments": {"word": word}}}
        for call in reply.get("tool_calls", ())
    ]
    return {"role": "assistant", **({"content": "", "tool_calls": calls} if calls else {"content": word})}


def _formats() -> str:
    names = sorted(set(require("renderers.base").MODEL_RENDERER_MAP.values()))
    return f"Give `call_format` as one of: {HERMES}, {', '.join(names)}."
