"""Running the package `guest` in a container. It is sent with each command, so any release's bundle will do."""

import shlex
from functools import cache
from pathlib import Path

from confucius.host.bundle import ensure_bundle
from confucius.host.engines import Mount
from confucius.host.engines.mounts import bundled_git, unpacked_runtime

_GUEST = Path(__file__).with_name("guest")
_LENT = "/.confucius/lent"
# As run_sbp.sh starts it. The runtime is the one that holds $git.
FUNCTION = """
guest() {
    runtime=${git%/tools/git/git} folder=$1 module=$2
    shift 2
    "$runtime/glibc/ld.so" --inhibit-cache --library-path "$runtime/glibc:$runtime/lib" "$runtime/bin/python" \\
        -I -S -B -X utf8 -c "import sys; sys.path.insert(0, '$folder'); from guest.$module import main; main()" "$@"
}
"""


def tools(workspace: Path) -> tuple[list[Mount], str]:
    """The path of a git that has the bundle's Python beside it, and what to mount besides the bundle.

    A bundle that was copied as three files, or built by hand, has no such git.
    """
    if (runtime := unpacked_runtime(workspace)) and (runtime / "tools/git/git").exists():
        return [], bundled_git(workspace)
    runtime = unpacked_runtime(ensure_bundle())
    assert runtime
    return [Mount(runtime, _LENT)], f"{_LENT}/tools/git/git"


@cache
def files() -> dict[str, str]:
    return {f"guest/{path.name}": path.read_text() for path in sorted(_GUEST.glob("*.py"))}


@cache
def installing() -> str:
    """A shell function that writes the package into a folder."""
    writes = (f'printf %s {shlex.quote(text)} >"$1/{name}"' for name, text in files().items())
    return "\n".join(('install_guest() {\nmkdir -p "$1/guest"', *writes, "}\n"))
