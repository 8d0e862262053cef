"""A rollout as quoted data for a judge: what the policy did, and nothing that it said or thought."""

import json
import re
from collections.abc import Iterator, Sequence

from confucius.host import diffs
from confucius.host.rewards.rollout import RewardInput
from confucius.host.store.extras import Extras
from confucius.text import well_formed

# Other agents' tools that only hold a thought.
_THOUGHTS = ("think", "todowrite", "update_plan")
# What could end a line, close a tag, or be read by a server as one of the model's special tokens.
_UNSAFE = re.compile(r"[<\x85\u2028\u2029]|\[(?=/?[A-Z_]{3,}\])")
# In characters. A longer text is cut into pieces that overlap, so that no line is seen only in halves.
_PIECE, _OVERLAP = 3000, 300


def quoted(**fields: object) -> str:
    """One line of JSON."""
    text = well_formed(json.dumps(fields, ensure_ascii=False))
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def records(rollout: RewardInput) -> list[str]:
    """Every call and then the whole patch, as short lines. Nothing is cut out."""
    lines: list[str] = []
    for number, step in enumerate(rollout.steps, 1):
        for call in step.calls:
            if call.name.lower() not in _THOUGHTS:
                for name, value in call.arguments.items() or [("", "")]:
                    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                    lines += _pieces(text, step=number, tool=call.name[:100], argument=name[:100])
    changes = diffs.split(patch := diffs.tidy(rollout.patch))
    if diffs.join(changes) != patch:  # it has text outside its hunks
        lines += _pieces(patch, patch="")
    else:
        for change in changes:
            lines += _pieces(
                change.text.partition("GIT binary patch\n")[0], patch=" ".join(change.paths)[:300]
            )
    # Only their names, since they can hold secrets.
    if extras := Extras.of(rollout._folder):
        lines += _pieces("\n".join(extras.paths), changed_outside_the_patch=True)
    return lines


def in_parts(lines: Sequence[str], size: int) -> list[Sequence[str]]:
    """Each has at most `size` bytes, or one line."""
    parts, used = [list[str]()], 0
    for line in lines:
        length = len(line.encode()) + 1
        if parts[-1] and used + length > size:
            parts.append([])
            used = 0
        parts[-1].append(line)
        used += length
    return list(parts)


def _pieces(text: str, **about: object) -> Iterator[str]:
    for start in range(0, max(len(text) - _OVERLAP, 1), _PIECE - _OVERLAP):
        yield quoted(**about, **({"continued": True} if start else {}), text=text[start : start + _PIECE])
