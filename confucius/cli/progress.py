"""Following a batch in the terminal, and stopping it on a signal."""

import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

import typer

from confucius.cli.steps import Steps
from confucius.cli.terminal import heartbeat, say
from confucius.host.analysis.report import format_cost
from confucius.host.analysis.stats import cause
from confucius.host.schedule.batch import Batch, Progress
from confucius.host.store.results import RolloutResult


def follow(batch: Batch, words: Callable[[RolloutResult], str] | None = None) -> list[RolloutResult]:
    """Shows each result as it comes, in `words`, and returns them all. After signal N it exits with 128 + N."""
    live, results = sys.stdout.isatty(), []
    earlier = {job.ungraded.key: job.ungraded for job in batch.unrewarded if job.ungraded}
    if done := len(batch.finished) + len(earlier):
        say(f"Resuming {batch.run.path}: {done} of {batch.progress.total} rollouts are done.")

    def standing() -> str:
        now, elapsed = batch.progress, timedelta(seconds=round(time.time() - batch.created))
        return f"{now.done}/{now.total} done, {status(now)}, {elapsed} so far"

    alone = len(batch.jobs) == 1 and not batch.jobs[0].ungraded
    steps = Steps(batch.jobs[0].rollout, batch.created) if alone else None
    with (
        cancelling_on_signals(batch) as caught,
        _live_line(batch, standing) if live else nullcontext(),
        heartbeat(lambda: "" if live else standing()),
        steps.shown() if steps else nullcontext(),
    ):
        for result in batch:
            if steps:
                steps.catch_up()
            results.append(result)
            if result == earlier.get(result.key):
                continue
            count = f"[{len(batch.finished) + len(results)}/{batch.progress.total}]"
            text = words(result) if words and not result.lost else describe(result)
            line = f"{count} {batch.run.rollout(*result.key).name}: {text}"
            say(line if live else f"{line} | {status(batch.progress)}")
    now = batch.progress
    if caught:
        print(f"Stopped with {now.done} of {now.total} done. Nothing finished is lost.", file=sys.stderr)
        raise typer.Exit(128 + caught[0])
    if batch.scheduler.over_budget and (now.done < now.total or now.lost):
        say(f"Stopped at the budget, having spent ${now.cost:,.2f}. Raise --budget to go on.")
    elif now.lost:
        say(f"Lost to faults, and given no reward: {now.lost}. Repeat the command to try them again.")
    if now.unrewarded:
        say(
            f"Graded, and without an answer from the run's reward function: {now.unrewarded}. "
            f"To get those: confucius reward {shlex.quote(str(batch.run.path))} FILE.py"
        )
    return results


def describe(result: RolloutResult) -> str:
    if result.lost:
        kept = f" Its container {result.container} is kept." if result.container else ""
        return f"{cause(result)}. {' '.join((result.verdict_detail or result.detail).split())}{kept}"
    words = ["resolved" if result.resolved else cause(result) or "not graded"]
    if result.disagreement:
        words.append(f"but the strict verdict gives {result.base_reward}")
    if result.awaits_reward or result.reward_function:
        words.append("no reward" if result.reward is None else f"reward {result.reward:g}")
    if result.steps:
        words.append(f"{result.steps} steps, {result.seconds:.0f} s")
    return ", ".join(words)


def status(now: Progress) -> str:
    parts = [f"{now.running} running"]
    if now.graded:
        parts.append(f"{now.resolved} of {now.graded} resolved")
    if now.lost:
        parts.append(f"{now.lost} lost")
    if now.unsupported:
        parts.append(f"{now.unsupported} unsupported")
    parts.append(f"cost {format_cost(now.cost, now.unknown_costs, now.done)}")
    if now.seconds_left is not None and now.done < now.total:
        parts.append(f"{timedelta(seconds=round(now.seconds_left))} left")
    return ", ".join(parts)


@contextmanager
def cancelling_on_signals(batch: Batch) -> Iterator[list[int]]:
    """The first signal cancels the batch, which removes its containers. The second does not wait for that."""
    caught: list[int] = []

    def handle(number: int, _: object) -> None:
        if caught:
            os._exit(128 + number)
        caught.append(number)
        batch.cancel()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _live_line(batch: Batch, standing: Callable[[], str]) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    def draw() -> Table:
        now, line = batch.progress, Table.grid(padding=(0, 1))
        words = "Stopping. Press Ctrl-C again not to wait." if batch.scheduler.cancelled else standing()
        line.add_row(ProgressBar(now.total, now.done, width=20), words)
        return line

    console = Console(markup=False, highlight=False, emoji=False)
    with Live(get_renderable=draw, console=console, refresh_per_second=2, transient=True):
        yield
