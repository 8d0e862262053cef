"""The launcher's line to one node. One thread listens, and another carries jobs out and files back.

Only that second thread writes the folders of the node's rollouts, and it hands them back when it ends.
So a node that is given up can add nothing later, and a rollout counts once.
"""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue
from typing import Protocol

from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.host.cluster import archives
from confucius.host.cluster.connection import Actor, Machine
from confucius.host.cluster.node import FinishedJob, Node, NodeConfig, NodeUpdate
from confucius.host.cluster.relay import Answerer, Question
from confucius.host.gateway.gateway import Gateway
from confucius.host.schedule.attempts import begin_attempt, note_paid, with_past
from confucius.host.schedule.job import Job, Regrade
from confucius.host.store.results import RolloutResult
from confucius.host.threads import in_background
from confucius.versions import __version__

log = logging.getLogger(__name__)

# Ray usually reports a dead node sooner. This is for one that lives and does not answer.
SILENCE = 120.0


@dataclass
class Assignment:
    """One job, as given to one node."""

    job: Job
    future: Future[RolloutResult]
    # What a node needs for its settings.
    config: NodeConfig
    losses: int = 0
    stopped: bool = False
    begun: bool = False
    # What its calls cost, until the node's own record of them is here.
    paid: float = 0.0
    landed: bool = False

    def note_cost(self) -> None:
        """In the folder, where a later launch finds it too."""
        if self.paid and not self.landed and not self.job.ungraded:
            with suppress(OSError):
                note_paid(self.job, self.paid)

    def what_is_left(self) -> Job:
        if not self.begun or self.job.ungraded:
            return self.job
        self.note_cost()
        if ran := self.job.rollout.ungraded():
            return replace(self.job, work=Regrade(ran))
        return with_past(self.job, None)


class Owner(Protocol):
    """What a link asks of the executor and tells it, from any thread."""

    config: NodeConfig
    # A node joins only if it reaches this job's model. It is the newest, since a pool's servers come and go.
    probe: tuple[Job, NodeConfig] | None
    gateway: Gateway
    cancellation: Cancellation

    def spent_elsewhere(self, link: "Link") -> float: ...
    def bundle(self) -> object: ...
    def joined(self, link: "Link", images: list[str]) -> None: ...
    def heard(self, link: "Link", update: NodeUpdate) -> None: ...
    def retire(self, link: "Link", problem: Exception) -> None: ...
    def ended(
        self, link: "Link", assigned: Assignment, outcome: RolloutResult | Exception | None
    ) -> None: ...
    def left(self, link: "Link") -> None: ...


class Link:
    def __init__(self, machine: Machine, owner: Owner) -> None:
        self.machine = machine
        # The owner changes these, under its lock.
        self.assignments: dict[str, Assignment] = {}
        self.spent = 0.0
        self.ready = False
        self.problem: Exception | None = None
        self._owner = owner
        self._transfers: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._tasks_sent: set[str] = set()
        self._references_there: set[str] = set()
        self._configs_sent: list[NodeConfig] = [owner.config]
        self._answerer = Answerer(owner.gateway.callers)
        self._actor = Actor(Node, machine)
        self.over = in_background(self._serve)

    def send(self, assigned: Assignment) -> None:
        self._transfers.put(partial(self._attend, assigned, self._send))

    def cancel(self) -> None:
        """Not behind the transfers, which may be slow."""

        def tell() -> None:
            with self._giving_up_on_faults():
                self._actor.call("cancel", patience=SILENCE)

        in_background(tell)

    def stop(self, name: str) -> None:
        self._transfers.put(partial(self._actor.call, "stop", name))

    def tell_weights(self) -> None:
        """Returns once the node knows whether the pool is paused."""
        self._actor.call("follow", self._owner.gateway.weights.state, patience=SILENCE)

    def close(self) -> None:
        self._transfers.put(None)
        if not self.ready:
            self._actor.kill()

    def _serve(self) -> None:
        try:
            self._open()
            in_background(self._listen)
            while transfer := self._transfers.get():
                transfer()
            self._actor.call("close", patience=SILENCE)
        except Exception as error:
            self._owner.retire(self, error)
        finally:
            self._answerer.close()
            self._actor.kill()
            self._owner.left(self)

    def _open(self) -> None:
        config, call = self._owner.config, self._actor.call
        if (theirs := call("version", patience=SILENCE)) != __version__:
            raise SetupError(f"It has confucius-agent {theirs}. Install {__version__} on every node.")
        bundle = None
        if call("lacks", config.bundle_key, config.options.engine):
            log.info("Sending the bundle to %s.", self.machine.name)
            bundle = self._owner.bundle()
        self._root, images = call("open", config, bundle)
        if probe := self._owner.probe:
            self._configure(probe[1])
            call("preflight", probe[0])
        self._owner.joined(self, images)
        self.tell_weights()  # before its first job. Now that it is ready, it hears of every later change

    def _configure(self, config: NodeConfig) -> None:
        if config not in self._configs_sent:
            self._actor.call("configure", config)
            self._configs_sent.append(config)

    def _listen(self) -> None:
        with self._giving_up_on_faults():
            while True:
                elsewhere = self._owner.spent_elsewhere(self)
                self._take(self._actor.call("poll", elsewhere, patience=SILENCE))

    @contextmanager
    def _giving_up_on_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._owner.retire(self, error)
            self._actor.kill()
            self._transfers.put(None)

    def _take(self, update: NodeUpdate) -> None:
        self._owner.heard(self, update)
        for level, text in update.log:
            log.log(level, "%s: %s", self.machine.name, text)
        for name, cost in update.costs.items():
            if assigned := self.assignments.get(name):
                assigned.paid += cost
                self._transfers.put(assigned.note_cost)
        for assigned in filter(None, map(self.assignments.get, update.started)):
            self._owner.gateway.on_first_call(assigned.job.rollout.record_file)
        for question in filter(self._answerer.note, update.questions):
            in_background(partial(self._answer, question))
        for names, step in ((update.being_graded, self._fetch_patch), (update.ended, self._finish)):
            for assigned in filter(None, map(self.assignments.get, names)):
                self._transfers.put(partial(self._attend, assigned, step))

    def _answer(self, question: Question) -> None:
        self._actor.call("answer", question.conversation, self._answerer.answer(question))

    def _attend(self, assigned: Assignment, step: Callable[[Assignment], None]) -> None:
        """A fault on this side, such as an unreadable file, ends the job and not the node."""
        if not assigned.future.done():
            try:
                step(assigned)
            except OSError as error:
                self._owner.ended(self, assigned, error)

    def _send(self, assigned: Assignment) -> None:
        job, rollout = assigned.job, assigned.job.rollout
        if self._owner.cancellation.cancelled or assigned.stopped or self.problem:
            return self._owner.ended(self, assigned, None)
        if not job.ungraded:
            begin_attempt(job, node=self.machine.name)
        self._configure(assigned.config)
        assigned.begun = True
        files = {} if job.task.id in self._tasks_sent else archives.task_files(job.task)
        there = replace(job, task=archives.moved_task(job.task, self._root))
        references = {
            name: path
            for name, path in archives.reference_files(rollout).items()
            if name not in self._references_there
        }
        folder = archives.copies({**archives.rollout_files(rollout), **references})
        self._references_there.update(references)
        elsewhere = self._owner.spent_elsewhere(self)
        self._actor.call("submit", there, folder, archives.pack(files) if files else None, elsewhere)
        self._tasks_sent.add(job.task.id)

    def _fetch_patch(self, assigned: Assignment) -> None:
        archives.land(self._actor.call("agents_files", assigned.job.rollout.name), assigned.job.rollout)
        assigned.landed = True

    def _finish(self, assigned: Assignment) -> None:
        rollout = assigned.job.rollout
        finished: FinishedJob = self._actor.call("finish", rollout.name)
        for name, path in archives.rollout_files(rollout).items():
            if name not in finished.names:
                path.unlink()
        archives.land(finished.files, rollout)
        self._references_there.update(finished.files.keys() - set(finished.names))
        assigned.landed = True
        if finished.unfit:
            self._owner.retire(self, finished.unfit)
        self._owner.ended(self, assigned, None if finished.unfit else finished.outcome)
