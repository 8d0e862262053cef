"""The limit on tokens that a throttling error states. A request that is larger than it can never pass."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_LIMIT_HEADERS = r"x-ratelimit-limit-tokens.*|.*-ratelimit-input-tokens-limit"
# "tokens per min (TPM): Limit 30000", "input_token_count, limit: 16000", "20000 input tokens per minute"
_LIMIT = r"(?:token|\btpm\b)[^\n]{0,50}?\blimit:? (\d+)|(\d+) (?:input |prompt )?tokens per"
# Our count of a prompt is an estimate.
_MARGIN = 0.9


class TokenLimit(NamedTuple):
    size: int
    # The server's own count of the request, if it gives one. It may include room for the reply.
    requested: int = 0
    # Whether the request was refused although none of the limit was in use.
    unused: bool = False

    def bars(self, tokens: int, taken: int, *, cache_is_free: bool) -> bool:
        """Whether no wait helps a prompt of about `tokens`. `taken` is the largest that the server has answered."""
        if self.requested:
            return self.requested > self.size
        if not self.unused and (cache_is_free or taken > self.size):
            tokens -= taken
        return tokens > self.size * _MARGIN


def token_limit(message: str, headers: Mapping[str, str]) -> TokenLimit | None:
    said = re.sub(r"(?<=\d),(?=\d{3})", "", message.lower())
    # A shorter prompt does not help with these.
    if re.search(r"output.tokens?.(per|count)|requests per", said):
        return None
    stated = [
        (int(value), headers.get(re.sub(r"\blimit\b", "remaining", name)) == value)
        for name, value in headers.items()
        if re.fullmatch(_LIMIT_HEADERS, name) and value.isdecimal() and int(value)
    ]
    size, unused = min(stated, default=(0, False))
    if named := re.search(_LIMIT, said):
        requested = re.search(r"requested:? ~?(\d+)", said)
        return TokenLimit(int(named[1] or named[2]), int(requested[1]) if requested else 0, unused)
    return TokenLimit(size, unused=unused and "token" in said) if size else None
