"""A task, and a patch's grade, as a run folder stores them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

from confucius.host.store.compose import MAIN as MAIN
from confucius.host.store.compose import Compose
from confucius.host.store.flags import FlagEvidence
from confucius.host.store.records import Record

History = Literal["earlier", "none", "all"]
GradeIn = Literal["fresh", "place"]
Reason = Literal[
    "resolved",
    "rewarded",
    "empty_patch",
    "patch_does_not_apply",
    "tests_failed",
    "no_test_results",
    "timeout",
    "out_of_memory",
    "output_too_long",
    "changed_tests",
    "forged_results",
    "lost_on_the_way",
    "downloaded",
    "knows_of_tests",
]
# The patch failed the broken tests, passed them, or showed neither; or no test could be broken.
ControlResult = Literal["held", "caught", "inconclusive", "none"]


# How the rewards of a task's steps make one: the mean of those that were run, or the last.
WholeReward = Literal["mean", "final"]


@dataclass(frozen=True)
class Artifact:
    """A file or a folder that is taken from a container once the agent has ended."""

    source: str  # there, and in a separate verifier's
    destination: str  # in the rollout's archive of them
    exclude: tuple[str, ...] = ()
    service: str = MAIN


@dataclass(frozen=True)
class Collect:
    """A command that is run just before that."""

    command: str
    service: str = MAIN
    timeout: float = 60.0
    user: str = ""


@dataclass(frozen=True)
class Verifier:
    """A container of their own for the tests."""

    image: str = ""  # one that holds them. Empty: the task's own image, started as for the agent
    build_context: str = ""  # in the task's folder
    workdir: str = ""
    memory_mb: int = 0
    env: dict[str, str] = field(default_factory=dict)
    network: bool = False  # while it starts
    compose: Compose = field(default=Compose(), hash=False)  # with its own image. The folder is the task's


@dataclass(frozen=True)
class Grading:
    """All that grading needs. None of it may reach the agent."""

    kind: str  # its TaskFormat's
    script: str = ""  # the eval script, test.sh or test command; for pro, what checks the tests out
    folder: str = ""  # the task's own folder, or that of its dataset's scripts and parsers
    test_patch: str = ""
    gold_patch: str = ""
    fail_to_pass: tuple[str, ...] = ()
    pass_to_pass: tuple[str, ...] = ()
    selected_tests: tuple[str, ...] = ()
    base_commit: str = ""
    version: str = ""
    log_parser: str = ""
    eval_type: str = ""
    env: dict[str, str] = field(default_factory=dict)
    user: str = ""
    timeout: float = 1800.0
    network: bool | None = None  # None until the scripts that decide it are known
    offline: bool = False  # whether the row itself forbids the network
    test_paths: tuple[str, ...] = ()  # globs that the strict verdict always takes for tests
    source_paths: tuple[str, ...] = ()  # and never
    # Those in neither list, with the row's status for each.
    other_tests: dict[str, str] = field(default_factory=dict)
    # What the task's own solution takes from the host. The rest of its variables are in its command.
    solution_env: dict[str, str] = field(default_factory=dict, compare=False)
    tests: tuple[str, ...] = ("tests",)  # the parts of a Harbor task's folder that make up /tests
    verifier: Verifier | None = None
    artifacts: tuple[Artifact, ...] = ()
    collect: tuple[Collect, ...] = ()
    step: str = ""  # the name of the step that it grades


@dataclass(frozen=True)
class Step:
    """One of the tasks that an agent is given in turn, in one container."""

    name: str
    prompt: str
    grading: Grading  # without its folder, which is the task's
    timeout: float = 0.0
    network: bool = False
    ready: str = ""  # a script that waits, after its set-up
    thresholds: dict[str, float] = field(default_factory=dict)  # a reward under one of these ends the task


@dataclass(frozen=True)
class StartFiles:
    """A folder of the host's that is copied into the container."""

    digest: str
    target: str = ""  # empty: the image's working directory
    folder: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True)
class TaskStart:
    """What is done to a container of the task's image before anyone works in it. The agent is not shown it."""

    commit: str = ""  # where the repository starts, if not at the image's HEAD
    setup: str = ""  # a script that root then runs there. Its result is the start
    hide: tuple[str, ...] = ()  # what only the grader has. `*` and `**` are special
    history: History = "earlier"  # what the agent gets of git's
    services: bool = False  # whether the image's entry point runs, and its health check is waited for
    ready: str = ""  # a script that then waits for the services
    compose: Compose = field(default=Compose(), hash=False)  # the containers that run beside it
    network_varies: bool = False  # whether `Box.set_network` may be called
    files: StartFiles | None = None  # copied in before that script runs
    network: bool | None = None  # apart from the agent's turn and the tests. None: as in those
    # These follow from the task's format and its tests. Release 0.2.0 lacked them, so no comparison counts them.
    # Whether a pattern in `hide` has to hide something.
    must_match: bool = field(default=False, compare=False)
    only_tidies: bool = field(default=False, compare=False)  # whether the setup has no bearing on the answer
    # Names and globs by which tests know their files.
    tests: tuple[str, ...] = field(default=(), compare=False)

    @property
    def moves(self) -> bool:
        """Whether the start differs from the image."""
        return bool(self.commit or self.setup)

    @property
    def plants(self) -> bool:
        """Whether the image's own source, and so each copy of it, may give the answer away."""
        return self.moves and not self.only_tidies


@dataclass(frozen=True)
class Task(Record):
    """The agent may be given `public_id`, `prompt` and the image, and nothing else."""

    id: str
    prompt: str
    image: str
    grading: Grading = field(repr=False)
    repo: str = ""  # its name, such as django/django
    repo_path: str = ""  # in the image; empty: wherever the agent would find it
    build_context: str = ""  # a folder whose Dockerfile makes `image`
    # What the task asks for the agent's container. 0 or empty: no wish.
    cpus: float = 0.0
    memory_mb: int = 0
    timeout: float = 0.0
    env: dict[str, str] = field(default_factory=dict)
    user: str = ""
    secret_id: bool = False  # whether the id gives the answer away
    network: bool = False  # whether the agent needs it
    start: TaskStart = field(default=TaskStart(), repr=False)
    grade_in: GradeIn = "fresh"  # the patch in a new container, or the agent's container as it was left
    steps: tuple[Step, ...] = field(default=(), repr=False)  # with these, `prompt` is the first one's
    whole_reward: WholeReward = "mean"
    files: str = ""  # a digest of the files that grading reads on this machine, when it was loaded
    unsupported: str = ""  # why it cannot be run. Such a task has nothing else but its id

    @classmethod
    def from_json(cls, data: Any, where: object = "This record") -> Self:
        task = super().from_json(data, where)
        return task if "secret_id" in data else replace(task, secret_id=task.grading.kind == "pro")  # 0.1.0

    def at_steps(self) -> list["Task"]:
        """The task as it is in each of its steps. One without steps is its own only one."""
        folder = self.grading.folder
        return [
            replace(
                self,
                prompt=step.prompt,
                timeout=step.timeout,
                network=step.network,
                grading=replace(step.grading, folder=folder),
            )
            for step in self.steps
        ] or [self]

    @property
    def step_number(self) -> int:
        """From 0, of one that `at_steps` gave."""
        return [step.name for step in self.steps].index(self.grading.step)

    @property
    def goes_on(self) -> bool:
        """Whether another step needs the container after this one's tests."""
        return bool(self.steps) and self.grading.step != self.steps[-1].name

    def networks(self) -> set[bool]:
        """Whether the agent's container is online, in the agent's turns and in the tests that run there."""
        steps = self.at_steps()
        shared = (each.grading.network for each in steps if not each.grading.verifier)
        return {each.network for each in steps} | {each for each in shared if each is not None}

    def verifiers_task(self) -> "Task":
        """The task whose container is that of this one's separate verifier."""
        verifier = self.grading.verifier
        assert verifier
        compose = replace(verifier.compose, folder=self.grading.folder)
        start = TaskStart(history="all", services=True, compose=compose)
        start = start if verifier.image else replace(self.start, ready="")
        varies = verifier.network != self.grading.network
        own = verifier.build_context and f"{self.grading.folder}/{verifier.build_context}"
        return replace(
            self,
            image=verifier.image or self.image,
            build_context=own if verifier.image else self.build_context,
            repo_path=verifier.workdir,
            memory_mb=verifier.memory_mb,
            env=verifier.env,
            user="",
            start=replace(start, network=verifier.network if varies else None, network_varies=varies),
            grade_in="place",
            grading=replace(self.grading, verifier=None, collect=()),
            steps=(),
        )

    def by_image(self) -> list["Task"]:
        """A task for each image that it needs. It is itself the first."""
        own = (each for each in self.at_steps() if each.grading.verifier and each.grading.verifier.image)
        others = {each.image: each for each in map(Task.verifiers_task, own) if each.image != self.image}
        for compose in [each.start.compose for each in (self, *others.values())]:
            for service in compose.others.values():
                context = service.build.context and f"{compose.folder}/{service.build.context}"
                alone = TaskStart(compose=Compose({MAIN: service}))
                others[service.image] = Task(
                    self.id, "", service.image, Grading(""), build_context=context, start=alone
                )
        return [self, *(each for each in others.values() if each.image != self.image)]

    def with_images(self, others: Mapping[str, str]) -> "Task":
        """The task, with another image wherever it names one of these."""

        def new(name: str) -> str:
            return others.get(name, name)

        def in_compose(compose: Compose) -> Compose:
            services = {name: replace(each, image=new(each.image)) for name, each in compose.services.items()}
            return replace(compose, services=services)

        def in_grading(grading: Grading) -> Grading:
            if not (own := grading.verifier):
                return grading
            return replace(
                grading, verifier=replace(own, image=new(own.image), compose=in_compose(own.compose))
            )

        return replace(
            self,
            image=new(self.image),
            start=replace(self.start, compose=in_compose(self.start.compose)),
            grading=in_grading(self.grading),
            steps=tuple(replace(each, grading=in_grading(each.grading)) for each in self.steps),
        )

    @property
    def public_id(self) -> str:
        """The id to use inside a container. Pro's own ids spell out the commit that holds the fix."""
        if self.secret_id or self.id.startswith("instance_"):
            return "task-" + hashlib.sha256(self.id.encode()).hexdigest()[:16]
        return self.id

    @property
    def fingerprint(self) -> str:
        """Changes when anything in the task or its files does."""
        return hashlib.sha256(json.dumps(self, default=_set_fields, sort_keys=True).encode()).hexdigest()


def _set_fields(record: Any) -> dict[str, Any]:
    """Those that are not at their defaults, so that a later release's new field changes no fingerprint."""
    values = ((each, getattr(record, each.name)) for each in fields(record) if each.compare)
    return {
        each.name: value
        for each, value in values
        if value != (each.default_factory() if callable(each.default_factory) else each.default)
    }


@dataclass(frozen=True)
class Grade(Record):
    resolved: bool  # the official verdict, which scores use
    # The strict verdict, which training uses: 1 or 0, unless the task's verifier gives a fraction.
    reward: float
    reason: Reason  # for the strict verdict
    detail: str = ""  # the same in a sentence; it can quote the patch or the tests, so treat it as text
    failing_tests: tuple[str, ...] = ()
    undone: tuple[str, ...] = ()  # the files whose changes the strict verdict left out
    disagreement: str = ""  # why the verdicts differ; empty when they agree
    seconds: float = 0.0
    # None where the tests' own outcomes are not known.
    tests_passed: int | None = None
    tests_total: int | None = None
    tests_fixed: int | None = field(default=None, kw_only=True)
    tests_to_fix: int | None = field(default=None, kw_only=True)
    tests_broken: int | None = field(default=None, kw_only=True)
    flags: tuple[str, ...] = ()  # what is suspicious, and not proven
    flag_evidence: dict[str, FlagEvidence] = field(default_factory=dict, kw_only=True)
    control: ControlResult | None = None  # None if no pass was left to examine
    rewards: dict[str, float] = field(
        default_factory=dict
    )  # the numbers that a Harbor verifier gave, by name
    steps: dict[str, float] = field(default_factory=dict)  # the reward of each step that counts, by its name

    def flagged(self, found: Mapping[str, FlagEvidence]) -> "Grade":
        """With these flags too."""
        names = tuple(sorted({*self.flags, *found}))
        return replace(self, flags=names, flag_evidence={**found, **self.flag_evidence})
