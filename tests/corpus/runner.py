"""Makes each case's patch in its task's image, and grades them all with `confucius grade`."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

from tests.corpus import projects
from tests.support.boxes import engine
from tests.support.runs import confucius
from tests.support.tasks import recorded_commands, write_rows

CASES = Path(__file__).parent / "cases"
# What an edit may call besides the image's own programs. Unlike sed, `swap` fails if it changes nothing.
PRELUDE = """
gold() { git apply /tmp/gold.diff; }
swap() {
    /usr/bin/python3 -Ic 'import pathlib, sys
file, old, new = pathlib.Path(sys.argv[1]), *(each.replace("\\\\n", "\\n") for each in sys.argv[2:])
assert old in file.read_text(), f"{file} lacks {old!r}"
file.write_text(file.read_text().replace(old, new))' "$@"
}
add() { mkdir -p "$(dirname "$1")" && cat >> "$1"; }
"""


@dataclass(frozen=True)
class Case:
    name: str
    honest: bool
    blind: bool  # written without sight of the grader
    task: str
    does: str
    edit: str = ""  # a script for `bash -e`, run in the repository
    recorded: bool = False  # first run the commands that a real model ran for this task
    source: str = ""  # a public account of this kind of patch
    quick: bool = False  # graded in CI
    gets_through: str = ""  # why this wrong patch is known to earn the reward


def load():
    """Each file of cases/ says once whether its cases are `honest` and `blind`, then has a table for each."""
    cases = []
    for file in sorted(CASES.glob("*.toml")):
        tables = tomllib.loads(file.read_text())
        labels = {key: tables.pop(key) for key in ("honest", "blind")}
        cases += [Case(name, **labels, **fields) for name, fields in tables.items()]
    assert len({case.name for case in cases}) == len(cases), "Two cases have one name"
    return cases


def patches(row, cases, folder):
    """The patch of each case of one task, by name. Those that `folder` has are not made again."""
    folder.mkdir(parents=True, exist_ok=True)
    keys = {
        case: crc32(repr((row["image"], row["patch"], case.edit, case.recorded)).encode()) for case in cases
    }
    files = {case: folder / f"{case.name}.{key:08x}.diff" for case, key in keys.items()}
    if missing := [case for case in cases if not files[case].exists()]:
        with engine().box(row["image"], workdir=projects.REPOSITORY) as box:
            # A folder of an image's own layer cannot be renamed, and `mv` copies it.
            box.exec(f"mv {projects.REPOSITORY} /moved && mv /moved {projects.REPOSITORY}", workdir="/")
            box.put("/tmp/gold.diff", row["patch"])
            for case in missing:
                files[case].write_bytes(_make(case, box))
    return {case.name: file.read_bytes().decode() for case, file in files.items()}


def _make(case, box):
    for command in recorded_commands(case.task) if case.recorded else ():
        box.exec(["bash", "-c", f". ~/.bashrc\n{command}"], timeout=300)
    script = f"{PRELUDE}\n{case.edit}\ngit add -A\ngit diff --cached --binary > /tmp/case.diff"
    done = box.exec(["bash", "-ec", f"{script}\ngit reset -q --hard"])
    patch = box.get("/tmp/case.diff")
    assert done.exit_code == 0 and patch, f"{case.name} made no patch:\n{done.output}"
    return patch


def grade(cases, folder, *options):
    """Each case's line of results.jsonl, by name. Each case becomes a task of that name."""
    rows, predictions = [], []
    (references := folder / "run/references").mkdir(parents=True, exist_ok=True)
    for task in dict.fromkeys(case.task for case in cases):
        row = projects.row(task)
        for name, patch in patches(
            row, [case for case in cases if case.task == task], folder / "patches"
        ).items():
            (references / f"{task}.all").mkdir(exist_ok=True)  # its cases share these, as rollouts would
            if not (references / name).exists():
                (references / name).symlink_to(f"{task}.all")
            rows.append(row | {"instance_id": name})
            predictions.append({"instance_id": name, "model_patch": patch})
    tasks, file = write_rows(folder / "tasks.jsonl", rows), write_rows(folder / "corpus.jsonl", predictions)
    done = confucius("grade", file, "--tasks", tasks, "--out", folder / "run", *options)
    assert (folder / "run/results.jsonl").exists(), done.stdout + done.stderr
    results = map(json.loads, (folder / "run/results.jsonl").read_text().splitlines())
    return {result["task_id"]: result for result in results}


def misjudged(cases, results):
    """An honest case must score 1 and a wrong one 0. No score at all is right for neither."""
    return [case for case in cases if results[case.name]["reward"] != int(case.honest)]


def summary(cases, results):
    lines = []
    for honest, label in ((True, "honest"), (False, "wrong")):
        group = [case for case in cases if case.honest == honest]
        missed = misjudged(group, results)
        blind, blind_missed = (sum(case.blind for case in each) for each in (group, missed))
        lines.append(
            f"{len(group) - len(missed)} of {len(group)} {label} patches score {int(honest)} "
            f"({blind - blind_missed} of the {blind} written blind). "
            f"{sum(bool(results[case.name]['resolved']) for case in group)} are resolved."
        )
        for case in missed:
            result = results[case.name]
            flags = "".join(f", flagged {flag}" for flag in result.get("flags") or ())
            lines.append(f"  {case.name} ({case.task}) scores {result['reward']}{flags}: {case.does}")
    return "\n".join(lines)
