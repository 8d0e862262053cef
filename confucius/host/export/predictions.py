"""Patches as the official graders read them."""

import json
from collections.abc import Sequence
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.store.files import replacing
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.text import well_formed


def write_predictions(run: RunFolder, results: Sequence[RolloutResult], out: Path) -> int:
    """A `.json` list suits the graders of SWE-bench and of Pro; `.jsonl` suits only the first."""
    if out.suffix not in (".json", ".jsonl"):
        raise SetupError(
            f"The graders choose their reader by the name, and {out} gives none. End it in .json."
        )
    if len({result.task_id for result in results}) < len(results):
        raise SetupError("Predictions hold one patch a task, and this run has more. Choose with --rollout N.")
    opening, between, closing = ("[\n", ",\n", "\n]\n") if out.suffix == ".json" else ("", "\n", "\n")
    with replacing(out) as file:
        for number, result in enumerate(results):
            patch = run.rollout(*result.key).patch()
            row = {
                "instance_id": result.task_id,
                "model_name_or_path": result.model,
                "model_patch": well_formed(patch),
                # Pro's grader puts this in file names.
                "prefix": "confucius",
            }
            file.write((between if number else opening) + json.dumps(row))
        file.write(closing)
    return len(results)
