"""The soak's trainer: it submits each task to a Pool until that has a reward. It takes `confucius run`'s flags.

A file `pause` beside the tasks makes it pause the pool for a moment, and a file `cancel` cancel a rollout.
"""

import argparse
import itertools
import signal
import sys
import time
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import suppress
from pathlib import Path

import confucius
from confucius.errors import InfrastructureError, SetupError
from confucius.host.store.results import read_results

signal.signal(signal.SIGTERM, lambda *_: sys.exit(75))

parser = argparse.ArgumentParser()
parser.add_argument("tasks")
parser.add_argument("--out", type=Path)
OPTIONS = {"agent": str, "workers": int, "memory": float, "min_free_disk": float, "retry_wait": float}
SETTINGS = {"max_steps": int, "retries": int, "stall_timeout": float}
for name, kind in (OPTIONS | SETTINGS).items():
    parser.add_argument(f"--{name.replace('_', '-')}", type=kind)
given = vars(parser.parse_args())


def train(pool, model):
    results = read_results(given["out"] / "results.jsonl")
    rewarded = {result.task_id for result in results if result.reward is not None}
    tasks = [task for task in confucius.load_tasks(given["tasks"]) if task.id not in rewarded]
    futures, versions = {pool.submit(task, model=model): task for task in tasks}, itertools.count()
    while futures:
        # A cancelled future counts as done only once its rollout has stopped.
        for future in wait(futures, timeout=0.1, return_when=FIRST_COMPLETED).done:
            task = futures.pop(future)
            if future.cancelled() or future.result().reward is None:
                time.sleep(0.2)  # a full disk fails each at once
                if not has_reward(task):
                    futures[pool.submit(task, model=model)] = task
        if is_asked("pause"):
            pool.pause()
            print("Paused.", flush=True)
            time.sleep(2)
            pool.resume(weights_version=next(versions))
        if is_asked("cancel") and futures and next(iter(futures)).cancel():
            print("Cancelled.", flush=True)


def is_asked(request):
    with suppress(FileNotFoundError):
        Path(given["tasks"]).with_name(request).unlink()
        return True
    return False


def has_reward(task):
    """A rollout may get its grade in the moment that it is cancelled."""
    results = read_results(given["out"] / "results.jsonl")
    return any(result.task_id == task.id and result.reward is not None for result in results)


try:
    settings, options = ({name: given[name] for name in names} for names in (SETTINGS, OPTIONS))
    with confucius.Pool(given["out"], settings=settings, **options) as pool:
        train(pool, "anthropic/claude-sonnet-5-5")
except (SetupError, InfrastructureError) as error:
    sys.exit(str(error))
