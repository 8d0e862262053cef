"""Trajectories in Harbor's format, rebuilt from the gateway's record, with token ids and the reward."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.events.atif import trajectory
from confucius.events.types import Compaction, Event, Json, Message, Notice, Reply, Result, Start, Turn, Usage
from confucius.host.agents import single
from confucius.host.analysis.measures import cost_of, tokens_of
from confucius.host.export.calls import conversations, group
from confucius.host.export.tables import as_json, write_lines
from confucius.host.gateway.record import Call
from confucius.host.store.files import write_whole
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder, rollout_name

_FACTS: tuple[str, ...] = (
    "task_id",
    "rollout",
    "status",
    "reason",
    "reward",
    "resolved",
    "steered",
    "parent",
    "fork_step",
)
_FACTS += ("base_reward", "reward_parts", "flags")


def write_atif(run: RunFolder, results: Sequence[RolloutResult], out: Path) -> int:
    """A line each in a .jsonl file, one alone in a .json file, or else a file each in a folder."""
    version, suffix = run.info().agent_version, out.suffix.lower()
    trajectories = (rebuilt_trajectory(run, result, version) for result in results)
    if suffix == ".jsonl":
        write_lines(out, trajectories)
    elif suffix == ".json" and len(results) == 1:
        write_whole(out, as_json(next(trajectories)) + "\n")
    elif suffix in (".json", ".parquet") or out.is_file():
        raise SetupError(f"{out} cannot hold these trajectories. Name a folder or a .jsonl file.")
    else:
        out.mkdir(exist_ok=True)
        for each in trajectories:
            write_whole(out / f"{each['session_id']}.json", as_json(each) + "\n")
    return len(results)


def rebuilt_trajectory(run: RunFolder, result: RolloutResult, version: str) -> Json:
    blank = Start(result.task_id, result.model, "", [], None, {}, version, time=result.started)
    parts = [
        (each.role, part)
        for each in conversations(run.rollout(*result.key))
        for part in _conversations(each.calls, blank)
    ]
    whole = parts[0][1] if [role for role, _ in parts] == [single.ROLE] else _team(parts, blank)
    name, _, release = result.agent.rpartition("@")
    for each in (whole, *whole.get("subagent_trajectories", ())) if name else ():
        each["agent"] |= {"name": name, "version": release}
    _drop_unknown(whole, result)
    facts = {key: getattr(result, key) for key in _FACTS} | {"group": group(result)}
    return whole | {"session_id": rollout_name(*result.key), "extra": facts}


def _drop_unknown(whole: Json, result: RolloutResult) -> None:
    """The record has zeros for what nobody counted."""
    unknown = [] if tokens_of(result) else ["prompt_tokens", "completion_tokens", "cached_tokens"]
    unknown += ["cost_usd"] * (cost_of(result) != result.cost)
    for each in (whole, *whole.get("subagent_trajectories", ())):
        for name in unknown:
            each["final_metrics"].pop(f"total_{name}", None)
            for step in each["steps"]:
                step.get("metrics", {}).pop(name, None)


def _conversations(calls: Iterable[Call], blank: Start) -> Iterator[Json]:
    told: defaultdict[int, tuple[_Transcript, list[Event]]] = defaultdict(lambda: (_Transcript(blank), []))
    for call in calls:
        transcript, events = told[call.conversation]
        events += transcript.add(call)
    for transcript, events in list(told.values()) or [told[0]]:
        whole = trajectory(events or [blank])
        # What a fork was given belongs to its parent's trajectory.
        for step in [step for step in whole["steps"] if step["source"] == "agent"][: transcript.copied]:
            step["is_copied_context"] = True
            del step["metrics"]
        yield whole


def _team(turns: Sequence[tuple[str, Json]], blank: Start) -> Json:
    """Each turn or conversation is a sub-agent's trajectory, which a step of the root points to."""
    whole = trajectory([blank])
    embedded = [turn | {"trajectory_id": f"{n}-{role}"} for n, (role, turn) in enumerate(turns, 1)]
    steps = [
        {
            "step_id": number,
            "source": "system",
            "message": f"A turn of the {role}.",
            "observation": {
                "results": [{"subagent_trajectory_ref": [{"trajectory_id": f"{number}-{role}"}]}]
            },
        }
        for number, (role, _) in enumerate(turns, 1)
    ]
    metrics: list[Json] = [turn["final_metrics"] for _, turn in turns]
    known = [key for key in whole["final_metrics"] if all(key in each for each in metrics)]
    totals = {key: sum(each[key] for each in metrics) for key in known}
    totals["total_steps"] = len(steps := steps or whole["steps"])
    return whole | {"steps": steps, "subagent_trajectories": embedded, "final_metrics": totals}


class _Transcript:
    """Turns calls back into events: each turn where it first shows, and a Compaction where one changed."""

    def __init__(self, blank: Start) -> None:
        self.copied = 0
        self._blank = blank
        self._shown: dict[tuple[float, str], Turn] = {}
        self._open_calls: set[str] = set()
        self._steps = 0

    def add(self, call: Call) -> Iterator[Event]:
        request, reply = call.request, call.reply
        turns = request.turns if request.purpose == "step" else request.turns[:-1]
        if first := not self._shown:
            yield replace(self._blank, system=request.system, tools=list(request.tools))
        masked, summary = {}, ""
        for turn in turns:
            if known := self._shown.get(_identity(turn)):
                if isinstance(turn, Result) and turn != known:
                    masked[turn.call_id] = turn.output
            elif isinstance(turn, Message) and turn.source == "summary" and not first:
                summary = turn.text
            else:
                self.copied += first and isinstance(turn, Reply)
                free = replace(turn, usage=Usage(), cost=0.0) if isinstance(turn, Reply) else turn
                yield from self._show(free)
            self._shown[_identity(turn)] = turn
        if masked or summary:
            hidden = self._steps - sum(isinstance(turn, Reply) for turn in turns)
            yield Compaction(masked, hidden if summary else 0, summary, time=reply.time - reply.seconds)
        if request.purpose == "step":
            self._shown[_identity(reply)] = replace(reply, tokens=None)
            yield from self._show(reply)
        else:
            yield Notice(reply.text, "summary", reply.usage, reply.cost)

    def _show(self, turn: Turn) -> Iterator[Turn]:
        if isinstance(turn, Reply):
            self._open_calls = {call.id for call in turn.calls}
            self._steps += 1
        if not isinstance(turn, Result) or turn.call_id in self._open_calls:
            yield turn


def _identity(turn: Turn) -> tuple[float, str]:
    """It stays the same when compaction masks a result, and when a rollout is resumed."""
    return turn.time, turn.call_id if isinstance(turn, Result) else turn.text
