"""One configuration that is tried: the settings that a tuner may change, and one extension."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import tomlkit

from confucius.errors import SetupError
from confucius.host import diffs
from confucius.host.tuning.scores import Scores
from confucius.settings import CONFIG_VERSION, Settings, parse, refuse_file_name

CONFIG, EXTENSION = "config.toml", "extension.py"
# All that a candidate may set, and what the tuner is told of each.
TUNABLE = {
    "prompt_extra": "text that is added to the system prompt",
    "prompt": "text that replaces the system prompt",
    "task_template": "the first message, with {{task}} where the task's text goes",
    "tool_descriptions": "a table that gives tools, by name, another description",
    "tools": "a list of the only tools on offer",
    "extra_tools": "a list of further tools: apply_patch, view_picture, give_up",
    "finish_check": "a shell command. If it fails when the model is done, the model is sent back with its output",
    "finish_review": "true asks the model once to check its work before it finishes",
    "snapshot": "true describes the environment in the first message",
    "agents_md": "true gives the model the repository's AGENTS.md",
    "syntax_check": "false stops reports of an edit's new syntax error",
    "limit_warnings": "false stops warnings that steps, time or money run low",
    "loop_warnings": "false stops warnings about repeated calls",
    "compaction": "summarize, mask or off: how a long history is shortened",
    "context_limit": "the prompt size in tokens at which that happens",
}
# Bytes. Settings reach the container as variables, which the kernel limits.
_LARGEST = 40_000
_REGULAR = ("new file mode 100644", "new file mode 100755")


class Rejected(Exception):
    """A proposal is not run. The tuner reads why."""


@dataclass(frozen=True)
class Candidate:
    number: int = 0  # 0 is the baseline
    parent: int = 0
    settings: dict[str, Any] = field(default_factory=dict)  # the tunable ones that are not defaults
    extension: str = ""
    idea: str = ""  # the tuner's last words
    # "kept": it was the best so far. "dropped": it was not. Empty until that is known.
    verdict: Literal["", "kept", "dropped", "rejected"] = ""
    why: str = ""
    scores: dict[str, Scores] = field(default_factory=dict)  # by part

    @property
    def name(self) -> str:
        return f"candidate-{self.number}" if self.number else "baseline"

    @property
    def files(self) -> dict[str, str]:
        """As the tuner reads and writes them."""
        return {CONFIG: as_toml(self.settings)} | ({EXTENSION: self.extension} if self.extension else {})

    def texts(self) -> Iterator[str]:
        yield self.extension
        for value in self.settings.values():
            yield from map(str, (*value, *value.values()) if isinstance(value, dict) else [value])

    def applied_to(self, baseline: Settings, folder: Path) -> Settings:
        """`folder` is where its extension is stored."""
        values = {key: getattr(Settings(), key) for key in TUNABLE} | self.settings
        if self.extension:
            # It runs in the agent's process, so it could have that other model solve the task in a "summary".
            values |= {"extensions": [*baseline.extensions, str(folder / EXTENSION)], "summary_model": ""}
        return replace(baseline, **values)


def tunable_in(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.changed().items() if key in TUNABLE}


def as_toml(values: Mapping[str, Any]) -> str:
    document = tomlkit.document()
    # Tables go last, or the keys that follow one would be its own.
    for key, value in sorted(
        {"version": CONFIG_VERSION, **values}.items(), key=lambda each: type(each[1]) is dict
    ):
        long = isinstance(value, str) and "\n" in value.strip() and "\r" not in value and value[0] != "\n"
        try:
            document[key] = tomlkit.string(value, multiline=True) if long else value
        except (TypeError, ValueError):
            raise SetupError(f"{CONFIG} cannot hold {key} = {value!r}. Leave out any null.") from None
    return tomlkit.dumps(document)


def diff(old: Mapping[str, str], new: Mapping[str, str]) -> str:
    """Between two sets of files, in git's form."""
    text = ""
    for name in sorted({*old, *new}):
        source = f"a/{name}" if name in old else "/dev/null"
        target = f"b/{name}" if name in new else "/dev/null"
        before, after = (diffs.lines_of(files.get(name, "")) for files in (old, new))
        if hunks := "".join(difflib.unified_diff(before, after, source, target)):
            text += f"diff --git a/{name} b/{name}\n" + f"{_REGULAR[0]}\n" * (name not in old) + hunks
    return text


def from_patch(patch: str) -> Candidate:
    """Of the tuner's work in an empty folder. It is only parsed: no file that the tuner made is opened here."""
    files = {}
    for change in diffs.split(patch):
        if (name := change.paths[-1]) in (CONFIG, EXTENSION):
            text = diffs.applied(change, "")
            if text is None or change.text.split("\n")[1] not in _REGULAR:
                raise Rejected(f"{name} is not a plain file of UTF-8 text.")
            if len(text.encode(errors="replace")) > _LARGEST:
                raise Rejected(f"{name} is larger than {_LARGEST:,} bytes.")
            files[name] = text
    if CONFIG not in files:
        raise Rejected(f"There is no {CONFIG}.")
    code = files.get(EXTENSION, "").rstrip()
    candidate = Candidate(settings=_settings(files[CONFIG]), extension=code and f"{code}\n")
    if any(
        each == "\0" or "\ud800" <= each <= "\udfff"
        for each in "".join([*files.values(), *candidate.texts()])
    ):
        raise Rejected("It holds a NUL, or text that is not UTF-8.")
    return candidate


def _settings(text: str) -> dict[str, Any]:
    try:
        table = tomllib.loads(text)
        table.pop("version", None)
        if fixed := [key for key in table if key not in TUNABLE]:
            raise Rejected(f"{CONFIG} sets {fixed[0]!r}, which is not one of the settings that may change.")
        settings = Settings(**{key: parse(key, value, CONFIG) for key, value in table.items()})
        refuse_file_name(settings.prompt)
    except (ValueError, RecursionError, SetupError) as error:
        raise Rejected(f"{CONFIG} cannot be used: {error}") from None
    return tunable_in(settings)
