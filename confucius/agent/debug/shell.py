"""`run_sbp.sh shell [--log FILE] [-c COMMAND]`: a bash in the state that the log last recorded."""

import os
import shlex
import shutil
import signal
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

from confucius.agent.debug.agent import RunningAgent, events_in
from confucius.errors import SetupError
from confucius.events.branch import shell_state
from confucius.tools.shell import state
from confucius.tools.shell.startup import adjustments

_FIRST_RECORD = 60.0  # seconds

# The agent's shell has no terminal, so its options turn these off. The model chose the folder's name.
_FOR_A_PERSON = r"""
set -o emacs -o history -o monitor
shopt -s checkwinsize expand_aliases
shopt -s promptvars
unset HISTFILE PROMPT_COMMAND PS0
PS1='\[\e[1;36m\]confucius\[\e[0m\] ${PWD//[^[:print:]]/?} \$ '
"""


def main(arguments: list[str], environ: Mapping[str, str]) -> NoReturn:
    options = dict(zip(arguments[::2], arguments[1::2], strict=False))
    if len(arguments) % 2 or options.keys() - {"--log", "-c", "--by"}:
        raise SetupError("Those are not the shell's arguments. Use: shell [--log FILE] [-c COMMAND]")
    if "--log" in options:
        recorded = _from_file(options["--log"])
    else:
        recorded = _from_agent(agent := RunningAgent(environ))
        if options.get("--by") != "attach":  # which sees for itself whether anything changes
            agent.tell("shell")
    runtime = environ.get("CONFUCIUS_RUNTIME", "")
    bundled = {name: f"{runtime}/tools/{name}/{name}" for name in ("bash", "git", "rg") if runtime}
    if not (bash := shutil.which("bash", path=environ.get("PATH")) or bundled.get("bash")):
        raise SetupError("Neither the image nor the bundle has bash. Build the bundle with build.sh.")

    lines = [state.script({"cwd": ".", **recorded}), adjustments(bundled)]
    lines.append(f"export TERM={shlex.quote(environ.get('TERM', 'dumb'))}")
    if "--log" not in options:
        launcher = f"{environ.get('CONFUCIUS_WORKSPACE', '.')}/run_sbp.sh"
        pid = shlex.quote(environ.get("CONFUCIUS_PID", "1"))
        lines.append(f'agent() {{ CONFUCIUS_PID={pid} {shlex.quote(launcher)} "$@"; }}')
    if "-c" not in options:
        lines.append(_FOR_A_PERSON)
        if "--log" not in options:
            print("To follow or steer the run: agent status | tail | pause | step | say TEXT | continue")
    start = _hidden_file("\n".join(lines))
    load = f"source {start} >/dev/null 2>&1"
    how = (
        ["-c", f"{load}\n{options['-c']}", "bash"]
        if "-c" in options
        else ["--rcfile", _hidden_file(load), "-i"]
    )
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that would be inherited
        signal.signal(number, signal.SIG_DFL)
    print(end="", flush=True)
    # Nothing else of this process's environment: `docker exec` put the container's keys in it.
    os.execve(bash, ["bash", *how], {name: environ[name] for name in ("PATH", "TERM") if name in environ})


def _from_agent(agent: RunningAgent) -> state.State:
    deadline = time.monotonic() + _FIRST_RECORD
    while not (recorded := shell_state(agent.news())):
        if time.monotonic() > deadline:
            raise SetupError("The agent's own shell has not started. Try again, or see `status`.")
        time.sleep(0.1)
    return recorded


def _from_file(path: str) -> state.State:
    try:
        with open(path, "rb") as log:
            return shell_state(events_in(log))
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Name a run's events.jsonl.") from None


def _hidden_file(text: str) -> str:
    """A file that bash can read and that leaves nothing behind. Memory comes first, as the disk may be full."""
    for folder in ("/dev/shm", None):
        with suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
            file.write(text.encode(errors="surrogateescape") + b"\n")
            file.flush()
            os.set_inheritable(descriptor := os.dup(file.fileno()), True)
            return f"/proc/self/fd/{descriptor}"
    raise SetupError(
        "Neither /dev/shm nor /tmp has room for the shell's state. Free some, or use a plain sh."
    )
