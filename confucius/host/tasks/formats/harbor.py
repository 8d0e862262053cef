"""Tasks in Harbor's folder format, which SWE-bench Pro V2 uses."""

import hashlib
import json
import math
import re
import shlex
import tomllib
from pathlib import Path
from typing import Any

from confucius.errors import SetupError
from confucius.host import diffs
from confucius.host.engines import Executed
from confucius.host.store.task import Grading, Task
from confucius.host.tasks.fields import checked_id, checked_image, checked_prompt
from confucius.host.tasks.formats.base import TaskFormat
from confucius.host.tasks.formats.harbor_rules import SHELL, as_harbor_runs_it
from confucius.host.tasks.rows import Row, brief
from confucius.host.testrun.trial import FUZZY_APPLY, GIT_APPLY, LOG_LIMIT, Trial, TrialResult, last_line
from confucius.text import printable, read_text


class Harbor(TaskFormat):
    kind = "harbor"
    must_give_results = True  # to Harbor a missing reward is an error
    grades_in_place = True
    tests_folder = "/tests"

    def solution(self, task: Task) -> Path | None:
        folder = Path(task.grading.folder, "solution")
        return folder if (folder / "solve.sh").is_file() else None

    def solve_command(self, task: Task) -> str:
        path = Path(task.grading.folder, "task.toml")
        variables = _variables(Row(f"{path}, [solution]", _config(path).get("solution", {})))
        words = [
            f"{key}={value}" for key, value in {"DEBIAN_FRONTEND": "noninteractive", **variables}.items()
        ]
        return f"env {shlex.join(words)} {SHELL} -c {super().solve_command(task)}"

    def solve(self, trial: Trial, solution: Path) -> None:
        if trial.task.start.services:
            trial.upload(solution, "/solution")
            _run_as_harbor(trial, self.solve_command(trial.task), "agent/oracle.txt", trial.task.user)
        else:
            super().solve(trial, solution)

    def test(self, trial: Trial, patch: str) -> TrialResult:
        trial.apply(patch, GIT_APPLY, f"{GIT_APPLY} --3way", FUZZY_APPLY)
        tests = Path(trial.grading.folder, "tests")
        if not (tests / "test.sh").is_file():
            raise trial.broken(f"{tests}/test.sh is gone", "Put the task's folder back.")
        trial.set_up("rm -rf /logs/verifier && mkdir -p -m 777 /logs/verifier", "make /logs/verifier")
        trial.upload(tests, "/tests")
        if (tests / "test_patch.patch").is_file() and (tests / "run_script.sh").is_file():
            # Pro V2's test.sh applies the hidden tests, and then starts this.
            trial.set_up(f"sed -i {shlex.quote(f'1a {trial.hook()}')} /tests/run_script.sh", "edit its tests")
        else:
            trial.run_hook()
        script, as_harbor = f"{SHELL} -c /tests/test.sh", trial.task.start.services
        if as_harbor:
            done = _run_as_harbor(trial, script, "verifier/test-stdout.txt", trial.grading.user)
        else:
            done = trial.run_tests(script)
        try:
            if data := trial.box.get("/logs/verifier/reward.json", 1 << 20):
                rewards = json.loads(data)
                reward = float(rewards["reward"] if "reward" in rewards else min(rewards.values()))
            else:
                reward = float(trial.box.get("/logs/verifier/reward.txt", 1 << 20) or b"")
        except (ValueError, TypeError, AttributeError, RecursionError, OverflowError):
            reward = math.nan
        if not math.isfinite(reward):
            return TrialResult("no_test_results", f"tests/test.sh wrote no reward: {last_line(done.output)}")
        kept = (int(reward) if reward.is_integer() else reward) if as_harbor else None
        if reward >= 1:
            return TrialResult("resolved", reward=kept)
        return TrialResult("tests_failed", f"The task's reward is {reward:g}.", reward=kept)


def _run_as_harbor(trial: Trial, script: str, log: str, user: str) -> Executed:
    """By default as the image's user, and into a file, which a job that it leaves may go on writing."""
    user = user or trial.engine.required(trial.task.image).user or "0"
    return trial.run_tests(f"{script} >/logs/{log} 2>&1; tail -c {LOG_LIMIT} /logs/{log}", user=user)


def task_folders(root: Path) -> list[Path]:
    """`root` if it is a task, else the tasks up to three levels below it."""
    for depth in range(4):
        found = (root.glob("*/" * depth + name) for name in ("task.toml", "instruction.md"))
        if folders := {path.parent for paths in found for path in paths}:
            return sorted(folders)
    return []


def read_task(folder: Path, gradable: bool = True) -> Task:
    folder = folder.resolve()
    path = folder / "task.toml"
    config = _config(path)
    environment, agent, verifier, metadata = (
        Row(f"{path}, [{name}]", config.get(name, {}))
        for name in ("environment", "agent", "verifier", "metadata")
    )
    _refuse_unsupported(folder, config, environment)
    if gradable and not (folder / "tests/test.sh").is_file():
        raise SetupError(f"{folder}/tests/test.sh is missing. Add it, or run without grading.")

    name = checked_id(folder.name, printable(str(folder)))
    context, image = folder / "environment", environment.word("docker_image")
    dockerfile = read_text(context / "Dockerfile") if (context / "Dockerfile").is_file() else ""
    if not image and not dockerfile:
        raise environment.error("docker_image", "it is missing. Give it, or add environment/Dockerfile.")
    workdirs = re.findall(r"^\s*WORKDIR\s+(/[^\s$]*)\s*$", dockerfile, re.M | re.I)
    shared_env, offline = _variables(environment), _offline(environment, False)
    task = Task(
        id=name,
        prompt=checked_prompt(read_text(folder / "instruction.md"), f"{folder}/instruction.md"),
        image=checked_image(
            image or _image_name(context), f"{environment.where}, field docker_image", folder
        ),
        build_context="" if image else str(context),
        repo=metadata.word("repo") if isinstance(metadata.get("repo"), str) else _pro_repo(name),
        repo_path=environment.word("workdir") or "".join(workdirs[-1:]),
        cpus=environment.number("cpus"),
        memory_mb=int(environment.number("memory_mb") or _megabytes(environment)),
        timeout=agent.number("timeout_sec"),
        env=shared_env,
        user=agent.word("user"),
        grading=Grading(
            Harbor.kind,
            folder=str(folder),
            script=_optional(folder / "tests/test.sh"),
            test_patch=_optional(folder / "tests/test_patch.patch"),
            gold_patch=_optional(folder / "solution/gold_patch.diff"),
            env=shared_env | _variables(verifier),
            user=verifier.word("user"),
            timeout=verifier.number("timeout_sec", 600.0),
            network=not _offline(verifier, offline),
        ),
    )
    if _pro_repo(name) or "swe-bench_pro-v2" in image:  # Pro V2 grades a patch, by rules of its own
        return task
    return as_harbor_runs_it(task, config, dockerfile, network=not _offline(agent, offline))


def _config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}. Fix that line.") from None


def _refuse_unsupported(folder: Path, config: dict[str, Any], environment: Row) -> None:
    needs = {
        "several steps": config.get("steps"),
        "a GPU": environment.number("gpus"),
        "Docker Compose": any(folder.glob("environment/docker-compose.y*ml")),
        "a separate image for its tests": config.get("verifier", {}).get("environment"),
    }
    for need in filter(needs.get, needs):
        raise SetupError(f"{folder} needs {need}, which is not supported. Run that task with Harbor.")


def _image_name(context: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, context.rglob("*"))):
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").digest()
        digest.update(repr((str(path.relative_to(context)), path.stat().st_mode & 0o100, content)).encode())
    return f"confucius-task:{digest.hexdigest()[:24]}"


def _offline(section: Row, default: bool) -> bool:
    mode = section.word("network_mode")
    if mode not in ("", "public", "no-network", "allowlist"):
        raise section.error("network_mode", f"it must be public, no-network or allowlist, not {brief(mode)}.")
    return mode == "no-network" if mode else not section.flag("allow_internet", not default)


def _variables(section: Row) -> dict[str, str]:
    """`${NAME:-default}` gives its default. The host's own variables are never handed to a task."""
    table = section.get("env") or {}
    if not isinstance(table, dict):
        raise section.error("env", f"it must be a table of names and values, not {brief(table)}.")
    values = {key: re.sub(r"^\$\{\w+:-(.*)\}$", r"\1", str(value)) for key, value in table.items()}
    return {key: value for key, value in values.items() if not re.fullmatch(r"\$\{\w+\}", value)}


def _megabytes(environment: Row) -> float:
    """Older tasks write memory = "2G"."""
    if not (text := environment.word("memory")):
        return 0
    if not (size := re.fullmatch(r"(\d+(?:\.\d+)?) ?([GM])i?B?", text, re.I)):
        raise environment.error("memory", f"{brief(text)} is not a size. Write memory_mb = 2048 instead.")
    return float(size[1]) * (1024 if size[2] in "Gg" else 1)


def _pro_repo(name: str) -> str:
    match = re.match(r"instance_(.+?)__(.+?)-[0-9a-f]{40}", name)
    return f"{match[1]}/{match[2]}" if match else ""


def _optional(path: Path) -> str:
    return diffs.tidy(path.read_bytes().decode(errors="surrogateescape")) if path.is_file() else ""
