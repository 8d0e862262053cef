"""The launcher's side of every model call: it holds the keys, enforces the limits and keeps the record."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
from confucius.models.concessions import warn_of_blindness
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
        return Session(self, partial(self._model, settings, task_id), settings, record, on_call)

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
        if settings.asks_for("view_picture"):
            warn_of_blindness(settings.model)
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


@dataclass
class _Conversation:
    model: Model
    cancel: Cancellation
    # The last call's `edited` and length in tokens.
    row: tuple[int, int] = (0, 0)


class Session:
    """One rollout's model, behind its limits. Its attributes are evidence that no container can alter."""

    def __init__(
        self,
        gateway: Gateway,
        open_model: Callable[[Cancellation, OnText, Path], Model],
        settings: Settings,
        record: Path,
        on_call: OnCall | None,
    ) -> None:
        self._open_model, self._path = open_model, record
        self._conversations: dict[int, _Conversation] = {}
        self._closed = False
        self._lock = threading.Lock()
        model = self._conversation(0).model
        self.name = model.name
        self.window = model.window
        self.settings = settings
        self.totals = Totals()
        self.last_step: Reply | None = None
        # Whether the model has been able to touch the container.
        self.acted = False
        # Why the last step went wrong, if that was no doing of the rollout's.
        self.fault: SetupError | InfrastructureError | None = None
        # One that no later step clears.
        self._lasting_fault: SetupError | InfrastructureError | None = None
        # Why the gateway hung up on its client.
        self.refused = ""
        # Whoever keeps the rollout's log sets this.
        self.on_retry: OnText = lambda text: None
        # Told on the agent's own connection, since the model's commands could write them in the log.
        self.steered = False
        self.clock, self._shared_clock = RolloutClock(gateway.now), gateway.shared_clock(settings)
        self._gateway, self._on_call = gateway, on_call
        self._record = RecordWriter(record, model.name)
        self._requests, self._under_way = 0, set[int]()
        # Where the gateway reads the calls itself, the server is not to blame for a broken one.
        self._tools = ToolSupport("" if settings.tokenizer else model.name, gateway.servers_that_call)
        self._announced = False
        # The tokens of all its training rows.
        self._total_tokens = 0
        # In a task of several steps: how many the agent has asked for, and those that it is yet to be given.
        self.steps_asked = 0
        self._steps = SimpleQueue[tuple[Json, _Conversation] | None]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
            for conversation in self._conversations.values():
                conversation.cancel.cancel()  # which also abandons a call under way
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
        if (own := self._conversations[0]).cancel.cancelled:
            own = self._new_conversation(0)
        self.clock = RolloutClock(self._gateway.now)
        self._steps.put(({"statement": statement, "limits": limits}, own))

    def end_step(self) -> None:
        """Abandons a call that is still under way."""
        self._conversations[0].cancel.cancel()

    def await_step(self) -> Json | None:
        """For the thread that answers the agent, so no call is under way. None once the rollout is over."""
        self.steps_asked += 1
        if not (given := self._steps.get()):
            return None
        self.fault = self.last_step = self._lasting_fault = None
        step, self._conversations[0] = given
        self._requests = 0
        return step

    def note_retry(self, text: str, conversation: int = 0) -> None:
        self.clock.call_is_retried(conversation)
        self.on_retry(text)

    def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """As `Model.complete`, for our own agent."""
        try:
            return self.answer(request, on_text)
        except (SetupError, InfrastructureError) as fault:
            if request.purpose == "step":
                self.fault = fault
            elif is_callers(self.settings):  # a trainer must not score steps that its own fault made worse
                self._lasting_fault = fault
            raise

    def answer(self, request: Request, on_text: OnText | None = None, conversation: int = 0) -> Reply:
        """Conversations may call at the same time. The reply's token ids go to the record alone."""
        with _only_foreseen(), self._admitted(request, conversation):
            if self._lasting_fault:
                raise self._lasting_fault
            with self.clock.held(conversation):  # a Ray node may have to wait for word from the launcher
                self._gateway.check_budget()
                own = self._conversation(conversation)
            reply = self._ask(own.model, request, on_text, conversation)
            return self._keep(Call(request, reply, conversation), own)

    def fail(self, fault: SetupError | InfrastructureError) -> None:
        """No call is made after this, and none under way can clear the fault."""
        with self._lock:
            self.fault = self._lasting_fault = fault

    def forget(self, conversation: int) -> None:
        """Frees the model of a conversation that will not go on."""
        with self._lock:
            if own := self._conversations.pop(conversation, None):
                own.cancel.cancel()

    def limit_reached(self, under_way: int = 0) -> LimitReached | None:
        steps, cost = self.settings.max_steps, self.settings.max_cost
        if 0 < cost <= self.totals.known_cost:
            return LimitReached("max_cost", f"The rollout reached its limit of ${cost:,.2f}.")
        if 0 < (tokens := self.settings.max_total_tokens) <= self._total_tokens:
            return LimitReached("max_total_tokens", f"The rollout reached its limit of {tokens:,} tokens.")
        if 0 < steps <= self.totals.steps + under_way:
            return LimitReached("max_steps", f"The rollout reached its limit of {steps} steps.")
        return None

    @contextmanager
    def _admitted(self, request: Request, conversation: int) -> Iterator[None]:
        with self._lock:
            announced, self._announced = self._announced, True
        if not announced:
            self._gateway.on_first_call(self._path)
        with self._lock:
            limit = self.limit_reached(len(self._under_way))
            if limit and (request.purpose == "step" or limit.reason != "max_steps"):
                raise limit
            if self._requests >= MOST_REQUESTS:
                raise LimitReached(
                    "context", f"The rollout made {MOST_REQUESTS} requests without taking a step."
                )
            if request.purpose != "step" and 0 < 2 * self.settings.max_steps <= self.totals.summaries:
                raise LimitReached("max_steps", "The rollout asked for more than two summaries a step.")
            self._requests += 1
            self._under_way.add(conversation)
        try:
            yield
        finally:
            self._under_way.discard(conversation)

    def _conversation(self, number: int) -> _Conversation:
        """Each has a model of its own, which holds its history, its token ids and its seeds."""
        if own := self._conversations.get(number):
            return own
        own = self._new_conversation(number)
        with self._lock:
            self._conversations[number] = own
            if self._closed:
                own.cancel.cancel()
        return own

    def _new_conversation(self, number: int) -> _Conversation:
        cancel, place = Cancellation(), self._path / str(number) if number else self._path
        model = self._open_model(cancel, partial(self.note_retry, conversation=number), place)
        return _Conversation(model, cancel)

    def _ask(self, model: Model, request: Request, on_text: OnText | None, conversation: int) -> Reply:
        if is_callers(self.settings):  # a trainer may hold a call for its batch, or for a training step
            with self.clock.held(conversation), self._shared_clock.held():
                return model.complete(request, on_text)
        self.clock.call_begins(conversation)
        reply = None
        try:
            return (reply := model.complete(request, on_text))
        finally:
            self.clock.call_ends(reply.seconds if reply else 0.0, conversation)

    def _count_tokens(self, call: Call, own: _Conversation) -> None:
        """A call that goes on from the last one adds only what is new."""
        (edited, length), usage = own.row, call.reply.usage
        extends = edited == call.request.edited and length <= usage.prompt
        own.row = call.request.edited, usage.prompt + usage.output
        self._total_tokens += own.row[1] - (length if extends else 0)

    def _keep(self, call: Call, own: _Conversation) -> Reply:
        request, reply = call.request, call.reply
        self._gateway.charge(reply.cost or 0.0)
        with self._lock:
            self._under_way.discard(call.conversation)
            if self._closed or own.cancel.cancelled:
                raise InfrastructureError("The rollout ended before the model answered.")
            self.totals = self.totals.plus(request.purpose, reply, slip=call.slipped)
            self._count_tokens(call, own)
            turn = self._record.append(request, reply, call.conversation)
            if self._on_call:
                self._on_call(call)
            if request.purpose == "step":
                self.last_step, self._requests = turn, 0
                self.fault = self._lasting_fault or self._tools.fault_after(call)
                self.acted = self.acted or bool(reply.calls)
        return turn


@contextmanager
def _only_foreseen() -> Iterator[None]:
    try:
        yield
    except (ContextOverflow, LimitReached, SetupError, InfrastructureError):
        raise
    except Exception as error:
        raise InfrastructureError(f"The gateway failed: {error!r}") from error
