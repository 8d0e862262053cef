"""Who may use a web application of ours."""

import secrets
from collections.abc import Sequence
from typing import Any

from confucius.host.viewer.server import names_this_machine


class OwnerOnly:
    """ASGI middleware. It stands before every route, so one that a library adds is covered too."""

    def __init__(self, app: Any, secret: str, hosts: Sequence[str]) -> None:
        self._app, self._secret, self._hosts = app, secret.encode(), hosts

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan" or not (refusal := self._refusal(dict(scope["headers"]))):
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # before it is accepted, which answers 403
        else:
            headers = [(b"content-type", b"text/plain")]
            await send({"type": "http.response.start", "status": 403, "headers": headers})
            await send({"type": "http.response.body", "body": refusal})

    def _refusal(self, headers: dict[bytes, bytes]) -> bytes:
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
        if not names_this_machine(host.decode("latin-1"), self._hosts):
            return b"The server does not answer at this name. Add the name to its `hosts`."
        # Some WebSocket libraries send the server's own address as their origin.
        if origin is not None and origin.partition(b"://")[2].lower() != host.lower():
            return b"Web pages may not use this server."
        if not (scheme.lower() == b"bearer" and secrets.compare_digest(secret, self._secret)):
            return b"Send the server's secret in the header `Authorization: Bearer SECRET`."
        return b""
