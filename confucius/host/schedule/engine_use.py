"""The engine that a run uses, and what is checked of it before the run's first job."""

import logging
from collections.abc import Iterable

from confucius.errors import SetupError
from confucius.host.engines import Engine, choose
from confucius.host.engines.registries import HUB_PULLS, from_hub
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Task

log = logging.getLogger(__name__)


def engine_of(run: RunFolder, name: str = "") -> Engine:
    """The one that is named. Otherwise the one that the run last used, if it answers: it has the run's containers."""
    return choose(name, preferred=run.info().engine if run.exists else "")


def refuse_unfit(engine: Engine, task: Task) -> None:
    try:
        users = {each.user for each in task.start.compose.services.values()}
        for user in {task.user, *users, *(step.grading.user for step in task.at_steps())}:
            for each in task.by_image():
                engine.refuse_unfit(each.image, user=user, builds=bool(each.build_context))
    except SetupError as error:
        raise SetupError(f"Task {task.id}: {error}") from None


def warn_of_many_pulls(engine: Engine, tasks: Iterable[Task], mirror: str) -> None:
    images = from_hub({task.image for task in tasks if not task.build_context}, mirror)
    if (
        len(images) > HUB_PULLS
        and (missing := sum(not engine.is_cached(each) for each in images)) > HUB_PULLS
    ):
        log.warning(
            "This run has %d images to pull from Docker Hub, which allows about %d in six hours, or %d with a "
            "free login. Beyond that the run waits. To avoid it, log in with a paid account or use --mirror.",
            *(missing, HUB_PULLS, 2 * HUB_PULLS),
        )
