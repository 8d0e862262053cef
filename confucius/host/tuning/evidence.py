"""The folder that the tuner reads. It is written from scratch, so that it holds only what is named here."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from confucius.events.readable import Narrator
from confucius.events.types import Event, Notice, Start
from confucius.host.rollout import step_log
from confucius.host.store.logs import LogReader
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.host.tuning.agents import CRASH
from confucius.host.tuning.brief import WITHHELD
from confucius.host.tuning.candidate import Candidate
from confucius.host.tuning.phrases import Finder
from confucius.host.tuning.report import candidates_table
from confucius.host.tuning.state import State

_LARGEST_LOG = 16 << 20


def write_summary(folder: Path, state: State) -> None:
    ideas = [f"{each.name}: {each.idea}\n{each.why}" for each in state.candidates[1:]]
    _write(folder / "summary.txt", "\n\n".join([candidates_table(state), *ideas]) + "\n")


def write_candidate(
    folder: Path, candidate: Candidate, state: State, run: RunFolder, secrets: Finder
) -> None:
    """`run` is its run of the training tasks, if it has one. A candidate that has been judged does not change."""
    if (own := folder / candidate.name).exists():
        return
    shutil.rmtree(draft := folder.with_name(".evidence"), ignore_errors=True)
    for name, text in _files(candidate, state, run, secrets):
        _write(draft / name, text)
    folder.mkdir(exist_ok=True)
    draft.rename(own)


def _files(candidate: Candidate, state: State, run: RunFolder, secrets: Finder) -> Iterator[tuple[str, str]]:
    yield from candidate.files.items()
    # An id can name the commit that holds the fix.
    aliases = {name: f"task-{number}" for number, name in enumerate(state.split["training"], 1)}
    for result in run.results():
        if result.task_id not in aliases or result.parent is not None or result.base_reward is None:
            continue
        log = LogReader(run.rollout(*result.key).path).read(_LARGEST_LOG)
        events = [each for each in log if isinstance(each, Event) and not _is_about_a_step(each)]
        if events and isinstance(start := events[0], Start) and start.tools:
            tools = [f"Tool {tool.name}: {tool.description}" for tool in start.tools]
            yield "agent.txt", secrets.replaced("\n\n".join([start.system, *tools]), WITHHELD)
        trace = _heading(result) + "".join(map(Narrator(), events))
        kind = "passed" if result.base_reward >= 1 else "failed"
        yield f"{kind}/{aliases[result.task_id]}.{result.rollout}.txt", secrets.replaced(trace, WITHHELD)


def _is_about_a_step(event: Event) -> bool:
    """In a task of several steps, these notices say what each step's hidden tests found."""
    return isinstance(event, Notice) and event.kind == step_log.KIND


def _heading(result: RolloutResult) -> str:
    """The verdict's keyword alone: its detail, like the grading logs, quotes the hidden tests."""
    crash = f" {result.detail}" * (result.reason == CRASH)
    return f"Reward: {result.base_reward:g} ({result.verdict}). Ending: {result.reason}.{crash}\n\n"


def _write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8", errors="replace")
