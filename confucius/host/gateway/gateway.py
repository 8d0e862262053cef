"""The launcher's side of every model call: it holds the keys, enforces the limits and keeps the record."""

import logging
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Self
from weakref import WeakValueDictionary

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, LimitReached, SetupError
from confucius.events.types import Json, Reply
from confucius.host.engines.stalls import awake
from confucius.host.gateway.callers import EPISODE, OpenModel, is_callers, no_caller
from confucius.host.gateway.clock import RolloutClock, SharedClock
from confucius.host.gateway.record import Call, RecordWriter, Totals
from confucius.host.gateway.sampling import with_own_seed
from confucius.host.gateway.tool_support import ToolSupport
from confucius.host.gateway.weights import HeldForUpdates, Weights
from confucius.models import Backoff, connect, resolve_name
from confucius.models.base import ContextOverflow, Model, OnText, Request
from confucius.models.files import find_file
from confucius.models.providers import open_model
from confucius.models.retry import Retrying
from confucius.settings import Settings

log = logging.getLogger(__name__)

OnCall = Callable[[Call], None]

# Requests between two steps. One that fails counts against no other limit, and the agent gives up long before.
MOST_REQUESTS = 40


class BudgetSpent(InfrastructureError):
    """The total budget ran out. That is no fault of the rollout it stops, which is not scored."""


class Gateway:
    """Shared by a process's rollouts, which all wait when one is throttled.

    `models` makes one rollout's model, in place of the provider that its settings name.
    `budget` is the most that all of them may cost, in USD, counting from `spent`; 0 means no limit.
    Calls already under way when it runs out are finished and counted.
    `callers` opens the models that live in the caller's program, and `on_first_call` gets the record's path
    when a rollout first asks its model.
    """

    def __init__(
        self,
        models: Callable[[Settings], Model] | None = None,
        *,
        budget: float = 0.0,
        spent: float = 0.0,
        callers: OpenModel = no_caller,
        on_first_call: Callable[[Path], None] = lambda record: None,
    ) -> None:
        self.budget = budget
        self.spent = spent
        self._models = models
        self.weights = Weights()
        self.callers, self.on_first_call = callers, on_first_call
        self._backoff = Backoff()
        self._checked: set[str] = set()
        self.servers_that_call: set[str] = set()
        self._clocks = WeakValueDictionary[str, SharedClock]()
        self._lock = threading.Lock()

    @property
    def exhausted(self) -> bool:
        return 0 < self.budget <= self.spent

    def now(self) -> float:
        """On a clock that stands still while this process does, and during weight updates."""
        return awake() - self.weights.paused_seconds()

    def shared_clock(self, settings: Settings) -> SharedClock:
        """As `now`, and it also stands still while the rollout of these settings waits for the caller's model."""
        with self._lock:
            return self._clocks.setdefault(settings.base_url, SharedClock(self.now))

    def check(self, settings: Settings, task_id: str = "") -> str:
        """The name of the model that `settings` leads to, or a SetupError. No call is made."""
        if is_callers(settings):
            return settings.model
        provider, _, name = settings.model.partition("/")
        if provider == "replay" and not (task_id or self._models) and find_file(name, os.environ).is_dir():
            return settings.model  # it has a script for each task, and each is checked when it runs
        return self._model(settings, task_id, Cancellation()).name

    def preflight(self, settings: Settings) -> None:
        """Asks the model's servers whether they are there, once. Raises SetupError if no rollout could work."""
        key = repr((settings.model, settings.summary_model, settings.base_url, settings.prices))
        if not (self._models or is_callers(settings)) and key not in self._checked:
            from confucius.models.preflight import preflight

            for warning in preflight(settings, os.environ, budget=bool(self.budget)):
                log.warning("%s", warning)
            self._checked.add(key)

    def open(
        self, settings: Settings, record: Path, on_call: OnCall | None = None, task_id: str = ""
    ) -> "Session":
        def connected(closed: Cancellation) -> Model:
            return self._model(settings, task_id, closed, lambda text: session.note_retry(text), record)

        session: Session = Session(self, connected, settings, record, on_call)
        return session

    def charge(self, cost: float) -> None:
        with self._lock:
            self.spent += cost

    def check_budget(self) -> None:
        if self.exhausted:
            raise BudgetSpent(f"The total budget of ${self.budget:,.2f} is spent. Raise it to go on.")

    def _model(
        self,
        settings: Settings,
        task_id: str,
        cancel: Cancellation,
        on_retry: OnText | None = None,
        record: Path | None = None,
    ) -> Model:
        """A rollout's model, which is retried, and held during weight updates."""
        if self._models:
            return self._models(settings)
        if not is_callers(settings):
            environ = {**os.environ, "TASK_ID": task_id}
            return connect(
                settings,
                environ,
                on_retry=on_retry,
                backoff=self._backoff,
                cancel=cancel,
                opener=partial(self._held, record),
            )
        model = self.callers(with_own_seed(settings, record), cancel)
        if settings.model == EPISODE:
            return model
        model = HeldForUpdates(model, self.weights, settings.weights_version, cancel)
        return Retrying(model, model, settings.retries, self._backoff, cancel, on_retry)

    def _held(
        self,
        record: Path | None,
        name: str,
        settings: Settings,
        environ: Mapping[str, str],
        cancel: Cancellation,
    ) -> Model:
        """A provider's model, whose calls wait for the end of a weight update."""
        if name != resolve_name(settings, environ):  # it only writes summaries
            return HeldForUpdates(open_model(name, settings, environ, cancel), self.weights, "", cancel)
        label = settings.weights_version
        if name.startswith(("vllm/", "sglang/")):
            # These load an SDK.
            from confucius.host.gateway.tokens.chat_server import ChatServer
            from confucius.host.gateway.tokens.server import TokenServer

            salted = settings.for_training or settings.tokenizer or label
            salt = partial(self.weights.salt, label) if salted else str
            own = replace(with_own_seed(settings, record), weights_version="")
            model: Model = (TokenServer if settings.tokenizer else ChatServer)(
                name, own, environ, cancel, salt
            )
        elif settings.tokenizer:
            raise SetupError(
                f"{name} takes no token ids. Use a vllm/ or sglang/ model, or unset `tokenizer`."
            )
        else:
            model = open_model(name, settings, environ, cancel)
        return HeldForUpdates(model, self.weights, label, cancel)


class Session:
    """One rollout's model, behind its limits. Its attributes are evidence that no container can alter."""

    def __init__(
        self,
        gateway: Gateway,
        connected: Callable[[Cancellation], Model],
        settings: Settings,
        record: Path,
        on_call: OnCall | None,
    ) -> None:
        self._closed, self._connected = Cancellation(), connected
        model = connected(self._closed)
        self.name = model.name
        self.window = model.window
        self.settings = settings
        self.totals = Totals()
        self.last_step: Reply | None = None
        # Whether the model has been able to touch the container.
        self.acted = False
        # Why the last step went wrong, if that was no doing of the rollout's.
        self.fault: SetupError | InfrastructureError | None = None
        # The agent can do without a summary, but a trainer must not score steps that its own fault made worse.
        self._summary_fault: SetupError | InfrastructureError | None = None
        # Why the gateway hung up on its client.
        self.refused = ""
        # Whoever keeps the rollout's log sets this.
        self.on_retry: OnText = lambda text: None
        # Told on the agent's own connection, since the model's commands could write them in the log.
        self.steered = False
        self.clock, self._shared_clock = RolloutClock(gateway.now), gateway.shared_clock(settings)
        self._gateway, self._model, self._on_call = gateway, model, on_call
        self._record = RecordWriter(record, model.name)
        self._requests = 0
        # Where the gateway reads the calls itself, the server is not to blame for a broken one.
        self._tools = ToolSupport("" if settings.tokenizer else model.name, gateway.servers_that_call)
        self._unannounced: Path | None = record
        # The tokens of all its training rows, and the last call's `edited` and length.
        self._total_tokens, self._row = 0, (0, 0)
        self._lock = threading.Lock()
        # In a task of several steps: how many the agent has asked for, and those that it is yet to be given.
        self.steps_asked = 0
        self._steps = SimpleQueue[tuple[Json, Model, Cancellation] | None]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed.cancel()  # which also abandons a call under way
            self._record.close()
        self._steps.put(None)

    def begin_step(self, statement: str, timeout: float) -> None:
        """A new conversation, with a clock of its own. The other limits count on."""
        self.settings = settings = replace(self.settings, timeout=timeout)
        limits = {
            "timeout": timeout,
            "max_steps": settings.max_steps and settings.max_steps - self.totals.steps,
            "max_cost": settings.max_cost and settings.max_cost - self.totals.known_cost,
        }
        model, closed = self._model, self._closed
        if closed.cancelled:
            model = self._connected(closed := Cancellation())
        self.clock = RolloutClock(self._gateway.now)
        self._steps.put(({"statement": statement, "limits": limits}, model, closed))

    def end_step(self) -> None:
        """Abandons a call that is still under way."""
        self._closed.cancel()

    def await_step(self) -> Json | None:
        """For the thread that answers the agent, so no call is under way. None once the rollout is over."""
        self.steps_asked += 1
        if not (given := self._steps.get()):
            return None
        self.fault = self.last_step = self._summary_fault = None
        step, self._model, self._closed = given
        self._requests, self._row = 0, (0, 0)
        return step

    def note_retry(self, text: str) -> None:
        self.clock.call_is_retried()
        self.on_retry(text)

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """As `Model.complete`. The reply's token ids go to the record alone."""
        if record := self._unannounced:
            self._unannounced = None
            self._gateway.on_first_call(record)
        self._check_limits(request)
        self._requests += 1
        try:
            if self._summary_fault:
                raise self._summary_fault
            with self.clock.held():  # a Ray node may have to wait for word from the launcher
                self._gateway.check_budget()
            reply = self._keep(request, whole := self._ask(request, on_text))
        except (ContextOverflow, LimitReached):
            raise
        except Exception as error:
            unforeseen = InfrastructureError(f"The gateway failed: {error!r}")
            fault = error if isinstance(error, SetupError | InfrastructureError) else unforeseen
            if request.purpose == "step":
                self.fault = fault
            elif is_callers(self.settings):
                self._summary_fault = fault
            if fault is error:
                raise
            raise fault from error
        if request.purpose == "step":
            self.last_step, self._requests = reply, 0
            self.fault = self._tools.fault_after(Call(request, whole))
            self.acted = self.acted or bool(reply.calls)
        return reply

    def limit_reached(self) -> LimitReached | None:
        steps, cost = self.settings.max_steps, self.settings.max_cost
        if 0 < cost <= self.totals.known_cost:
            return LimitReached("max_cost", f"The rollout reached its limit of ${cost:,.2f}.")
        if 0 < (tokens := self.settings.max_total_tokens) <= self._total_tokens:
            return LimitReached("max_total_tokens", f"The rollout reached its limit of {tokens:,} tokens.")
        if 0 < steps <= self.totals.steps:
            return LimitReached("max_steps", f"The rollout reached its limit of {steps} steps.")
        return None

    def _check_limits(self, request: Request) -> None:
        limit = self.limit_reached()
        if limit and (request.purpose == "step" or limit.reason != "max_steps"):
            raise limit
        if self._requests >= MOST_REQUESTS:
            raise LimitReached("context", f"The rollout made {MOST_REQUESTS} requests without taking a step.")
        if request.purpose != "step" and 0 < 2 * self.settings.max_steps <= self.totals.summaries:
            raise LimitReached("max_steps", "The rollout asked for more than two summaries a step.")

    def _ask(self, request: Request, on_text: OnText | None) -> Reply:
        if is_callers(self.settings):  # a trainer may hold a call for its batch, or for a training step
            with self.clock.held(), self._shared_clock.held():
                return self._model.complete(request, on_text)
        self.clock.call_begins()
        reply = None
        try:
            return (reply := self._model.complete(request, on_text))
        finally:
            self.clock.call_ends(reply.seconds if reply else 0.0)

    def _count_tokens(self, request: Request, reply: Reply) -> None:
        """A call that goes on from the last one adds only what is new."""
        edited, length = self._row
        extends = edited == request.edited and length <= reply.usage.prompt
        self._row = request.edited, reply.usage.prompt + reply.usage.output
        self._total_tokens += self._row[1] - (length if extends else 0)

    def _keep(self, request: Request, reply: Reply) -> Reply:
        self._gateway.charge(reply.cost or 0.0)
        with self._lock:
            if self._closed.cancelled:
                raise InfrastructureError("The rollout ended before the model answered.")
            call = Call(request, reply)
            self.totals = self.totals.plus(request.purpose, reply, slip=call.slipped)
            self._count_tokens(request, reply)
            turn = self._record.append(request, reply)
            if self._on_call:
                self._on_call(call)
        return turn
