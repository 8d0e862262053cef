"""What a launch would do. Finding out starts nothing, calls no model and writes no file."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Usage
from confucius.host.agents.choice import agent_named
from confucius.host.engines import choose
from confucius.host.runs.folder import new_or_existing, read
from confucius.host.runs.launch import absolute, reward_of, run_info
from confucius.host.runs.plan import make_plan, reconciled
from confucius.host.schedule.options import Options
from confucius.host.schedule.unsupported import causes_among
from confucius.host.store.task import Task
from confucius.host.store.variables import named_values
from confucius.models import catalog, resolve_name, terms
from confucius.models.credentials import without_logins
from confucius.models.providers import PROVIDERS, credential
from confucius.models.servers import servers_for
from confucius.settings import Settings


@dataclass
class Preview:
    # By task, how many of its rollouts are still to run.
    due: dict[str, int]
    spent: float
    # By model, the servers that it would be called at.
    servers: dict[str, list[str]] = field(default_factory=dict)
    unpriced: list[str] = field(default_factory=list)
    # By image: "here", "pull", "build", or "unknown" where this machine cannot tell.
    images: dict[str, str] = field(default_factory=dict)
    # By task, why it cannot be run.
    unsupported: dict[str, str] = field(default_factory=dict)
    # What this machine lacks. The run may be meant for another.
    obstacles: list[str] = field(default_factory=list)


def preview(
    tasks: Sequence[Task], settings: Settings, out: Path | None, options: Options, redo: Sequence[str] = ()
) -> Preview:
    """Raises SetupError for what `launch` would refuse on any machine."""
    found = Preview({task.id: options.rollouts for task in tasks}, 0.0)
    settings, agent = settings.with_prompt_read(), agent_named(options.agent)
    agent.refuse_unfit(settings, options.agent_outside)
    reward = reward_of(options)
    try:
        settings = replace(settings, model=resolve_name(settings, os.environ))
    except SetupError as error:
        if settings.model:
            raise
        found.obstacles.append(str(error))
    if out and (run := new_or_existing(out)).exists:
        before, info = read(run), run_info(absolute(settings), options, agent)
        info = info if settings.model else replace(info, settings=before.info.settings)
        after = reconciled(before, tasks, info, options, agent, redo, reward)
        jobs = make_plan(after, tasks, settings, options, agent).jobs
        due = Counter(job.task.id for job in jobs if not job.ungraded)
        found.due, found.spent = {task.id: due[task.id] for task in tasks}, after.spent
    for own in (settings, *agent.roles(settings)) if settings.model else ():
        _add_models(found, own)
    _add_images(found, [task for task in tasks if found.due[task.id]], options)
    return found


def _add_models(found: Preview, settings: Settings) -> None:
    main = resolve_name(settings, os.environ)
    for name in {main: 0, resolve_name(settings, os.environ, summary=True): 0}.keys() - found.servers.keys():
        provider = name.partition("/")[0]
        if provider == "replay":
            found.servers[name] = ["no server: the replies are replayed"]
            continue
        known = PROVIDERS[provider]
        urls = servers_for(
            name, settings.base_url if main.startswith(f"{provider}/") else "", os.environ
        ).urls
        found.servers[name] = [without_logins(url) or f"{provider}'s own server" for url in urls]
        rates = catalog.given_rates(name, settings, main=name == main)
        wanted = terms.asked(settings.sampling if name == main else {}, urls[0])
        if catalog.cost(name, Usage(1), rates, terms=wanted) is None:
            found.unpriced.append(name)
        if known.needs_key and not credential(known, os.environ)[0]:
            found.obstacles.append(f"No credentials for {name}. Set {' or '.join(known.keys[:2])}.")


def _add_images(found: Preview, tasks: Sequence[Task], options: Options) -> None:
    engine = None
    with _noting(found):
        named_values(options.pass_env)
    with _noting(found):
        engine = choose(options.engine) if options.engine or not options.ray else None
        found.unsupported = causes_among(tasks, options, engine)
    found.unsupported = found.unsupported or causes_among(tasks, options, None)
    found.due |= dict.fromkeys(found.unsupported, 0)
    needed = (each for task in tasks if found.due[task.id] for each in task.by_image())
    ways = {task.image: "build" if task.build_context else "pull" for task in needed}
    found.images = dict.fromkeys(ways, "unknown")
    if engine and not options.ray:  # each node has images of its own
        with _noting(found):
            found.images = {name: "here" if engine.is_cached(name) else way for name, way in ways.items()}


@contextmanager
def _noting(found: Preview) -> Iterator[None]:
    try:
        yield
    except (SetupError, InfrastructureError) as error:
        found.obstacles = list(dict.fromkeys([*found.obstacles, str(error)]))
