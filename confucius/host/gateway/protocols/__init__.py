"""The protocols that other agents speak. A request is rebuilt in our own terms, and never forwarded.

exchange = exchange_for(path)        # one for each HTTP request; None is a 404
request = exchange.read(body)        # or BadRequest, whatever the bytes
exchange.keep_alive()                # any number of these, and then one of:
exchange.answer(reply)
exchange.error(failure)
"""

from confucius.host.gateway.protocols.base import Exchange
from confucius.host.gateway.protocols.chat import Chat
from confucius.host.gateway.protocols.checked import BadRequest
from confucius.host.gateway.protocols.memory import Memory
from confucius.host.gateway.protocols.messages import Messages, MessagesCount
from confucius.host.gateway.protocols.responses import Responses, ResponsesCount

__all__ = ["BadRequest", "Exchange", "Memory", "exchange_for"]

_PATHS: dict[str, type[Exchange]] = {
    "/chat/completions": Chat,
    "/messages": Messages,
    "/messages/count_tokens": MessagesCount,
    "/responses": Responses,
    "/responses/input_tokens": ResponsesCount,
}


def exchange_for(path: str, memory: Memory | None = None) -> Exchange | None:
    """For a POST to this path, which may have a query. A rollout's `memory` only makes reading faster."""
    kind = _PATHS.get(path.partition("?")[0].rstrip("/").removeprefix("/v1"))
    return kind(memory or Memory()) if kind else None
