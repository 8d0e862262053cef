"""python -m benchmarks.cluster [FLAG]...: what a rollout costs a Ray node and the launcher. It takes root.

It counts CPU time and memory, not the clock, so that a busy machine changes little.
The flags go to `confucius run`.
"""

import os
import pickle
import sys
import threading
import time
from contextlib import closing
from functools import partial

import psutil

import tests.conftest  # noqa: F401  (turns telemetry off)
from benchmarks import contenders
from benchmarks.figures import Row, seconds
from confucius.host.cluster import archives
from confucius.host.cluster.placement import Placement
from confucius.host.store.run import RunFolder
from tests.cli.batches import rewards, wait_until
from tests.support import images
from tests.support.boxes import find
from tests.support.ray_cluster import ADDRESS, ray_cluster
from tests.support.runs import start_confucius
from tests.support.tasks import own_row, write_rows

ROLLOUTS, STEPS, IDLE_SECONDS, MORE_NODES = 24, 50, 30, 6
# Rollouts end this far apart, so that the launcher hears of each by itself, as in a real run.
SECONDS_APART = 2
# What is extrapolated to: so many slots on each node, and a step so often.
SLOTS, SECONDS_A_STEP = 64, 10
MEGABYTE = 1 << 20


class Gate:
    """Holds every rollout at one step."""

    def __init__(self):
        self.waiting, self._passes = [], threading.Semaphore(0)

    def wait(self):
        self.waiting.append(None)
        self._passes.acquire(timeout=600)

    def close(self):
        self._passes.release(2 * ROLLOUTS)

    def pass_one_by_one(self):
        for _ in range(ROLLOUTS):
            self._passes.release()
            time.sleep(SECONDS_APART)

    def is_full(self):
        return len(self.waiting) >= ROLLOUTS


def cpu(*processes):
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def busy(launcher, during, resting=0.0):
    """The launcher's CPU seconds in that time, less what it uses when `resting`. `cpu` is too coarse for this."""
    clock = ~launcher.pid << 3 | 2  # Linux's clock of a process's CPU time
    before, took = time.clock_gettime(clock), seconds(during)
    return time.clock_gettime(clock) - before - took * resting


def at_rest(launcher):
    """In cores."""
    time.sleep(5)
    return busy(launcher, partial(time.sleep, IDLE_SECONDS)) / IDLE_SECONDS


def memory(*processes):
    return sum(process.memory_full_info().pss for process in processes) / MEGABYTE


def container_processes(task):
    """With the shim that Docker keeps for each."""
    ids = [each for number in range(ROLLOUTS) for each in find({"confucius.rollout": f"{task}.{number}"})]
    shims = [
        psutil.Process(images.engine().api.inspect_container(each)["State"]["Pid"]).parent() for each in ids
    ]
    return [process for shim in shims for process in (shim, *shim.children(recursive=True))]


def measure(flags):
    bundle, task = contenders.bundle(), f"sizing-{os.getpid()}"
    row, commands = own_row(task), [*contenders.commands(STEPS - 2), images.FIX_COMMAND, None]
    first, last, next_wave = Gate(), Gate(), Gate()

    def script(seen):
        if gate := {0: next_wave if first.is_full() else first, STEPS - 1: last}.get(seen.step):
            gate.wait()
        return commands[seen.step]

    def replace_each_rollout():
        last.pass_one_by_one()
        wait_until(next_wave.is_full, started)
        time.sleep(SECONDS_APART)

    with ray_cluster() as cluster, contenders.model_server(script) as server:
        node, out = cluster.add("node", ROLLOUTS), cluster.files / "run"
        line = ["run", write_rows(cluster.files / "rows.jsonl", [row]), "--out", out, "--bundle", bundle]
        line += ["--ray", ADDRESS, "--rollouts", 2 * ROLLOUTS, "--model", server.name, *flags]
        with start_confucius(*line, env=cluster.launcher_environ(**server.environ)) as started:
            with closing(first), closing(last), closing(next_wave):
                wait_until(first.is_full, started)
                launcher, (actor,) = psutil.Process(started.pid), node.processes("ray::Node")
                early_memory, alone = memory(actor), at_rest(launcher)
                early = cpu(actor), cpu(*container_processes(task))
                first.close()
                wait_until(last.is_full, started)
                inside, calls = container_processes(task), ROLLOUTS * (STEPS - 1)
                yield Row("Node: Ray and the gateway, memory", memory(*node.processes()), "MB")
                yield Row("Gateway: growth a rollout", (memory(actor) - early_memory) / ROLLOUTS, "MB")
                yield Row("Container: memory, with its shim", memory(*inside) / ROLLOUTS, "MB")
                yield Row("Container: CPU to start", early[1] / ROLLOUTS * 1000, "ms")
                yield Row("Container: CPU a step", (cpu(*inside) - early[1]) / calls * 1000, "ms")
                yield Row("Gateway: CPU a step", (cpu(actor) - early[0]) / calls * 1000, "ms")
                a_rollout = busy(launcher, replace_each_rollout, alone) / ROLLOUTS
                add_nodes(cluster, started.stdout)
                a_node = (at_rest(launcher) - alone) / MORE_NODES
                yield from launchers_rows(alone - a_node, a_node, noting(cluster.files), a_rollout)
            assert started.wait() == 0, started.stdout.read()
        assert list(rewards(out).values()) == [1] * 2 * ROLLOUTS
        files = archives.rollout_files(RunFolder(out).rollout(task, 0))
        yield Row("Rollout: on the disk", sum(each.stat().st_size for each in files.values()) / 1024, "KB")
        yield Row("Rollout: on the wire", len(pickle.dumps(archives.copies(files))) / 1024, "KB")
    yield Row("Launcher: CPU to place 10,000 different images on 160 nodes", placing(), "s")


def add_nodes(cluster, said):
    """Returns once the launcher has said that all have joined."""
    for _ in range(MORE_NODES):
        cluster.add("node", 1)
        assert any("joined, and runs 1 at" in line for line in said)


def launchers_rows(fixed, a_node, a_step, a_rollout):
    yield Row("Launcher: CPU with no node", fixed * 1000, "ms/s")
    yield Row("Launcher: CPU a node", a_node * 1000, "ms/s")
    yield Row("Launcher: CPU a step", a_step * 1000, "ms")
    yield Row("Launcher: CPU to send a rollout and take its result", a_rollout * 1000, "ms")
    each = a_node / SLOTS + (a_step + a_rollout / STEPS) / SECONDS_A_STEP
    for live in (3_000, 10_000):
        yield Row(f"Launcher: CPU for {live:,} live rollouts, from these", fixed + live * each, "cores")


def noting(folder):
    """All that a step costs the launcher is to note its cost. In the run, that is lost in Ray's own noise."""
    rollouts = [RunFolder(folder / "noted").rollout("task", number) for number in range(3_000)]
    for rollout in rollouts:
        rollout.begin()
    began = time.thread_time()
    for rollout in rollouts:
        rollout.set_retry_cost(1 / 3)
    return (time.thread_time() - began) / len(rollouts)


def placing():
    placement, waiting = Placement(), [f"task-{number}" for number in range(12_000)]
    placement.slots = {str(node): 64 for node in range(160)}
    began = time.process_time()
    for _ in range(10_000):
        placement.place(waiting.pop(placement.pick(waiting)))
    return time.process_time() - began


if __name__ == "__main__":
    for figure in measure(sys.argv[1:]):
        print(figure, flush=True)
