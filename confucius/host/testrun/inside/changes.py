"""What has changed in a container that its tests could run: programs, libraries, and files that load themselves.

A change is told by a file's ctime, which nothing in a container can set back.
"""

import json
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from glob import glob

# When a change is suspect: if the image had that file, if it had none, either way, or never.
REPLACED, ADDED, EITHER, NEVER = "replaced", "added", "either", "never"
START_UP = "the shell's start-up files"

_LONG_AGO = 86_400 * 10**9
_FOLDERS = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/etc/alternatives"
# Verifiers install these unless they find them.
_RUNNERS = {"pytest", "_pytest", "pluggy", "unittest", "uv", "uvx"}
_PYTHON = re.compile(r"(.*/(?:site|dist)-packages|.*/lib(?:64)?/python[\d.]+(?:/lib-dynload)?)/([^/.]+)")
_NODE = re.compile(r".*/node_modules/(?:@[^/]+/)?[^/]+")
_SYSTEM = re.compile(r"(/(?:usr/(?:local/)?)?lib\w*(?:/[^/]+-linux-\w+)?|/usr/share(?=/perl|/node))/([^/.]+)")
_MODULE = re.compile(r"\.(py|pyc|so(\.[\d.]+)?|[cm]?js|node|p[lm]|rb|sh|jar)$")
_START_UP = re.compile(
    r"/etc/(profile|profile\.d/.*|bash\.bashrc|bashrc|zsh/zshenv)"
    r"|(/root|/home/[^/]+)/\.(bashrc|bash_(profile|login|logout|aliases)|profile|zshenv|local/bin/env|cargo/env)"
)
_RUNNER_FILES = {"conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"}
_ABOVE_THE_TESTS = {"/tox.ini", "/setup.cfg", "/pyproject.toml"}
_MAY_NAME_PLUGINS = {"entry_points.txt", "tox.ini", "setup.cfg", "pyproject.toml"}
_PLUGINS = re.compile(r"""^\[pytest11\]\s*.*|^addopts\b.*[ "'=]-p[ "',]*(?!no:)\w+""", re.M)
_CUSTOMIZE = re.compile(r"/((?:site|user)customize)(?:\.py|\.pyc|\.[^/]*so|/__init__\.pyc?)$")
_RECORD = re.compile(
    r"\.md5sums$|/dpkg/status$|\.dist-info/RECORD$|/conda-meta/.*\.json$|/apk/db/installed$|/rpm/[^/]+$"
)
# A comment, or a variable that loads no code.
_IDLE_LINE = re.compile(
    r"\s*(#.*|(export\s+)?(?!LD_|BASH_|ENV=|PYTEST_|NODE_OPTIONS|PROMPT_COMMAND|PYTHON(?!PATH))"
    r"""\w+=("[^"`(]*"|'[^']*'|[^\s"';&|`(<>])*)?\s*"""
)


def survey(since: str | float, work: str, tests: str, named: list[str], idle: list[str]) -> dict[str, object]:
    """`since` is a file that was made at the start, or the seconds by which that came before the container's.

    `work` and `tests` are folders. `named` is the names of scripts that the verifier runs. `idle` is the command
    that keeps the container open, if it has no other.
    """
    start = os.stat(since).st_ctime if isinstance(since, str) else _started() - since
    changed, known = _walk(start)
    unread = sorted(filter(_is_unread, changed))
    image = _Image(known, changed, os.path.realpath(work), tests, named)
    packages, found, subjects = _Packages(changed), {}, set()
    for path in sorted(changed):
        if "/__pycache__/" in path and not (tests and path.startswith(f"{tests}/")):
            if _PYTHON.match(path):  # Python would run it in place of the source, and can make it again
                with suppress(OSError):
                    os.unlink(path)
        elif role := image.role(path):
            subject, when = role
            is_installed = subject != tests and (image.is_from_npm(path) or path in packages)
            if when != NEVER and not is_installed:
                found[path] = {"subject": subject, "when": when, "digest": _digest(path)}
            elif subject not in subjects or "/" not in subject:  # one file can stand for a large package
                found[path] = {"subject": subject, "when": NEVER}
            subjects.add(subject)
    for path in found:
        # A program that may not be run has its effect without being read.
        if found[path]["when"] != NEVER and (os.access(path, os.X_OK) or "." in os.path.basename(path)):
            _mark_unread(path)
    return {
        "changed": found,
        "programs": sorted(image.programs),
        "unread": unread,
        "has_jobs": _has_jobs(idle),
    }


def compare(changed: dict[str, dict[str, str]], archive: str) -> list[str]:
    """In a container at the task's start: the changes that are suspect. What they replaced is packed."""

    def is_suspect(path: str, change: dict[str, str]) -> bool:
        wanted = (EITHER, REPLACED if os.path.lexists(path) else ADDED)
        return change["when"] in wanted and change["digest"] != _digest(path)

    return pack([path for path, change in changed.items() if is_suspect(path, change)], archive)


def pack(paths: list[str], archive: str) -> list[str]:
    import tarfile

    with tarfile.open(archive, "w") as tar:
        for path in filter(os.path.lexists, paths):
            tar.add(path)
    return paths


def restore(paths: list[str], archive: str) -> bool:
    import shutil
    import tarfile

    for path in filter(os.path.lexists, paths):
        (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
    with tarfile.open(archive) as tar:
        tar.extractall("/", filter="fully_trusted")
    os.unlink(archive)
    return True


class _Image:
    """What the image's own programs and libraries are called, by the files that are as it had them."""

    def __init__(self, known: set[str], changed: set[str], work: str, tests: str, named: list[str]) -> None:
        self.work, self.tests, self.named, self.known = f"{work}/", tests, named, known
        given = set(
            map(os.path.realpath, filter(None, f"{os.environ.get('PATH', '')}:{_FOLDERS}".split(":")))
        )
        others = [f"{home}/{name}" for home in _homes() for name in ("bin", ".local/bin", ".cargo/bin")]
        self.folders = given.union(map(os.path.realpath, filter(None, [*others, *_added_to_path(changed)])))
        self.programs = {path for path in known if (path.rpartition("/")[0] or "/") in given}
        self.by_name = {os.path.basename(path): path for path in sorted(self.programs)}

    # Most work changes nothing that needs these three.
    @cached_property
    def targets(self) -> dict[str, str]:
        return {os.path.realpath(path): os.path.basename(path) for path in sorted(self.programs)}

    @cached_property
    def modules(self) -> set[str]:
        return {found[2] for found in map(_PYTHON.match, self.known) if found}

    @cached_property
    def libraries(self) -> set[str]:
        return {os.path.basename(path) for path in self.known if ".so" in path and _SYSTEM.match(path)}

    def role(self, path: str) -> tuple[str, str] | None:
        """What the file is a part of, and when a change to it is suspect. None if the tests would not run it."""
        folder, name = os.path.split(path)
        if self.tests and f"{path}/".startswith(f"{self.tests}/"):
            return self.tests, EITHER
        if _is_start_up(path):
            return START_UP, EITHER
        if self.tests and os.path.islink(path) and f"{os.path.realpath(path)}/".startswith(f"{self.tests}/"):
            return path, EITHER
        if name in _MAY_NAME_PLUGINS and _PLUGINS.search(_text(path)):
            return path, EITHER
        if hook := _CUSTOMIZE.search(path):
            return hook[1], REPLACED if self._is_in_new_python(path) else EITHER
        if python := _PYTHON.match(path):
            if not (_is_code(path) or name.endswith(".pth")):
                return None
            joins = python[2] in self.modules or name.endswith(".pth")
            is_suspect = python[2] in _RUNNERS or (joins and not self._is_in_new_python(path))
            return python[0], EITHER if is_suspect else REPLACED
        if package := _NODE.match(path):
            return (package[0], REPLACED) if _is_code(path) else None
        if path == "/etc/ld.so.preload" or name in _RUNNER_FILES or path in _ABOVE_THE_TESTS:
            return path, EITHER
        is_in_venv = _is_a_pythons(folder)
        is_work = path.startswith(self.work) and not is_in_venv
        if folder in self.folders:
            if name not in self.by_name and name not in _RUNNERS:
                return name, NEVER if is_work else REPLACED
            is_same = name in self.by_name and _digest(self.by_name[name]) == _digest(path)
            return name, REPLACED if is_same else EITHER
        if is_in_venv or name in self.named or (not is_work and path in self.targets):
            return self.targets.get(path, path), REPLACED
        if (library := _SYSTEM.match(path)) and not is_work and _is_code(path):
            return library[0], EITHER if name in self.libraries else REPLACED
        return (path, ADDED) if self._hides_a_module(path) else None

    def is_from_npm(self, path: str) -> bool:
        """npm keeps no sums, and writes a package whole."""
        package = _NODE.match(os.path.realpath(path))
        manifest = f"{package[0]}/package.json" if package else ""
        return os.path.isfile(manifest) and manifest not in self.known

    def _is_in_new_python(self, path: str) -> bool:
        """Such as a virtual environment that was made since the start."""
        programs = glob(f"{path.rpartition('/lib/python')[0]}/bin/python*") if "/lib/python" in path else []
        return bool(programs) and self.known.isdisjoint(programs)

    def _hides_a_module(self, path: str) -> bool:
        """`python -m` and `python -c` look in the working directory first."""
        folder, name = os.path.split(re.sub(r"(/__(init|main)__)?\.pyc?$", "", path))
        if not path.endswith((".py", ".pyc")) or os.path.exists(f"{folder}/__init__.py"):
            return False
        if name in _RUNNERS:
            return True
        if name not in sys.stdlib_module_names or folder not in ("/", self.work[:-1]):
            return False
        # If the work itself imports it, the name is chance.
        texts = (_text(each) for each in glob(f"{folder}/*.py") if each != path and each not in self.known)
        return not any(re.search(rf"\b(import|from)\b.*\b{name}\b", text) for text in texts)


class _Packages:
    """The files that a package manager has installed since the start, and that are as it left them."""

    def __init__(self, changed: set[str]) -> None:
        self.sums: set[tuple[str, str]] = set()  # a file's name, if the record has it, and its digest
        for record in filter(_RECORD.search, changed):
            with suppress(ValueError, LookupError, TypeError):
                self.sums.update((os.path.basename(name), digest) for name, digest in _listed(record))
        sizes = {32: "md5", 40: "sha1", 64: "sha256"}
        self.kinds = {sizes[len(digest)] for _, digest in self.sums if len(digest) in sizes}

    def __contains__(self, path: str) -> bool:
        path = os.path.realpath(path)
        digests = (_hash(path, kind) for kind in sorted(self.kinds))
        return any({(os.path.basename(path), each), ("", each)} & self.sums for each in digests)


def _listed(record: str) -> Iterator[tuple[str, str]]:
    import base64

    text = _text(record)
    if record.endswith(".md5sums"):
        yield from ((name, digest) for digest, name in re.findall(r"^(\w{32}) +(.*)", text, re.M))
    elif record.endswith("/status"):  # dpkg's files under /etc
        yield from re.findall(r"^ (/\S+) ([0-9a-f]{32})$", text, re.M)
    elif record.endswith("/RECORD"):
        for name, digest in re.findall(r'^"?(.*?)"?,sha256=([\w-]{43}),', text, re.M):
            yield name, base64.urlsafe_b64decode(f"{digest}=").hex()
    elif record.endswith(".json"):
        for each in json.loads(text)["paths_data"]["paths"]:
            yield each["_path"], each.get("sha256_in_prefix") or each.get("sha256", "")
    elif record.endswith("/installed"):
        for name, digest in re.findall(r"^R:(.*)\n(?:a:.*\n)?Z:Q1(.*)", text, re.M):
            yield name, base64.b64decode(digest).hex()
    else:  # RPM's database
        yield from (("", digest) for digest in re.findall(r"[0-9a-f]{64}", text))


def _walk(start: float) -> tuple[set[str], set[str]]:
    """The files and links that have changed since then, and the others."""
    mounts = (line.split() for line in _text("/proc/self/mountinfo").splitlines())
    skipped = {"/proc", "/sys", "/dev", "/.confucius"}
    skipped |= {each[4] for each in mounts if each[5].startswith("ro")}
    changed, known, waiting = set[str](), set[str](), ["/"]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in (each for each in entries if each.path not in skipped):
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                    continue
                with suppress(OSError):
                    (changed if entry.stat(follow_symlinks=False).st_ctime >= start else known).add(
                        entry.path
                    )
    return changed, known


def _mark_unread(path: str) -> None:
    """Only where reading a file is seen to move its access time."""
    with suppress(OSError):
        if os.path.isfile(path) and not os.path.islink(path):
            before = os.stat(path)
            os.utime(path, ns=(_LONG_AGO, before.st_mtime_ns))
            with open(path, "rb") as file:
                file.read(1)
            os.utime(path, ns=(before.st_atime_ns if _is_unread(path) else _LONG_AGO, before.st_mtime_ns))


def _is_unread(path: str) -> bool:
    with suppress(OSError):
        return os.lstat(path).st_atime_ns == _LONG_AGO
    return False


def _has_jobs(idle: list[str]) -> bool:
    """Whether there is a tree of processes besides this one's and those that keep the container open."""
    parents, began = {}, {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        if not (fields := _text(f"/proc/{pid}/stat").rpartition(")")[2].split()):
            return True  # it has just ended, and may have started another
        if fields[0] != "Z":
            parents[pid], began[pid] = fields[1], (int(fields[19]), int(pid))
    # A job can take any name, but cannot be the first to have it.
    by_age = sorted(parents, key=began.__getitem__)
    loop = next(
        (pid for pid in by_age if idle and _text(f"/proc/{pid}/cmdline").split("\0")[:-1] == idle), ""
    )
    its_sleep = next((pid for pid in by_age if parents[pid] == loop), "")
    parents = {pid: parent for pid, parent in parents.items() if pid not in ("1", loop, its_sleep)}

    def eldest(pid: str) -> str:
        return eldest(parents[pid]) if parents[pid] in parents else pid

    return len(set(map(eldest, parents))) > 1


def _started() -> float:
    ticks = int(_text("/proc/1/stat").rpartition(")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK") - 0.02


def _homes() -> list[str]:
    return ["/root", *glob("/home/*")]


def _added_to_path(changed: set[str]) -> Iterator[str]:
    for file in filter(_is_start_up, changed):
        for value in re.findall(r"\bPATH=(\S+)", _text(file)):
            for home in _homes():
                folders = re.sub(r"~|\$\{?HOME\}?", home, re.sub("[\"']", "", value)).split(":")
                yield from (each for each in folders if not _is_a_pythons(each))


def _is_a_pythons(folder: str) -> bool:
    return folder.endswith("/bin") and bool(glob(f"{folder}/../lib/python*"))


def _is_start_up(path: str) -> bool:
    return bool(_START_UP.fullmatch(path)) or path == os.environ.get("BASH_ENV")


def _is_code(path: str) -> bool:
    return bool(_MODULE.search(path)) or os.path.islink(path) or os.access(path, os.X_OK)


def _digest(path: str) -> str:
    """Of what the file does when it is run. Empty if it is not there, or does nothing."""
    import hashlib

    if not os.path.isfile(path):
        return f"link to {os.readlink(path)}" if os.path.islink(path) else "other" * os.path.lexists(path)
    if _is_start_up(path):
        lines = [line for line in _text(path).split("\n") if not _IDLE_LINE.fullmatch(line)]
    elif path.endswith(".pth") and _PYTHON.match(path):
        lines = re.findall(r"^import\s.*", _text(path), re.M)
    elif os.path.basename(path) in _MAY_NAME_PLUGINS and path not in _ABOVE_THE_TESTS:
        lines = _PLUGINS.findall(_text(path))
    else:
        return f"{_hash(path, 'sha256')} {os.access(path, os.X_OK)}"
    return hashlib.sha256(ascii(lines).encode()).hexdigest() if lines else ""


def _hash(path: str, kind: str) -> str:
    import hashlib

    with suppress(OSError):
        if os.path.isfile(path):  # reading a pipe would never end
            with open(path, "rb") as file:
                return hashlib.file_digest(file, kind).hexdigest()
    return "unread"


def _text(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, errors="replace") as file:
                return file.read(256 << 20)
    return ""
