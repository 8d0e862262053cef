from typing import Annotated

import typer

from confucius.cli.options import RunArgument


def search(
    run: RunArgument,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="What to find. Case counts only if it has a capital letter.")
    ],
    regex: Annotated[bool, typer.Option("--regex", help="TEXT is a regular expression.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each rollout.")] = False,
) -> None:
    """Find text in the logs of a whole run.

    It shows the first match in each rollout, and exits with 1 if there is none.

    Examples:
        confucius search runs/a 'command not found'
        confucius search runs/a --regex 'git (log|show)' --json
    """
    import json
    from collections import Counter

    from confucius.cli.terminal import say
    from confucius.host.analysis import search
    from confucius.host.analysis.stats import outcome
    from confucius.host.store.run import RunFolder, rollout_name

    folder = RunFolder.open(run)
    outcomes = {rollout_name(*result.key): outcome(result) for result in folder.results()}
    rollouts, found = list(folder.started()), Counter[str]()
    for match in search.search(rollouts, text, regex=regex):
        found[ended := outcomes.get(match.place.rollout, "unfinished")] += 1
        facts = {"outcome": ended, "part": match.part, "line": match.line, "steps": match.steps}
        say(
            json.dumps(vars(match.place) | facts)
            if as_json
            else f"{match.place} ({ended}) {match.part}: {match.line}"
        )
    if not as_json:
        counts = ", ".join(f"{count} {name}" for name, count in found.most_common())
        say(f"Found in {found.total()} of {len(rollouts)} rollouts{': ' * bool(found)}{counts}.")
    if not found:
        raise typer.Exit(1)
