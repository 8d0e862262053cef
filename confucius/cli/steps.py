"""Showing one rollout's steps as they happen."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from confucius.cli.terminal import say
from confucius.events.commands import SHELLS
from confucius.events.readable import changed_files
from confucius.events.types import Changes, End, Event, Notice, Reply, Result
from confucius.host.store.logs import LogReader, Restart
from confucius.host.store.rollout import RolloutFolder
from confucius.host.viewer.transcript import headline
from confucius.text import one_line, without_escapes

_WIDTH = 160
_GLANCE = 0.2
_READ_BUDGET = 4 << 20


class Steps:
    """Follows the rollout's log, and those of its team's turns. What an earlier launch logged is not shown."""

    def __init__(self, rollout: RolloutFolder, since: float) -> None:
        self._rollout, self._since = rollout, since
        self._logs: dict[Path, LogReader] = {}
        self._steps: dict[Path, int] = {}
        self._lock = threading.Lock()

    @contextmanager
    def shown(self) -> Iterator[None]:
        over = threading.Event()

        def keep_showing() -> None:
            while not over.wait(_GLANCE):
                self.catch_up()

        (thread := threading.Thread(target=keep_showing, daemon=True)).start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def catch_up(self) -> None:
        with self._lock:
            for folder in (*self._rollout.turns(), self._rollout):
                path, turn = folder.path, "" if folder is self._rollout else f"{folder.name} "
                for event in self._logs.setdefault(path, LogReader(path)).read(_READ_BUDGET):
                    if isinstance(event, Restart):
                        self._steps[path] = 0
                        continue
                    self._steps[path] = step = self._steps.get(path, 0) + isinstance(event, Reply)
                    for line in _lines(event, step) if event.time >= self._since else ():
                        say(f"  {turn}{line}")


def _lines(event: Event, step: int) -> list[str]:
    match event:
        case Reply():
            said = [f"says: {event.text}"] if event.text.strip() else []
            parts = [*said, *(f"{'$ ' * (call.name == 'bash')}{headline(call)}" for call in event.calls)]
            return [f"step {step}: {_short(part)}" for part in parts or ["an empty reply"]]
        case Result() if event.is_error or event.exit_code:
            # A command's trouble is at the end of its output, and any other tool says it first.
            ran = event.exit_code or event.tool in (*SHELLS, "process")
            gist = event.output.strip().split("\n")[-1 if ran else 0]
            return [f"  {f'exit {event.exit_code}' if event.exit_code else 'error'}: {_short(gist)}"]
        case Changes() if event.step:
            return [f"  changed {_short(line)}" for line in changed_files(event.diff)[:5]]
        # A team notes each model call, which its turns' own lines already show.
        case Notice() if not (event.kind == "team" and event.usage.prompt):
            return [f"{event.kind}: {_short(event.text)}"]
        case End():
            return [f"ended: {_short(event.reason)}"]
    return []


def _short(text: str) -> str:
    return one_line(without_escapes(text[: 10 * _WIDTH]), _WIDTH)
