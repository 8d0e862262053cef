"""What follows the agent's turn in a Harbor task: its artifacts, its verifier, and any further steps."""

import math
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, cast

from confucius.errors import SetupError
from confucius.host.store.task import MAIN, Artifact, Collect, Grading, Step, Task, Verifier, WholeReward
from confucius.host.tasks.fields import checked_image
from confucius.host.tasks.formats.harbor.rules import statement, waiting
from confucius.host.tasks.formats.harbor.sections import image_name, is_offline, megabytes
from confucius.host.tasks.formats.harbor.services import read_compose, with_own_services
from confucius.host.tasks.formats.harbor.variables import variables_of
from confucius.host.tasks.rows import Row, brief
from confucius.host.tasks.start import WORKDIR
from confucius.text import read_text

_PUBLISHED = "/logs/artifacts"  # always an artifact


def with_phases(task: Task, config: dict[str, Any], gradable: bool) -> Task:
    top = Row(f"{task.grading.folder}/task.toml", config)
    if not (rows := top.inners("steps")):
        task = replace(task, grading=_grading(task, [top], gradable))
    else:
        steps = tuple(_step(task, top, row, gradable) for row in rows)
        if len({step.name.casefold() for step in steps}) < len(steps):
            raise top.error("steps", "two have one name. Rename one.")
        if len(users := {row.inner("agent").word("user") or task.user for row in rows}) > 1:
            raise _unsupported(task, "another user for the agent in each step")
        if (rule := top.word("multi_step_reward_strategy") or "mean") not in ("mean", "final"):
            raise top.error("multi_step_reward_strategy", f"it must be mean or final, not {brief(rule)}.")
        grading = replace(task.grading, script=steps[-1].grading.script, gold_patch="")
        task = replace(task, steps=steps, whole_reward=cast(WholeReward, rule), grading=grading)
        task = replace(task, user=users.pop())
    online = not is_offline(top.inner("environment"), False)
    if task.networks() == {online}:
        return task
    return replace(task, start=replace(task.start, network=online, network_varies=True))


def require_tests(folder: Path, are_needed: bool) -> None:
    if are_needed and not (folder / "test.sh").is_file():
        raise SetupError(f"{folder}/test.sh is missing. Add it, or run without grading.")


def step_folder(row: Row) -> str:
    """From the task's."""
    name = row.text("name", required=True)
    if name in (".", "..") or "/" in name or "\\" in name or not name.isprintable():
        raise row.error("name", f"it must be the name of a folder in steps/, not {brief(name)}.")
    return f"steps/{name}"


def _step(task: Task, top: Row, row: Row, gradable: bool) -> Step:
    agent, workdir = row.inner("agent"), top.inner("environment").word("workdir")
    instruction = Path(task.grading.folder, step_folder(row), "instruction.md")
    return Step(
        name=row.text("name"),
        prompt=statement(read_text(instruction), instruction),
        grading=replace(
            _grading(task, [top, row], gradable), folder="", gold_patch="", step=row.text("name")
        ),
        timeout=agent.number("timeout_sec", task.timeout),
        network=not _is_offline(task, agent, not task.network),
        ready=waiting(row.inner("healthcheck"), workdir),
        thresholds=_thresholds(row),
    )


def _thresholds(row: Row) -> dict[str, float]:
    if (given := row.get("min_reward")) is None:
        return {}
    named = given if isinstance(given, dict) else {"reward": given}
    if not all(type(each) in (int, float) and math.isfinite(each) for each in named.values()):
        raise row.error("min_reward", f"it must be a number or a table of numbers, not {brief(given)}.")
    return named


def _grading(task: Task, levels: list[Row], gradable: bool) -> Grading:
    """`levels` has the task's table, and then the step's if there is one. The later overrides the earlier."""
    folder, sections = Path(task.grading.folder), [level.inner("verifier") for level in levels]
    tests = ["tests", *(f"{step_folder(step)}/tests" for step in levels[1:])]
    environment, verifier, grading = levels[0].inner("environment"), None, task.grading
    if next((mode for mode in map(_mode, reversed(sections)) if mode), "shared") == "separate":
        own = (
            each.inner("environment") for each in reversed(sections) if each.get("environment") is not None
        )
        environment = next(own, environment)
        verifier = _verifier(task, environment, list(zip(sections, tests, strict=True)))
    env, offline = variables_of(environment), _is_offline(task, environment, False)
    for each in sections:
        env, offline = env | variables_of(each), _is_offline(task, each, offline)
        # In Harbor a step takes no timeout from its task.
        user, timeout = each.word("user") or grading.user, each.number("timeout_sec", 600.0)
        grading = replace(grading, user=user, timeout=timeout)
    scripts = [path for each in tests if (path := folder / each / "test.sh").is_file()]
    has_its_tests = bool(verifier and verifier.image)
    require_tests(folder / tests[-1], gradable and not (scripts or has_its_tests))
    script = read_text(scripts[-1]) if scripts and levels[1:] else grading.script
    return replace(
        grading,
        script=script or "/tests/test.sh" * has_its_tests,
        env=env,
        network=not offline,
        tests=() if has_its_tests else tuple(tests),
        verifier=verifier,
        artifacts=_artifacts(levels, is_needed=bool(verifier)),
        collect=tuple(_collect(row) for each in sections for row in each.inners("collect")),
    )


def _mode(section: Row) -> str:
    mode, has_environment = section.word("environment_mode"), section.get("environment") is not None
    if mode not in ("", "shared", "separate"):
        raise section.error("environment_mode", f"it must be shared or separate, not {brief(mode)}.")
    if mode == "shared" and has_environment:
        raise section.error("environment_mode", "a shared verifier has no environment of its own. Drop one.")
    return mode or "separate" * has_environment


def _verifier(task: Task, environment: Row, places: list[tuple[Row, str]]) -> Verifier:
    """Its image is the nearest that is named or has a Dockerfile among the tests, or else the task's."""
    needs = {"a GPU": environment.number("gpus"), "Windows": environment.word("os").lower() == "windows"}
    for need in filter(needs.get, needs):
        raise _unsupported(task, f"{need} for its verifier")
    verifier = Verifier(
        workdir=environment.word("workdir") or WORKDIR,
        memory_mb=int(environment.number("memory_mb") or megabytes(environment)),
        env=variables_of(environment),
        network=not _is_offline(task, environment, False),
    )
    for section, name in reversed(places):
        tests, own = Path(task.grading.folder, name), section.inner("environment")
        if image := own.word("docker_image"):
            image = checked_image(image, f"{own.where}, field docker_image", tests)
        if (path := tests / "docker-compose.yaml").is_file():
            return with_own_services(
                verifier, read_compose(Path(task.grading.folder), path, environment, image)
            )
        if image:
            return replace(verifier, image=image)
        if (tests / "Dockerfile").is_file():
            return replace(verifier, image=image_name(tests), build_context=name)
    return verifier


def _artifacts(levels: list[Row], is_needed: bool) -> tuple[Artifact, ...]:
    found = []
    for level in levels:
        if not isinstance(entries := level.get("artifacts") or [], list):
            raise level.error("artifacts", f"it must be a list, not {brief(entries)}.")
        rows = ({"source": each} if isinstance(each, str) else each for each in entries)
        found += [_artifact(Row(f"{level.where}, in artifacts", each)) for each in rows]
    if (found or is_needed) and not any((each.source, each.service) == (_PUBLISHED, MAIN) for each in found):
        found.insert(0, Artifact(_PUBLISHED, _PUBLISHED.lstrip("/")))
    return tuple(found)


def _artifact(row: Row) -> Artifact:
    def plain(name: str) -> str:
        parts = [part for part in PurePosixPath(row.word(name)).parts if part.strip("/")]
        if not parts or ".." in parts:
            raise row.error(
                name, f"it must name a file or a folder, without `..`, not {brief(row.get(name))}."
            )
        return "/".join(parts)

    source, destination = plain("source"), plain("destination" if row.word("destination") else "source")
    return Artifact(f"/{source}", destination, row.names("exclude"), row.word("service") or MAIN)


def _collect(row: Row) -> Collect:
    command, service = row.text("command", required=True), row.word("service") or MAIN
    return Collect(command, service, row.number("timeout_sec", 60.0), row.word("user"))


def _is_offline(task: Task, section: Row, default: bool) -> bool:
    if section.word("network_mode") == "allowlist":
        raise _unsupported(task, "a list of allowed hosts")
    return is_offline(section, default)


def _unsupported(task: Task, need: str) -> SetupError:
    return SetupError(
        f"{task.grading.folder} needs {need}, which is not supported. Run that task with Harbor."
    )
