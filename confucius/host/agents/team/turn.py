"""A model's turn: an ordinary sealed rollout, with its events relayed to the bus."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import IO

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError
from confucius.events.codec import is_shallow
from confucius.host.agents.team.bus import Log
from confucius.host.agents.team.entries import Answered, Assigned, Charged, Relayed
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.record import Call
from confucius.host.rollout.run import run_rollout
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.store.extras import Extras, write_log
from confucius.host.store.rollout import RolloutFolder
from confucius.host.threads import in_background
from confucius.repo.extras import log_beside

# The model's commands can write its log, so only this much of it goes to the bus.
RELAY_LIMIT = 64 << 20
_POLL_SECONDS = 0.25


def take_turn(
    assigned: Assigned, spec: RolloutSpec, gateway: Gateway, log: Log, cancellation: Cancellation
) -> Answered:
    """The answer is the last reply as the gateway saw it, the patch and a Coder's extras."""
    spec.out.mkdir(parents=True, exist_ok=True)
    if assigned.patch or assigned.extras:
        (start := spec.out / "start.diff").write_bytes(assigned.patch.encode(errors="surrogateescape"))
        write_log(log_beside(start), assigned.extras)
        spec = replace(spec, start_patch=start)
    last = ""

    def charge(call: Call) -> None:
        nonlocal last
        reply, step = call.reply, call.request.purpose == "step"
        last = reply.text if step else last
        paid = Charged(
            step=step, usage=reply.usage, cost=reply.cost, seconds=reply.seconds, slip=call.slipped
        )
        log.append(replace(paid, server=reply.server, role=assigned.role, turn=assigned.turn))

    over = Cancellation()
    relay = in_background(lambda: _relay(assigned, RolloutFolder(spec.out), log, over))
    try:
        outcome = run_rollout(spec, gateway, cancellation, charge)
    finally:
        over.cancel()
        relay.result()
    answer = Answered(**vars(outcome.ending))
    if outcome.status == "failed":
        return answer
    wanted = outcome.patch_file if assigned.role in ("researcher", "coder") else None
    patch = wanted.read_bytes().decode(errors="surrogateescape") if wanted else ""
    extras = Extras.of(RolloutFolder(spec.out)).to_text() if wanted and assigned.role == "coder" else ""
    return replace(answer, text=last, patch=patch, extras=extras, steered=outcome.steered)


def _relay(assigned: Assigned, folder: RolloutFolder, log: Log, over: Cancellation) -> None:
    """The open file outlasts the rollout's clearing away, so it can be read to its end."""
    file: IO[bytes] | None = None
    rest, last = b"", False
    # A bus that is lost also fails the turn's answer, which is where that is reported.
    with suppress(InfrastructureError, OSError):
        try:
            while not last:
                last = over.wait(_POLL_SECONDS)
                if file := file or folder.open_events():
                    *lines, rest = (rest + file.read(RELAY_LIMIT - file.tell())).split(b"\n")
                    if entries := [entry for line in lines if (entry := _relayed(assigned, line))]:
                        log.append(*entries)
        finally:
            if file:
                file.close()


def _relayed(assigned: Assigned, line: bytes) -> Relayed | None:
    with suppress(ValueError, RecursionError):
        # Nesting that barely parses here could stop a reader whose stack is deeper.
        if isinstance(event := json.loads(line), dict) and is_shallow(event, 101):
            event.pop("pictures", None)  # they would soon use up the bus
            return Relayed(role=assigned.role, turn=assigned.turn, event=event)
    return None
