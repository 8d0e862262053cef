"""The work that a rollout's patch does not hold: ignored source and settings, large files, folders and modes.

It can hold secrets, such as those of a `.env`. Only the grader and a later container may be given it.
"""

import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from confucius.host import diffs
from confucius.host.store.files import write_whole
from confucius.host.store.rollout import RolloutFolder
from confucius.repo import extras as log
from confucius.repo.extras import PERMISSIONS, Extra, can_name, log_beside

# Of the diffs together. The agent keeps to 64 MB of files, which a diff makes longer.
DIFF_LIMIT = 192 << 20

# Every path starts with "./". The tests may run as the agent's user, who must own what only the owner can use.
_FUNCTIONS = """umask 022
inside() { [ "$1" = . ] || { [ ! -L "$1" ] && inside "${1%/*}"; }; }
give() { [ "$2" = 0 ] || chown "$2" "$1" || true; }
make_folder() { [ -d "$1" ] || { make_folder "${1%/*}" "$2" && mkdir "$1" && give "$1" "$2"; }; }
folder() { inside "$1" && make_folder "$1" "$3" && give "$1" "$3" && chmod "$2" "$1"; }
no_folder() { inside "$1" && rmdir "$1"; }
mode() { inside "$1" && [ -f "$1" ] && give "$1" "$3" && chmod "$2" "$1"; }
created() { inside "$1" && touch -c -t 200001010000 "$1"; }
edited() { inside "$1" && touch -c -d "@$(($(date +%s) - 2))" "$1"; }
"""


@dataclass(frozen=True)
class Extras:
    """By path. A folder's ends in a slash."""

    paths: Mapping[str, Extra] = field(default_factory=dict, repr=False)

    def __bool__(self) -> bool:
        return bool(self.paths)

    @classmethod
    def of(cls, rollout: RolloutFolder) -> Self:
        """Empty for nearly every rollout, and for any of an earlier release."""
        extras = cls._checked(log.latest(_lines(rollout.extras_file)))
        if not extras:
            return extras
        # The agent may have been killed between saving the one and the other.
        patch = rollout.patch()
        both = {path for path in diffs.touched(patch) if extras.paths.get(path, Extra()).diff}
        return extras.without(both)

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls._checked(log.latest(text.splitlines()))

    def to_text(self) -> str:
        """A log of one line, or of none."""
        return log.line(0, dict(sorted(self.paths.items()))) if self else ""

    @property
    def diff(self) -> str:
        """What `git apply` takes after the patch, or joined to it."""
        return "".join(extra.diff for _, extra in sorted(self.paths.items()))

    def without(self, paths: Collection[str]) -> Self:
        return type(self)({path: each for path, each in self.paths.items() if path.rstrip("/") not in paths})

    def script(self, *, for_tests: bool = True) -> str:
        """For `sh`, as root in the repository, after the diff. It always succeeds, and is empty if there are none.

        For tests it also sets owners, and dates the diff's files before the patch's, so that make builds again
        any that is a product.
        """
        commands = [
            each for path in sorted(self.paths, reverse=True) for each in self._commands(path, for_tests)
        ]
        return _FUNCTIONS + "{\n" + "\n".join(commands) + "\n} 2>/dev/null\ntrue\n" if commands else ""

    def _commands(self, path: str, for_tests: bool) -> Iterator[str]:
        if not can_name(path):
            return
        extra, name, is_folder = self.paths[path], shlex.quote(f"./{path.rstrip('/')}"), path.endswith("/")
        if extra.diff and for_tests:
            is_new = extra.diff.split("\n", 2)[1].startswith("new file")
            yield f"{'created' if is_new else 'edited'} {name}"
        if extra.mode is not None:
            owner = extra.owner if for_tests else 0
            yield f"{'folder' if is_folder else 'mode'} {name} {extra.mode & PERMISSIONS:04o} {owner:d}"
        elif is_folder:
            yield f"no_folder {name}"

    @classmethod
    def _checked(cls, paths: Mapping[str, Extra]) -> Self:
        """The model's commands may have written the log, so a diff must be one of its own path and no more."""
        kept, room = {}, DIFF_LIMIT
        for path, extra in sorted(paths.items(), key=lambda item: len(item[1].diff)):
            if (room := room - len(extra.diff)) < 0:
                break
            changes = diffs.split(extra.diff)
            if diffs.join(changes) == extra.diff and all(change.paths == (path,) for change in changes):
                kept[path] = extra
        return cls(kept)


NO_EXTRAS = Extras()


def log_through(rollout: RolloutFolder, step: int | None) -> str:
    """The log up to a step, or all of it. A rollout that was lost early has only the one that it went on from."""
    file = rollout.extras_file if rollout.extras_file.exists() else log_beside(rollout.history_file)
    return "".join(log.line(*each) for each in log.records(_lines(file)) if step is None or each[0] <= step)


def write_log(file: Path, text: str) -> None:
    """An empty log is no file."""
    if text:
        write_whole(file, text)
    else:
        file.unlink(missing_ok=True)


def _lines(file: Path) -> Iterator[bytes]:
    with suppress(FileNotFoundError), file.open("rb") as lines:
        yield from lines
