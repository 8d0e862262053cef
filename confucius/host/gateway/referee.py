"""How the rollout of another agent's program ends, by what the gateway saw.

Once the model has replied, its commands can kill the program, choose its exit status, and perhaps send requests of
their own. So none of those is a fault. A fault is a model that does not answer, or a failure of the program's own work.
"""

import time

from confucius.errors import InfrastructureError, LimitReached, SetupError
from confucius.events.mistakes import slip_of
from confucius.events.types import End, Reply, Result
from confucius.host.gateway.conversations import Asked, same_start
from confucius.host.gateway.gateway import Session
from confucius.models.base import ContextOverflow, Request

# No known agent waits for less than this before it takes a call for lost.
PATIENCE = 240.0

Fault = SetupError | InfrastructureError


class Referee:
    """For one thread at a time. The program's own work is what begins like its first request with tools."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._main: Request | None = None
        # The last call of its own work, the last reply to one, and how many in a row were slips.
        self._asked: Asked | None = None
        self._reply: Reply | None = None
        self._slips = 0
        # Whether anything has come of a reply: a call, or another request.
        self._begun = False
        # What the ending is if the program gives up before its own work has another reply.
        self._trouble: Fault | LimitReached | None = None

    @property
    def fault(self) -> Fault | None:
        """The one that keeps the program from working, though it may still be trying."""
        return self._trouble if isinstance(self._trouble, Fault) else None

    def asked(self, asked: Asked) -> None:
        request = asked.request
        # A request for a title may come first, and an agent may change its prompt or its tools as it goes.
        first_with_tools = not (self._begun or (self._main and self._main.tools))
        if not self._main or (request.tools and (first_with_tools or self._answers_main(request))):
            self._main = request
        self._begun = self._begun or (
            self._session.acted and any(isinstance(turn, Reply) for turn in request.turns)
        )
        if self._is_main(request):
            self._asked = asked

    def answered(self, request: Request, reply: Reply) -> LimitReached | None:
        """The limit at which the program has to stop now."""
        self._begun = self._begun or bool(reply.calls)
        if not self._is_main(request):
            return None
        self._reply, self._trouble = reply, None
        # An agent with no tools reads calls from the text.
        self._slips = self._slips + 1 if request.tools and slip_of(reply) else 0
        if 0 < self._session.settings.max_slips < self._slips:
            said = f"{self._slips} replies in a row were neither a call nor an answer ({slip_of(reply)})."
            return LimitReached("slips", said)
        return None

    def failed(self, request: Request, error: Exception) -> bool:
        """Whether the program may go on, since another request may do better."""
        if isinstance(error, ContextOverflow):
            fix = "Give the server a longer context, or lower `max_tokens`."
            first = not self._session.acted or (self._is_main(request) and not self._begun)
            self._trouble = (
                SetupError(f"The first prompt does not fit the model's window: {error} {fix}")
                if first
                else LimitReached("context", f"The agent gave up on a history that did not fit. {error}")
            )
            return True
        if not (isinstance(error, Fault) and error.code == "rejected" and self._session.acted):
            return False
        if self._is_main(request) or self._answers_main(request):
            self._trouble = error
        return True

    def refused(self, body: bytes, why: str) -> None:
        """Of a request that could not be read."""
        said = f"The gateway refused the agent's request: {why}"
        if not self._session.acted:
            self._trouble = SetupError(said)
        elif any(call_id.encode() in body for call_id in self._open_calls()):
            self._trouble = InfrastructureError(said)

    def gave_up_waiting(self, status: int) -> Fault | None:
        """Ask it as the program exits. A signal is not giving up."""
        if not (asked := self._asked) or asked.deliveries or _was_killed(status):
            return None
        waited = time.monotonic() - asked.since
        if not asked.repeats and waited < PATIENCE:
            return None
        said = f"The agent stopped waiting for the model after {waited:.0f} s. Raise its own timeout."
        return InfrastructureError(said, code="stalled")

    def at_exit(self, status: int, said: str) -> End | Fault | LimitReached:
        last_words = said.strip().rpartition("\n")[2][:500]
        exited = f"exited with status {status}. {last_words}".strip()
        # A command may have sent the request that failed, and then killed the program before it could ask.
        is_doubtful = self.fault and self._session.acted and _was_killed(status)
        if trouble := self._session.fault or (None if is_doubtful else self._trouble):
            return trouble
        if not (reply := self._reply):
            if self._session.acted:
                return LimitReached("crash", f"The agent {exited}")
            if self._asked:
                return InfrastructureError(f"Before the model's first reply, the agent {exited}")
            return SetupError(f"The agent asked the model nothing, and {exited}")
        if reply.stop == "refusal":
            return End("finished", "refusal", "The model refused to go on.")
        if self._slips and not reply.calls:
            return LimitReached(
                "slips", f"The last reply was neither a call nor an answer ({slip_of(reply)})."
            )
        # Some agents end on a call that submits the work, and one with no tools on any reply.
        answered = self._main and self._main.tools and not reply.calls
        if self._asked and self._asked.reply is reply and (answered or status == 0):
            return End("finished", "done")
        return LimitReached("crash", f"In the middle of its work, the agent {exited}")

    def _is_main(self, request: Request) -> bool:
        return bool(self._main and same_start(self._main, request))

    def _answers_main(self, request: Request) -> bool:
        ids = self._open_calls()
        return any(isinstance(turn, Result) and turn.call_id in ids for turn in reversed(request.turns))

    def _open_calls(self) -> list[str]:
        return [call.id for call in self._reply.calls] if self._reply else []


def _was_killed(status: int) -> bool:
    return not 0 <= status < 128
