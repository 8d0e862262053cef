"""What the program's shell runs: its variables, two functions, and then the command of its file."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

# Where the host mounts them.
FILES, PACKAGE = "/.confucius/agent/files", "/.confucius/agent/package"
_KEY = "confucius-needs-no-key"

_FUNCTIONS = r"""
needs_loader() {
    local said
    ! said=$(/lib64/ld-linux-x86-64.so.2 --list "$1" 2>&1) || [[ $said == *"not found"* || $said == *musl* ]]
}
on_loader() { exec "$bundle/glibc/ld.so" --inhibit-cache --library-path "$bundle/glibc:$bundle/lib" "$@"; }
launch() { if needs_loader "$1"; then on_loader "$@"; else exec "$@"; fi; }
launch_python() { on_loader "$bundle/bin/python" -I -B -X utf8 "$@"; }
if [[ ${http_proxy-}${HTTP_PROXY-}${https_proxy-}${HTTPS_PROXY-}${all_proxy-}${ALL_PROXY-} ]]; then
    export no_proxy=127.0.0.1,${no_proxy:-${NO_PROXY:-localhost}}
    export NO_PROXY=$no_proxy
fi
"""


def variables(port: int, home: Path, model: str, window: int) -> dict[str, str]:
    address = f"http://127.0.0.1:{port}"
    mounted = {"AGENT_FILES": FILES, "AGENT_PACKAGE": PACKAGE}
    return {
        "OPENAI_BASE_URL": f"{address}/v1",
        "OPENAI_API_KEY": _KEY,
        "ANTHROPIC_BASE_URL": address,
        "ANTHROPIC_API_KEY": _KEY,
        "AGENT_HOME": str(home),
        "AGENT_MODEL": re.sub(r"[^\w.:-]|^-", "_", model.rpartition("/")[2]),
        "AGENT_WINDOW": str(window),
        **{name: path for name, path in mounted.items() if Path(path).is_dir()},
    }


def script(command: str, exported: Mapping[str, str], bundle: str) -> str:
    lines = [f"export {name}={shlex.quote(value)}" for name, value in exported.items()]
    return "\n".join([*lines, f"bundle={shlex.quote(bundle)}", _FUNCTIONS, command])
