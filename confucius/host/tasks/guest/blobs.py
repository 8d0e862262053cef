"""Reading files from the repository's own git."""

import os
import subprocess
from dataclasses import dataclass
from functools import cached_property


@dataclass
class Blobs:
    git: str
    top: str

    def read(self, name: str) -> bytes | None:
        """None if git lacks it, as a partial clone can."""
        questions, answers = self._process.stdin, self._process.stdout
        assert questions and answers
        questions.write(f"{name}\n".encode())
        questions.flush()
        size = answers.readline().split()[-1]
        return answers.read(int(size) + 1)[:-1] if size.isdigit() else None

    @cached_property
    def _process(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [self.git, f"--git-dir={self.top}.git", "--no-replace-objects", "cat-file", "--batch"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "GIT_NO_LAZY_FETCH": "1"},
        )
