"""What the scripted servers share: HTTP, the script, the window, the prefix cache and faults."""

import itertools
import json
import re
import socket
import ssl
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from confucius.events.types import Usage
from confucius.models import Backoff, connect
from confucius.settings import load
from tests.support.servers.script import STATUS_FAULTS, Fault, Say, as_say
from tests.support.servers.seen import Reject, Seen, count_tokens

KEY = "scripted-key-0123456789abcdef"
_STEP_IN_ID = re.compile(r"_step(\d+)_")
_STEP_IN_SUMMARY = re.compile(r"Scripted summary of (\d+) steps")


class Server:
    """A subclass gives one API's side: `variables`, `authorized`, `parse`, `answer` and `error`."""

    provider = model = ""
    stream_type = "text/event-stream"
    keep_alive = b": keep-alive\n\n"
    smallest_cached = 1024
    headers = None  # a test may give every answer some more

    def __init__(
        self, script=(), *, model=None, window=1_000_000, tls=False, keep=200, host="127.0.0.1", port=0
    ):
        """`window` is in tokens. Only the first request and the last `keep` hold on to their text."""
        self.model = model or self.model
        self.window = window
        self.requests: list[Seen] = []
        self.ca_file = None
        self._keep = keep
        self._function = script if callable(script) else None
        self._says, self._faults, self._injected = [], {}, []
        for entry in () if callable(script) else script:
            if isinstance(entry, Fault):
                self._faults.setdefault(len(self._says), []).extend([entry] * entry.times)
            else:
                self._says.append(as_say(entry))
        self._unmarked_steps = {}
        self._cached = set()
        self._serial = itertools.count(1)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._http = _Http((host, port), _Handler)
        self._http.owner, self._http.connections = self, set()
        self._http.tls = self._make_tls(host) if tls else None
        self.url = f"{'https' if tls else 'http'}://{host}:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, daemon=True).start()

    @property
    def name(self):
        return f"{self.provider}/{self.model}"

    @property
    def environ(self):
        """All that a process needs to reach this server. In a container, mount `ca_file` at its own path."""
        tls = {"CONFUCIUS_CA_FILE": str(self.ca_file)} if self.ca_file else {}
        return {"CONFUCIUS_MODEL": self.name, **self.variables(), **tls}

    @property
    def rejections(self):
        """Why each request that broke a rule or overflowed the window was rejected. Faults are not here."""
        return [seen.rejection for seen in self.requests if seen.rejection]

    def settings(self, **changes):
        return replace(load(environ=self.environ), **changes)

    def connect(self, *, on_retry=None, **changes):
        """The real adapter for this server, with almost no wait between retries."""
        return connect(
            self.settings(**changes), self.environ, on_retry=on_retry, backoff=Backoff(0.001, 0.01)
        )

    def inject(self, *faults):
        """Faults for the next requests, whatever their step."""
        self._injected += [fault for fault in faults for _ in range(fault.times)]

    def rewrite(self, change):
        """From now on, `change` may alter each event of an answer in place."""
        answer = self.answer

        def rewritten(*arguments):
            events = answer(*arguments)
            for event in events if isinstance(events, list) else [events]:
                if isinstance(event, dict):
                    change(event)
            return events

        self.answer = rewritten

    def close(self):
        self._closed.set()
        # Ends the accept loop now, not at its next poll.
        with suppress(OSError):
            self._http.socket.shutdown(socket.SHUT_RDWR)
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._http.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self.ca_file:
            self.ca_file.unlink(missing_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def serial(self):
        return next(self._serial)

    def call_id(self, prefix, call, seen):
        """It carries the step, which is how the script's place survives compaction."""
        return f"{prefix}_step{seen.step}_{self.serial():012d}" if call.id is None else call.id

    def listing(self):
        return {"object": "list", "data": [{"id": self.model, "object": "model"}]}

    def page(self, path):
        return self.listing() if path.endswith("/models") else None

    def sizes(self, blocks):
        return [count_tokens(block.text) for block in blocks]

    def cache(self, seen, body, prefixes, totals):
        """Automatic caching: the longest prefix that any earlier request had is a read."""
        known = next((n for n in range(len(prefixes), 0, -1) if prefixes[n - 1] in self._cached), 0)
        self._cached.update(prefixes[known:])
        read = totals[known - 1] if known and totals[known - 1] >= self.smallest_cached else 0
        return Usage(input=totals[-1] - read, cache_read=read)

    def frame(self, event):
        return f"data: {json.dumps(event)}\n\n".encode()

    def _make_tls(self, host):
        import trustme

        authority = trustme.CA()
        with tempfile.NamedTemporaryFile(suffix=".pem", delete=False) as file:
            file.write(authority.cert_pem.bytes())
        self.ca_file = Path(file.name)
        self.ca_file.chmod(0o644)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(host).configure_cert(context)
        return context

    def _serve(self, http, seen):
        with self._lock:
            self.requests.append(seen)
            if len(self.requests) > self._keep + 1 and (old := self.requests[-self._keep - 1]).answered:
                old.raw, old.blocks, old.tokens = b"", [], None
        try:
            if not self.authorized(seen):
                raise Reject("", "bad_key")
            try:
                body = json.loads(seen.raw.decode())
            except ValueError as error:
                raise Reject(f"The request body is not valid JSON: {error}") from None
            if b"\\ud" in seen.raw and re.search("[\ud800-\udfff]", json.dumps(body, ensure_ascii=False)):
                raise Reject("The request body is not valid JSON: no low surrogate in string")
            self.parse(seen, body)
            totals = list(itertools.accumulate(self.sizes(seen.blocks)))
            seen.usage = Usage(input=totals[-1])
            if totals[-1] > self.window:
                raise Reject("", "overflow")
            prefixes = list(itertools.accumulate(seen.blocks, lambda *pair: hash(pair), initial=0))[1:]
            say, fault = self._next(seen, prefixes)
        except Reject as reject:
            seen.rejection = str(reject) or reject.kind
            return http.send(seen, *self.error(reject.kind, seen, str(reject)))
        except Exception:
            seen.rejection = traceback.format_exc()
            return http.send(seen, *self.error("invalid", seen, seen.rejection))
        seen.fault = fault and fault.kind
        if seen.fault == "given":
            return http.send(seen, fault.status, fault.body)
        if seen.fault in STATUS_FAULTS:
            status, error, headers = self.error(fault.kind, seen, "The script calls this request invalid.")
            wait = {} if fault.retry_after is None else {"retry-after": fault.retry_after}
            return http.send(seen, status, error, headers | wait)
        if self._closed.wait(None if seen.fault == "silence" else say.delay):
            return http.hang_up()
        with self._lock:
            output = count_tokens(say.text + (say.thinking or "") + "".join(call.text for call in say.calls))
            seen.usage = replace(self.cache(seen, body, prefixes, totals), output=output)
        answer = self.answer(seen, body, say)
        if fault:
            return self._break(http, seen, answer)
        if isinstance(answer, dict):
            return http.send(seen, 200, answer)
        http.begin(self.stream_type, b"".join(map(self.frame, answer)), last=seen)

    def _next(self, seen, prefixes):
        seen.step = self._step(seen.blocks, prefixes)
        entry = self._function(seen) if self._function else None
        with self._lock:
            faults = self._injected or (not seen.summary and self._faults.get(seen.step))
            fault = entry if isinstance(entry, Fault) else faults.pop(0) if faults else None
        if fault and fault.say:
            say = fault.say
        elif entry is not None and entry is not fault:
            say = as_say(entry)
        elif seen.summary:
            say = Say(f"Scripted summary of {seen.step} steps.")
        else:
            say = self._says[seen.step] if seen.step < len(self._says) else Say("The script has ended.")
        if seen.summary and say.calls:
            say = Say(f"Scripted summary of {seen.step} steps.")
        if not fault and not seen.summary and not any(call.id is None for call in say.calls):
            self._unmarked_steps[prefixes[-1]] = seen.step
        return say, fault

    def _step(self, blocks, prefixes):
        """From the newest sign of one: a call's id, a reply that had no such id, or a summary."""
        replies = 0
        for index in range(len(blocks) - 1, 0, -1):
            block = blocks[index]
            if block.kind == "call" and (match := _STEP_IN_ID.search(block.id)):
                return int(match[1]) + 1 + replies
            if (
                block.role == "user"
                and block.kind == "text"
                and (match := _STEP_IN_SUMMARY.search(block.text))
            ):
                return int(match[1]) + replies
            replies += block.role == "assistant" and blocks[index - 1].role != "assistant"
            if (step := self._unmarked_steps.get(prefixes[index - 1])) is not None:
                return step + max(replies, 1)
        return replies

    def _break(self, http, seen, answer):
        if isinstance(answer, dict):
            if seen.fault == "half_error":
                return http.send(seen, *self.error("overloaded", seen, ""))
            whole = json.dumps(answer).encode()
            http.begin("application/json", whole[: len(whole) // 2])
        else:
            # Up to the middle of the last call's arguments, or of the text.
            http.begin(self.stream_type, b"".join(map(self.frame, answer[: -self.closing_events - 1])))
        if seen.fault == "half_pings" and not isinstance(answer, dict):
            while not self._closed.wait(0.02):
                http.chunk(self.keep_alive)
        if seen.fault in ("half_silence", "half_pings"):
            self._closed.wait()
        if seen.fault in ("half_drop", "half_silence", "half_pings"):
            return http.hang_up()
        garbage = b"event: x\ndata: {not json\n\n" if seen.fault == "half_garbage" else b""
        http.chunk(self.stream_error() if seen.fault == "half_error" else garbage, last=seen)


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


class _Http(ThreadingHTTPServer):
    request_queue_size = 1024

    def server_bind(self):
        # The base class looks its own name up in DNS.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def finish_request(self, request, address):
        # A client that hangs up, or does not trust the certificate, is no fault of the server's.
        with suppress(OSError):
            request = self.tls.wrap_socket(request, server_side=True) if self.tls else request
            self.connections.add(request)
            try:
                super().finish_request(request, address)
            finally:
                self.connections.discard(request)
                request.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_GET(self):
        page = self.server.owner.page(self.path)
        self.send(None, 200 if page else 404, page or {})

    def do_POST(self):
        arrived = time.time()
        raw = self.rfile.read(length := int(self.headers.get("content-length", 0)))
        if len(raw) < length:  # the client was killed while it sent this, so there is no request to judge
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.owner._serve(self, Seen(self.path, headers, raw, arrived))

    def send(self, seen, status, body, headers=None):
        data = json.dumps(body).encode()
        self._head(
            status, {"content-type": "application/json", "content-length": len(data), **(headers or {})}
        )
        if seen:
            seen.answered = time.time()
        self.wfile.write(data)

    def begin(self, content_type, data, last=None):
        self._head(200, {"content-type": content_type, "transfer-encoding": "chunked"})
        self.chunk(data, last)

    def chunk(self, data, last=None):
        if last:
            last.answered = time.time()
        self.wfile.write(
            (b"%x\r\n%s\r\n" % (len(data), data) if data else b"") + (b"0\r\n\r\n" if last else b"")
        )
        self.wfile.flush()

    def hang_up(self):
        self.close_connection = True

    def _head(self, status, headers):
        self.send_response_only(status)
        for name, value in (headers | (self.server.owner.headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass
