"""--dry-run: what a launch would do, in words."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from confucius.cli.terminal import say
from confucius.host.runs.preview import Preview, preview
from confucius.host.schedule.options import Options
from confucius.host.schedule.unsupported import LEFT_OUT
from confucius.host.store.task import Task
from confucius.host.tasks.loading import listing
from confucius.settings import Settings

_IMAGES = {"pull": "to pull", "build": "to build", "unknown": "to get, unless they are already there"}


def show_dry_run(
    tasks: Sequence[Task], settings: Settings, out: Path | None, options: Options, redo: Sequence[str] = ()
) -> None:
    found = preview(tasks, settings, out, options, redo)
    due, states = sum(found.due.values()), Counter(found.images.values())
    usable = {name: left for name, left in found.due.items() if name not in found.unsupported}
    lines = [
        f"Tasks: {len(tasks)}",
        *(f"  {name}" + "  (done)" * (not left) for name, left in usable.items()),
    ]
    if found.unsupported:
        lines.append(listing(LEFT_OUT, found.unsupported))
    for state, words in _IMAGES.items():
        if states[state]:
            lines.append(f"Images {words}: {states[state]}")
            lines += [f"  {image}" for image, own in found.images.items() if own == state]
    if states["here"]:
        lines.append(f"Images already here: {states['here']}")
    lines += [f"Model: {name}, at {', '.join(servers)}" for name, servers in found.servers.items()]
    done = len(usable) * options.rollouts - due
    lines.append(f"Rollouts to run: {due}" + (f" ({done} more are done)" if done else ""))
    lines.append(f"Cost: {_most_cost(found, settings, options)}")
    lines += [f"Before it can start on this machine: {obstacle}" for obstacle in found.obstacles]
    say("\n".join([*lines, "This was a dry run. Nothing was started."]))


def _most_cost(found: Preview, settings: Settings, options: Options) -> str:
    if not (due := sum(found.due.values())):
        return "nothing more."
    if found.unpriced:
        return f"unknown, and no limit can hold, since {found.unpriced[0]} has no price. Set --prices."
    usual, left = due * settings.max_cost, max(0.0, options.budget - found.spent)
    overshoot = "The calls that cross a limit are still paid for."
    if options.budget and (not usual or left <= usual):
        return f"at most ${left:,.2f}, which is what --budget leaves. {overshoot}"
    if not usual:
        return "without limit. Set --max-cost or --budget."
    worst = min(usual * options.attempts, left if options.budget else float("inf"))
    retries = f" If faults make every rollout start again, ${worst:,.2f}." if worst > usual else ""
    return f"at most ${usual:,.2f} ({due} x --max-cost ${settings.max_cost:,.2f}).{retries} {overshoot}"
