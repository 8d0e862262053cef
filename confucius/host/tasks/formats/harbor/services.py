"""A task's Compose file, as Harbor lays it over its own description of the service `main`."""

from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.store.compose import MAIN, Build, Compose, Mounted
from confucius.host.store.task import Task, Verifier
from confucius.host.tasks.compose.reading import read_file
from confucius.host.tasks.formats.harbor.sections import image_name, megabytes
from confucius.host.tasks.formats.harbor.variables import variables_of
from confucius.host.tasks.rows import Row
from confucius.host.tasks.start import WORKDIR

_LOGS = {"AGENT_LOGS": "/logs/agent", "ARTIFACTS": "/logs/artifacts", "VERIFIER_LOGS": "/logs/verifier"}


def compose_file(context: Path) -> Path | None:
    path = context / "docker-compose.yaml"
    if path.with_suffix(".yml").exists() and not path.exists():
        raise SetupError(f"Harbor would not read {path.with_suffix('.yml')}. Rename it to end in .yaml.")
    return path if path.exists() else None


def read_compose(folder: Path, path: Path, environment: Row, image: str) -> Compose:
    """`environment` is the table that describes `main`, and `image` its ready image, if it has one."""
    base = {"image": image.replace("$", "$$")} if image else {}
    if not image and (path.parent / "Dockerfile").is_file():
        base = {"image": (image := image_name(path.parent)), "build": "."}
    memory = int(environment.number("memory_mb") or megabytes(environment))
    variables = {
        **variables_of(environment),
        **{f"{side}_{name}_PATH": logs for name, logs in _LOGS.items() for side in ("HOST", "ENV")},
        **dict.fromkeys(("MAIN_IMAGE_NAME", "PREBUILT_IMAGE_NAME"), image or MAIN),
        "CONTEXT_DIR": str(path.parent),
        "CPUS": f"{environment.number('cpus'):g}",
        "MEMORY": f"{memory}M",
    }
    compose = read_file(path, folder, variables, base, _LOGS.values())
    if not compose.main.image:
        raise SetupError(f"{path}: {MAIN} has no image. Give docker_image, or add a Dockerfile beside it.")
    return _with_shared_logs(compose, path)


def with_compose_file(task: Task, environment: Row) -> Task:
    folder = Path(task.grading.folder)
    if not (path := compose_file(folder / "environment")):
        return task
    compose = read_compose(folder, path, environment, "" if task.build_context else task.image)
    main = compose.main
    if not environment.word("workdir") and (main.workdir or main.build != Build("environment")):
        task = replace(task, repo_path=WORKDIR if main.workdir in ("", "/") else main.workdir)
    return replace(
        task,
        image=main.image,
        build_context=main.build.context and str(folder / main.build.context),
        cpus=main.cpus or task.cpus,
        memory_mb=main.memory >> 20 or task.memory_mb,
        env=main.env | task.env,
        user=task.user or main.user,
        grading=replace(task.grading, user=task.grading.user or main.user),
        start=replace(task.start, compose=compose),
    )


def with_own_services(verifier: Verifier, compose: Compose) -> Verifier:
    main = compose.main
    return replace(
        verifier,
        image=main.image,
        build_context=main.build.context,
        workdir=main.workdir if main.workdir and verifier.workdir == WORKDIR else verifier.workdir,
        memory_mb=main.memory >> 20 or verifier.memory_mb,
        compose=replace(compose, folder=""),
    )


def _with_shared_logs(compose: Compose, path: Path) -> Compose:
    """Harbor's folders of logs are the host's. Ours are in the box, and are volumes only if others mount them."""
    own = {Mounted("empty", logs, logs) for logs in _LOGS.values()}
    main = replace(compose.main, mounts=tuple(each for each in compose.main.mounts if each not in own))
    mounted = {one.source for each in (main, *compose.others.values()) for one in each.mounts}
    reaches_reward = [
        each.target for each in main.mounts if Path("/logs/verifier").is_relative_to(each.target)
    ]
    if reaches_reward or "/logs/verifier" in mounted:
        raise SetupError(f"{path} shares /logs/verifier, where only the tests may write. Remove that mount.")
    shared = sorted((each for each in own if each.source in mounted), key=str)
    return replace(
        compose, services={**compose.services, MAIN: replace(main, mounts=(*main.mounts, *shared))}
    )
