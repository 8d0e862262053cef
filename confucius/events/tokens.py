"""Token ids stored so that a log grows linearly: each prompt leaves out what it shares with the last call."""

from collections.abc import Iterable
from dataclasses import replace

from confucius.events.types import Tokens

# What vLLM and SGLang call weights that were given no version.
UNNAMED = "default"


def joined_versions(versions: Iterable[object]) -> str | None:
    """`Tokens.weights`: each version that sampled a part of a reply, in order. None if none has a name."""
    names = dict.fromkeys(UNNAMED if each in (None, "") else str(each) for each in versions)
    return ",".join(names) if names.keys() - {UNNAMED} else None


class TokenChain:
    """Give it every call's tokens in order, in either form."""

    def __init__(self) -> None:
        self._last: list[int] = []

    def copy(self) -> "TokenChain":
        other = TokenChain()
        other._last = self._last.copy()
        return other

    def unpack(self, tokens: Tokens) -> Tokens:
        prompt = self._last[: tokens.shared] + tokens.prompt
        self._last = prompt + tokens.sampled
        return replace(tokens, prompt=prompt, shared=0)

    def pack(self, tokens: Tokens) -> Tokens:
        last = self._last
        prompt = last[: tokens.shared] + tokens.prompt if tokens.shared else tokens.prompt
        # In place, and with no slice to compare: a long rollout would spend most of a step on copying ids.
        shared = len(last)
        last += prompt[shared:]
        if last != prompt:
            differing = (
                index for index, (old, new) in enumerate(zip(last, prompt, strict=False)) if old != new
            )
            shared = next(differing, len(prompt))
        last[shared:] = prompt[shared:] + tokens.sampled
        return replace(tokens, prompt=prompt[shared:], shared=shared, routed_experts=None, sampling=None)
