"""A rollout's attempts: beginning one, and what the earlier ones cost."""

import shutil
from contextlib import suppress
from dataclasses import replace

from confucius.errors import InfrastructureError, SetupError
from confucius.host.agents.team.stored import TeamLog
from confucius.host.gateway import record
from confucius.host.schedule.job import Job
from confucius.host.store.results import RolloutResult
from confucius.repo.extras import log_beside


def begin_attempt(job: Job, **more_info: str) -> None:
    """Readies the folder, so that nothing of an earlier attempt is taken for this one's but its cost."""
    rollout = job.rollout
    stale = [rollout.ungraded_file, rollout.grade_file, rollout.record_file]
    if job.history_steps is None:
        stale += [rollout.history_file, log_beside(rollout.history_file), *rollout.earlier_records()]
    rollout.begin(retry_cost=job.retry_cost, attempts=job.attempts + 1, **more_info)
    for file in stale:
        file.unlink(missing_ok=True)
    for folder in (rollout.grading_folder, rollout.notes_folder):
        shutil.rmtree(folder, ignore_errors=True)


def note_paid(job: Job, paid: float) -> None:
    """Stores a cost that the folder's own record does not show, where a later launch finds it."""
    job.rollout.set_retry_cost(job.retry_cost + paid)


def with_past(job: Job, result: RolloutResult | None) -> Job:
    """The job, knowing what all attempts so far used up. `result` is the last one's, if it left any."""
    info = job.rollout.info()
    cost = info.retry_cost
    # A record that is missing or damaged must not stop the batch from going on.
    with suppress(SetupError):
        cost += record.totals(job.rollout.record_file).known_cost
    # A team's log spans its attempts.
    with suppress(SetupError, InfrastructureError):
        cost = max(cost, TeamLog(job.rollout).state().totals.known_cost)
    return replace(job, retry_cost=max(cost, result.spent if result else 0.0), attempts=info.attempts)


def thrown_away(job: Job, carried: float) -> float:
    """A result's `retry_cost`: what earlier attempts paid, less the work of theirs that this one kept."""
    return max(0.0, job.retry_cost - carried)
