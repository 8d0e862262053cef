"""A made-up repository of sympy's size."""

import random
import subprocess
from functools import partial
from pathlib import Path

from confucius.host.bundle.cache import cached, digest

# As in sympy: 62,000 commits, 2,000 files of 30 MB, a tag for each release, and 200 MB in all.
MERGES, FILES, TAGS = 13_900, 2000, 115


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True)


def clone():
    """It takes minutes, so it is kept."""
    return cached("long-history", digest(Path(__file__)), _generate)


def _generate(folder):
    git(folder, "init", "-q", "-b", "main")
    command = ["git", "-C", folder, "-c", "pack.compression=0", "fast-import", "--quiet", "--depth=0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as importer:
        importer.stdin.writelines(text.encode() for text in _Project().stream())
    assert importer.returncode == 0
    # As a server packs a clone: the newest version of a file is whole, and the older ones are deltas.
    git(folder, "repack", "-adfq", "--no-write-bitmap-index")
    git(folder, "pack-refs", "--all")


class _Project:
    """Branches of a few commits, each to a few files of one package. Some files change far more often."""

    def __init__(self):
        self.random, self.files, self.commits = random.Random(0), {}, 0
        words = ["".join(self.random.choices("etaoinshrdlucmf_", k=6)) for _ in range(600)]
        self.word = word = partial(self.random.choice, words)
        self.lines = [f"    {word()} = {word()}({word()}, {word()}) + {n % 99}\n" for n in range(100_000)]

    def stream(self):
        main = 0
        for merge in range(MERGES):
            paths = self._paths(merge)
            tip = main
            for _ in range(self.random.randint(1, 6)):
                edited = self.random.sample(paths, self.random.randint(1, min(3, len(paths))))
                yield self._commit("topic", [tip], [self._edit(path) for path in edited])
                tip = self.commits
            yield self._commit("main", [main, tip], [path for path in paths if path in self.files])
            main = self.commits
            if merge % (MERGES // TAGS) == 0:
                yield f"tag v{merge}\nfrom :{main}\ntagger {self._author()}\ndata 0\n"

    def _paths(self, merge):
        known = 1 + merge * FILES // MERGES
        first = int(known * self.random.random() ** 2)
        numbers = {known - 1, *(min(first + self.random.randrange(10), known - 1) for _ in range(3))}
        return [f"project/p{number // 200}/q{number // 20}/m{number}.py" for number in sorted(numbers)]

    def _edit(self, path):
        lines = self.files.setdefault(path, [])
        count = self.random.randint(1, 100) if lines else 280
        at = self.random.randint(0, max(0, len(lines) - count))
        lines[at : at + count - self.random.randint(0, 4) // 2] = self.random.choices(self.lines, k=count)
        return path

    def _commit(self, branch, parents, paths):
        self.commits += 1
        message = " ".join(self.word() for _ in range(25))
        text = f"commit refs/heads/{branch}\nmark :{self.commits}\ncommitter {self._author()}\n"
        text += f"data {len(message)}\n{message}\n"
        text += "".join(
            f"{word} :{mark}\n" for word, mark in zip(("from", "merge"), filter(None, parents), strict=False)
        )
        for path in paths:
            content = "".join(self.files[path])
            text += f"M 644 inline {path}\ndata {len(content)}\n{content}\n"
        return text

    def _author(self):
        return f"A <a@localhost> {1_200_000_000 + 8000 * self.commits} +0000"
