"""What the model can be told of its repository and its container before the first step."""

import os
from contextlib import suppress
from pathlib import Path

from confucius.text import one_line, without_escapes
from confucius.tools.base import ToolError
from confucius.tools.machine import Machine
from confucius.tools.textfile import TextFile

MAX_INSTRUCTIONS = 32_000  # characters
MAX_NAMES = 40
_PATIENCE = 15.0  # seconds
# No clock, load or host name: rollouts of one task must have the same prompt. No toolchain may be downloaded.
_SURVEY = r"""(
export GOTOOLCHAIN=local RUSTUP_AUTO_INSTALL=0
(. /etc/os-release && echo "System: $PRETTY_NAME")
for asked in "$(type -P python || echo python3) --version" 'node --version' 'go version' 'rustc --version' \
    'javac -version' 'ruby --version' 'php --version' 'gcc --version'; do
    said=$($asked 2>&1) && echo "$(type -P "${asked%% *}"): ${said%%$'\n'*}"
done
found=
for name in pytest tox uv pip conda npm yarn pnpm cargo mvn gradle make cmake; do
    type -P "$name" >/dev/null && found+=" $name"
done
[[ $found ]] && echo "Also installed:$found"
) 2>/dev/null"""


def instructions(root: Path) -> str:
    """The repository's AGENTS.md, as the editor would show it. No content of a task's file may fail the run."""
    file = root / "AGENTS.md"
    with suppress(OSError, ToolError):
        # A link out of a stranger's repository could send any of the user's files to the model.
        if file.is_file() and file.resolve().is_relative_to(root.resolve()):
            text = TextFile.read(file).text.replace("\r\n", "\n").replace("\0", "").strip()
            if len(text) > MAX_INSTRUCTIONS:
                text = f"{text[:MAX_INSTRUCTIONS]}\n[The rest is in {file}.]"
            return text and (
                "The repository's AGENTS.md follows. A folder may have one of its own, which you should read before "
                f"you change files there.\n\n{text}"
            )
    return ""


def snapshot(machine: Machine) -> str:
    names: list[str] = []
    with suppress(OSError):
        names = [
            entry.name + "/" * entry.is_dir() for entry in os.scandir(machine.root) if entry.name != ".git"
        ]
    names.sort(key=lambda name: (name.startswith("."), name))
    more = f" and {len(names) - MAX_NAMES:,} more" if len(names) > MAX_NAMES else ""
    files = ", ".join(one_line(name, 60) for name in names[:MAX_NAMES]) + more
    said = without_escapes(machine.shell.run(_SURVEY, _PATIENCE).output.decode(errors="replace"))
    lines = [f"In {machine.root}: {files or 'nothing'}", *(one_line(line, 160) for line in said.splitlines())]
    return "\n".join(["<environment>", *lines, "</environment>"])
