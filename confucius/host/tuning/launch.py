"""Starting a search, or going on with one. Whatever can be refused is refused before anything is paid for."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.agents.single import Single
from confucius.host.bundle.cache import digest
from confucius.host.engines import choose
from confucius.host.gateway.gateway import Gateway
from confucius.host.runs.launch import executor_for, settled
from confucius.host.runs.reconcile import refuse_changes, storable
from confucius.host.schedule.batch import Batch
from confucius.host.schedule.local import find_workspace
from confucius.host.schedule.options import Options
from confucius.host.schedule.unsupported import causes_among
from confucius.host.store.files import write_whole
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Task
from confucius.host.tasks.loading import listing
from confucius.host.tuning import brief, images
from confucius.host.tuning.candidate import CONFIG, Candidate, tunable_in
from confucius.host.tuning.folder import PARTS, TuningFolder
from confucius.host.tuning.report import render
from confucius.host.tuning.runner import Rollouts
from confucius.host.tuning.scores import fewest_wins
from confucius.host.tuning.search import Search
from confucius.host.tuning.split import divide
from confucius.host.tuning.state import STATE, State, load
from confucius.settings import LOCAL_SETTINGS, Settings

log = logging.getLogger(__name__)


def tune(
    tasks: Sequence[Task],
    settings: Settings,
    out: Path,
    options: Options,
    *,
    source: str,
    tuner: str,
    tuner_image: str,
    rounds: int,
    unread_check: bool,
    follow: Callable[[Batch], object],
) -> str:
    """Gives the report."""
    folder = TuningFolder(out.resolve(), unread_check)
    if not (out / STATE).exists() and (taken := [name for name in PARTS if (out / name).exists()]):
        raise SetupError(f"{out} is not a search, yet holds {taken[0]}. Give another --out.")
    if settings.notes:
        raise SetupError(
            "With `notes`, one task would help the next, and scores would mean little. Turn it off."
        )
    if causes := causes_among(tasks, options, None):
        log.warning("%s", listing("What cannot be run is left out", causes))
    tasks = [task for task in tasks if task.id not in causes]
    divide(tasks, {})  # too few are refused before an image is pulled
    settings = _checked(settings, options, out)
    tuners = _checked(_for_the_tuner(settings, tuner), options, out)
    (engine := choose(options.engine)).ping()
    options, workspace = replace(options, engine=engine.name), find_workspace(settings)
    image = images.tuners_image(engine, tuner_image, tasks, options.mirror)
    fixed = storable(settings) | options.sandbox
    fixed |= {key: getattr(options, key) for key in ("rollouts", "grade_timeout", "grade_network")}
    fixed["the tasks' digest"] = digest(*sorted(task.fingerprint for task in tasks))
    fixed["the extensions' digest"] = digest(*(workspace / name for name in settings.extensions))
    with RunFolder(folder.path).lock():
        state = load(folder.path)
        # Until the tuner has read something, a mistake can be put right.
        if state and (state.candidates[1:] or folder.evidence.exists()):
            refuse_changes(str(out), state.fixed, fixed)
        else:
            split = divide(tasks, images.depths(engine, tasks, settings.repo, workspace, options.mirror))
            state = State(split, (Candidate(settings=tunable_in(settings)),), options.rollouts, fixed)
            state.save(folder.path)
            folder.save(state, settings)
        held_out = len(state.split["held-out"])
        log.info(
            "%d of %d tasks are held out. A gain is claimed only if the finalist wins about %d more of them.",
            *(held_out, len(tasks), fewest_wins(held_out)),
        )
        by_id = {task.id: task for task in tasks}
        runner = Rollouts(folder, source, by_id, state.split, settings, options, tuners, image, follow)
        state = Search(state, runner, options.budget, rounds).run()
        write_whole(folder.path / CONFIG, folder.config(state.recommended, settings))
        write_whole(folder.path / "report.txt", (report := render(state, folder)) + "\n")
    return report


def _checked(settings: Settings, options: Options, out: Path) -> Settings:
    settings = settled(settings, executor_for(RunFolder(out), options), Single())
    Gateway(budget=options.budget).preflight(settings)
    return settings


def _for_the_tuner(settings: Settings, model: str) -> Settings:
    """It is reached as the baseline's model is, and is otherwise our agent as it comes."""
    reached = settings.for_model(model or settings.model)
    kept = {key: getattr(reached, key) for key in (*LOCAL_SETTINGS, "model", "prices")}
    return Settings(**kept, prompt=brief.SYSTEM)
