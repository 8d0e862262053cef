"""Whose fault a provider's error is, and so what to do about it."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confucius.errors import Code, SetupError
from confucius.models.base import ContextOverflow
from confucius.models.rate_limits import token_limit
from confucius.models.retry import Transient

_SPENT = (
    "spend_limit_reached|insufficient_quota|billing_error|billing_hard_limit|credit balance is too low"
    "|insufficient balance|reached your specified .*usage limits|spending cap|servicequotaexceeded"
    "|exceeded_current_quota|budget_exceeded"
)
_THROTTLED = "rate_limit|throttl|overloaded|resource_exhausted|too_many_requests|modelnotready"
_OVERFLOW = (
    "prompt is too long|input is too long|context_length_exceeded|exceeds the context window"
    "|exceed the configured limit|maximum context length|exceeds the maximum number of tokens"
    "|exceeds the maximum allowed length|exceed_context_size|exceeds the available context size"
    "|request_too_large|exceed context limit|longer than the (maximum model|model's context) length"
    "|context length is only|maximum (input|prompt) length|exceeded model token limit|prompt too long"
    "|reduce the length of the messages|contextwindowexceeded|greater than the context length"
    "|maximum context limit|exceeds the model's context|prompt exceeds|input too long|too many input tokens"
    "|range of input length"
    r"|payload size exceeds|current length is \d+ while limit|tokens \+ `max_new_tokens` must be"
    # A server that gives the reply what is left of the window, and finds nothing left.
    r"|max_\w*tokens\W* must be [^.]{0,40}(got|but is) (-\d|0\b)"
)
# Any other way to say so has a word from each of these.
_SIZE = (
    r"tokens?\b|prompt|input|messages|conversation|length|payload|context.(size|window|limit)|request.size"
)
_EXCESS = r"exceed|too.(long|large|big|many)|(long|larg|great)er than|overflow|not fit|over the|(?<!\S)-\d"
_STALE = (
    "invalid `signature`|invalid_encrypted_content|thought.signature|blocks .*cannot be modified"
    r"|ids? must be unique|duplicate\w* tool.call.id|tool.call.id .*duplicate"
)
# Groq; Ollama; llama.cpp; gpt-oss on vLLM; Gemini.
_GARBLED = (
    "tool_use_failed|output_parse_failed|failed to call a function"
    "|error parsing tool call|tool call parsing failed|xml syntax error on line"
    "|failed to parse (input at pos|tool call)|output that does not match the expected"
    "|unexpected tokens remaining in message header|malformed_function_call"
)
_NO_TOOLS = "enable-auto-tool-choice|requires --jinja|does not support tools|support tool use"
_FILTER_CODES = (
    r"content_?(filter|policy)(?!_error)|invalid_prompt|(bio|cyber|misalignment)_policy|responsibleai"
    r"|data_?inspection_?failed|moderation_blocked|sensitive_?content|\b1301\b"
)
# Without such a code, a message must name a filter and say that it struck. One that is only set up wrongly has not.
_FILTER = (
    "content.?(filter|policy|management|safety|exists risk)|usage (polic|guideline)|moderation|guardrail"
    "|safety.(system|check|filter|polic|reason)|(prohibited|inappropriate|unsafe|sensitive|harmful).content"
    "|(high|security) risk|(prompt|input|output|response) was (blocked|flagged|filtered)"
)
_STRUCK = (
    "blocked|filtered|flagged|violat|rejected|refused|trigger|intervened|detected|may contain|exists risk"
)
# A firewall's 403 and a ban on the account use those words too. These are OpenRouter's and xAI's filters.
_FORBIDDEN_CONTENT = "input was flagged|content violates"
_BAD_KEY = (
    "authentication_error|invalid_api_key|api key not valid|api_key_invalid|api key expired|expiredtoken"
)
_NO_MODEL = "model_not_found|not_found_error|model identifier is invalid|model not exist|on-demand throughput"
_INVALID = "invalid_request|validation|badrequest|invalid_argument|data_residency_mismatch"


class Rejected(Exception):
    """The provider will never take this request as it is."""


class StaleReasoning(Rejected):
    """The provider does not accept its own reasoning or call ids, which were sent back to it."""


class Garbled(Exception):
    """The model wrote a call that its own server cannot read."""


class Refused(Exception):
    """The provider's policy forbids an answer."""


def classify(name: str, key: str, status: int, body: Any, headers: Mapping[str, str]) -> Exception:
    """The exception for an error from the model `name`. `status` is 200 for one inside a stream."""
    labels, message, code = _read(body)
    labels = f"{labels} {headers.get('x-amzn-errortype', '').partition(':')[0]}".strip()
    if status == 200 and code:
        status = code
    what = " ".join(filter(None, [str(status) if status != 200 else "", labels])) or "an error"
    said = f"{name} answered {what}" + (f": {message.rstrip('.')}." if message else ".")

    def mentions(pattern: str) -> bool:
        return bool(re.search(pattern, f"{labels} {message}".lower()))

    # First, since these quote what the model wrote, which may be anything.
    if mentions(_GARBLED):
        return Garbled(message)
    if mentions(_NO_TOOLS):
        return SetupError(f"{said} The agent needs a server that can call tools.", code="no_tool_calls")
    if status == 402 or mentions(_SPENT):
        return SetupError(f"{said} Add credit or raise the account's limit.", code="no_credit")
    if not isinstance(body, str) and _is_filtered(status, labels.lower(), str(message).lower()):
        return Refused(said)
    # Before overflow: a throttled call may be told that it has "too many tokens".
    if status in (429, 529) or re.search(_THROTTLED, labels.lower()):
        wait, limit = _retry_after(headers), token_limit(str(message), headers)
        return Transient(said, _outage(status, labels), throttled=True, retry_after=wait, limit=limit)
    if status == 413 or mentions(_OVERFLOW):
        return ContextOverflow(said)
    if status in (401, 403) or mentions(_BAD_KEY):
        return SetupError(f"{said} Check {key}, and that it may use this model.", code="credentials")
    if status in (404, 405) or mentions(_NO_MODEL):
        return SetupError(
            f"{said} Check the model's name and `base_url`; "
            "a server that has only Chat Completions is chat/<name>.",
            code="unknown_model",
        )
    if status < 500 and mentions(_STALE):
        return StaleReasoning(said)
    passing = status >= 500 or status in (408, 409, 424, 499) or (status == 200 and not mentions(_INVALID))
    if passing or headers.get("x-should-retry") == "true":
        return Transient(said, _outage(status, labels), retry_after=_retry_after(headers))
    return Rejected(said)


def is_overflow(failure: Exception, tokens: int, window: int | None, taken: int) -> bool:
    """Whether an error in words that we do not know is about the size of a prompt of about `tokens`.

    `taken` is the largest prompt that the server has answered, so no smaller number can be its window.
    """
    if isinstance(failure, Transient):
        return failure.code in ("server_error", "provider_error") and tokens > (window or math.inf)
    said = str(failure).lower()
    named = (
        re.findall(r"\b\d{4,8}\b", said.replace(",", "")) if re.search("token|context|length", said) else []
    )
    limits = [0.75 * size for size in map(int, named) if size >= taken]
    return tokens >= min([0.9 * (window or math.inf), *limits])


def speaks_of_size(failure: Exception) -> bool:
    """Whether a rejection says, in any words, that something in the request is too large."""
    if isinstance(failure, Transient) and failure.code != "provider_error":
        return False
    said = _own_words(str(failure).partition(" answered ")[2].lower())
    return bool(
        re.search(_SIZE, said) and re.search(_EXCESS, said) and not re.search("deadline|timed?.?out", said)
    )


def _is_filtered(status: int, labels: str, message: str) -> bool:
    """A refusal is graded, so in doubt this says no."""
    said = _own_words(message)
    if status >= 500:
        return "new_sensitive" in said  # MiniMax
    if status == 403:
        return bool(re.search(_FORBIDDEN_CONTENT, said))
    return status in (200, 400, 422, 451) and bool(
        re.search(_FILTER_CODES, labels) or (re.search(_FILTER, said) and re.search(_STRUCK, said))
    )


def _own_words(message: str) -> str:
    """A validation error goes on to quote the request, which may say anything."""
    return re.split(r"""['"]input\\?['"]:|input_value=""", message)[0][:600]


def _outage(status: int, labels: str) -> Code:
    if status in (503, 529) or "overloaded" in labels.lower():
        return "overloaded"
    if status == 429 or re.search(_THROTTLED, labels.lower()):
        return "throttled"
    return "server_error" if status >= 500 else "provider_error"


def _read(body: Any) -> tuple[str, str, int]:
    """An error's type and codes, its message, and any status that it carries, from every provider's shape."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        return "", str(body or ""), 0
    details = body.get("details")
    labels = [body.get(key) for key in ("type", "code", "status")]
    labels.append(details.get("error_code") if isinstance(details, dict) else None)
    labels.append(inner.get("code") if isinstance(inner := body.get("innererror"), dict) else None)
    message = body.get("message") or body.get("Message") or body.get("detail") or ""
    # OpenRouter says "Provider returned error", and has the provider's own words here.
    metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
    more = [metadata.get("provider_name"), metadata.get("raw"), body.get("failed_generation")]
    # A body in a shape that we do not know is shown whole.
    message = ": ".join(map(str, filter(None, [message, *more]))) or ("" if any(labels) else str(body or ""))
    code = body.get("code")
    return (
        " ".join(dict.fromkeys(label for label in labels if isinstance(label, str) and label != "error")),
        message,
        code if isinstance(code, int) and 400 <= code < 600 else 0,
    )


def _retry_after(headers: Mapping[str, str]) -> float:
    from email.utils import parsedate_to_datetime

    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[header]) * unit) < math.inf:
                return seconds
    with suppress(KeyError, ValueError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0.0)
    return 0.0
