"""Serving the report to this machine's browser, and to nobody else."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, unquote

from confucius.errors import SetupError
from confucius.events.types import Json
from confucius.host.viewer.page import page
from confucius.host.viewer.source import Source, encode

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_PATIENCE = 0.3
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def names_this_machine(host: str, others: Sequence[str] = ()) -> bool:
    """For a Host header. A web page can point its own name at 127.0.0.1, but its requests carry that name."""
    # With any port, since an SSH tunnel may change it.
    return re.sub(r":\d+\Z", "", host.lower()) in (*_LOOPBACK, *map(str.lower, others))


class ReportServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, source: Source, port: int = 0) -> None:
        self.source = source
        self.page = page(served=True).encode()
        # Loopback is open to the machine's other users, and to containers on the host's network.
        self.secret = secrets.token_urlsafe(16)
        source.index(patience=0)
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise SetupError(
                f"Cannot listen on port {port}: {error.strerror}. Give another --port."
            ) from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/{self.secret}/"


class _Handler(BaseHTTPRequestHandler):
    server: ReportServer
    timeout = 60

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        address, _, query = self.path.partition("?")
        secret, slash, path = address.removeprefix("/").partition("/")
        if not names_this_machine(self.headers.get("Host", "")):
            self._send(HTTPStatus.FORBIDDEN, b"The report answers only at 127.0.0.1 and localhost.")
        elif not (slash and secrets.compare_digest(secret.encode(), self.server.secret.encode())):
            self._send(HTTPStatus.NOT_FOUND, b"Open the whole address that `confucius view` printed.")
        elif not path:
            self._send(HTTPStatus.OK, self.server.page, "text/html")
        else:
            self._send_document(unquote(path), dict(parse_qsl(query)))

    def _document(self, key: str, query: dict[str, str]) -> Json | None:
        source = self.server.source
        if key == "index":
            return source.index(_PATIENCE)
        for number in range(len(source.runs)):
            if key == f"search/{number}":
                return source.search(number, query.get("text", ""), query.get("after", ""), _PATIENCE)
        return source.rollout(key)

    def _send_document(self, key: str, query: dict[str, str]) -> None:
        try:
            document = self._document(key, query)
        except (SetupError, OSError) as error:
            self._send(HTTPStatus.INTERNAL_SERVER_ERROR, str(error).encode(errors="replace"))
            return
        if document is None:
            self._send(HTTPStatus.NOT_FOUND, b"There is no such rollout.")
            return
        body = encode(document)
        tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        if self.headers.get("If-None-Match") == tag:
            self._send(HTTPStatus.NOT_MODIFIED, b"", ETag=tag)
        else:
            self._send(HTTPStatus.OK, body, "application/json", ETag=tag)

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain", **headers: str) -> None:
        self.send_response(status)
        sized = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in {**_HEADERS, **sized, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
