"""Answers another agent's program, over the channel of `confucius.models.channel`."""

from typing import IO

from confucius.events.types import End
from confucius.host.gateway.gateway import Session


class Front:
    """One rollout's. Give its `serve` to `listening` or `serve_stdio`."""

    def __init__(self, session: Session, keep_alive: float = 15.0) -> None:
        self._session, self._keep_alive = session, keep_alive
        # How the rollout ended by the gateway's record, once the program has exited or was told to stop.
        # `judge` takes it as `decided`.
        self.end: End | None = None

    def serve(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        """Until the container hangs up or sends something malformed."""
        raise NotImplementedError
