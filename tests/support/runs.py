"""Run folders made by hand, and the command line called in this process or in its own."""

import contextlib
import io
import subprocess
import sys
from pathlib import Path

import pytest

from confucius.cli import main
from confucius.host.store.files import write_whole
from confucius.host.store.records import as_lines
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder, RunInfo

CHECKOUT = Path(__file__).parents[2]


def result(task_id="a", rollout=0, resolved=True, **fields):
    reward = None if resolved is None else int(resolved)
    fields = {"status": "finished", "reason": "done", "reward": reward, "cost": 0.5, **fields}
    return RolloutResult(task_id, rollout, resolved=resolved, **fields)


def make_run(path, results=(), **info):
    run = RunFolder(path)
    with run.lock():
        run.write_info(RunInfo(**{"settings": {"model": "anthropic/some-model"}, **info}))
        write_whole(run.results_file, as_lines(results))
    return run


def confucius(*arguments):
    """Runs a command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as end:
        main([str(argument) for argument in arguments])
    return subprocess.CompletedProcess(arguments, end.value.code, out.getvalue(), err.getvalue())


def start_confucius(*arguments, **options):
    """Starts a command in a process of its own, for tests that signal it."""
    command = [sys.executable, "-m", "confucius.cli", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=CHECKOUT, **{**pipes, **options})
