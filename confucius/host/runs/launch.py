"""Starting a batch of rollouts, or going on with one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.agents.base import Agent
from confucius.host.agents.choice import agent_named
from confucius.host.gateway.gateway import Gateway
from confucius.host.rewards.function import GivenReward, Reward, reward_from
from confucius.host.runs.folder import new_or_existing, open_run, store
from confucius.host.runs.plan import make_plan, reconciled
from confucius.host.runs.reconcile import storable
from confucius.host.schedule.batch import Batch
from confucius.host.schedule.job import Executor
from confucius.host.schedule.local import LocalExecutor
from confucius.host.schedule.options import Options
from confucius.host.schedule.task_rules import announce
from confucius.host.store.provenance import Origin
from confucius.host.store.run import RunFolder, RunInfo
from confucius.host.store.task import Task
from confucius.settings import Settings, refuse_file_name


@contextmanager
def launch(
    tasks: Sequence[Task],
    settings: Settings,
    out: Path,
    options: Options | None = None,
    *,
    source: str = "",
    origin: Origin | None = None,
    redo: Sequence[str] = (),
    agent: Agent | None = None,
    executor: Executor | None = None,
    reward: Reward | None = None,
) -> Iterator[Batch]:
    """Runs whatever rollouts of `tasks` the folder `out` still lacks, and those that `redo` names.

    `source` and `origin` say where the tasks came from. `agent` and `reward` take the place of the options' own.
    """
    run, options = new_or_existing(out), options or Options()
    reward = reward or reward_of(options)
    agent, executor = agent or agent_named(options.agent), executor or executor_for(run, options)
    if settings.prompt and not (run.exists and run.info().settings.get("prompt") == settings.prompt):
        refuse_file_name(settings.prompt)
    settings = settled(settings, executor, agent)
    info = run_info(settings, options, agent, source, origin)
    with open_run(run) as before:
        unstored = store(
            before, after := reconciled(before, tasks, info, options, agent, redo, reward), lazily=True
        )
        plan = make_plan(after, tasks, settings, options, agent, reward)
        announce({job.task.id: job.task for job in plan.jobs if not job.ungraded}.values(), options, agent)
        with Batch(
            run,
            plan.jobs,
            executor,
            options,
            finished=plan.finished,
            spent=after.spent,
            unstored=unstored,
            reward=reward,
            unrewarded=plan.unrewarded,
        ) as batch:
            yield batch


def reward_of(options: Options, given: GivenReward = None) -> Reward | None:
    """The function that is given, or else the one that the options name."""
    reward = reward_from(options.reward if given is None else given)
    if reward and not options.grade:
        raise SetupError(
            "A reward function needs a grade. Leave it out now, and give it to `confucius grade`."
        )
    return reward


def run_info(
    settings: Settings, options: Options, agent: Agent, source: str = "", origin: Origin | None = None
) -> RunInfo:
    return RunInfo(
        source,
        agent.identity,
        storable(settings),
        options.sandbox,
        rollouts=options.rollouts,
        origin=origin or Origin(),
    )


def executor_for(run: RunFolder, options: Options, gateway: Gateway | None = None) -> Executor:
    if not options.ray:
        return LocalExecutor(run, options, gateway)
    from confucius.host.cluster.executor import RayExecutor  # the only way that Ray gets imported

    return RayExecutor(run, options, gateway)


def settled(settings: Settings, executor: Executor, agent: Agent) -> Settings:
    """The same settings, in a form that means the same in another folder and with other credentials."""
    settings = settings.with_prompt_read()
    return absolute(replace(settings, model=executor.check(settings, agent)))


def absolute(settings: Settings) -> Settings:
    bundle, ca_file = (path and os.path.abspath(path) for path in (settings.bundle, settings.ca_file))
    # The workspace that we build is nobody's, so without one of the user's these are in the current folder.
    extensions = settings.extensions if bundle else list(map(os.path.abspath, settings.extensions))
    return replace(settings, bundle=bundle, ca_file=ca_file, extensions=extensions, out="")
