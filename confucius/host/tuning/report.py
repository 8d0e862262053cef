"""What a search found, in words."""

import shlex

from confucius.host.analysis.report import table
from confucius.host.tuning.candidate import CONFIG, diff
from confucius.host.tuning.folder import TuningFolder, spent_by
from confucius.host.tuning.scores import Finding, Scores
from confucius.host.tuning.state import State
from confucius.text import printable


def render(state: State, folder: TuningFolder) -> str:
    sizes = ", ".join(f"{len(names)} {part}" for part, names in state.split.items())
    blocks = [
        f"Tasks: {sizes}. The search stopped, since {state.stopped}.",
        candidates_table(state),
        "These scores chose the finalist, so they flatter it. Only the held-out tasks tell."
        * bool(state.finalist),
        _comparison(state, finding) if (finding := state.finding) else "",
        diff(state.baseline.files, state.best.files).rstrip(),
        _costs(folder),
        _advice(state, folder),
    ]
    return printable("\n\n".join(filter(None, blocks)))


def candidates_table(state: State) -> str:
    """The tuner reads this too, so it has nothing of the held-out tasks."""
    rows = [["Strict reward", "training", "validation", ""]]
    for each in state.candidates:
        scores = (_score(each.scores.get(part)) for part in ("training", "validation"))
        verdict = f"{each.verdict}. {each.why}" if each.verdict else "unfinished" * bool(each.number)
        rows.append([each.name, *scores, verdict])
    return table(rows)


def _comparison(state: State, finding: Finding) -> str:
    rows = [["Held out", "strict reward", "cost of a rollout"]]
    for each in (state.baseline, state.best):
        cost = (scores := each.scores["held-out"]).cost
        rows.append([each.name, _score(scores), "unknown" if cost is None else f"${cost:,.3f}"])
    if not (gain := finding.gain):
        return f"{table(rows)}\nNo held-out task has a reward for both."
    return (
        f"{table(rows)}\nDifference: {gain.value * 100:+.1f} points (95% CI {gain.low * 100:+.1f} to "
        f"{gain.high * 100:+.1f}). It did better on {finding.wins} of {finding.tasks} tasks, and worse on "
        f"{finding.losses}."
    )


def _costs(folder: TuningFolder) -> str:
    kinds = {
        "the tuner": folder.runs("tuner-*"),
        "the search": [*folder.runs("*-training"), *folder.runs("*-validation")],
        "the final comparison": folder.runs("*-held-out"),
    }
    costs = {name: sum(map(spent_by, runs)) for name, runs in kinds.items()}
    unknown = sum(each.cost is None for run in folder.runs() for each in run.results())
    text = f"Cost: ${sum(costs.values()):,.2f} ({', '.join(f'${cost:,.2f} for {name}' for name, cost in costs.items())})"
    return text + (f", and {unknown} rollouts whose price is unknown." if unknown else ".")


def _advice(state: State, folder: TuningFolder) -> str:
    config, name = folder.path / CONFIG, state.best.name
    unchanged = f"{config} holds the baseline's settings."
    if not state.finalist:
        if state.baseline.scores["validation"].mean == 1:
            return f"There is no room for a gain. Give harder tasks. {unchanged}"
        return (
            f"No candidate did better than the baseline. {unchanged} The held-out tasks are untouched, so you can "
            "go on with a larger --budget or more --rounds."
        )
    if not (finding := state.finding):
        return (
            f"The budget ran out in the final comparison. Raise --budget to finish it. For now, {unchanged}"
        )
    if finding.better:
        return f"Recommended: {name} is better than the baseline. Use it with --config {shlex.quote(str(config))}"
    if any(each.scores["held-out"].worth_retrying for each in (state.baseline, state.best)):
        return (
            f"Not recommended: {name} is not shown to be better, whatever the rollouts that faults lost would have "
            f"scored. Repeat the command to try those again. For now, {unchanged}"
        )
    worse = finding.gain and finding.gain.high < 0
    return f"Not recommended: {name} is {'worse' if worse else 'not shown to be better'}. {unchanged}"


def _score(scores: Scores | None) -> str:
    if not scores:
        return "-"
    return ("-" if scores.mean is None else f"{scores.mean:.1%}") + f" ({scores.lost} lost)" * bool(
        scores.lost
    )
