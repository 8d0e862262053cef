"""Answers another agent's program, over the channel of `confucius.models.channel`."""

import json
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import IO

from confucius.agent.run import UNPRICED, ending
from confucius.errors import InfrastructureError, LimitReached, SetupError
from confucius.events.codec import dumps
from confucius.events.types import End, Event, Notice, Reply
from confucius.host.gateway.connections import Connection, Received, demultiplex
from confucius.host.gateway.conversations import Asked, Conversations
from confucius.host.gateway.gateway import Session
from confucius.host.gateway.protocols import BadRequest, Exchange, Memory, exchange_for
from confucius.host.gateway.referee import Fault, Referee
from confucius.host.gateway.steps import Steps
from confucius.host.threads import in_background
from confucius.models.base import ContextOverflow, Request
from confucius.models.channel import MOST_STREAMS, STEERED, Channel
from confucius.models.credentials import redacted
from confucius.models.gateway import TOO_LARGE

# Further calls wait, so that no rollout can get itself throttled.
MOST_AT_ONCE = 8

_SERVED = "The gateway answers POST at /v1/chat/completions, /v1/messages and /v1/responses."


class Front:
    """One rollout's. Give its `serve` to `listening` or `serve_stdio`."""

    _channel: Channel

    def __init__(self, session: Session, keep_alive: float = 15.0, secrets: Sequence[str] = ()) -> None:
        """`keep_alive` is the longest that a waiting agent hears nothing, in seconds. The model reads no `secrets`."""
        self._session, self._keep_alive, self._secrets = session, keep_alive, secrets
        self._conversations, self._memory = Conversations(session.forget), Memory()
        self._steps, self._referee = Steps(session.name), Referee(session)
        self._under_way: set[Future[Reply]] = set()
        self._turns = threading.Semaphore(MOST_AT_ONCE)
        self._end: End | None = None
        self._heard = self._exited = self._told_end = self._warned = False
        # Held while events are sent too, so that the log has them in order.
        self._lock = threading.RLock()
        session.on_retry = lambda text: self._tell([Notice(text, "retry")])

    @property
    def end(self) -> End | None:
        """How the rollout ended by the gateway's record, where that says. `judge` takes it as `decided`."""
        silence = None if self._heard else SetupError("The agent asked the model nothing. Check its command.")
        fault = self._referee.fault or silence
        return self._end or (ending(fault) if fault else None)

    def serve(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        """Until the container hangs up."""
        self._channel = Channel(reader, writer)
        with suppress(OSError):
            self._channel.tell({"name": self._session.name, "window": self._session.window})
            try:
                for message in demultiplex(self._channel, self._answer):
                    if message == dumps(STEERED).encode():
                        self._session.steered = True
                        continue
                    status, said = _exit_in(message)
                    if not self._exited:
                        self._exited = True
                        in_background(partial(self._conclude, status, said))
            except ValueError as error:
                why = f"The container broke the gateway's channel: {str(error)[:300]}"
                self._stop(LimitReached("damage", why) if self._session.acted else InfrastructureError(why))
                while reader.read(1 << 16):  # so that it can still write its patch
                    pass

    def _answer(self, connection: Connection, received: Received) -> None:
        exchange = exchange_for(received.path, self._memory) if received.method == "POST" else None
        if not exchange:
            if received.method == "POST":
                with self._lock:
                    self._referee.refused(b"", f"{received.path!a:.100} is not served. {_SERVED}")
            return connection.respond(404, json.dumps({"error": {"message": _SERVED}}).encode())
        try:
            asked = self._read(exchange, received.body)
        except Exception as error:
            with self._lock:
                if isinstance(error, ContextOverflow):
                    self._referee.failed(Request("", [], []), error)
                elif isinstance(error, BadRequest):
                    self._referee.refused(received.body or b"", str(error))
                elif not isinstance(error, LimitReached):
                    self._stop(InfrastructureError(f"The gateway failed: {error!r}"))
            return connection.respond(*exchange.error(error, self._session.window))
        if not asked:
            return connection.respond(200, exchange.count())
        while not wait([asked.answer], self._keep_alive).done:
            connection.stream(exchange.keep_alive(), exchange.content_type)
        self._deliver(connection, exchange, asked)

    def _deliver(self, connection: Connection, exchange: Exchange, asked: Asked) -> None:
        begun, status = exchange.begun, 200
        if reply := asked.reply:
            body = exchange.answer(reply)
        elif begun and not exchange.stream:
            # No client reads an error in a body with status 200. Cut off, it asks again and gets the real status.
            return
        else:
            error = asked.answer.exception()
            assert isinstance(error, Exception)
            status, body = exchange.error(error, self._session.window)
        # Counted first, since the agent may act on it at once.
        asked.deliveries += not connection.closed
        if begun:
            connection.stream(body, exchange.content_type, last=True)
        else:
            connection.respond(status, body, exchange.content_type if reply else "application/json")

    def _read(self, exchange: Exchange, body: bytes | None) -> Asked | None:
        """The call that answers it, if it needs one."""
        if body is None:
            raise ContextOverflow(TOO_LARGE)
        request = exchange.read(redacted(body, self._secrets))
        return None if exchange.counts_only else self._ask(request)

    def _ask(self, request: Request) -> Asked:
        with self._lock:
            self._heard = True
            if asked := self._conversations.repeated(request):
                return asked
            if self._end or self._exited:
                raise LimitReached("ended", "The rollout has ended.")
            if len(self._under_way) >= MOST_STREAMS:
                raise LimitReached("parallel", f"Over {MOST_STREAMS} requests are under way.")
            # `edited` tells the model that a failure is no sign of wrong settings, as a first request's is.
            asked = self._conversations.place(request, edited=int(self._session.acted))
            self._referee.asked(asked)
            self._tell(self._steps.of_request(asked))
            self._under_way.add(asked.answer)
        in_background(partial(self._call, asked))
        return asked

    def _call(self, asked: Asked) -> None:
        try:
            with self._turns:
                reply = self._session.answer(asked.request, conversation=asked.conversation)
        except Exception as error:
            with self._lock:
                self._under_way.discard(asked.answer)
                asked.answer.set_exception(error)
                if not self._referee.failed(asked.request, error):
                    # An agent that kept asking in vain has met no limit of the model's.
                    in_vain = isinstance(error, LimitReached) and error.reason == "context"
                    self._stop((in_vain and self._referee.fault) or error)
            return
        with self._lock:
            self._session.acted = True  # an agent may find commands in any text
            self._under_way.discard(asked.answer)
            self._tell([*self._warnings(reply), *self._steps.of_reply(asked, reply)])
            asked.answer.set_result(reply)
            if limit := self._referee.answered(asked.request, reply):
                self._stop(limit)

    def _warnings(self, reply: Reply) -> list[Notice]:
        if self._warned or reply.cost is not None or not self._session.settings.max_cost:
            return []
        self._warned = True
        return [Notice(UNPRICED, "warning")]

    def _conclude(self, status: int, said: str) -> None:
        with self._lock:
            impatience, under_way = self._referee.gave_up_waiting(status), list(self._under_way)
        if not impatience:
            wait(under_way)  # they are paid for, and one may show that the provider is dead
        with self._lock:
            if not self._end:
                self._stop(impatience or self._referee.at_exit(status, said))

    def _stop(self, why: End | Exception) -> None:
        """The first ending stands, unless a fault follows before the container is told."""
        with self._lock:
            if self._told_end or (self._end and not isinstance(why, Fault)):
                return
            self._end = why if isinstance(why, End) else ending(why)
            if isinstance(why, Fault):
                self._session.fail(why)
            elif under_way := list(self._under_way):
                in_background(lambda: self._tell_end(under_way))
                return
            self._tell_end()

    def _tell_end(self, after: Sequence[Future[Reply]] = ()) -> None:
        wait(after)
        with self._lock:
            assert self._end
            self._tell([self._end])
            self._told_end = True

    def _tell(self, events: Sequence[Event]) -> None:
        with self._lock, suppress(OSError, ValueError):  # the container is gone
            if events and not self._told_end:
                self._channel.tell({"events": events})


def _exit_in(message: bytes) -> tuple[int, str]:
    with suppress(KeyError, RecursionError, TypeError):
        fields = json.loads(message)
        if type(fields["exited"]) is int and type(said := fields.get("said", "")) is str:
            return fields["exited"], said
    raise ValueError("it sent a message that is not known")
