"""A task's own rules, with the run's options laid over them."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from confucius.errors import SetupError
from confucius.host.agents.base import Agent
from confucius.host.schedule.options import Options
from confucius.host.store.task import GradeIn, History, Task
from confucius.host.tasks.formats import format_of

log = logging.getLogger(__name__)

_NETWORK = {"on": True, "off": False}


def is_in_place(task: Task, options: Options, agent: Agent) -> bool:
    return agent.one_container and (options.grade_in or task.grade_in) == "place"


def with_options(task: Task, options: Options, agent: Agent) -> Task:
    grade_in: GradeIn = "place" if is_in_place(task, options, agent) else "fresh"
    start = replace(task.start, history=cast(History, options.history) or task.start.history)
    steps = tuple(replace(step, network=step.network or options.network) for step in task.steps)
    task = replace(task, start=start, grade_in=grade_in, network=task.network or options.network, steps=steps)
    asked = {_NETWORK[options.grade_network]} if options.grade_network in _NETWORK else set()
    if grade_in == "place" and start.services and len(task.networks() | asked) > 1:
        return replace(task, start=replace(start, network_varies=True))
    return task


def check_in_place(task: Task, options: Options, goes_on: bool) -> None:
    """Refuses a task that would be graded wrongly in the agent's container. `goes_on`: from a log."""
    if goes_on:
        raise SetupError(
            f"Task {task.id} is graded in the agent's container, and a log restores only the files of its "
            "folder. Run it again from its start, or fork a run that was made with --grade-in fresh."
        )
    fix = "Give --grade-in fresh to grade its patch"
    if not format_of(task).grades_in_place:
        raise SetupError(f"Task {task.id} has tests that need a new container. {fix}.")
    asked = _NETWORK.get(options.grade_network, task.grading.network)
    if asked is not None and asked != task.network and not task.start.services:
        have, other = ("have", "off") if asked else ("lack", "on")
        raise SetupError(
            f"Task {task.id}: its tests must {have} the network, unlike the agent's container, where they "
            f"would run. {fix}, or --grade-network {other}."
        )


def check_steps(task: Task, options: Options, agent: Agent) -> None:
    obstacles = {
        "a team": not agent.one_container,
        "another agent's program": not agent.one_conversation,
        "--grade-in fresh": options.grade_in == "fresh",
        "--agent-outside": options.agent_outside,
    }
    for obstacle in filter(obstacles.get, obstacles):
        refuse_steps(task, obstacle)


def refuse_steps(task: Task, obstacle: str) -> None:
    if task.steps:
        raise SetupError(
            f"Task {task.id} has several steps, each with its own conversation and grade in one container. "
            f"That rules out {obstacle}. Run it from its start with a plain `confucius run`."
        )


def announce(tasks: Iterable[Task], options: Options, agent: Agent) -> None:
    """Says once what grading in place means for this run."""
    placed = (task for task in tasks if (options.grade_in or task.grade_in) == "place")
    whole = options.grade and agent.one_container
    if not (
        count := sum(
            not (whole and all(each.grading.verifier for each in task.at_steps())) for task in placed
        )
    ):
        return
    which = f"{count} task{'s are' if count > 1 else ' is'}"
    if whole:
        log.warning(
            "%s graded in the agent's own container, which seals less: the agent's jobs run beside the "
            "tests, and a Harbor task keeps its git history and its network. "
            "--grade-in fresh and --history earlier seal more.",
            which,
        )
    else:
        log.warning(
            "%s meant to be graded in the agent's own container. With %s only the patch is graded, "
            "so the verdict can differ.",
            which,
            "a team" if options.grade else "--no-grade",
        )
