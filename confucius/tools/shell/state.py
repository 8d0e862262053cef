"""The shell's state, as the bash scripts that restore it."""

import re
import shlex
from collections.abc import Iterable

State = dict[str, str]

PARTS = ("cwd", "variables", "functions", "options")

# Prints a status and then each part, all ended by NUL. Options that end or trace a shell last one call.
REPORTER = r"""
__report() {
    \builtin set +euxv
    \builtin printf '%s\0' "$1"
    \builtin pwd; \builtin printf '\0'
    \builtin declare -p; \builtin printf '\0'
    \builtin declare -f; \builtin printf '\0'
    \builtin shopt -p; \builtin set +o; \builtin umask -p; \builtin alias -p; \builtin printf '\0'
}
readonly -f __report
"""

_VALUE = r"(?:=.*(?:\n(?!declare -).*)*)?(?:\n|\Z)"
# Variables that bash keeps for itself, or that only a terminal has a use for.
_NOT_STATE = re.compile(
    r"^declare -\S+ (?:BASH(?:OPTS|PID|_(?!ENV)\w+)?|COMP_\w+|DIRSTACK|EPOCH\w+|E?UID|FUNCNAME|GROUPS"
    r"|HIST(?:CMD|FILE|FILESIZE|SIZE)|HOSTTYPE|LINENO|MACHTYPE|MAILCHECK|OPT(?:ERR|IND)|OSTYPE|PIPESTATUS"
    r"|PPID|PROMPT_COMMAND|PS[12]|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL|_)" + _VALUE,
    re.MULTILINE,
)
_REPORTER = re.compile(r"^__report \(\) \n.*?^}\n(?:declare -fr __report\n)?", re.MULTILINE | re.DOTALL)


def parse(fields: list[bytes]) -> State:
    cwd, variables, functions, options = (field.decode(errors="surrogateescape") for field in fields)
    return {
        "cwd": cwd.removesuffix("\n"),
        "variables": _NOT_STATE.sub("", variables),
        "functions": _REPORTER.sub("", functions),
        "options": options,
    }


def without_values(state: State, names: Iterable[str]) -> dict[str, str]:
    """For each of these variables' declarations, one that leaves its value out."""
    return {
        found[0]: f"declare -x {name}\n"
        for name in names
        if (found := re.search(rf"^declare -\S+ {re.escape(name)}{_VALUE}", state.get("variables", ""), re.M))
    }


def script(state: State) -> str:
    """What gives a shell that starts with no environment this state."""
    return "\n".join(
        (
            f"cd -- {shlex.quote(state['cwd'])}",
            "unset OLDPWD",
            state.get("variables", ""),
            "shopt -s extglob",  # or functions that use it would not parse
            state.get("functions", ""),
            state.get("options") or "shopt -u extglob; shopt -s expand_aliases",
        )
    )
