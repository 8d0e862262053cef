"""The documents that the page asks for, whether they are served or embedded: `index` and `<run>/<name>`."""

import json
import math
import os
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

from confucius.events.types import Json
from confucius.host.analysis.reader import RunReader
from confucius.host.analysis.search import search
from confucius.host.store.flags import MEANINGS
from confucius.host.store.run import RunFolder
from confucius.host.viewer.comparison import comparison, differing_settings
from confucius.host.viewer.detail import detail
from confucius.host.viewer.monitor import Monitor, RunState
from confucius.host.viewer.overview import listing, overview
from confucius.host.viewer.transcript import TranscriptReader, read_transcript
from confucius.text import printable

# As many running rollouts as the page shows side by side.
_MOST_FOLLOWED = 32


class Source:
    def __init__(self, runs: Sequence[RunFolder], only: str | None = None) -> None:
        """With `only`, nothing is told of any rollout but the one of that name, nor of the run as a whole."""
        self.runs, self.only = runs, only
        self._monitors = [Monitor(run) for run in runs]
        self._readers = [RunReader(run) for run in runs]
        self._follow = lru_cache(_MOST_FOLLOWED)(TranscriptReader)
        self._lock = threading.Lock()
        self._latest: list[RunState] = []

    def index(self, patience: float = math.inf) -> Json:
        """The runs as they are now. `rollouts`, `rollout` and `search` answer as of the last call.

        `patience` is the seconds that may go on reading each run's logs. The rest wait for the next call.
        """
        with self._lock:
            latest = self._latest = [self._narrowed(monitor.poll()) for monitor in self._monitors]
            runs = [
                {"name": name} | (_alone(reader, now) if self.only else overview(reader, now, patience))
                for name, reader, now in zip(_names(self.runs), self._readers, latest, strict=True)
            ]
        compared = None
        if runs[1:]:
            compared = comparison(*latest) | {
                "settings": differing_settings(*(run.info() for run in self.runs))
            }
        return {"runs": runs, "only": self.only, "comparison": compared, "flag_meanings": MEANINGS}

    def search(self, number: int, text: str, after: str = "", patience: float = math.inf) -> Json:
        """The matches in the rollouts whose names follow `after`. If time runs out, its `after` says where to go on."""
        run, now, deadline = self.runs[number], self._latest[number], time.monotonic() + patience
        folders = {name: run.rollout(*result.key) for name, result in now.results.items()}
        folders |= {each.rollout.name: each.rollout for each in now.active}
        names, matches = sorted((name for name in folders if name > after), reverse=True), list[Json]()
        while names:
            after = names.pop()
            matches += [asdict(each) for each in search([folders[after]], text)]
            if time.monotonic() > deadline:
                break
        return {"matches": matches, "after": after, "left": len(names)}

    def rollouts(self) -> Iterator[str]:
        for number, now in enumerate(self._latest):
            for name in (*now.results, *(each.rollout.name for each in now.active)):
                yield f"{number}/{name}"

    def rollout(self, key: str) -> Json | None:
        """A key is only ever looked up, never joined to a path."""
        place, _, name = key.partition("/")
        for number, (run, now) in enumerate(zip(self.runs, self._latest, strict=False)):
            if str(number) != place:
                continue
            if result := now.results.get(name):
                folder = run.rollout(*result.key)
                return detail(folder, result, read_transcript(folder.path), growing=False)
            for each in now.active:
                if each.rollout.name == name:
                    growing = each.state == "running"
                    return detail(
                        each.rollout,
                        None,
                        self._follow(each.rollout.path).read(growing=growing),
                        growing=growing,
                    )
        return None

    def _narrowed(self, now: RunState) -> RunState:
        if not self.only:
            return now
        results = {name: result for name, result in now.results.items() if name == self.only}
        return replace(
            now, results=results, active=[each for each in now.active if each.rollout.name == self.only]
        )


def _alone(reader: RunReader, now: RunState) -> Json:
    reader.failures.read(now.results.values())
    document = listing(reader, now)
    tasks = {row["task"] for row in document["rows"]}
    return document | {"findings": [each for each in document["findings"] or () if each["task_id"] in tasks]}


def _names(runs: Sequence[RunFolder]) -> list[str]:
    """As much of the end of each run's path as tells it from the other."""
    paths = [Path(os.path.abspath(run.path)).parts for run in runs]
    size = next(size for size in count(1) if len({parts[-size:] for parts in paths}) == len(set(paths)))
    return [str(Path(*parts[-size:])) for parts in paths]


def encode(document: Json) -> bytes:
    return json.dumps(_plain(document), separators=(",", ":")).encode()


def _plain(value: Any) -> Any:
    """With no character that reorders or hides text, and no number that a browser's JSON refuses."""
    if isinstance(value, str):
        return value if value.isascii() and value.isprintable() else printable(value)
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    # A browser has no NaN, and nothing real is this large.
    return None if isinstance(value, int | float) and not abs(value) < 1e15 else value
