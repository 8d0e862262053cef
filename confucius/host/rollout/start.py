"""Starting the agent's container: sealed, and at its task's start, before its command runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from confucius.cancellation import Cancellation
from confucius.host.engines import Box, Engine
from confucius.host.engines.mounts import found_in
from confucius.host.store.task import TaskStart
from confucius.host.tasks.compose.running import with_services
from confucius.host.tasks.sealing import Sealed, removals, tools_for
from confucius.host.tasks.start import begin

_HELD = ("/bin/sh", "-c", 'read -r _ && exec "$@"', "sh")


@contextmanager
def at_start(
    engine: Engine,
    box: Box,
    sealed: Sealed,
    start: TaskStart,
    repo: str,
    workspace: Path,
    cancellation: Cancellation | None = None,
) -> Iterator[Box]:
    """Enters a box that mounts the bundle, and whose image `seal` gave for the same arguments."""
    box.mounts, box.labels = [*box.mounts, *sealed.loan.mounts], {**(box.labels or {}), **sealed.loan.labels}
    held = start.moves or start.hide or start.services or start.compose.services
    lent, git = tools_for(start, workspace)
    if held:
        box.command, box.mounts = [*_HELD, *box.command], [*box.mounts, *lent]
    online = box.limits.network
    if start.network is not None:
        box.limits = replace(box.limits, network=start.network)
    with with_services(engine, box, start, cancellation), sealed.loan.watched():
        if held:
            with (cancellation or Cancellation()).calling(box.kill):
                begin(engine, box, start, repo, found_in(box, git), {}, removals(start, sealed.loan))
                box.set_network(online)
            box.stream.write(b"\n")
        yield box
