"""`judge.jsonl` in a rollout's folder: every reply of a judge, so that none is paid for twice or left uncounted."""

import json
from contextlib import suppress
from dataclasses import dataclass, field

from confucius.events.types import Usage
from confucius.host.store.files import append_whole, ends_whole
from confucius.host.store.records import Record
from confucius.host.store.rollout import RolloutFolder


@dataclass(frozen=True)
class Judgement(Record):
    # A digest of the model, its settings and all that it was asked.
    question: str
    model: str
    # None if the reply gave none.
    score: float | None
    reasons: str
    tokens: Usage = field(default_factory=Usage)
    cost: float | None = None


def read_judgements(rollout: RolloutFolder) -> list[Judgement]:
    """A damaged line is passed over, and its question is then asked again."""
    found = []
    for line in rollout.judge_file.read_bytes().splitlines() if rollout.judge_file.exists() else ():
        with suppress(ValueError):
            found.append(Judgement.from_json(json.loads(line), rollout.judge_file))
    return found


def add_judgement(rollout: RolloutFolder, judgement: Judgement) -> None:
    is_torn = rollout.judge_file.exists() and not ends_whole(rollout.judge_file)
    append_whole(rollout.judge_file, "\n" * is_torn + judgement.to_line())


def cost_of_judges(rollout: RolloutFolder) -> float | None:
    """None if a price is unknown."""
    costs = [each.cost for each in read_judgements(rollout)]
    return None if None in costs else sum(filter(None, costs), 0.0)
