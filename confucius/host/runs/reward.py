"""Working a run's rewards out again, from what it stores. No container starts."""

from collections.abc import Iterator
from concurrent.futures import as_completed
from dataclasses import replace

from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.host.gateway.gateway import Gateway
from confucius.host.rewards.function import Reward
from confucius.host.rewards.rewarder import AT_ONCE, Rewarder
from confucius.host.runs.folder import open_run
from confucius.host.schedule.options import Options
from confucius.host.store.redone import keep_rewards
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder


def reward_again(run: RunFolder, reward: Reward, options: Options) -> Iterator[RolloutResult]:
    """Each graded result, forks included, as it is recorded. `reward` becomes the run's function."""
    with open_run(run) as contents:
        graded = [each for each in contents.results.values() if each.base_reward is not None]
        if not graded:
            raise SetupError(f"{run.path} has no graded rollout. Grade it first: confucius grade {run.path}")
        if missing := sorted({each.task_id for each in graded} - contents.tasks.keys()):
            raise SetupError(f"{run.tasks_file} lacks {missing[0]}. Repeat the `confucius run` command.")
        rewarder = Rewarder(
            reward,
            Gateway(spent=contents.spent),
            budget=options.budget,
            timeout=options.reward_timeout,
            at_once=AT_ONCE,
        )
        cancellation = Cancellation()
        try:
            # All the old rewards come off first, so that a kill leaves none beside the new.
            keep_rewards(run, graded)
            run.add_result(*(each.awaiting_reward() for each in graded))
            run.write_info(replace(contents.info, reward=reward.identity))
            works = [
                rewarder.submit(contents.tasks[each.task_id], each, run.rollout(*each.key), cancellation)
                for each in graded
            ]
            for work in as_completed(works):
                run.add_result(work.result())
                yield work.result()
        except OSError as error:
            raise SetupError(
                f"Cannot write to {run.path}: {error.strerror}. Free some space there, then repeat the command."
            ) from None
        finally:
            cancellation.cancel()
