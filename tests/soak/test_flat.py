"""A pool keeps nothing of a rollout that is over. CONFUCIUS_SUBMISSIONS=2000 gives the test its full size."""

import gc
import os
import threading
from concurrent.futures import wait

import psutil
import pytest

import confucius
from tests.cli.batches import containers, wait_until
from tests.support import images
from tests.support.images import FIX_COMMAND
from tests.support.tasks import own_row
from tests.support.tokens import END, Policy, call

pytestmark = pytest.mark.container

SUBMISSIONS = int(os.environ.get("CONFUCIUS_SUBMISSIONS", 40))
ROUND = 10


def play_round(pool, task, number):
    """One rollout fixes the bug, one is cancelled, and the others give up. The weights change meanwhile."""
    policies = [Policy(call(FIX_COMMAND) + END), *(Policy() for _ in range(ROUND - 1))]
    fixes, cancelled, *idle = futures = [pool.submit(task, model=each.sampler()) for each in policies]
    pool.pause()
    assert cancelled.cancel()
    pool.resume(weights_version=number)
    assert not wait(futures, 600).not_done
    assert [each.result().reward for each in (fixes, *idle)] == [1] + [0] * len(idle)


def held():
    gc.collect()
    process = psutil.Process()
    counts = {"threads": threading.active_count(), "descriptors": process.num_fds()}
    return counts | {"objects": len(gc.get_objects()), "kilobytes": process.memory_info().rss >> 10}


@pytest.mark.timeout(600 + 5 * SUBMISSIONS)
@pytest.mark.release
def test_memory_threads_and_descriptors_stay_flat(tmp_path):
    task, rounds = own_row("add", images.buggy(images.bare())), SUBMISSIONS // ROUND
    warm = max(1, rounds // 10)
    with confucius.Pool(tmp_path, workers=3, settings={"prompt": "Be brief.", "tools": ["bash"]}) as pool:
        for number in range(rounds):
            if number == warm:
                before = held()
            play_round(pool, task, number)
        wait_until(lambda: threading.active_count() <= before["threads"])
        after = held()
        assert containers(tmp_path) == []
    print(f"After {warm * ROUND}: {before}. After {rounds * ROUND}: {after}.")
    # The engine's client keeps a few connections, as many as were in use at once.
    assert after["descriptors"] <= before["descriptors"] + 8
    assert after["objects"] - before["objects"] < 1000
    assert after["kilobytes"] - before["kilobytes"] < 20_000
