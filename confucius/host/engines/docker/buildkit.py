"""Dockerfiles that the builder behind Docker's API refuses or misreads. Only Docker's own client drives BuildKit."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from confucius.text import read_text

_STEP = r"^\s*(?:ONBUILD\s+)?(?:RUN|COPY|ADD)\s"
_FLAG = _STEP + r"\s*(?:(?:--\S+|\\)\s+)*--(?:{})\b"
_HEREDOC = _STEP + r"""(?:.*\\\n)*.*(?<![<\S])\d?<<-?["']?[A-Za-z_]"""
_SYNTAX = re.compile(r"\A(?:#.*=.*\n)*?#\s*syntax\s*=\s*\S+", re.I)
# Before Docker 23, BuildKit knows these only through a syntax line.
_NEWER = re.compile(f"{_HEREDOC}|{_FLAG.format('link|parents|exclude|checksum|keep-git-dir')}", re.I | re.M)
_OLD_VERSION = r"(19|20)\."
# The older builder leaves these variables empty.
_PLATFORM = r"^\s*(?:ARG\s+|FROM\s.*\$\{?)(?:TARGET|BUILD)(?:PLATFORM|OS|ARCH|VARIANT)\b(?!=)"
_OLDER = re.compile(f"{_FLAG.format('mount|network|chmod')}|{_PLATFORM}", re.I | re.M)


def is_needed(dockerfile: Path) -> bool:
    return bool(_need(_text(dockerfile)))


def lack(dockerfile: Path, version: str) -> str:
    """What this machine lacks to build it, and the fix. `version` is the engine's."""
    text, is_old = _text(dockerfile), re.match(_OLD_VERSION, version)
    if is_old and not _SYNTAX.match(text) and (newer := _NEWER.search(text)):
        return (
            f"Its Dockerfile's {_shown(newer)} needs a newer BuildKit than that of Docker {version}. "
            "Use Docker 23 or later, or begin the Dockerfile with `# syntax=docker/dockerfile:1`."
        )
    if (need := _need(text)) and not _client(os.environ.get("PATH", "")):
        return f"Its Dockerfile's {_shown(need)} needs BuildKit. Install `docker`, with its buildx plugin."
    return ""


def build(context: Path, image: str, *flags: str) -> str:
    """The end of what it said, if it failed."""
    client = _client(os.environ.get("PATH", "")) or ("docker", "build")
    done = _run(*client, "--progress=plain", f"--tag={image}", *flags, str(context.absolute()))
    return (done.stdout[-600:] or f"exit status {done.returncode}") if done.returncode else ""


@cache
def _client(path: str) -> tuple[str, ...]:
    """From version 23 on, a client has BuildKit only as a plugin."""
    for docker in filter(None, (shutil.which("docker", path=each) for each in path.split(os.pathsep))):
        if not _run(docker, "buildx", "version").returncode:
            return docker, "build", "--load"
        if re.match(f"Docker version {_OLD_VERSION}", _run(docker, "--version").stdout):
            return docker, "build"
    return ()


def _run(*command: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        env={**os.environ, "DOCKER_BUILDKIT": "1", "DOCKER_CLI_HINTS": "false"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )


def _text(dockerfile: Path) -> str:
    return read_text(dockerfile).replace("\r\n", "\n") if dockerfile.is_file() else ""


def _need(text: str) -> re.Match[str] | None:
    """A syntax line alone is no need, and BuildKit would have to pull what it names."""
    return _NEWER.search(text) or _OLDER.search(text)


def _shown(line: re.Match[str]) -> str:
    return repr(" ".join(line[0].split())[:60])
