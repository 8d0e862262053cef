"""A rollout's attempts: beginning one, and what the earlier ones cost."""

import shutil

from confucius.host.agents.choice import agent_of
from confucius.host.schedule.job import Job
from confucius.host.store.results import RolloutResult
from confucius.repo.extras import log_beside


def begin_attempt(job: Job, **more_info: str) -> None:
    """Readies the folder, so that nothing of an earlier attempt is taken for this one's but its cost."""
    rollout, attempt = job.rollout, job.attempt
    stale = [rollout.ungraded_file, rollout.record_file, *rollout.shell_marks()]
    if attempt.history_steps is None:
        stale += [rollout.history_file, log_beside(rollout.history_file), *rollout.earlier_records()]
    rollout.begin(retry_cost=attempt.retry_cost, attempts=attempt.attempts + 1, **more_info)
    rollout.set_grade_aside(None)
    for file in stale:
        file.unlink(missing_ok=True)
    for folder in (rollout.grading_folder, rollout.notes_folder):
        shutil.rmtree(folder, ignore_errors=True)


def note_paid(job: Job, paid: float) -> None:
    """Stores a cost that the folder's own record does not show, where a later launch finds it."""
    job.rollout.set_retry_cost(job.attempt.retry_cost + paid)


def with_past(job: Job, result: RolloutResult | None) -> Job:
    """The job, knowing what all attempts so far used up. `result` is the last one's, if it left any."""
    cost = max(agent_of(job.rollout).spent(job.rollout), result.spent if result else 0.0)
    return job.attempting(retry_cost=cost, attempts=job.rollout.info().attempts)
