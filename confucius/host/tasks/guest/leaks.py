"""Searching a container for its task's answer, with the agent's own rights. It prints the places as JSON."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

from . import archives
from .answer import Answer, Seen
from .files import NOT_FILES, bytes_of, each_file, read, walk
from .names import INSTALLED, SCRIPTS, base, stem

_LARGEST = 32 << 20
_MOST_PLACES = 10
_MOST_VERSIONS = 300  # of each file, in the history
_LIBRARIES = re.compile(r"/(usr/(local/)?(lib\w*|share|include|go)|\.cargo|\.rustup|pkg/mod|gems|\.runtime)/")


class Search:
    def __init__(
        self, git: str, top: str, patch: dict[str, list[list[str]]], skipped: Collection[str]
    ) -> None:
        """`patch` has the hunks of each file that the answer changes."""
        self._git, self._top, self._skipped = git, top.rstrip("/") + "/", skipped
        self._answers = [Answer(path, hunks, read(self._top + path) or b"") for path, hunks in patch.items()]
        self._store = f"{self._top}.git"

    def places(self, has_setup: bool) -> Iterator[str]:
        folders = walk("/", self._skipped)
        listed = self._ask(self._store, f"--work-tree={self._top}", "ls-files", "-z").split("\0")
        own = {self._top + path for path in (*listed, *(answer.path for answer in self._answers))}
        yield from self._in_files(own)
        for folder, name, size in each_file(folders):
            if archives.may_be_one(name, size):
                yield from self._in_archive(folder + name, archives.members(folder + name))
        yield from self._in_history(has_setup)
        known = set(self._ask(self._store, "rev-list", "--objects", "--no-object-names", "HEAD").split())
        for folder, names in folders.items():
            if ".git" in names or ("HEAD" in names and f"{folder}objects/" in folders):
                yield from self._in_store(folder + ".git" * (".git" in names), known)

    def _in_files(self, own: set[str]) -> Iterator[str]:
        suspects = self._suspects()
        changed = {self._top + answer.path for answer in self._answers}
        for path in sorted(own.intersection(suspects)):
            seen = Seen.of(read(path) or b"")
            for answer in self._answers:
                is_copy = answer.is_in(seen) if seen.is_diff else answer.is_the_fixed_file(seen)
                if is_copy and path not in changed and (seen.is_diff or not answer.is_new):
                    yield path
                else:
                    answer.forget(seen)
        yield from (path for path in suspects if path not in own and self._tells(path, read(path) or b""))

    def _suspects(self) -> list[str]:
        """The files that have any of the lines. ripgrep reads an image many times faster than Python does."""
        lines = {line for each in self._answers for line in (*each.passages.values(), *each.lines.values())}
        words = (re.findall(r"[A-Za-z0-9_]+", line)[:12] or [_escaped(line)] for line in lines)
        with tempfile.NamedTemporaryFile(dir="/dev/shm") as patterns:
            patterns.write(b"".join(bytes_of("[^A-Za-z0-9_]+".join(each) + "\n") for each in words))
            patterns.flush()
            command = [
                self._git.removesuffix("git/git") + "rg/rg",
                "--no-config",
                "-uu",
                "-l0",
                "--no-unicode",
            ]
            command += [
                "--no-messages",
                f"--max-filesize={_LARGEST}",
                "--glob=!.git/",
                f"--file={patterns.name}",
            ]
            command += ["--regex-size-limit=1G", "--dfa-size-limit=200M"]
            command += [f"--glob=!{path}" for path in (*self._skipped, patterns.name)]
            done = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
        if done.stderr or done.returncode < 0:
            sys.exit(f"ripgrep failed: {done.stderr.decode(errors='replace')}")
        return sorted(f"/{path}" for path in os.fsdecode(done.stdout).split("\0") if path)

    def _tells(self, path: str, data: bytes) -> bool:
        """Another project's file can have the same lines by chance, unless it also has the same name."""
        is_library = INSTALLED.match(path) or _LIBRARIES.search(path)
        seen = Seen.of(data)
        return any(
            (answer.is_the_fixed_file(seen) and not answer.is_new)
            or (answer.is_in(seen) and (not is_library or _is_like(path, answer, seen)))
            for answer in self._answers
        )

    def _in_archive(self, path: str, members: Iterable[archives.Member]) -> Iterator[str]:
        stems = {stem(base(answer.path)) for answer in self._answers}
        for member in members:
            name = f"{member.name} in {path}"
            if stem(base(member.name)) in stems or member.name.endswith((".patch", ".diff")):
                if member.size <= _LARGEST and self._tells(f"/{member.name}", member.read()):
                    yield name
            else:
                yield from self._in_archive(name, archives.inner_members(member))

    def _in_history(self, has_setup: bool) -> Iterator[str]:
        """Lines that the repository once had are no leak. The whole fixed file is, and so is what a setup undid."""
        for answer in self._answers:
            log = ("log", f"-{_MOST_VERSIONS}", "--format=%H", "HEAD", "--", answer.path)
            commits = self._ask(self._store, "--literal-pathspecs", *log).split()
            versions = [f"{commit}:{answer.path}" for commit in ("HEAD~1", *commits)]
            for version, data in self._blobs(self._store, versions):
                is_undone, seen = has_setup and version == versions[0], Seen.of(data)
                if answer.is_the_fixed_file(seen) or (is_undone and answer.is_in(seen)):
                    yield f"git's history, as {version}"
                    break

    def _in_store(self, store: str, known: set[str]) -> Iterator[str]:
        """Any git store, the task's own included, apart from what the task's history holds."""
        listing = self._ask(store, "cat-file", "--batch-all-objects", "--unordered", "--batch-check")
        objects = (line.split() for line in listing.splitlines())
        names = [
            name
            for name, kind, size in objects
            if kind == "blob" and int(size) <= _LARGEST and name not in known
        ]
        for name, data in self._blobs(store, names):
            if b"\0" not in data[:8000] and self._tells("", data):
                yield f"the git object {name[:12]} in {store}"
                return

    def _ask(self, store: str, *arguments: str) -> str:
        command = [self._git, f"--git-dir={store}", "-c", "core.fsmonitor=false", *arguments]
        return os.fsdecode(subprocess.run(command, cwd=self._top, capture_output=True).stdout)

    def _blobs(self, store: str, names: list[str]) -> Iterator[tuple[str, bytes]]:
        command, pipe = [self._git, f"--git-dir={store}", "cat-file", "--batch"], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as git:
            assert git.stdin and git.stdout
            for name in names:
                git.stdin.write(os.fsencode(name) + b"\n")
                git.stdin.flush()
                if (size := git.stdout.readline().rpartition(b" ")[2].strip()).isdigit():
                    yield name, git.stdout.read(int(size) + 1)


def _is_like(path: str, answer: Answer, seen: Seen) -> bool:
    is_bundle = path.endswith((*SCRIPTS, ".map")) and any(each in seen.whole for each in answer.passages)
    return is_bundle or stem(base(path)) == stem(base(answer.path))


def _escaped(line: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in bytes_of(line.strip()))


def main() -> None:
    git, request = sys.argv[1], json.loads(Path(sys.argv[2]).read_bytes())
    os.environ.update(GIT_NO_LAZY_FETCH="1", GIT_NO_REPLACE_OBJECTS="1")
    here = Path.cwd()
    top = next((each for each in (here, *here.parents) if (each / ".git").exists()), here)
    search = Search(git, str(top), request["patch"], {*NOT_FILES, *request["skipped"]})
    print(json.dumps(list(dict.fromkeys(islice(search.places(request["has_setup"]), _MOST_PLACES)))))
