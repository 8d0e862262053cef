"""What a tool made: build output, caches and dependency folders. The agent and the grader both go by this."""

import re
from collections.abc import Collection, Iterator

# How much of a file's start `is_product` needs.
HEAD = 1024


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Nobody gives a folder of source one of these names.
_TOOLS_FOLDERS = words(
    "__pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .tox .nox .venv .eggs site-packages "
    "dist-packages __pypackages__ node_modules bower_components jspm_packages .pnpm-store .next .nuxt "
    ".svelte-kit .parcel-cache .turbo .nyc_output .gradle CMakeFiles autom4te.cache .deps .libs .fingerprint "
    ".dart_tool .stack-work dist-newstyle .zig-cache .terraform"
)
# Source has these names too, so they count only with other evidence.
_OUTPUT_FOLDERS = words("build _build builddir target dist out obj vendor")
_TOOLS_MARKERS = words("pyvenv.cfg CACHEDIR.TAG conda-meta")
# A build inside the source leaves these beside it.
_BUILD_MARKERS = words(
    "CMakeCache.txt CMakeFiles meson-private .ninja_log .rustc_info.json maven-status modules.txt autoload.php"
)
_FIXTURES = (
    r"(?i)(^|/)_*(test[-_]?(data|files|assets)|(test[-_]?)?fixtures?"
    r"|(tests?|specs?|testing)_*/([^/]+/)*?(data|resources?|samples?|assets|files|inputs?|corpus|roots))_*/"
)

_OBJECTS = (
    ".o",
    ".a",
    ".so",
    ".class",
    ".pyc",
    ".pyo",
    ".rlib",
    ".rmeta",
    ".dylib",
    ".gch",
    ".gcda",
    ".gcno",
)
# Text has some of these suffixes too, as a 3D model has .obj.
_BINARY_OBJECTS = (
    ".obj",
    ".lib",
    ".dll",
    ".exe",
    ".pyd",
    ".node",
    ".jar",
    ".war",
    ".whl",
    ".egg",
    ".hi",
    ".elc",
)
# ELF, Mach-O, Java, ar, WebAssembly, LLVM, Android, Lua, Erlang, Windows, and Python since 3.7.
_MAGIC = (
    rb"(?s)\x7fELF|[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba\xbe|!<(arch|thin)>\n|\0asm|BC\xc0\xde|dex\n\d|\x1bLua"
    rb"|FOR1....BEAM|MZ.*PE\0\0|.[\x0d-\x0f]\r\n[\0\1\3]\0\0\0"
)
_SCRIPTS = (".ts", ".tsx", ".mts", ".cts", ".coffee")
_NATIVE = (".c", ".cc", ".cpp", ".cxx")
_COMPILED = (*_NATIVE, ".s", ".S", ".f", ".f90", ".java", ".py")
# A product's suffix, and those of the files that it is made from.
_MADE_FROM = {
    "": (*_NATIVE, ".go", ".rs"),
    ".d": _NATIVE,
    ".c": (".pyx", ".y", ".l"),
    ".cpp": (".pyx", ".yy", ".ll"),
    ".h": (".h.in", ".y"),
    ".css": (".scss", ".sass", ".less"),
    **dict.fromkeys((".js", ".mjs", ".cjs", ".js.map", ".d.ts"), _SCRIPTS),
}


def is_tools_folder(name: str) -> bool:
    return name in _TOOLS_FOLDERS or name.endswith((".egg-info", ".dist-info"))


def is_output_folder(name: str) -> bool:
    """Whether builds usually write to a folder of this name."""
    return name in _OUTPUT_FOLDERS or name.startswith("cmake-build-")


def is_marked(inside: Collection[str]) -> bool:
    """Whether a folder that holds these names says that it is a cache or an environment."""
    return not _TOOLS_MARKERS.isdisjoint(inside)


def holds_a_build(inside: Collection[str]) -> bool:
    """Whether a folder holds products, and not the source that they are made from."""
    objects = (name.rpartition(".")[0].partition("$")[0] for name in inside if is_object(name))
    beside_source = [any(stem + suffix in inside for suffix in _COMPILED) for stem in objects]
    if any(beside_source) or "CMakeLists.txt" in inside:
        return False
    return bool(beside_source) or not _BUILD_MARKERS.isdisjoint(inside)


def is_made_by_a_tool(name: str, inside: Collection[str]) -> bool:
    """Whether the names inside a folder show that, although git does not ignore it."""
    return is_marked(inside) or (is_output_folder(name) and holds_a_build(inside))


def is_fixture(path: str) -> bool:
    """Tests of a parser or an installer keep samples of what tools make."""
    if not (found := re.search(_FIXTURES, path)) or "__pycache__/" in path:
        return False
    return not any(is_tools_folder(name) or is_output_folder(name) for name in path[: found.end()].split("/"))


def is_object(name: str) -> bool:
    """Whatever it holds: a doctored one need not be object code."""
    return name.endswith(_OBJECTS)


def is_product(path: str, head: bytes) -> bool:
    """Whether a file that starts with `head` is object code, bytecode, a program or a library."""
    is_binary = b"\0" in head
    made = is_object(path) or head.startswith(b"!<arch>\n")
    made = made or (is_binary and (path.endswith(_BINARY_OBJECTS) or bool(re.match(_MAGIC, head))))
    return made and not is_fixture(path) and not path.endswith("-wrapper.jar")


def sources_of(path: str) -> Iterator[str]:
    """The files beside it that it could be made from, as calc.js is from calc.ts."""
    stem, dot, suffix = path.rpartition("/")[2].partition(".")
    for made, sources in _MADE_FROM.items():
        if stem and (path.endswith(made) if made else not dot + suffix):
            yield from (path.removesuffix(made) + source for source in sources)
