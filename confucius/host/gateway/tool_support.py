"""Telling a self-hosted server that cannot call tools from a model that does not, which deserves its zero."""

from confucius.errors import SetupError
from confucius.events.mistakes import slip_of
from confucius.events.types import Message
from confucius.host.gateway.record import Call
from confucius.models.providers import PROVIDERS

# No tokenizer gets more characters than this into a token, over a whole prompt.
_LONGEST_TOKEN = 6


class ToolSupport:
    """One rollout's evidence. `proven` is shared: the servers that have returned a call, to any rollout."""

    def __init__(self, model: str, proven: set[str]) -> None:
        known = PROVIDERS.get(model.partition("/")[0])
        self._model, self._flags, self._proven = model, known.tool_flags if known else "", proven
        self._sign = ""

    def fault_after(self, call: Call) -> SetupError | None:
        """The fault that the rollout has if it ends here. One parsed call clears its server for good."""
        server = f"{self._model} at {call.reply.server}"
        if call.reply.calls:
            self._proven.add(server)
        if not (self._flags and call.reply.server) or server in self._proven:
            return None
        if call.request.tools and slip_of(call.reply) == "leaked_call":
            self._sign = "the model's calls arrive as text"
        elif call.request.tools and 0 < call.reply.usage.prompt < _least_tokens(call):
            self._sign = (
                f"it counted only {call.reply.usage.prompt} tokens in a prompt, so it leaves the tools out"
            )
        said = f"The server of {server} has returned no tool call, and {self._sign}. {self._flags}"
        return SetupError(said, code="no_tool_calls") if self._sign else None


def _least_tokens(call: Call) -> float:
    request = call.request
    texts = [request.system, *(turn.text for turn in request.turns if isinstance(turn, Message))]
    texts += [f"{tool.description} {tool.parameters}" for tool in request.tools]
    return sum(len(" ".join(text.split())) for text in texts) / _LONGEST_TOKEN
