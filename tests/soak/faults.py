"""The faults of the machine. Each returns whether it struck work under way, and is repeated if not."""

import os
import signal
import time
from contextlib import suppress
from functools import partial

from docker.errors import APIError

from tests.soak.machine import wait_for


def kill_container(soak, through_engine, number=signal.SIGKILL, **labels):
    """Not through the engine is how the kernel does it, or a daemon that guards the machine's memory."""
    if not (running := soak.engine.running(**labels)):
        return False
    container = soak.random.choice(running)
    with suppress(APIError, ProcessLookupError):
        if through_engine:
            soak.engine.kill(container, number)
            return True
        if (pid := soak.engine.first_process(container)) in soak.engine.processes():
            os.kill(pid, number)
            return True
    return False


def kill_launcher(soak):
    if struck := bool(soak.engine.running()):
        soak.launcher.kill()
    return struck


def restart_engine(soak, number):
    if struck := bool(soak.engine.running()):
        soak.engine.stop(number)
        soak.engine.start()
    return struck


def fill_disk(soak, of_engine):
    if not soak.engine.running(role="agent"):
        return False
    disk, before = (soak.engine if of_engine else soak).disk, soak.launcher.log.stat().st_size

    def noticed():
        disk.fill()
        return b"no space left" in soak.launcher.log.read_bytes()[before:].lower()

    try:
        wait_for(lambda: noticed() or not soak.launcher.alive, 30)
        # Some are over at once, and some outlast every retry.
        until = time.monotonic() + soak.random.choice([0, 1, 4])
        wait_for(lambda: noticed() and time.monotonic() > until, 5)
        return noticed()
    finally:
        disk.free()


_agent, _grader = (partial(kill_container, role=role) for role in ("agent", "grading"))
# Name -> the fault, and how many strike in 1,000 rollouts.
FAULTS = {
    "agent's container killed through the engine": (partial(_agent, through_engine=True), 15),
    "agent's container killed by the host": (partial(_agent, through_engine=False), 15),
    "agent sent SIGTERM by the host": (partial(_agent, through_engine=False, number=signal.SIGTERM), 15),
    "grading container killed through the engine": (partial(_grader, through_engine=True), 15),
    "grading container killed by the host": (partial(_grader, through_engine=False), 15),
    "service killed through the engine": (partial(kill_container, service="sums", through_engine=True), 5),
    "service killed by the host": (partial(kill_container, service="sums", through_engine=False), 5),
    "launcher killed": (kill_launcher, 5),
    "engine restarted": (partial(restart_engine, number=signal.SIGTERM), 2),
    "engine killed and restarted": (partial(restart_engine, number=signal.SIGKILL), 2),
    "run's disk full": (partial(fill_disk, of_engine=False), 5),
    "engine's disk full": (partial(fill_disk, of_engine=True), 5),
}


def ask_trainer(soak, request, answer):
    if not soak.engine.running(role="agent"):
        return False
    file, log = soak.folder / request, soak.launcher.log
    before = log.read_text().count(answer)
    file.touch()
    wait_for(lambda: log.read_text().count(answer) > before or not soak.launcher.alive, 5)
    file.unlink(missing_ok=True)
    return log.read_text().count(answer) > before


# These strike only a trainer's pool.
POOL_FAULTS = {
    "pool paused": (partial(ask_trainer, request="pause", answer="Paused."), 100),
    "rollout cancelled": (partial(ask_trainer, request="cancel", answer="Cancelled."), 100),
}


def schedule(faults, size, random):
    """Pairs of how many rollouts are done and the fault that is then due."""
    names = [name for name, (_, rate) in faults.items() for _ in range(max(1, rate * size // 1000))]
    return sorted((random.randrange(size * 9 // 10), name) for name in names)
