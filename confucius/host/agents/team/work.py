"""What the roles produce, and reading it out of their replies."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, get_args

from confucius.events.types import Json
from confucius.host.agents.team.entries import Check, Standing

MOST_TESTS = 5

_OBJECT = re.compile(r'\{\s*"')
_SEARCHED = 200  # of a reply's last places where an object could begin


@dataclass(frozen=True)
class Decision:
    next: str
    plan: str = ""
    modules: list[str] = field(default_factory=list)
    approaches: list[str] = field(default_factory=list)
    base: str = ""
    winner: str = ""


@dataclass(frozen=True)
class Research:
    findings: str = ""
    # A patch that only adds files.
    files: str = ""
    # How it failed in a sidecar.
    reproduction: Check | None = None
    # These passed there.
    tests: list[str] = field(default_factory=list)
    iteration: int = 0

    @property
    def commands(self) -> list[str]:
        return ([self.reproduction.command] if self.reproduction else []) + self.tests


@dataclass(frozen=True)
class Review:
    approved: bool
    score: float
    feedback: str


@dataclass
class Candidate:
    id: str
    parent: str
    patch: str
    account: str
    # Whether its Coder came to an end, and was not stopped by a limit.
    complete: bool
    extras: str = ""
    standing: Standing = "unchecked"
    detail: str = ""
    review: Review | None = None

    @property
    def sound(self) -> bool:
        return self.standing in ("unrefuted", "verified")

    def rank(self, favourite: str) -> tuple[float, ...]:
        """Tests come before opinions, and the Architect's, who saw every candidate, before the Critic's."""
        approval, score = (2 * self.review.approved, self.review.score) if self.review else (1, 0.0)
        standing = get_args(Standing).index(self.standing)
        return standing, self.id == favourite, approval, score, self.complete, -len(self.patch)


def read_decision(reply: str) -> Decision | None:
    data = _last_object(reply, "next")
    if (phase := _text(data.get("next")).lower()) not in ("research", "code", "finish"):
        return None
    return Decision(
        phase,
        "\n".join(_texts(data.get("plan"))),
        _texts(data.get("modules")),
        _texts(data.get("approaches")),
        _text(data.get("base")),
        _text(data.get("winner")),
    )


def read_reproduction(reply: str) -> str:
    return _text(_last_object(reply, "reproduction").get("reproduction"))


def read_tests(reply: str) -> list[str]:
    return list(dict.fromkeys(_texts(_last_object(reply, "tests").get("tests"))))[:MOST_TESTS]


def read_review(reply: str) -> Review | None:
    data = _last_object(reply, "verdict")
    if (verdict := _text(data.get("verdict")).lower()) not in ("approve", "revise"):
        return None
    score = 0.0
    with suppress(KeyError, OverflowError, TypeError, ValueError):
        score = min(max(0.0, float(data["score"])), 10.0)
    return Review(verdict == "approve", score, "\n".join(_texts(data.get("feedback"))) or reply)


def _last_object(reply: str, key: str) -> Json:
    """Models wrap JSON in prose and fences, and put real line ends in its strings."""
    decoder = json.JSONDecoder(strict=False)
    for start in reversed([match.start() for match in _OBJECT.finditer(reply)][-_SEARCHED:]):
        with suppress(ValueError, RecursionError):
            if key in (data := decoder.raw_decode(reply, start)[0]):
                return dict(data)
    return {}


def _text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""


def _texts(value: Any) -> list[str]:
    return list(filter(None, map(_text, value if isinstance(value, list) else [value])))
