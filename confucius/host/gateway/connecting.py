"""From a rollout's settings to its model, which is retried, and held during weight updates."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from confucius.cancellation import Cancellation
from confucius.host.gateway.callers import EPISODE, OpenModel, is_callers, no_caller
from confucius.host.gateway.weights import HeldForUpdates, Weights
from confucius.models import Backoff, connect, resolve_name
from confucius.models.base import Model, OnText
from confucius.models.providers import open_model
from confucius.models.retry import Retrying
from confucius.settings import Settings


@dataclass(frozen=True)
class Connector:
    weights: Weights
    callers: OpenModel = no_caller
    backoff: Backoff = field(default_factory=Backoff)

    def connect(
        self, settings: Settings, environ: Mapping[str, str], cancel: Cancellation, on_retry: OnText | None
    ) -> Model:
        if not is_callers(settings):
            return connect(
                settings, environ, on_retry=on_retry, backoff=self.backoff, cancel=cancel, opener=self._open
            )
        model = self.callers(settings, cancel)
        if settings.model == EPISODE:
            return model
        model = HeldForUpdates(model, self.weights, settings, cancel)
        return Retrying(model, model, settings.retries, self.backoff, cancel, on_retry)

    def _open(self, name: str, settings: Settings, environ: Mapping[str, str], cancel: Cancellation) -> Model:
        if settings.tokenizer and name == resolve_name(settings, environ):
            from confucius.host.gateway.tokens.server import TokenServer  # which loads an SDK

            model: Model = TokenServer(name, settings, environ, cancel)
        else:
            model = open_model(name, settings, environ, cancel)
        return HeldForUpdates(model, self.weights, settings, cancel)
