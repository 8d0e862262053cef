"""What the page shows of one rollout."""

import json
import os
from contextlib import suppress
from pathlib import Path

from confucius.errors import SetupError
from confucius.events.types import Json
from confucius.host.store.results import RolloutResult
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.task import Grade
from confucius.host.viewer.team import read_team
from confucius.host.viewer.transcript import DIFF_LIMIT
from confucius.text import without_escapes

TEST_OUTPUT_LIMIT = 60_000


def detail(rollout: RolloutFolder, result: RolloutResult | None, transcript: Json, *, growing: bool) -> Json:
    grade = _grade(rollout) if result and result.graded else None
    return {
        "transcript": transcript,
        "team": read_team(rollout.path, growing=growing),
        "result": result and result.to_json(),
        "patch": None if growing else _read(rollout.patch_file, DIFF_LIMIT),
        # The result's own list is cut short.
        "failing_tests": (grade and grade.failing_tests) or (result.failing_tests if result else []),
        "undone": grade.undone if grade else [],
        "test_output": _test_output(rollout.path) if result and (result.base_reward or 0) < 1 else [],
    }


def _grade(rollout: RolloutFolder) -> Grade | None:
    with suppress(OSError, ValueError, SetupError):
        return Grade.from_json(json.loads(rollout.grade_file.read_bytes()))
    return None


def _test_output(folder: Path) -> list[tuple[str, str]]:
    names = [f"grading/{verdict}.log" for verdict in ("official", "strict")]
    texts = [_read(folder / name, TEST_OUTPUT_LIMIT, end=True) for name in names]
    return [(name, without_escapes(text)) for name, text in zip(names, texts, strict=True) if text]


def _read(path: Path, limit: int, *, end: bool = False) -> str | None:
    """A file's first or last `limit` bytes, or None if it cannot be read."""
    try:
        with path.open("rb") as file:
            extra = max(0, os.fstat(file.fileno()).st_size - limit)
            file.seek(extra if end else 0)
            text = file.read(limit).decode(errors="replace")
    except OSError:
        return None
    gap = f"[{extra:,} more bytes are in {path.name}]"
    return text if not extra else f"{gap}\n{text}" if end else f"{text}\n{gap}"
