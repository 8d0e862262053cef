"""What runs on each node: one gateway and one machine's executor, in a Ray actor."""

import json
import logging
import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Json
from confucius.host.agents.base import Agent
from confucius.host.bundle.cache import cached
from confucius.host.cluster import archives
from confucius.host.cluster.relay import Question, Relay
from confucius.host.cluster.scratch import scratch_run, sweep
from confucius.host.engines import Engine, choose
from confucius.host.engines.disk import DiskFull, node_cache
from confucius.host.gateway.gateway import Gateway, OnCall, Session
from confucius.host.gateway.record import Call
from confucius.host.gateway.weights import WeightsState
from confucius.host.schedule.job import Job, rollout_of
from confucius.host.schedule.local import LocalExecutor
from confucius.host.schedule.options import Options
from confucius.host.store.results import RolloutResult
from confucius.host.store.rollout import RolloutFolder
from confucius.host.threads import in_background
from confucius.models.files import MOVED_FILES
from confucius.settings import Settings
from confucius.versions import __version__

LOOK_SECONDS = 0.5
# Each answer to a poll costs the launcher, so what is only cost waits this long, unless there is a budget.
QUIET_SECONDS = 4.0
# Under a budget, a node that has not heard the total for this long makes no call.
STALE_SECONDS = 5.0
HOUSEKEEPING_SECONDS = 30.0
_BUNDLES = "shipped"


@dataclass(frozen=True)
class NodeConfig:
    """What every node is told."""

    options: Options
    settings: Settings
    agent: Agent
    variables: dict[str, str] = field(repr=False)
    bundle_key: str
    # An archive of the files that the settings name, and where the launcher has each.
    files: bytes = field(repr=False)
    named: dict[str, Path]


@dataclass(frozen=True)
class NodeUpdate:
    """What happened since the last poll. Rollouts go by their names."""

    spent: float
    costs: dict[str, float]
    being_graded: list[str]
    ended: list[str]
    images: list[str] | None
    log: list[tuple[int, str]]
    # Those that have made their first model call, and the calls to models that the launcher holds.
    started: list[str]
    questions: list[Question]


@dataclass(frozen=True)
class FinishedJob:
    files: archives.Copies
    names: list[str]
    outcome: RolloutResult | Exception
    # Set if the node was at fault, and should get no more jobs.
    unfit: SetupError | InfrastructureError | None


class SharedGateway(Gateway):
    """Its `spent` is that of all nodes, as last heard."""

    def __init__(self, **how: Any) -> None:
        super().__init__(**how)
        self._own = 0.0
        self._costs: dict[str, float] = {}
        self._heard = time.monotonic()

    def hear(self, elsewhere: float) -> None:
        with self._lock:
            self.spent, self._heard = elsewhere + self._own, time.monotonic()

    def tell(self) -> tuple[float, dict[str, float]]:
        """What this node has spent in all, and what each rollout has since it last told."""
        with self._lock:
            costs, self._costs = self._costs, {}
            return self._own, costs

    def charge(self, cost: float) -> None:
        with self._lock:
            self._own += cost
            self.spent += cost

    def check_budget(self) -> None:
        while self.budget and time.monotonic() - self._heard > STALE_SECONDS:
            time.sleep(0.1)
        super().check_budget()

    def open(
        self, settings: Settings, record: Path, on_call: OnCall | None = None, task_id: str = ""
    ) -> Session:
        name = rollout_of(record)

        def count(call: Call) -> None:
            if call.reply.cost:
                with self._lock:
                    self._costs[name] = self._costs.get(name, 0.0) + call.reply.cost
            if on_call:
                on_call(call)

        return super().open(settings, record, count, task_id)


@dataclass
class _Running:
    rollout: RolloutFolder
    future: Future[RolloutResult]
    # The size and time of each file that the launcher has too.
    delivered: dict[str, tuple[int, int]]
    told_ran: bool
    told_ended: bool = False

    def fresh(self, files: archives.Files) -> archives.Copies:
        before, self.delivered = self.delivered, _stamps(files)
        return archives.copies(
            {name: files[name] for name in files if before.get(name) != self.delivered[name]}
        )


class Node:
    """One thread calls `poll`, and another the rest. Any may call `answer`, `follow` and `cancel`."""

    def version(self) -> str:
        return __version__

    def lacks(self, bundle_key: str, engine_name: str) -> bool:
        self._engine = choose(engine_name)
        self._engine.ping()  # a node without an engine needs no bundle
        return not (node_cache() / _BUNDLES / bundle_key).is_dir()

    def open(self, config: NodeConfig, bundle: bytes | None) -> tuple[Path, list[str]]:
        """Returns the root of the launcher's files on this node, and the images that it holds."""
        self._stack = ExitStack()
        self._run = self._stack.enter_context(scratch_run(self._engine))
        self._root = self._run.path / "files"
        self._running: dict[str, _Running] = {}
        self._references_known: set[str] = set()  # to the launcher
        self._wake = threading.Event()
        self._log: SimpleQueue[logging.LogRecord] = SimpleQueue()  # for the launcher to show
        logging.getLogger("confucius").addHandler(QueueHandler(self._log))
        logging.getLogger("confucius").setLevel(logging.INFO)
        self._images: list[str] | None = None
        self._moved: dict[str, str] = {}
        self.configure(config)
        self._extensions = [self._moved.get(name, name) for name in config.settings.extensions]
        workspace = cached(
            _BUNDLES, config.bundle_key, lambda folder: _install(bundle or b"", folder), node_cache()
        )
        self._relay, self._started = Relay(self._wake.set), SimpleQueue[Path]()
        self._gateway = SharedGateway(callers=self._relay.open, on_first_call=self._started.put)
        self._executor = LocalExecutor(
            self._run, replace(config.options, engine=self._engine.name), self._gateway
        )
        self._executor.check(config.settings, config.agent)
        self._executor.start([], 0.0, workspace)
        in_background(self._keep_house)
        return self._root, self._engine.image_names()

    def preflight(self, job: Job) -> None:
        """Here, since the launcher may have no route to the model's server."""
        self._executor.preflight(job)

    def submit(self, job: Job, folder: archives.Copies, task_files: bytes | None, elsewhere: float) -> None:
        rollout = self._run.rollout(job.task.id, job.rollout.number)
        archives.land(folder, rollout)
        self._references_known.update(folder.keys() & archives.reference_files(rollout).keys())
        if task_files:
            archives.unpack(task_files, self._root)
        delivered = _stamps(archives.rollout_files(rollout))
        self._gateway.hear(elsewhere)
        settings = replace(job.settings, bundle="", extensions=self._extensions)
        future = self._executor.submit(replace(job, rollout=rollout, settings=settings))
        self._running[rollout.name] = _Running(rollout, future, delivered, told_ran=bool(job.ungraded))
        future.add_done_callback(lambda _: self._wake.set())

    def poll(self, elsewhere: float) -> NodeUpdate:
        """Waits a while for news. `elsewhere` is what the run has cost apart from this node."""
        self._gateway.hear(elsewhere)
        until = time.monotonic() + (0 if self._gateway.budget else QUIET_SECONDS)
        while True:
            if woken := self._wake.wait(LOOK_SECONDS):
                self._wake.clear()
            ran, ended = self._progress()
            if (
                woken
                or ran
                or ended
                or self._started.qsize()
                or self._log.qsize()
                or time.monotonic() > until
            ):
                break
        images, self._images = self._images, None
        log = [((line := self._log.get()).levelno, line.getMessage()) for _ in range(self._log.qsize())]
        started = [rollout_of(self._started.get()) for _ in range(self._started.qsize())]
        return NodeUpdate(*self._gateway.tell(), ran, ended, images, log, started, self._relay.take())

    def configure(self, config: NodeConfig) -> None:
        """Takes the keys and the files that the settings need. A pool's submissions may need more later."""
        archives.unpack(config.files, self._root)
        self._moved |= {name: archives.moved(path, self._root) for name, path in config.named.items()}
        os.environ.update({**config.variables, MOVED_FILES: json.dumps(self._moved)})

    def cancel(self) -> None:
        self._executor.cancel()

    def stop(self, name: str) -> None:
        self._executor.stop(name)

    def answer(self, conversation: int, answer: Json) -> None:
        self._relay.answer(conversation, answer)

    def follow(self, weights: WeightsState) -> None:
        self._gateway.weights.follow(weights)

    def agents_files(self, name: str) -> archives.Copies:
        """Sent ahead of the grade, so that a node which dies now takes no patch with it."""
        each = self._running[name]
        return each.fresh(archives.rollout_files(each.rollout, without=["grading"]))

    def finish(self, name: str) -> FinishedJob:
        each = self._running.pop(name)
        copies = each.fresh(files := archives.rollout_files(each.rollout))
        references = archives.reference_files(each.rollout)
        copies |= archives.copies(
            {name: references[name] for name in references.keys() - self._references_known}
        )
        self._references_known.update(references)
        shutil.rmtree(each.rollout.path, ignore_errors=True)
        outcome: RolloutResult | Exception
        try:
            outcome = each.future.result()
        except DiskFull as error:
            return FinishedJob(copies, list(files), SetupError(str(error)), SetupError(str(error)))
        except SetupError as error:  # each is made plain, since not every exception can be unpickled
            outcome = SetupError(str(error), code=error.code)
        except Exception as error:
            outcome = OSError(repr(error))
        went_wrong = isinstance(outcome, Exception) or outcome.lost
        return FinishedJob(copies, list(files), outcome, _engine_fault(self._engine) if went_wrong else None)

    def close(self) -> None:
        self._stack.close()

    def _progress(self) -> tuple[list[str], list[str]]:
        """The rollouts that have come to their grading since the last call, and those that have ended."""
        ran, ended = [], []
        for name, each in self._running.copy().items():
            if each.told_ended:
                continue
            if each.future.done():
                each.told_ended = True
                ended.append(name)
            elif not each.told_ran and each.rollout.ungraded_file.exists():
                each.told_ran = True
                ran.append(name)
        return ran, ended

    def _keep_house(self) -> None:
        while True:
            time.sleep(HOUSEKEEPING_SECONDS)
            with suppress(InfrastructureError, OSError):
                sweep(self._run.path.parent)
                self._images = self._engine.image_names()


def _install(bundle: bytes, workspace: Path) -> None:
    archives.unpack(bundle, workspace)
    # Any start unpacks the runtime beside the script, where the containers will share it.
    done = subprocess.run(["/bin/sh", workspace / "run_sbp.sh", "--version"], capture_output=True, text=True)
    if done.returncode or not (workspace / ".runtime/current").is_file():
        cause = done.stderr.strip() or "It takes 300 MB, on a disk that is not mounted noexec."
        raise SetupError(f"Cannot unpack the bundle in {workspace.parent}. {cause}")


def _engine_fault(engine: Engine) -> InfrastructureError | None:
    try:
        engine.ping()
    except InfrastructureError as error:
        return InfrastructureError(f"{error}.")
    return None


def _stamps(files: archives.Files) -> dict[str, tuple[int, int]]:
    return {name: ((stat := path.stat()).st_size, stat.st_mtime_ns) for name, path in files.items()}
