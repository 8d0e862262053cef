"""Checks of everything that a batch needs, each with its fix."""

import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from confucius.errors import InfrastructureError, SetupError
from confucius.events.log import read_events
from confucius.events.types import Message, Result, Start
from confucius.host.engines import Engine, Limits, choose, disk
from confucius.host.engines.disk import GIGABYTE
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.run import run_rollout
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.schedule.image_store import FIRST_GUESS
from confucius.host.schedule.local import find_workspace
from confucius.host.schedule.options import Options
from confucius.host.store.rollout import RolloutFolder
from confucius.models.base import Request
from confucius.settings import Settings

_HOARD = "held=$(head -c 200000000 /dev/zero | tr '\\0' x); sleep 3"


@dataclass(frozen=True)
class Finding:
    subject: str
    state: Literal["ok", "FAILED", "skipped"]
    text: str


def examine(
    settings: Settings, *, image: str = "", mirror: str = "", call_model: bool = False, engine_name: str = ""
) -> Iterator[Finding]:
    yield (running := _check("engine", lambda: choose(engine_name).describe()))
    engine = choose(engine_name) if running.state == "ok" else None
    yield (bundle := _check("bundle", lambda: str(find_workspace(settings))))
    yield _check("disk", lambda: _disk(engine))
    yield _check("credentials", lambda: _credentials(settings, call_model))
    if not image:
        yield Finding("image", "skipped", "Name one of your tasks' images with --image.")
    elif engine and bundle.state == "ok":
        yield _check("image", lambda: _image(engine, image, mirror, settings))
    else:
        yield Finding("image", "skipped", "It needs the engine and the bundle.")


def _check(subject: str, look: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, "ok", look())
    except (SetupError, InfrastructureError) as error:
        return Finding(subject, "FAILED", " ".join(str(error).split()))


def _disk(engine: Engine | None) -> str:
    here = f"{disk.gigabytes(disk.free_bytes(Path()))} free here"
    if not (folder := engine and engine.image_folder()):
        return f"{here}. The engine's disk cannot be seen from this machine."
    if (free := disk.free_bytes(folder)) < (needed := Options.min_free_disk * GIGABYTE + FIRST_GUESS):
        raise SetupError(
            f"{folder} has {disk.gigabytes(free)} free, and pulling an image takes {disk.gigabytes(needed)}. "
            "Remove images that you no longer need, or have the engine keep them on a larger disk."
        )
    return f"{disk.gigabytes(free)} free for images in {folder}, {here}"


def _credentials(settings: Settings, call_model: bool) -> str:
    gateway = Gateway()
    name = gateway.check(settings)
    if not call_model:
        return f"found for {name}, but not tried: add --call-model"
    with tempfile.TemporaryDirectory() as folder, gateway.open(settings, Path(folder, "calls")) as session:
        session.complete(Request("Answer in one word.", [], [Message("Are you there?", "task")]))
    return f"{name} answered"


def _image(engine: Engine, image: str, mirror: str, settings: Settings) -> str:
    """A real sealed rollout of one command: it tries the mounts, the socket and the shell."""
    engine.pull(image, mirror)
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "commands.json")).write_text(json.dumps(["echo $((6 * 7))"]))
        replayed, out = Settings(model=f"replay/{script}", timeout=300), Path(folder, "out")
        spec = RolloutSpec(
            engine, image, "A check.", replayed, find_workspace(settings), out, repo=settings.repo
        )
        outcome = run_rollout(spec, Gateway())
        if outcome.status != "finished":
            raise SetupError(f"The agent cannot work in {image}: {outcome.detail}")
        events = list(read_events(RolloutFolder(out).events_file))
    output = next((event.output for event in events if isinstance(event, Result)), "")
    if "42" not in output.split():
        raise SetupError(f"The shell of {image} answered {output[:200]!r}. Check its start-up files.")
    repo = next(event.repo for event in events if isinstance(event, Start))
    return (
        f"the agent ran a command in {image}, sealed, with the repository at {repo}. {_limits(engine, image)}"
    )


def _limits(engine: Engine, image: str) -> str:
    """Tries what grading needs, and whether a command can really be held to a memory limit."""
    with engine.box(image, limits=Limits(memory=64 << 20)) as box:
        box.put("/tmp/check", _HOARD)
        if box.get("/tmp/check") != _HOARD.encode():
            raise SetupError(f"A file written in {image} could not be read back. Check the engine's storage.")
        if box.exec(["/bin/sh", "/tmp/check"], timeout=120).exit_code == 0:
            raise SetupError(
                f"A command held 200 MB under a limit of 64 MB. Enable the memory controller for {engine.title}."
            )
    if soft := engine.unenforced(image):
        return (
            f"{engine.title} cannot limit {', '.join(soft)} here, so the launcher does: see docs/engines.md"
        )
    return f"{engine.title} enforces every limit"
