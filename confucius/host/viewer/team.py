"""A team's rollout for the page: its turns, each with a transcript, and its candidates."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from confucius.errors import SetupError
from confucius.events import codec
from confucius.events.types import End, Event, Json, Reply, Result, ToolCall
from confucius.host.agents.team import entries
from confucius.host.agents.team.state import TeamState, Turn
from confucius.host.store.rollout import RolloutFolder
from confucius.host.viewer.transcript import DIFF_LIMIT, arrange, clip
from confucius.text import without_escapes


def read_team(folder: Path, *, growing: bool) -> Json | None:
    """None for a single agent's rollout. Times are seconds since the team's first turn."""
    if not (team := RolloutFolder(folder)).is_team:
        return None
    log, relayed, damaged = _read(team.team_file)
    state = TeamState(log)
    began = min((turn.assigned.time for turn in state.turns.values()), default=0.0)
    last = time.time() if growing else max((entry.time for entry in log), default=began)
    latest = {entry.turn: entry.time for entry in log}
    turns = [
        {
            "name": name,
            "role": turn.assigned.role,
            "start": (turn.claim or turn.assigned).time - began,
            "end": (turn.answer.time if turn.answer else last if turn.open else latest[name]) - began,
            "outcome": _outcome(turn, growing),
            "cost": turn.totals.cost,
            "candidate": turn.assigned.candidate,
            "patch": clip(turn.answer.patch, DIFF_LIMIT) if turn.answer else None,
            "transcript": arrange([*relayed[name], *_ending(turn)]),
        }
        for name, turn in state.turns.items()
    ]
    return {
        "roles": entries.ROLES,
        "turns": turns,
        "candidates": [_candidate(name, state) for name in state.proposed],
        "problems": [f"The team's log is damaged. Lines left out: {damaged}."] if damaged else [],
    }


def _read(path: Path) -> tuple[list[entries.Entry], dict[str, list[Event]], int]:
    """Unlike the team's own reader, this goes on past damage, and counts it."""
    log: dict[str, entries.Entry] = {}
    relayed: dict[str, list[Event]] = defaultdict(list)
    damaged = 0
    with path.open("rb") as file:
        for line in file:
            try:
                if line.endswith(b"\n") and (entry := entries.decode(line, "")).id not in log:
                    log[entry.id] = entry
                    if isinstance(entry, entries.Relayed):
                        relayed[entry.turn].append(codec.decode(entry.event))
            except (SetupError, ValueError):
                damaged += 1
    return list(log.values()), relayed, damaged


def _outcome(turn: Turn, growing: bool) -> str:
    if turn.void or not turn.answer:
        return "running" if growing and turn.open else "stopped"
    if turn.answer.status != "finished":
        return turn.answer.status
    if not turn.assigned.commands:
        return "finished"
    passed = turn.answer.checks and all(check.passed for check in turn.answer.checks)
    return "checks passed" if passed else "checks failed"


def _ending(turn: Turn) -> Iterator[Event]:
    """A sidecar's commands, as if they were steps, and the end as the team saw it."""
    if answer := turn.answer:
        for check in answer.checks:
            yield Reply(calls=[ToolCall("check", "bash", {"command": check.command})], time=answer.time)
            yield Result("check", "bash", check.output, not check.passed, check.exit_code)
        yield End(answer.status, answer.reason, answer.detail)


def _candidate(name: str, state: TeamState) -> Json:
    proposed, judged = state.proposed[name], state.judged.get(name)
    return {
        "name": name,
        "parent": proposed.parent,
        "patch": clip(proposed.patch, DIFF_LIMIT),
        "standing": judged.standing if judged else "not judged",
        "detail": clip(judged.detail) if judged else "",
        "won": bool(state.ended and state.ended.winner == name),
        "checks": [
            {
                "command": clip(check.command),
                "exit": check.exit_code,
                "output": clip(without_escapes(check.output)),
            }
            for turn in state.turns.values()
            # A test that fails is also run without the patch, and that is no check of the candidate.
            if turn.answer
            and turn.assigned.candidate == name
            and turn.assigned.patch.startswith(proposed.patch)
            for check in turn.answer.checks
        ],
    }
