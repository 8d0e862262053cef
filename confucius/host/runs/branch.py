"""Going on from a rollout's log in a new container: resuming it, or forking it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, islice
from typing import Any

from confucius.errors import SetupError
from confucius.events.branch import cut
from confucius.events.codec import dumps
from confucius.events.history import History
from confucius.events.log import read_events
from confucius.events.types import Event, Message, Notice, Reply
from confucius.host.agents.choice import AGENTS
from confucius.host.rewards.function import Reward
from confucius.host.runs.folder import Contents, open_run, store
from confucius.host.runs.launch import reward_of, settled
from confucius.host.runs.reconcile import refuse_changes, storable, with_tasks
from confucius.host.runs.stored import gradable, select, settings_from, with_any_reward, with_limits_of
from confucius.host.schedule.attempts import note_paid, with_past
from confucius.host.schedule.batch import Batch
from confucius.host.schedule.engine_use import engine_of
from confucius.host.schedule.job import Attempt, Executor, Job
from confucius.host.schedule.local import LocalExecutor
from confucius.host.schedule.options import Options
from confucius.host.schedule.task_rules import is_in_place, refuse_steps
from confucius.host.schedule.worker import RUN_LABEL
from confucius.host.store.extras import log_through, write_log
from confucius.host.store.files import replacing
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder
from confucius.repo.extras import log_beside

NOT_RESTORED = (
    "The conversation, the repository's files and the shell's state are restored. "
    "Running processes, files outside the repository, build output and installed dependencies are not."
)


@contextmanager
def resume(rollout: RolloutFolder, changes: Mapping[str, Any], options: Options) -> Iterator[Batch]:
    """Takes a rollout that was killed, or lost to a fault, on from its last whole step."""
    run, reward = RunFolder.of(rollout), reward_of(options)
    with open_run(run) as contents:
        result = contents.results.get((rollout.task_id, rollout.number))
        if result and result.status != "failed":
            raise SetupError(
                f"{rollout.name} came to its end ({result.reason}), so there is nothing to resume. "
                "`confucius fork` goes on from any of its steps."
            )
        job, executor, options = _prepare(contents, rollout, changes, options, reward)
        refuse_changes(rollout.name, _settings_of(rollout), storable(job.settings), "fork it instead")
        history = cut(_events(rollout))
        info = rollout.info()
        job = with_past(job, result).attempting(
            resumed_step=_steps(history),
            steered=_was_steered(contents, rollout, history),
            parent=info.parent,
            fork_step=info.fork_step,
        )
        _write(rollout, history, log_through(rollout, _steps(history)))
        note_paid(job, 0.0)
        if (calls := rollout.record_file).exists():
            calls.rename(calls.with_name(f"gateway.{job.attempt.attempts}.jsonl"))
        with Batch(run, [job], executor, options, reward=reward) as batch:
            yield batch


@contextmanager
def fork(
    parent: RolloutFolder, step: int, changes: Mapping[str, Any], options: Options, hint: str = ""
) -> Iterator[Batch]:
    """Starts `options.rollouts` branches that share the parent's first `step` steps.

    They take the task's next free numbers, above those that the run's own rollouts were given.
    """
    run, reward = RunFolder.of(parent), reward_of(options)
    with open_run(run) as contents:
        job, executor, options = _prepare(contents, parent, changes, options, reward)
        history = cut(_events(parent), step) + ([Message(hint, source="user")] if hint.strip() else [])
        steered = bool(hint.strip()) or _was_steered(contents, parent, history)
        origin: dict[str, Any] = {"parent": parent.number, "fork_step": step, "steered": steered}
        candidates = (run.rollout(parent.task_id, number) for number in count(contents.info.rollouts))
        free = (
            each
            for each in candidates
            if not each.path.exists() and (each.task_id, each.number) not in contents.results
        )
        jobs, extras = [], log_through(parent, step)
        for rollout in islice(free, options.rollouts):
            rollout.begin(**origin, settings=storable(job.settings))
            _write(rollout, history, extras)
            jobs.append(replace(job.attempting(**origin), rollout=rollout))
        with Batch(run, jobs, executor, options, reward=reward) as batch:
            yield batch


def _prepare(
    contents: Contents,
    rollout: RolloutFolder,
    changes: Mapping[str, Any],
    options: Options,
    reward: Reward | None,
) -> tuple[Job, Executor, Options]:
    """A job like the one that began `rollout`, but for these changes to its settings."""
    run, info = contents.run, contents.info
    name = rollout.info().agent or info.agent
    if not (agent := AGENTS.get(name)) or not agent.one_conversation:
        raise SetupError(
            f"{run.path} was not run by the single agent ({rollout.name} is by {name}), so `fork` and `resume` "
            "have no history to go on from. `confucius run` starts a lost rollout afresh."
        )
    options = with_limits_of(info, options)
    executor = LocalExecutor(run, options)
    settings = settled(settings_from(_settings_of(rollout), changes), executor, agent)
    (task,) = select(contents, [rollout.task_id])
    refuse_steps(task, "resuming or forking a rollout")
    if options.grade:
        (task,) = gradable(contents, {task.id})
        after = with_any_reward(contents, reward)
        store(contents, with_tasks(after, [task], lambda task: is_in_place(task, options, agent)))
    # A killed launcher's container may still be writing the log.
    engine_of(run, options.engine).reap({RUN_LABEL: run.label})
    rollout.collect()
    return Job(task, rollout, settings, agent, Attempt(options.grade)), executor, options


def _settings_of(rollout: RolloutFolder) -> dict[str, Any]:
    return dict(rollout.info().settings or RunFolder.of(rollout).info().settings)


def _events(rollout: RolloutFolder) -> list[Event]:
    # A container that died while it was being restored has logged less than it was given.
    logs = [list(read_events(file)) for file in (rollout.events_file, rollout.history_file) if file.exists()]
    events = max(logs, key=len, default=[])
    if not any(isinstance(event, Message) for event in events):
        raise SetupError(f"{rollout.name} has no log to go on from. `confucius run` starts it afresh.")
    return events


def _was_steered(contents: Contents, rollout: RolloutFolder, history: Sequence[Event]) -> bool:
    """Within `history`. Commands can write the log, so a result that says nobody steered overrules it."""
    logged = any(isinstance(event, Notice) and event.kind == "steered" for event in history)
    result = contents.results.get((rollout.task_id, rollout.number))
    return (
        rollout.info().steered
        or bool(rollout.shell_marks(History(history).steps))
        or (logged and (not result or result.steered))
    )


def _steps(events: Sequence[Event]) -> int:
    return sum(isinstance(event, Reply) for event in events)


def _write(rollout: RolloutFolder, events: Sequence[Event], extras: str) -> None:
    write_log(log_beside(rollout.history_file), extras)
    with replacing(rollout.history_file) as file:
        file.writelines(dumps(event) + "\n" for event in events)
