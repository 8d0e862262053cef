from pathlib import Path
from typing import Annotated

import typer

from confucius.cli.batch_options import with_options
from confucius.cli.options import SettingFlags, with_settings
from confucius.errors import SetupError
from confucius.host.schedule.options import Options
from confucius.settings import LOCAL_SETTINGS


@with_settings(*LOCAL_SETTINGS, without=("remote_roles",))
@with_options("engine")
def team_worker(
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder for its turns' files.")],
    role: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this role. Repeatable.")
    ] = None,
    workers: Annotated[int, typer.Option(metavar="N", min=1, help="Turns at a time.")] = 3,
    *,
    options: Options,
    flags: SettingFlags,
) -> None:
    """Play the roles that teams on a Fluss bus leave to other processes, until stopped."""
    import signal
    from contextlib import closing

    from confucius.cancellation import Cancellation
    from confucius.host.agents.team.entries import ROLES
    from confucius.host.agents.team.fluss import FlussEventBus
    from confucius.host.agents.team.roles import check_names
    from confucius.host.agents.team.worker import TeamWorker
    from confucius.host.cluster.scratch import scratch_run
    from confucius.host.engines import choose
    from confucius.host.schedule.local import find_workspace
    from confucius.host.schedule.worker import RUN_LABEL

    settings, cancellation = flags.load(), Cancellation()
    if not settings.bus:
        raise SetupError("A worker gets its turns from Fluss. Give its address: --bus HOST:PORT.")
    check_names(role or [], "--role")
    workspace = find_workspace(settings)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: cancellation.cancel())
    # The scratch run's guard removes the containers if this process is killed.
    with (
        scratch_run(engine := choose(options.engine)) as scratch,
        closing(FlussEventBus(settings.bus)) as bus,
    ):
        labels = {RUN_LABEL: scratch.label}
        worker = TeamWorker(engine, bus, role or ROLES, settings, workspace, out.absolute(), workers, labels)
        worker.serve(cancellation)
