"""What must hold once the soak is over. Each function yields what does not."""

import json
import os
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from confucius.errors import SetupError
from confucius.events.log import read_events
from confucius.events.types import End
from confucius.host.gateway.record import read_calls
from confucius.host.store.rollout import RolloutFolder
from tests.soak.machine import mounts_under
from tests.soak.script import PARTS
from tests.support.images import BUGGY_REPOSITORY


def results(out, plays, pool, program):
    file = out / "results.jsonl"
    lines = [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
    if pool:
        if len({(line["task_id"], line["rollout"]) for line in lines}) < len(lines):
            yield "a rollout has two results"
        # A pool never redoes a rollout. The trainer submits the task again, until it has a reward.
        lines = [line for line in lines if line["reward"] is not None]
    counts = Counter(line["task_id"] for line in lines)
    if wrong := [task_id for task_id in plays if counts[task_id] != 1]:
        yield f"{len(wrong)} rollouts do not have exactly one result, such as {wrong[0]}"
    for line in lines:
        name = plays[line["task_id"]].part
        if (line["agent"] != "single") != program:
            yield f"{line['task_id']} was worked on by {line['agent']}"
        for problem in _rollout(out, line, PARTS[name]):
            yield f"{line['task_id']} ({name}): {problem}"


def leftovers(engine, out):
    for labels in engine.containers():
        yield f"a container is left: {labels}"
    for name in engine.networks():
        yield f"a network is left: {name}"
    for pid, command in engine.processes().items():
        # That one is the engine's own leak, from a start that its death cut short. It never ran our program.
        if not command.startswith("runc init"):
            yield f"a container's process is left: {pid} {command}"
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"SOAK_LAUNCHER={engine.name}".encode() in (folder / "environ").read_bytes():
                yield f"a launcher's process is left: {folder.name}"
    for path in out.rglob("*"):
        if path.is_socket() or path.name in ("live", "ungraded.json") or path.suffix == ".tmp":
            yield f"{path} is left"
    for point in mounts_under(engine.folder.parent):
        # The soak's disks, and the two mounts that an idle engine has.
        disk = engine.disk.folder
        if point not in (out.parent, disk, disk / "data", engine.folder / "exec/netns/default"):
            yield f"a mount is left: {point}"


def launches(launcher):
    if count := launcher.log.read_text().count("Traceback (most recent call last)"):
        yield f"the launcher printed {count} tracebacks"
    if odd := launcher.exits.keys() - {0, 1, 75, -9}:
        yield f"the launcher exited with {sorted(odd)}"


def _rollout(out, line, part):
    ending = (line["reward"], line["resolved"], line["verdict"])
    if ending != (part.reward, bool(part.reward), part.verdict) or line["reason"] not in part.endings:
        said = " ".join(line[key] for key in ("status", "reason", "detail", "verdict", "verdict_detail"))
        yield f"it deserves {part.reward} and got {line['reward']}: {said}"
    if line["status"] == "failed":
        return
    yield from _patch((out / line["patch_file"]).read_bytes(), line["task_id"], part)
    folder = RolloutFolder((out / line["patch_file"]).parent)
    try:
        events, calls = list(read_events(folder.events_file)), list(read_calls(folder.record_file))
        if len(calls) != line["steps"]:
            yield f"its record has {len(calls)} calls for {line['steps']} steps"
        if line["reason"] not in ("memory", "output", "damage"):  # these leave the agent no last word
            ending = "TASK SUCCESS\n" if line["status"] == "finished" else "TASK PARTIAL SUCCESS\n"
            json.loads(folder.trajectory_file.read_text())
            if not isinstance(events[-1], End) or not folder.log_file.read_text().endswith(ending):
                yield "a log has no ending"
    except (OSError, SetupError, ValueError) as error:
        yield f"a log does not open: {error}"


def _patch(patch, task_id, part):
    if bool(patch) != part.changes_files:
        yield f"its patch has {len(patch)} bytes"
    elif patch:
        with tempfile.TemporaryDirectory() as name:
            tree = Path(name)
            (tree / "calc.py").write_text(BUGGY_REPOSITORY["calc.py"])
            environ = {**os.environ, "GIT_CEILING_DIRECTORIES": str(tree.parent)}
            done = subprocess.run(["git", "apply"], input=patch, cwd=tree, env=environ, capture_output=True)
            if done.returncode:
                yield f"its patch does not apply: {done.stderr.decode()}"
            elif not (tree / "signed").exists() or (tree / "signed").read_text() != f"{task_id}\n":
                yield "its patch is not signed by its task"
            elif ("a + b" in (tree / "calc.py").read_text()) != bool(part.reward):
                yield "its patch is not what the model made"
