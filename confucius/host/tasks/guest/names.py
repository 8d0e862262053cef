"""What a path says about a file."""

import json
import re
from contextlib import suppress
from functools import cache

SCRIPTS = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".vue", ".svelte")
BUNDLES = (".js", ".mjs", ".cjs", ".map")
# The second group is the path inside the folder of packages.
INSTALLED = re.compile(r".*/(site-packages|dist-packages|node_modules|lib/python[\d.]+)/(?:[^/]+\.egg/)?(.+)")
LICENCE = re.compile(r"(^|/)(licen[cs]e|copying|notice)[^/.]*(\.(txt|md|rst))?$", re.I)
_JEST_CACHE = re.compile(r"_[0-9a-f]{32}$")


def stem(name: str) -> str:
    """What a source file's name has in common with those of its products: `calc.min.js`, `Calc$1.class`."""
    short = name.partition(".")[0].partition("$")[0] or name
    return _JEST_CACHE.sub("", short) if len(short) > 33 else short


def base(path: str) -> str:
    return path.rpartition("/")[2]


def folder_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


def suffix(path: str) -> str:
    name = base(path)
    return name[name.rfind(".") :] if "." in name else ""


def parts(path: str) -> list[str]:
    """Its folders and its stem, which are the same for a module and its bytecode."""
    *folders, name = path.replace("/__pycache__/", "/").split("/")
    return [*folders, stem(name)]


def shared_tail(one: str, other: str) -> int:
    """How many of their last `parts` are equal."""
    count = 0
    for mine, theirs in zip(_backwards(one), _backwards(other), strict=False):
        if mine != theirs:
            break
        count += 1
    return count


@cache
def _backwards(path: str) -> list[str]:
    """Each changed `__init__.py` is held against each of the image's."""
    return parts(path)[::-1]


def package_name(manifest: bytes | None) -> str:
    """The name in a package.json."""
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(manifest or b"")["name"])
    return ""
