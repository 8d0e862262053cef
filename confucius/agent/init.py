"""The main thread as the container's init: it reaps orphans, keeps the clock and answers signals.

The work goes on in another thread, so however that is stuck, the run still ends with its patch.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from confucius.background import Background
from confucius.events.types import End
from confucius.tools.shell import processes, rlimits, signals
from confucius.tools.shell.signals import STOPS

# Orphans become children of the main thread. This flag leaves those of the working threads to them.
_WNOTHREAD = 0x20000000
_TICK = 0.5
# With this variable, a run that ends well writes ENDED on stderr and stays, so that its container does too.
# Nothing else that it writes there holds a control character.
LINGER, ENDED = "CONFUCIUS_LINGER", "\0ended\n"
# Names a file that a launcher makes when the time is up. Only the launcher knows which time counts.
TIME_UP = "CONFUCIUS_TIME_UP"
# With this one, the gateway gives one statement after another, and each starts a new conversation.
STEPS = "CONFUCIUS_IN_STEPS"

T = TypeVar("T")


def supervise(
    work: Callable[[], End],
    finish: Callable[[End], End],
    leave: Callable[[End], None],
    overdue: Callable[[], End | None] = lambda: None,
    then: Callable[[], NoReturn] | None = None,
) -> NoReturn:
    """Run `work`, or cut it short with `finish`. Then call `leave` and exit with the ending's status.

    `overdue` gives the ending once the time is up. A run that ends well goes on with `then`, in the main thread.
    """
    leaving, over = threading.Lock(), threading.Event()

    def exit_after(ending: Callable[[], End]) -> NoReturn:
        status = 75
        try:
            end = ending()
            status = end.exit_code
            leaving.acquire()
            leave(end)
            if status == 0 and then:
                _tell_main_thread(over)
                threading.Event().wait()
            if status == 0 and os.environ.get(LINGER):
                _linger()
        except Exception as error:
            print(f"confucius: the run's files could not be written: {error!r}", file=sys.stderr, flush=True)
        finally:
            if status == 75 and rlimits.lowered():
                status = 0  # the failure is a command's doing, so the last patch is graded
            os._exit(status)  # a stuck thread must not hold the container open

    missed: list[int] = []
    # Only while they are released can one reach a handler, which is not told the sender. In a container no
    # command may end the run, and Docker follows a stop that is not obeyed with SIGKILL.
    for number in STOPS:
        signal.signal(number, lambda number, _: None if os.getpid() == 1 else missed.append(number))
    signals.hold()
    _start(lambda: exit_after(work))
    while not (end := _stopped_by(missed) or overdue()) and not over.is_set():
        missed += _tend()
    if end and not then:
        exit_after(lambda: finish(end))
    if end:  # not in this thread, which has to go on
        _start(lambda: exit_after(lambda: finish(end)))
    while not over.is_set():
        _tend()
    assert then
    then()


def tending(wait: Callable[[], T]) -> T:
    """For the main thread between two runs: it reaps orphans until `wait` returns."""
    done = threading.Event()

    def waiting() -> T:
        try:
            return wait()
        finally:
            _tell_main_thread(done)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
    outcome = Background(waiting)
    while not done.is_set():
        _tend()
    return outcome.result()


def step_ended(number: int) -> str:
    """What is written on stderr in place of ENDED, in a task of several steps."""
    return f"\0ended {number}\n"


def _start(work: Callable[[], object]) -> None:
    """A thread's commands inherit its mask, so only this one holds SIGCHLD back."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCHLD})
    threading.Thread(target=work, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})


def _tell_main_thread(event: threading.Event) -> None:
    event.set()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGCHLD)


def _tend() -> list[int]:
    """Waits a moment, and reaps orphans. Gives any signal to stop that came from outside."""
    received = signal.sigtimedwait({*STOPS, signal.SIGCHLD}, _TICK)
    stops = received and received.si_signo in STOPS and not _is_from_a_command(received.si_pid)
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG | _WNOTHREAD)[0]:
            pass
    return [received.si_signo] if received and stops else []


def _stopped_by(missed: list[int]) -> End | None:
    if not missed:
        return None
    return End("failed", "signal", f"Stopped by {signal.Signals(missed[0]).name}.", 128 + missed[0])


def _linger() -> NoReturn:
    os.write(2, ENDED.encode())
    while True:
        try:
            os.wait()
        except ChildProcessError:
            time.sleep(_TICK)


def _is_from_a_command(sender: int) -> bool:
    """The kernel gives 0 for a sender outside the container, such as `docker stop`."""
    if sender == 0 or os.getpid() == 1:
        return sender != 0
    table = processes.living()
    while sender in table and sender != os.getpid():
        sender = table[sender].parent
    return sender == os.getpid()
