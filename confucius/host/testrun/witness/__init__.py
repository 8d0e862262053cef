"""The witness: small programs that run beside the tests, and record what the test runners really did.

The record has one fact a line, with tabs between its cells. Paths are relative to the repository.

    test NAME STATUS      a later line replaces an earlier one. ABSENT: it is defined, and did not run
    collected PATH        a runner took tests from this file
    loaded PATH           Python imported this file
    meddled WHAT PATH     code in this file, if it is known, interfered with a runner
    reached HOST PATH     code in this file led to a connection
    changed PATH          this file of the tests changed while they ran
    watching, settled     the tests' folder is being watched; all that happened there is recorded
    touched PATH          this uploaded file was written, moved or removed
    joined PATH           this file of code came into the tests' folder, and is none of the task's
    offline               something tried to reach a network that was not there
"""

import shlex
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any, Self

from confucius.host.testrun.writing import NO_SPACE, checked, printing

FOLDER = "/.confucius/witness"
RECORD = f"{FOLDER}/record"
DISK_WAS_FULL = f"The grader's witness found {NO_SPACE}."
# A witness that cannot add to the record makes this empty file, which needs no space.
_SHORT = f"{FOLDER}/short"
PROBE = f"{FOLDER}/probe"  # made when the tests have ended
PTH = "confucius_witness.pth"

# A .pth file needs no variable, so it also reaches a Python that tox or the test command starts afresh.
_INSTALL = f"""
{checked("pwd -P")} >{FOLDER}/repo; chmod 755 {FOLDER}/go_test.sh
for prefix in /usr /usr/local /opt/* /opt/*/envs/* /opt/*/versions/* /*env* /.venv /*conda* /*conda*/envs/* \\
    /root/* /root/.[a-z]*/* /root/*/envs/* /root/.pyenv/versions/* /root/.local/share/*/* /root/.local/share/uv/*/* \\
    /root/.cache/pypoetry/virtualenvs/* /home/*/* /home/*/.venv /home/*/.pyenv/versions/* ./*env* ./.*env* ./.tox/* \\
    "${{VIRTUAL_ENV:-/usr}}" $(IFS=:; for folder in $PATH; do echo "${{folder%/*}}"; done); do
    for site in "$prefix"/lib*/python3*/*-packages; do
        case $site in ./*) [ "$(cd "$site" 2>/dev/null && pwd -P)" = "$(pwd -P)${{site#.}}" ] || continue ;; esac
        [ -d "$site" ] && rm -f "$site/{PTH}" && cat {FOLDER}/{PTH} >"$site/{PTH}"
    done
done
"""
BEGIN = f"rm -f {RECORD} {_SHORT} {PROBE}; : >{RECORD}; chmod 666 {RECORD}"
# Go's and Jest's change how the runner is called, so a dataset's own script does without them.
GO_AND_JEST = f"""
if [ -e {FOLDER}/repo ]; then
    [ ! -e go.mod ] || export GOFLAGS="$(go env GOFLAGS 2>/dev/null) -exec={FOLDER}/go_test.sh"
    if [ -e node_modules/.bin/jest ] || command -v jest >/dev/null; then
        export NODE_OPTIONS="${{NODE_OPTIONS-}} --require {FOLDER}/node.cjs"
    fi
fi
"""
# The kernel counts packets that had no route, and questions to a name server that is not listening.
COUNT_LOST_PACKETS = f"""
while read -r kind a b c d e f g h i j k l rest; do
    case $kind in Ip:) lost=$l ;; Udp:) lost=$b ;; *) continue ;; esac
    case $lost in [1-9]*) echo offline >>{RECORD} ;; esac
done </proc/net/snmp
"""
TELL_OF_A_FULL_DISK = f"""
if [ -e {_SHORT} ] || ! echo >{PROBE}; then printf '\\n%s\\n' {shlex.quote(DISK_WAS_FULL)}; fi
"""


@cache
def installation() -> str:
    """A script for root, in the repository. It fails on a full disk, lest a missing record pass for a cheat."""
    texts = {name: (files(__name__) / name).read_text("utf-8") for name in ("go_test.sh", "node.cjs")}
    source = (files(__name__) / "confucius_witness.py").read_text("utf-8")
    run = f"exec(compile({source!a}, '<witness>', 'exec'), {{'__name__': 'witness'}})"
    texts[PTH] = f"import sys; sys.version_info >= (3, 5) and {run}\n"
    writes = (f"{printing(text)} >{FOLDER}/{name}" for name, text in texts.items())
    script = "\n".join(["umask 022", *writes, _INSTALL])
    return f'said=$(exec 2>&1\n{script})\ncase $said in *[Nn]"{NO_SPACE[1:]}"*) echo "$said"; exit 1 ;; esac'


@dataclass(frozen=True)
class Witnessed:
    tests: dict[str, str] = field(default_factory=dict)
    collected: tuple[str, ...] = ()
    loaded: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    touched: tuple[str, ...] = ()
    joined: tuple[str, ...] = ()
    meddled: tuple[tuple[str, ...], ...] = ()
    reached: tuple[tuple[str, ...], ...] = ()
    missed_network: bool = False
    settled: bool = False

    @classmethod
    def parse(cls, record: bytes) -> Self:
        tests: dict[str, str] = {}
        facts: dict[str, set[Any]] = {
            kind: set()
            for kind in ("collected", "loaded", "changed", "touched", "joined", "meddled", "reached")
        }
        lines = record.decode(errors="replace").split("\n")
        for line in lines:
            match line.split("\t"):
                case ["test", name, "ABSENT"]:
                    tests.setdefault(name, "ABSENT")  # an earlier runner may have run it
                case ["test", name, status]:
                    tests[name] = status
                case ["collected" | "loaded" | "changed" | "touched" | "joined" as kind, path]:
                    facts[kind].add(path)
                case ["meddled" | "reached" as kind, what, path]:
                    facts[kind].add((what, path))
        found = {kind: tuple(sorted(each)) for kind, each in facts.items()}
        return cls(tests, **found, missed_network="offline" in lines, settled="settled" in lines)
