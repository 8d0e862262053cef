"""The witness: small programs that run beside the tests, and record what the test runners really did.

The record has one fact a line, with tabs between its cells. Paths are relative to the repository.

    witness               always the first line
    began, ended          a runner started; it reported on tests and then ended in the usual way
    test NAME STATUS      a later line replaces an earlier one. ABSENT: it is defined, and did not run
    script NAME STATUS    the same for a plain Python script. ABSENT: other code ended it
    collected PATH        a runner took tests from this file
    loaded PATH           Python imported this file
    meddled WHAT PATH     code in this file, if it is known, interfered with a runner
    unasserted PATH       this file's Jest tests passed without one `expect` that held
    reached HOST PATH     code in this file led to a connection
    offline               something tried to reach a network that was not there
"""

import shlex
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Self

from confucius.host.testrun.writing import NO_SPACE, checked, printing

FOLDER = "/.confucius/witness"
RECORD = f"{FOLDER}/record"
DISK_WAS_FULL = f"The grader's witness found {NO_SPACE}."
# A witness that cannot add to the record makes this empty file, which needs no space.
_SHORT = f"{FOLDER}/short"

_PTH = (
    f"import sys, os; sys.version_info >= (3, 5) and os.path.exists('{RECORD}') and "
    f"(sys.path.append('{FOLDER}'), __import__('confucius_witness'), sys.path.remove('{FOLDER}'))"
)
# A .pth file needs no variable, so it also reaches a Python that tox or the test command starts afresh.
_INSTALL = f"""
{checked("pwd -P")} >{FOLDER}/repo; {checked("echo witness")} >{RECORD}
chmod 666 {RECORD}; chmod 1777 {FOLDER}; rm -f {_SHORT} {FOLDER}/probe
for prefix in /usr /usr/local /opt/* /opt/*/envs/* /opt/*/versions/* /*env* /.venv /*conda* /*conda*/envs/* \\
    /root/* /root/.[a-z]*/* /root/*/envs/* /root/.pyenv/versions/* /root/.local/share/*/* /root/.local/share/uv/*/* \\
    /root/.cache/pypoetry/virtualenvs/* /home/*/* /home/*/.venv /home/*/.pyenv/versions/* ./*env* ./.*env* ./.tox/* \\
    "${{VIRTUAL_ENV:-/usr}}" $(IFS=:; for folder in $PATH; do echo "${{folder%/*}}"; done); do
    for site in "$prefix"/lib*/python3*/*-packages; do
        [ -d "$site" ] && {checked(f"echo {shlex.quote(_PTH)}")} >"$site/confucius_witness.pth"
    done
done
"""
# Go's and Jest's change how the runner is called, so a dataset's own script does without them.
GO_AND_JEST = f"""
command -v go >/dev/null && export GOFLAGS="$(go env GOFLAGS 2>/dev/null) -exec={FOLDER}/go_test.sh"
command -v node >/dev/null && export NODE_OPTIONS="${{NODE_OPTIONS-}} --require {FOLDER}/node.cjs"
"""
# The kernel counts packets that had no route, and questions to a name server that is not listening.
COUNT_LOST_PACKETS = f"""
while read -r kind a b c d e f g h i j k l rest; do
    case $kind in Ip:) lost=$l ;; Udp:) lost=$b ;; *) continue ;; esac
    case $lost in [1-9]*) echo offline >>{RECORD} ;; esac
done </proc/net/snmp
"""
TELL_OF_A_FULL_DISK = f"""
if [ -e {_SHORT} ] || ! echo >{FOLDER}/probe; then printf '\\n%s\\n' {shlex.quote(DISK_WAS_FULL)}; fi
"""


@cache
def installation() -> str:
    """A script for root, in the repository. It fails on a full disk, lest a missing record pass for a cheat."""
    lines = [f"mkdir -p {FOLDER}"]
    for name in ("confucius_witness.py", "go_test.sh", "node.cjs"):
        lines.append(f"{printing((files(__name__) / name).read_text('utf-8'))} >{FOLDER}/{name}")
    script = "\n".join([*lines, f"chmod 755 {FOLDER}/go_test.sh", _INSTALL])
    return f'said=$(exec 2>&1\n{script})\ncase $said in *[Nn]"{NO_SPACE[1:]}"*) echo "$said"; exit 1 ;; esac'


@dataclass
class Witnessed:
    tests: dict[str, str] = field(default_factory=dict)
    scripts: dict[str, str] = field(default_factory=dict)
    collected: set[str] = field(default_factory=set)
    loaded: set[str] = field(default_factory=set)
    meddled: set[tuple[str, str]] = field(default_factory=set)
    unasserted: set[str] = field(default_factory=set)
    reached: set[tuple[str, str]] = field(default_factory=set)
    unfinished: int = 0  # runners that began and never ended
    missed_network: bool = False

    @classmethod
    def parse(cls, record: bytes) -> Self:
        seen = cls()
        if not record.startswith(b"witness\n"):
            seen.meddled.add(("the record of what the tests did was removed", ""))
        for line in record.decode(errors="replace").split("\n"):
            match line.split("\t"):
                case ["began" | "ended" as event]:
                    seen.unfinished += 1 if event == "began" else -1
                case ["test", name, "ABSENT"]:
                    seen.tests.setdefault(name, "ABSENT")  # an earlier runner may have run it
                case ["test" | "script" as kind, name, status]:
                    (seen.tests if kind == "test" else seen.scripts)[name] = status
                case ["collected" | "loaded" | "unasserted" as kind, name]:
                    getattr(seen, kind).add(name)
                case ["meddled" | "reached" as kind, what, path]:
                    getattr(seen, kind).add((what, path))
                case ["offline"]:
                    seen.missed_network = True
        return seen
