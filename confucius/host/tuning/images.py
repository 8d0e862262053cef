"""The two things that a search needs of images before it starts."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.bundle.cache import digest
from confucius.host.engines import SOURCE, Engine
from confucius.host.engines.mounts import bundle_mounts, bundled_git
from confucius.host.store.task import Task, TaskStart
from confucius.host.tasks.loading import build_image
from confucius.host.tasks.local_task import pull_if_absent
from confucius.host.tasks.start import repo_of, run_steps

WORK = "/work"


def tuners_image(engine: Engine, base: str, tasks: Sequence[Task], mirror: str) -> str:
    """`base` with an empty folder to work in."""
    pull_if_absent(engine, base, mirror)
    source = engine.required(base).id
    if any(found and found.id == source for found in map(engine.image, {task.image for task in tasks})):
        raise SetupError(
            f"--tuner-image {base} is a task's image, which may hold its answer. Name a plain one."
        )
    if not engine.present(name := f"confucius-tuner:{digest(source, WORK)}"):
        with engine.box(source) as box:
            if (done := box.exec(f"mkdir -m 777 {WORK}", user="0")).exit_code != 0:
                raise SetupError(f"Cannot make {WORK} in {base}: {done.output} Name another --tuner-image.")
            box.snapshot(name, {SOURCE: source})
    return name


def depths(engine: Engine, tasks: Sequence[Task], repo: str, workspace: Path, mirror: str) -> dict[str, int]:
    """For tasks that start at different commits of one image, how many commits lead to each one's start."""
    sharing, found = defaultdict(list), dict[str, int]()
    for task in tasks:
        sharing[task.image, task.repo_path].append(task)
    for (image, _), own in sharing.items():
        if len(commits := sorted({task.start.commit or "HEAD" for task in own})) == 1:
            continue
        build_image(engine, own[0])
        pull_if_absent(engine, image, mirror)
        # A commit that the image lacks fails its own task, with the cause.
        steps = f"for each in {shlex.join(commits)}; do\n"
        steps += 'echo "depth $(in_tree rev-list --count "$each" -- 2>/dev/null || echo 0)"\ndone'
        with engine.box(image, mounts=bundle_mounts(workspace)) as box:
            said = run_steps(
                box, TaskStart(), repo or repo_of(engine, own[0]), bundled_git(workspace), {}, steps
            )
        counts = [int(line.split()[1]) for line in said.splitlines() if line.startswith("depth ")]
        by_commit = dict(zip(commits, counts, strict=True))
        found |= {task.id: by_commit[task.start.commit or "HEAD"] for task in own}
    return found
