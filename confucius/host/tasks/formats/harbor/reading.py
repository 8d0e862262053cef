"""From a task's folder and its task.toml to a `Task`."""

import re
import tomllib
from pathlib import Path
from typing import Any

from confucius.errors import SetupError
from confucius.host import diffs
from confucius.host.store.task import Grading, Task
from confucius.host.store.variables import is_stand_in
from confucius.host.tasks.fields import checked_id, checked_image, checked_prompt
from confucius.host.tasks.formats.harbor.files import refuse_bad_links
from confucius.host.tasks.formats.harbor.phases import require_tests, step_folder, with_phases
from confucius.host.tasks.formats.harbor.rules import as_harbor_runs_it
from confucius.host.tasks.formats.harbor.sections import image_name, is_offline, megabytes
from confucius.host.tasks.formats.harbor.services import compose_file, with_compose_file
from confucius.host.tasks.formats.harbor.variables import variables_of
from confucius.host.tasks.rows import Row
from confucius.text import printable, read_text

KIND = "harbor"


def task_folders(root: Path) -> list[Path]:
    """`root` if it is a task, else the tasks up to three levels below it."""
    for depth in range(4):
        found = (root.glob("*/" * depth + name) for name in ("task.toml", "instruction.md"))
        if folders := {path.parent for paths in found for path in paths}:
            return sorted(folders)
    return []


def read_task(folder: Path, gradable: bool = True) -> Task:
    folder = folder.resolve()
    refuse_bad_links(folder)
    path = folder / "task.toml"
    config = read_config(path)
    environment, agent, verifier, metadata = (
        Row(f"{path}, [{name}]", config.get(name, {}))
        for name in ("environment", "agent", "verifier", "metadata")
    )
    if environment.number("gpus"):
        raise SetupError(f"{folder} needs a GPU, which is not supported. Run that task with Harbor.")
    steps = Row(str(path), config).inners("steps")
    instruction = Path(folder, *map(step_folder, steps[:1]), "instruction.md")

    name = checked_id(folder.name, printable(str(folder)))
    context, image = folder / "environment", environment.word("docker_image")
    dockerfile = read_text(context / "Dockerfile") if (context / "Dockerfile").is_file() else ""
    if not (image or dockerfile or compose_file(context)):
        raise environment.error("docker_image", "it is missing. Give it, or add environment/Dockerfile.")
    workdirs = re.findall(r"^\s*WORKDIR\s+(/[^\s$]*)\s*$", dockerfile, re.M | re.I)
    shared_env, offline = variables_of(environment), is_offline(environment, False)
    solution_env = variables_of(Row(f"{path}, [solution]", config.get("solution", {})))
    task = Task(
        id=name,
        prompt=checked_prompt(read_text(instruction), str(instruction)),
        image=checked_image(image or image_name(context), f"{environment.where}, field docker_image", folder),
        build_context="" if image else str(context),
        repo=metadata.word("repo") if isinstance(metadata.get("repo"), str) else _pro_repo(name),
        repo_path=environment.word("workdir") or "".join(workdirs[-1:]),
        cpus=environment.number("cpus"),
        memory_mb=int(environment.number("memory_mb") or megabytes(environment)),
        timeout=agent.number("timeout_sec"),
        env=shared_env,
        user=agent.word("user"),
        grading=Grading(
            KIND,
            folder=str(folder),
            script=_optional(folder / "tests/test.sh"),
            test_patch=_optional(folder / "tests/test_patch.patch"),
            gold_patch=_optional(folder / "solution/gold_patch.diff"),
            env=shared_env | variables_of(verifier),
            solution_env={key: value for key, value in solution_env.items() if is_stand_in(value)},
            user=verifier.word("user"),
            timeout=verifier.number("timeout_sec", 600.0),
            network=not is_offline(verifier, offline),
        ),
    )
    if _pro_repo(name) or "swe-bench_pro-v2" in image:  # Pro V2 grades a patch, by rules of its own
        require_tests(folder / "tests", gradable)
        return task
    task = as_harbor_runs_it(
        task, config, "" if image else dockerfile, network=not is_offline(agent, offline)
    )
    return with_phases(with_compose_file(task, environment), config, gradable)


def read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}. Fix that line.") from None


def _pro_repo(name: str) -> str:
    match = re.match(r"instance_(.+?)__(.+?)-[0-9a-f]{40}", name)
    return f"{match[1]}/{match[2]}" if match else ""


def _optional(path: Path) -> str:
    return diffs.tidy(path.read_bytes().decode(errors="surrogateescape")) if path.is_file() else ""
