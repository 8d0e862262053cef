"""One HTTP exchange through an SDK: ready-made JSON goes in, and plain dicts or typed failures come out."""

import re
import ssl
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import httpx2

from confucius.cancellation import Cancellation, Cancelled
from confucius.errors import SetupError
from confucius.events.types import Json
from confucius.models.base import ContextOverflow
from confucius.models.clients import client_for, renew
from confucius.models.credentials import redacted, secrets, without_logins
from confucius.models.failures import Rejected, classify
from confucius.models.providers import PROVIDERS, credential
from confucius.models.proxies import proxy_for
from confucius.models.retry import Transient
from confucius.settings import Settings
from confucius.text import printable

# How many times `stall_timeout` a server may work unseen: sending only keep-alives, or not streaming.
_PATIENCE = 4
_CONNECT_TIMEOUT = 15.0
_LISTING_TIMEOUT = 10.0
_LONGEST_MESSAGE = 4000
# The clients whose credentials a server has taken.
_accepted: set[Any] = set()


class Transport:
    """To one server."""

    def __init__(
        self, name: str, url: str, settings: Settings, environ: Mapping[str, str], cancel: Cancellation
    ) -> None:
        provider = name.partition("/")[0]
        self.url = url
        # Of the last stream.
        self.headers: Mapping[str, str] = {}
        self._name, self._provider = name, provider
        self._key = credential(PROVIDERS[provider], environ)[0] or PROVIDERS[provider].keys[0]
        self._secrets = secrets({**environ, "CONFUCIUS_BASE_URL": url})
        self._client = client_for(provider, url, settings.ca_file, environ)
        self._sdk = sys.modules[type(self._client).__module__.partition(".")[0]]
        self._stall = settings.stall_timeout or None
        self._cancel = cancel
        self.address = without_logins(str(self._client.base_url)).rstrip("/")
        self._proxy = proxy_for(self.address)

    def listing(self) -> list[Json]:
        """The models that the server lists, if it has a list. Raises unless something like a server answers."""
        try:
            answer = self._client.get(
                "/models", cast_to=httpx2.Response, options={"timeout": _LISTING_TIMEOUT}
            )
        except self._sdk.APIStatusError as error:
            answer = error.response
        except self._sdk.APITimeoutError:
            raise self._unreachable(f"there was no answer in {_LISTING_TIMEOUT:g} s") from None
        except Exception as error:
            with self.naming_proxy():
                raise self._explain(error) from None
        status, is_page = answer.status_code, "html" in answer.headers.get("content-type", "")
        if status in (502, 503, 504) or self._is_proxys_answer(answer):
            raise self._unreachable(f"the answer was {status} {answer.reason_phrase}")
        if status == 200 and is_page:
            with self.naming_proxy():
                raise SetupError(
                    f"{self.address} serves a web page, not a model. Correct `base_url`, with its path."
                )
        with suppress(ValueError):
            return entries(answer.json())
        return []

    def answers(self) -> bool:
        with suppress(Transient, SetupError):
            self.listing()
            return True
        return False

    def get(self, path: str) -> Any:
        with self._translated():
            return self._client.get(path, cast_to=object, options={"timeout": _CONNECT_TIMEOUT})

    def post(self, path: str, body: bytes, headers: Mapping[str, str] | None = None) -> Any:
        timeout = httpx2.Timeout(self._stall and self._stall * _PATIENCE, connect=_CONNECT_TIMEOUT)
        options = {"timeout": timeout, "headers": headers or {}}
        return self._send(lambda: self._client.post(path, content=body, cast_to=object, options=options))

    def stream(self, path: str, body: bytes, headers: Mapping[str, str] | None = None) -> Iterator[Json]:
        timeout = httpx2.Timeout(self._stall, connect=_CONNECT_TIMEOUT)
        events = self._send(
            lambda: self._client.post(
                path,
                content=body,
                cast_to=object,
                options={"timeout": timeout, "headers": headers or {}},
                stream=True,
                stream_cls=self._sdk.Stream[object],
            )
        )
        with self._translated(), events:
            self.headers = events.response.headers
            watch = events.response.stream = _Watch(events.response.stream, self._stall, self._cancel)
            for event in events:
                watch.last_event = time.monotonic()
                yield event

    def failure(self, body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Exception:
        """The exception for an error that the provider sent."""
        return self._cleaned(classify(self._name, self._key, status, body, headers or {}))

    @contextmanager
    def naming_proxy(self) -> Iterator[None]:
        """Whatever goes wrong behind a proxy may be the proxy's doing, however much it looks like the server's."""
        try:
            yield
        except (ContextOverflow, Rejected, SetupError, Transient) as failure:
            if self._route not in str(failure):
                failure.args = (f"{failure}{self._route}",)
            raise

    @property
    def _route(self) -> str:
        return f" It went through {self._proxy}. {self._proxy.advice}" if self._proxy else ""

    def _send(self, request: Callable[[], Any], *, renewed: bool = False) -> Any:
        """Credentials that are refused are read again, since their file may have been rewritten."""
        try:
            with self._translated():
                answer = request()
        except SetupError as failure:
            if failure.code != "credentials" or not renew(self._provider, self._client):
                raise
            if not renewed:
                return self._send(request, renewed=True)
            if self._client in _accepted:  # they have expired, and the new ones may be on their way
                raise Transient(str(failure), "credentials") from None
            raise
        _accepted.add(self._client)
        return answer

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except Cancelled:
            raise
        except Exception as error:
            # No chaining: an SDK's exception holds the request, and with it the key.
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, self._sdk.APIStatusError):
            if self._is_proxys_answer(error.response):
                return self._unreachable(f"the answer was {error.status_code} {error.response.reason_phrase}")
            return self.failure(error.body, error.status_code, error.response.headers)
        if isinstance(error, self._sdk.APIError) and error.body:
            return self.failure(error.body)
        causes: list[BaseException] = [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        server = f"{self._name} at {self.address}"
        root = f"{causes[-1]}".rstrip(".") or type(causes[-1]).__name__
        failure: Exception
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
            failure = SetupError(f"Cannot trust {server}: {root}. Name its CA's PEM file in `ca_file`.")
        elif _is_about_credentials(error):
            failure = SetupError(
                f"Cannot get credentials for {self._name}: {root}. Check {self._key}.", code="credentials"
            )
        elif any(isinstance(cause, httpx2.ReadTimeout) for cause in causes):
            failure = Transient(
                f"{server} stalled for longer than stall_timeout ({self._stall} s).", "stalled"
            )
        else:
            return self._unreachable(root)
        return self._cleaned(failure)

    def _is_proxys_answer(self, answer: httpx2.Response) -> bool:
        """Over plain HTTP a proxy answers in the server's place, but not in JSON."""
        refused = answer.status_code in (403, 407, 500, 502, 503, 504)
        plain = self.address.startswith("http://") and "json" not in answer.headers.get("content-type", "")
        return bool(self._proxy and ((refused and plain) or answer.status_code == 407))

    def _unreachable(self, cause: str) -> Exception:
        said = f"The call to {self._name} at {self.address} failed: {cause}.{self._route}"
        return self._cleaned(Transient(said, "connection"))

    def _cleaned(self, failure: Exception) -> Exception:
        """One bounded line that holds no key, whatever the server echoed."""
        text = printable(" ".join(redacted(str(failure), self._secrets).split()))
        if len(text) > _LONGEST_MESSAGE:
            text = f"{text[: _LONGEST_MESSAGE - 200]} ... {text[-195:]}"
        failure.args = (text,)
        return failure


class _Watch(httpx2.SyncByteStream):
    """Sees the keep-alives that the SDKs swallow, which would otherwise let a dead call run for ever."""

    def __init__(self, chunks: httpx2.SyncByteStream, stall: float | None, cancel: Cancellation) -> None:
        self._chunks = chunks
        self._stall = stall
        self._cancel = cancel
        self.last_event = time.monotonic()

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            if self._cancel.cancelled:
                raise Cancelled("The model call was cancelled.")
            if self._stall and time.monotonic() - self.last_event > self._stall * _PATIENCE:
                raise httpx2.ReadTimeout("only keep-alives")
            yield chunk

    def close(self) -> None:
        self._chunks.close()


def _is_about_credentials(error: Exception) -> bool:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds & {"ClientError", "RuntimeError"}:  # from AWS's token service, or from a profile with no keys
        return bool(re.search("credentials|expired|invalidclienttoken|accessdenied", str(error).lower()))
    return bool(kinds & {"BotoCoreError", "GoogleAuthError", "CredentialsError", "WorkloadIdentityError"})


def entries(listing: Any) -> list[Json]:
    """The models in an answer to `GET /models`, which is a bare list on some servers."""
    listed = listing.get("data") if isinstance(listing, dict) else listing
    return [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
