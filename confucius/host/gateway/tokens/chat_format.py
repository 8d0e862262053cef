"""One model's chat format. Transformers renders its template, and one of `calls.formats` reads its replies."""

import copy
import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache
from importlib import import_module
from itertools import takewhile
from typing import Any

from confucius.errors import SetupError
from confucius.events.types import Json
from confucius.host.gateway.tokens.calls.formats import FORMATS, OTHER_NAMES
from confucius.host.gateway.tokens.calls.written import Parsed, WrittenCall
from confucius.host.gateway.tokens.control_tokens import ControlTokens

# Enough of a prompt's end to show whether the template has already begun the model's thinking.
_PROMPT_END = 16
_TEXT_ENDS = ("<|endoftext|>", "<|end_of_text|>")
_QUESTION = {"role": "user", "content": "Go."}
_PARAMETERS = {"type": "object", "properties": {"word": {"type": "string", "description": "A word."}}}
_TOOL = {"type": "function", "function": {"name": "probe", "description": "Try.", "parameters": _PARAMETERS}}
# Its white space must survive the template and the reading.
_WORD = "  asked\n"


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
        name = OTHER_NAMES.get(call_format, call_format)
        if name and name not in FORMATS:
            raise SetupError(
                f"The call format {name!r} is not known. "
                f"Leave out `call_format`, or give one of: {', '.join(FORMATS)}."
            )
        self._added = {token.content: each for each, token in self._tokenizer.added_tokens_decoder.items()}
        self._control, self._format = ControlTokens(self._tokenizer), FORMATS["hermes"]
        try:
            fitting = self._fitting()
        except _TemplateFailed as error:
            raise SetupError(f"{error} Give a `chat_template` that takes tools.") from None
        if not fitting:
            raise SetupError(
                f"The template of {self.name} writes calls in none of the formats that can be read: "
                f"{', '.join(FORMATS)}. Give another `chat_template`, or use a chat endpoint."
            )
        if name not in ("", fitting):
            raise SetupError(
                f"The template of {self.name} writes calls in the format {fitting!r}, not {call_format!r}. "
                "Leave out `call_format`."
            )
        self.call_format = fitting

    def render(self, messages: Sequence[Json], tools: Sequence[Json], options: Json) -> list[int]:
        """The prompt for the next reply. A control token that a message spells out stays text."""
        how = {"add_generation_prompt": True, "tokenize": False}
        shown = [self._format.shown(each) if each["role"] == "assistant" else each for each in messages]
        try:
            with self._lock:
                given = self._control.broken([shown, tools or None])
                return self._control.encode(self._tokenizer.apply_chat_template(*given, **options | how))
        except Exception as error:
            said = f"The chat template of {self.name} failed: {error!r}."
            raise _TemplateFailed(said, code="rejected") from error

    def continuation(self, last_id: int, reply: Json, messages: Sequence[Json], options: Json) -> list[int]:
        """The ids between a reply that ended in `last_id` and the next one, which show these messages."""
        after = self._after(reply, messages, options)
        past_stop = self._added.get(self._format.past_stop)
        end = next((index for index, each in enumerate(after) if each in (*self.stop_ids, past_stop)), None)
        if end is None:
            return after
        # A reply that was cut off lacks the token that ends a turn.
        ended = after[end] == last_id or (after[end] == past_stop and last_id in self.stop_ids)
        return after[end + ended :]

    def parse(self, sampled: list[int], prompt: list[int], tools: list[Json]) -> Parsed:
        body = sampled[:-1] if sampled and sampled[-1] in self.stop_ids else sampled
        pieces: list[list[int]] = [[]]
        for each in body:
            if each in self._dividers:
                pieces += [[each], []]
            elif each not in self._dropped:
                pieces[-1].append(each)
        with self._lock:
            texts, prompt_end = list(map(self._decode, pieces)), self._decode(prompt[-_PROMPT_END:])
        try:
            return self._format.read(texts, prompt_end, tools)
        except (
            RecursionError
        ):  # the model wrote it, so it goes back to the model and does not void the reward
            return Parsed("", "", [WrittenCall("".join(texts), "", None)])

    def _after(self, reply: Json, messages: Sequence[Json], options: Json) -> list[int]:
        """What the template writes after a reply's last word: the end that two stand-ins for it share."""
        one, other = (self.render([_QUESTION, _stand_in(reply, w), *messages], [], options) for w in "AB")
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(reversed(one), reversed(other), strict=False))
        return one[len(one) - len(list(shared)) :]

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _ids(self, tokens: Iterable[str]) -> set[int]:
        return {self._added[each] for each in tokens if each in self._added}

    def _fitting(self) -> str:
        """Takes up the format in which the template's own call reads back as it was, and gives its name."""
        # Kimi's template writes the id, which holds the tool's name.
        call = {"id": "functions.probe:0", "type": "function", "function": {"name": "probe"}}
        result = {"role": "tool", "tool_call_id": call["id"], "name": "probe", "content": "answered"}
        prompt = self.render([_QUESTION], [_TOOL], {})
        shows_tools = "probe" in self._decode(prompt)
        messages = [_QUESTION, _stand_in({"tool_calls": [call]}, _WORD), result]
        whole = self.render(messages, [_TOOL], {}) if shows_tools else []
        if not all(word in self._decode(whole) for word in ("asked", "answered")):
            raise SetupError(
                f"The chat template of {self.name} does not show tools, their calls and their results. "
                "Give a `chat_template` that does."
            )
        pairs = zip(prompt, whole, strict=False)
        start = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        turn_end = [each for each in self._after({}, [_QUESTION], {}) if each in self._added.values()][:1]
        for name in FORMATS:
            if all(token in self._added for token in FORMATS[name].stops + FORMATS[name].dividers):
                self._take_up(name, turn_end)
                written = list(takewhile(lambda each: each not in self.stop_ids, whole[start:]))
                calls = self.parse(written, whole[:start], [_TOOL]).calls
                if [(each.name, each.arguments) for each in calls] == [("probe", {"word": _WORD})]:
                    return name
        return ""

    def _take_up(self, name: str, turn_end: list[int]) -> None:
        form = self._format = FORMATS[name]
        stops = {*turn_end, self._tokenizer.eos_token_id, *self._ids(_TEXT_ENDS + form.stops)}
        self.stop_ids: list[int] = sorted(stops - {None, self._added.get(form.past_stop)})
        self._dividers = self._ids(form.dividers)
        self._dropped = set(self._tokenizer.all_special_ids) - self._ids(form.tags) if form.tags else set()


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
