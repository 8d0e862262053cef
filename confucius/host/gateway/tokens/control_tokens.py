"""Keeps a control token that a message spells out from becoming that token.

Transformers' own `sanitize_control_tokens` is newer than the release that verl needs.
"""

import re
import secrets
from typing import Any

# No message can guess it, and no template's escaping changes it.
_BREAK = secrets.token_hex(16)


class ControlTokens:
    """A tokenizer's special tokens, and the other added ones that its template writes."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, template = tokenizer, str(tokenizer.chat_template)
        added = tokenizer.added_tokens_decoder.values()
        texts = [each.content for each in added if each.special or each.content in template]
        # Only a first character is matched, since two tokens can overlap.
        starts = [f"{re.escape(each[0])}(?={re.escape(each[1:])})" for each in texts if each[1:].strip()]
        self._start = re.compile("|".join(starts) or "(?!)")

    def broken(self, value: Any) -> Any:
        """`value`, with a break inside each control token in its texts."""
        if isinstance(value, str):
            return self._start.sub(rf"\g<0>{_BREAK}", value)
        if isinstance(value, dict):
            return {self.broken(key): self.broken(each) for key, each in value.items()}
        return list(map(self.broken, value)) if isinstance(value, list | tuple) else value

    def encode(self, text: str) -> list[int]:
        """The ids of `text` without its breaks. No token spans one."""
        first, *rest = text.split(_BREAK)
        ids, line = self._ids(first), self._ids("\n") if rest else []
        for piece in rest:
            after = self._ids(f"\n{piece}")  # SentencePiece would put a space before the start of a text
            ids += after[len(line) :] if after[: len(line)] == line else self._ids(piece)
        return ids

    def _ids(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False)["input_ids"])
