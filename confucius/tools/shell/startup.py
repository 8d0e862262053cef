"""The environment that commands start in: the image's own, with its test env active."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from confucius.models.credentials import is_provider_variable, task_secrets
from confucius.settings import PREFIX

# Nothing may wait for a key.
UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "false",
    "GIT_SEQUENCE_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
}

# Runs in an interactive shell, because most .bashrc files return at once in any other.
LOGIN = r"""
shopt -u progcomp
__given=$PATH
[ -r /etc/profile ] && . /etc/profile
for __file in ~/.bash_profile ~/.bash_login ~/.profile /dev/null; do [ -r "$__file" ] && break; done
. "$__file"
if [[ $(<"$__file") != *.bashrc* ]]; then
    if [ -r ~/.bashrc ]; then . ~/.bashrc; elif [ -r /root/.bashrc ]; then . /root/.bashrc; fi
fi
if [[ ${CONDA_DEFAULT_ENV-} != testbed && -d /opt/miniconda3/envs/testbed ]]; then
    . /opt/miniconda3/bin/activate testbed
fi

# A profile may overwrite PATH. What the image's ENV put there goes back in, ahead of the system's folders.
__lost=
IFS=: read -ra __folders <<<"$__given"
for __folder in "${__folders[@]}"; do [[ :$PATH: == *":$__folder:"* ]] || __lost+=$__folder:; done
IFS=: read -ra __folders <<<"$PATH"
PATH=
for __folder in "${__folders[@]}"; do
    case $__folder in /usr/local/sbin | /usr/local/bin | /usr/sbin | /usr/bin | /sbin | /bin)
        PATH+=$__lost __lost=
    esac
    PATH+=$__folder:
done
PATH+=$__lost
PATH=${PATH%:}
unset __given __file __lost __folders __folder
"""


def adjustments(bundled: Mapping[str, str]) -> str:
    """What runs after the image's start-up files."""
    lines = [f"export {name}={value}" for name, value in UNATTENDED.items()]
    for name, path in bundled.items():
        # Scripts need bash and git on PATH. Hardly any image has rg, and a function leaves PATH alone.
        fallback = f'rg() {{ {shlex.quote(path)} "$@"; }}'
        if name != "rg":
            fallback = f"export PATH=$PATH:{shlex.quote(os.path.dirname(path))}"
        lines.append(f"type {name} || {fallback}")
    return "\n".join(lines)


def command_environment(environ: Mapping[str, str], root: Path, scratch: Path) -> dict[str, str]:
    visible = {
        name: value
        for name, value in environ.items()
        if not (name.startswith((PREFIX, "PEX_", "_PEX_")) or name in ("TASK_ID", "PEX"))
        and not is_provider_variable(name)
    }
    if not os.access(visible.get("TMPDIR", "/tmp"), os.W_OK):
        (scratch / "tmp").mkdir()
        visible["TMPDIR"] = str(scratch / "tmp")
    if any(path.exists() and path.stat().st_uid != os.geteuid() for path in (root, root / ".git")):
        # git reads `safe.directory` only from a system or global file, and the image's are not ours to edit.
        system = visible.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig")
        (scratch / "gitconfig").write_text(f"[include]\npath = {system}\n[safe]\ndirectory = *\n")
        visible["GIT_CONFIG_SYSTEM"] = str(scratch / "gitconfig")
    return visible | task_secrets(environ) | UNATTENDED
