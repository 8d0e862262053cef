import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from confucius.errors import SetupError

if TYPE_CHECKING:
    from confucius.host.viewer.source import Source


def view(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run, or one of its rollouts to open at.")],
    other: Annotated[Path | None, typer.Argument(metavar="[RUN2]", help="A run to compare it with.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write one HTML file to share.")] = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port on 127.0.0.1. 0 takes a free one.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the report in a browser.")] = True,
) -> None:
    """Read a run in the browser, or compare two.

    Examples:
        confucius view runs/a
        confucius view runs/a runs/b --out report.html
    """
    from urllib.parse import urlencode

    from confucius.host.store.run import RunFolder, find_rollout
    from confucius.host.viewer.source import Source

    place, only = "", None
    if any(RunFolder(parent).exists for parent in run.absolute().parents) and not RunFolder(run).exists:
        rollout = find_rollout(run)
        run, place = RunFolder.of(rollout).path, "#" + urlencode({"run": 0, "rollout": rollout.name})
        only = rollout.name if out and not other else None
    source = Source([RunFolder.open(each) for each in (run, other) if each], only)
    if out:
        _write(source, out)
    else:
        _serve(source, port, place, browser=browser)


def _write(source: "Source", out: Path) -> None:
    from confucius.cli.terminal import say
    from confucius.host.viewer.page import write_report

    if out.is_dir():
        raise SetupError(f"{out} is a folder. Give --out a file's name, such as {out / 'report.html'}.")
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise SetupError(f"{out} exists and is not an HTML file. Give --out a name that ends in .html.")
    out.parent.mkdir(parents=True, exist_ok=True)
    write_report(source, out)
    alone = f", with the rollout {source.only} alone" if source.only else ""
    say(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB){alone}.")


def _serve(source: "Source", port: int, place: str, *, browser: bool) -> None:
    import threading
    import webbrowser
    from contextlib import ExitStack, suppress
    from html import escape
    from tempfile import NamedTemporaryFile

    from confucius.host.viewer.server import ReportServer

    with ReportServer(source, port) as server, ExitStack() as stack, suppress(KeyboardInterrupt):
        url = server.url + place
        print(f"The report is at {url}\nCtrl-C stops serving it.", flush=True)
        # Without a display, `webbrowser` would start a text browser in this terminal.
        if browser and (sys.platform != "linux" or {"BROWSER", "DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}):
            # Any user can read the browser's command line, so it names a private file that leads there.
            door = stack.enter_context(NamedTemporaryFile("w", prefix="confucius-view-", suffix=".html"))
            print(f'<meta http-equiv="refresh" content="0;url={escape(url)}">', file=door, flush=True)
            threading.Thread(target=webbrowser.open, args=(Path(door.name).as_uri(),), daemon=True).start()
        server.serve_forever()
