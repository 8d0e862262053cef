"""One adapter per wire protocol, with errors and prices. Importing this loads no SDK."""

import os
from collections.abc import Callable, Mapping

from confucius.cancellation import Cancellation, Cancelled
from confucius.errors import SetupError
from confucius.models.base import Model
from confucius.models.providers import open_model, resolve_name
from confucius.models.retry import Backoff, Retrying
from confucius.settings import Settings

__all__ = ["Backoff", "Cancelled", "connect", "resolve_name"]


def connect(
    settings: Settings,
    environ: Mapping[str, str] = os.environ,
    *,
    on_retry: Callable[[str], None] | None = None,
    backoff: Backoff | None = None,
    cancel: Cancellation | None = None,
    opener: Callable[[str, Settings, Mapping[str, str], Cancellation], Model] = open_model,
) -> Model:
    """The model for one rollout. Only the first one for a provider is costly: they share SDK clients.

    `on_retry` gets a line for people before each wait. Models that share a `backoff` all wait when
    one is throttled. Once `cancel` is cancelled, a call raises `Cancelled` at its next wait or chunk.
    The gateway gives an `opener` of its own, which makes the model that is retried.
    """
    for key in ("tokenizer", "max_total_tokens"):
        if getattr(settings, key) and opener is open_model:
            raise SetupError(f"`{key}` needs the gateway on the host. Use `confucius run`, or leave it out.")
    cancel = cancel or Cancellation()
    name = resolve_name(settings, environ)
    summary_name = resolve_name(settings, environ, summary=True)
    model = opener(name, settings, environ, cancel)
    summarizer = model if summary_name == name else opener(summary_name, settings, environ, cancel)
    return Retrying(model, summarizer, settings.retries, backoff or Backoff(), cancel, on_retry)
