"""Spreading jobs over the nodes that a Ray cluster has at the moment."""

import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, wait

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.host.agents.base import Agent
from confucius.host.bundle.cache import digest
from confucius.host.cluster import archives, connection
from confucius.host.cluster.link import Assignment, Link
from confucius.host.cluster.node import NodeConfig, NodeUpdate
from confucius.host.cluster.placement import Placement
from confucius.host.engines import choose, disk
from confucius.host.gateway.callers import is_callers
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.provider_variables import provider_variables
from confucius.host.schedule.image_store import RUN_FOLDER_RESERVE
from confucius.host.schedule.job import Job
from confucius.host.schedule.launches import record_launch
from confucius.host.schedule.local import find_workspace
from confucius.host.schedule.options import Options
from confucius.host.schedule.unsupported import supported
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.host.threads import in_background
from confucius.models import resolve_name
from confucius.settings import Settings

log = logging.getLogger(__name__)

SURVEY_SECONDS = 2.0
# A node that failed is tried again after this long.
REJOIN_SECONDS = 30.0
# How long a batch waits while no node can work: about what a cloud takes to replace one.
NO_NODE_PATIENCE = 600.0


class RayExecutor:
    def __init__(self, run: RunFolder, options: Options, gateway: Gateway | None = None) -> None:
        """`gateway` makes no call. The nodes' own follow its weights, and ask it for the caller's models."""
        self.gateway = gateway or Gateway()
        self.gateway.weights.on_change = self._tell_weights
        self._configs: dict[str, NodeConfig] = {}
        self.probe: tuple[Job, NodeConfig] | None = None
        self.cancellation = Cancellation()
        self._run, self._options = run, options
        self.spent = 0.0
        self._changed = threading.Condition()
        self._closed = Cancellation()
        self._placement = Placement()
        self._links: dict[str, Link] = {}
        self._unplaced: deque[Assignment] = deque()
        # By node: when to try it again, and what was wrong with it.
        self._troubles: dict[str, tuple[float, str]] = {}
        self._machines: list[connection.Machine] = []
        self._marked = False
        self._fault: Exception | None = None
        self._shared: object = None
        self._sharing = threading.Lock()

    def charge(self, cost: float) -> None:
        with self._changed:
            self.spent += cost

    def check(self, settings: Settings, agent: Agent) -> str:
        if self._options.keep:
            raise SetupError(
                "--keep does not go with --ray: a node's containers end with the launch. "
                "Leave it out, and use `confucius fork --keep` on a rollout that you want to enter."
            )
        agent.refuse_unfit(settings, self._options.agent_outside)
        if is_callers(settings):
            return settings.model
        name, *_ = (resolve_name(each, os.environ) for each in (settings, *agent.roles(settings)))
        if name.startswith("replay/"):
            return agent.check(settings, Gateway())
        return name  # each node checks the rest, since it may hold keys that this machine does not

    def start(self, jobs: Sequence[Job], spent: float) -> None:
        self.spent = spent
        if not jobs:
            return
        supported(
            self._run, jobs, self._options, choose(self._options.engine) if self._options.engine else None
        )
        connection.connect(self._options.ray)
        self._prepare(jobs[0].settings, jobs[0].agent)
        if first := next((job for job in jobs if not job.ungraded), None):
            self.probe = first, self._config_for(first.settings, first.agent)
        record_launch(self._run, jobs, self._workspace, None)
        try:
            self._survey()
            in_background(self._keep_surveying)
            with self._changed:
                self._changed.wait_for(lambda: self._placement.slots or self._fault or self._all_failed())
                if not self._placement.slots:
                    raise self._fault or SetupError(self._why_no_node())
        except BaseException:
            self.close()
            raise

    def pick(self, waiting: Sequence[Job]) -> int | None:
        with self._changed:
            if self._fault or 0 < self._options.budget <= self.spent:
                return 0
            if self._unplaced:
                return None
            index = self._placement.pick(job.task.image for job in waiting)
            # With nothing under way, one job waits here for a node, and the batch with it.
            return index if any(link.assignments for link in self._links.values()) else index or 0

    def submit(self, job: Job) -> Future[RolloutResult]:
        future: Future[RolloutResult] = Future()
        if self._options.min_free_disk and (free := disk.free_bytes(self._run.path)) < RUN_FOLDER_RESERVE:
            future.set_exception(disk.DiskFull(self._run.path, free, RUN_FOLDER_RESERVE))
            return future
        try:
            config = self._config_for(job.settings, job.agent)
        except OSError as error:
            future.set_exception(error)
            return future
        with self._changed:
            if not job.ungraded:
                self.probe = job, config
            self._unplaced.append(Assignment(job, future, config))
            self._place()
        return future

    def cancel(self) -> None:
        with self._changed:
            self.cancellation.cancel()
            for link in self._links.values():
                if link.ready:
                    link.cancel()
            self._place()

    def stop(self, name: str) -> None:
        with self._changed:
            for assigned in [each for each in self._unplaced if each.job.rollout.name == name]:
                self._unplaced.remove(assigned)
                assigned.future.set_result(assigned.job.ungraded or assigned.job.given_up("cancelled"))
            for link in self._links.values():
                if name in link.assignments:
                    link.assignments[name].stopped = True
                    link.stop(name)

    def close(self) -> None:
        with self._changed:
            self._closed.cancel()
            links = list(self._links.values())
        for link in links:
            link.close()
        wait([link.over for link in links], timeout=60)
        self._shared = None

    # As the `Owner` of its links.

    def spent_elsewhere(self, link: Link) -> float:
        with self._changed:
            return self.spent - link.spent

    def bundle(self) -> object:
        with self._sharing:
            self._shared = self._shared or connection.share(archives.pack(self._bundle_files, level=0))
            return self._shared

    def joined(self, link: Link, images: list[str]) -> None:
        with self._changed:
            link.ready = True
            slots = self._placement.slots[link.machine.id] = self._slots(link.machine)
            log.info("%s joined, and runs %d at a time.", link.machine.name, slots)
            self._troubles.pop(link.machine.id, None)
            self._placement.stock(link.machine.id, images)
            self._place()

    def heard(self, link: Link, update: NodeUpdate) -> None:
        with self._changed:
            self.spent += update.spent - link.spent
            link.spent = update.spent
            if update.images is not None and not link.problem:
                self._placement.stock(link.machine.id, update.images)

    def retire(self, link: Link, problem: Exception) -> None:
        """The node gets no more jobs."""
        node, said = link.machine.id, f"{link.machine.name}: {problem}"
        with self._changed:
            if link.problem or self._closed.cancelled:
                return
            link.problem = problem
            self._placement.slots.pop(node, None)
            if said != self._troubles.get(node, (0, ""))[1]:
                log.warning("%s %s", "Lost" if link.ready else "Cannot use", said)
            # A full disk stays full, while a crashed worker or engine comes back.
            for_good = link.ready and isinstance(problem, SetupError)
            self._troubles[node] = (math.inf if for_good else time.monotonic() + REJOIN_SECONDS, said)
            self._changed.notify_all()

    def ended(self, link: Link, assigned: Assignment, outcome: RolloutResult | Exception | None) -> None:
        """With no outcome, the job goes to another node."""
        with self._changed:
            del link.assignments[assigned.job.rollout.name]
            self._placement.release(link.machine.id, assigned.job.task.image)
            if outcome is None:
                self._take_back(assigned, link)
            elif isinstance(outcome, Exception):
                assigned.future.set_exception(outcome)
            else:
                assigned.future.set_result(outcome)
            if link.problem and not link.assignments:
                link.close()
            self._place()

    def left(self, link: Link) -> None:
        with self._changed:
            self._placement.forget(link.machine.id)
            del self._links[link.machine.id]
            for assigned in link.assignments.values():
                self._take_back(assigned, link)
            link.assignments = {}
            self._place()

    def _take_back(self, assigned: Assignment, link: Link) -> None:
        # A job may be what kills its nodes, so it gets only so many.
        losses = assigned.losses + (assigned.begun and not isinstance(link.problem, SetupError))
        job = assigned.what_is_left()
        may_repeat = job.ungraded or job.attempt.retry or not assigned.begun
        # A grade that was made in the agent's container cannot be made again from the patch.
        graded_in_place = not assigned.job.ungraded and job.ungraded and job.ungraded.graded
        if assigned.stopped or graded_in_place:
            assigned.future.set_result(job.ungraded or job.given_up("cancelled"))
        elif (may_repeat and losses < self._options.attempts) or self.cancellation.cancelled:
            self._unplaced.append(Assignment(job, assigned.future, assigned.config, losses))
        else:
            detail = f"It lost {losses} node(s). The last was {link.machine.name}: {link.problem}"
            assigned.future.set_result(job.given_up("infrastructure", detail))

    def _place(self) -> None:
        while self._unplaced:
            assigned = self._unplaced[0]
            if self.cancellation.cancelled:
                assigned.future.set_result(assigned.job.ungraded or assigned.job.given_up("cancelled"))
            elif node := self._placement.place(assigned.job.task.image):
                self._links[node].assignments[assigned.job.rollout.name] = assigned
                self._links[node].send(assigned)
            elif isinstance(self._fault, SetupError):
                assigned.future.set_exception(self._fault)
            elif self._fault:
                assigned.future.set_result(assigned.job.given_up("infrastructure", str(self._fault)))
            else:
                break
            self._unplaced.popleft()
        self._changed.notify_all()

    def _prepare(self, settings: Settings, agent: Agent) -> None:
        self._workspace = find_workspace(settings)
        portable = archives.with_portable_extensions(settings, self._workspace)
        self._bundle_files = archives.bundle_files(self._workspace, portable)
        self._bundle_key = digest(*self._bundle_files, *self._bundle_files.values())
        self.config = self._config_for(settings, agent)

    def _config_for(self, settings: Settings, agent: Agent) -> NodeConfig:
        """One for all settings that need the same keys and files."""
        key = repr((settings.model, settings.summary_model, settings.ca_file, settings.roles, agent.identity))
        if key not in self._configs:
            settings = archives.with_portable_extensions(settings, self._workspace)
            named = archives.named_files(in_use := [settings, *agent.roles(settings)])
            named |= {str(folder): folder for folder in agent.host_files()}
            files = archives.pack(archives.mirrored(*named.values(), keep_links=True))
            variables = provider_variables([each for each in in_use if not is_callers(each)], os.environ)
            self._configs[key] = NodeConfig(
                self._options, settings, agent, variables, self._bundle_key, files, named
            )
        return self._configs[key]

    def _tell_weights(self) -> None:
        with self._changed:
            links = [link for link in self._links.values() if link.ready]
        wait([in_background(link.tell_weights) for link in links])  # a node that fails to hear is lost anyway

    def _keep_surveying(self) -> None:
        worked, warned = time.monotonic(), False
        while not self._closed.wait(SURVEY_SECONDS):
            try:
                self._survey()
            except Exception as error:
                log.debug("The head did not list its nodes: %r", error)
            with self._changed:
                self._fault = None
                if self._placement.slots:
                    worked, warned = time.monotonic(), False
                elif self._all_failed(for_good=True):
                    self._fault = SetupError(self._why_no_node())
                elif time.monotonic() - worked > NO_NODE_PATIENCE:
                    self._fault = InfrastructureError(self._why_no_node())
                elif not self._links and not warned:
                    log.warning("%s Waiting up to %.0f minutes.", self._why_no_node(), NO_NODE_PATIENCE / 60)
                    warned = True
                self._place()

    def _survey(self) -> None:
        living = connection.machines()
        with self._changed:
            self._marked = self._marked or any(machine.declared for machine in living)
            self._machines = list(filter(self._slots, living))
            for machine in self._machines:
                due = self._troubles.get(machine.id, (0.0, ""))[0] <= time.monotonic()
                if due and machine.id not in self._links and not self._closed.cancelled:
                    self._links[machine.id] = Link(machine, self)

    def _slots(self, machine: connection.Machine) -> int:
        """Once any node is marked for rollouts, the others are someone else's."""
        return machine.declared if self._marked else machine.cpus

    def _all_failed(self, for_good: bool = False) -> bool:
        retries = [self._troubles.get(machine.id, (0.0, ""))[0] for machine in self._machines]
        return bool(retries) and all(when == math.inf if for_good else when for when in retries)

    def _why_no_node(self) -> str:
        known = [self._troubles[each.id][1] for each in self._machines if each.id in self._troubles]
        fix = f"Start one with: ray start --address HEAD --resources '{{\"{connection.RESOURCE}\": 8}}'."
        return f"No node of the Ray cluster can run rollouts. {known[0] if known else fix}"
