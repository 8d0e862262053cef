import json
import math
import random
from xml.etree import ElementTree

import pytest

from confucius.errors import SetupError
from confucius.events.types import Usage
from confucius.host.analysis import ablation
from confucius.host.analysis.ablation_report import publish
from confucius.host.analysis.paired import compare, rate_difference
from confucius.host.analysis.paired_report import finding
from confucius.host.analysis.stats import student
from confucius.host.schedule.options import Options
from confucius.settings import Settings
from tests.cli.batches import rows, succeed
from tests.support import images
from tests.support.runs import confucius, make_run, result


def run_of(verdicts, **fields):
    return [result(f"task-{n}", resolved=bool(verdict), **fields) for n, verdict in enumerate(verdicts)]


def variants(*texts, preset=None):
    return ablation.variants(preset, texts, Settings(max_steps=7), Options())


@pytest.mark.parametrize(
    ("freedom", "risk", "tabled"),
    [(1, 0.05, 12.706), (2, 0.05, 4.303), (5, 0.05, 2.571), (10, 0.01, 3.169), (499, 0.05, 1.965)],
)
def test_students_t(freedom, risk, tabled):
    assert student(freedom, risk) == pytest.approx(tabled, abs=1e-3)


@pytest.mark.parametrize(
    ("tasks", "win", "loss"), [(5, 0.3, 0.3), (12, 0.1, 0.1), (12, 0.5, 0), (40, 0.2, 0.05)]
)
def test_the_interval_covers_the_true_difference(tasks, win, loss):
    """Exactly: the chance of each outcome whose interval holds the truth is added up."""
    covered = 0.0
    for wins in range(tasks + 1):
        for losses in range(tasks + 1 - wins):
            ties = tasks - wins - losses
            found = rate_difference([1.0] * wins + [-1.0] * losses + [0.0] * ties)
            ways = math.comb(tasks, wins) * math.comb(tasks - wins, losses)
            chance = ways * win**wins * loss**losses * (1 - win - loss) ** ties
            covered += chance * (found.low <= win - loss <= found.high)
    assert covered >= 0.95


def test_repeated_rollouts_of_equal_models_seldom_differ():
    draw, alarms = random.Random(1), 0
    for _ in range(100):
        odds = [draw.random() for _ in range(20)]
        one, other = (
            [
                result(str(task), n, draw.random() < chance)
                for task, chance in enumerate(odds)
                for n in range(4)
            ]
            for _ in range(2)
        )
        alarms += compare("a", one, "b", other).finding in ("better", "worse")
    assert alarms <= 5


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([0], [1], "too_few"),
        ([0] * 5, [1] * 5, "too_few"),
        ([0] * 6, [1] * 6, "better"),
        ([1] * 6, [0] * 6, "worse"),
        ([0, 1] * 10, [0, 1] * 10, "too_few"),
        ([0, 1] * 100, [0, 1] * 100, "same"),
        # Unpaired, 50% against 58% of 100 would show nothing.
        ([1] * 50 + [0] * 50, [1] * 58 + [0] * 42, "better"),
    ],
)
def test_findings(before, after, expected):
    found = compare("a", run_of(before), "b", run_of(after))
    assert found.finding == expected
    assert ("too few to tell" in finding(found)) == (expected == "too_few")


def test_more_comparisons_widen_each_interval():
    one, three = (compare("a", run_of([0] * 6), "b", run_of([1] * 6), among) for among in (1, 3))
    assert three.pass_at_1.low < 0 < one.pass_at_1.low


def test_only_the_tasks_asked_for_can_be_missing(tmp_path):
    for name in "ab":
        make_run(tmp_path / name, run_of([1, 0, 1]), tasks=3, planned=3)
    assert ablation.measure(variants("a", "b"), tmp_path, ["task-0", "task-1"]).remarks == []


def test_faults_and_unknown_costs_are_left_out_and_never_counted_as_zero(tmp_path):
    lost = result("task-2", resolved=None, status="failed", reason="infrastructure")
    make_run(tmp_path / "a", [*run_of([1, 0, 1], seconds=10), result("not-asked-for")])
    make_run(tmp_path / "b", [*run_of([1, 0], cost=None, seconds=13, tokens=Usage(5, 0, 0, 2)), lost])
    make_run(tmp_path / "c", [], settings={"model": "replay/<&>"})
    measured = ablation.measure(variants("a", "b", "c"), tmp_path, ["task-0", "task-1", "task-2"])
    pair = measured.comparisons[0]
    assert (pair.tasks, pair.pass_at_1.value, pair.cost, pair.tokens.value, pair.seconds.value) == (
        2,
        0,
        None,
        7,
        3,
    )
    text = publish(measured, tmp_path)
    for expected in (
        "66.7%",
        "unknown",
        "b: Rollouts without a grade",
        "c and a cannot be compared",
        "measures no model",
    ):
        assert expected in text
    chart = ElementTree.parse(tmp_path / "ablation.svg").getroot()
    assert len(chart.findall("{*}circle")) == 3
    assert "too few tasks to tell" in "".join(chart.itertext())


def test_variants_change_any_setting():
    single, team, own = variants(
        """x max-steps=3 sampling='{"top_p": 0.5}' network=true memory=2""", preset="team"
    )
    assert (single.options.agent, team.options.agent, team.settings.max_steps) == ("single", "team", 7)
    assert own.settings == Settings(max_steps=3, sampling={"top_p": 0.5})
    assert own.options == Options(network=True, memory=2)
    assert [each.settings.compaction for each in variants(preset="compaction")] == ["off", "summarize"]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "Cannot read"),
        ("b prompt='open", "Cannot read"),
        ("../b", "cannot be called"),
        ("max_steps=3", "cannot be called"),
        ("A", "Two variants"),
        ("b max_steps", "has no value"),
        ("b max_step=3", "Did you mean 'max_steps'"),
        ("b memory=lots", "memory cannot be 'lots'"),
    ],
)
def test_mistakes_in_a_variant(text, error):
    with pytest.raises(SetupError, match=error):
        variants("a", text)


def test_a_mistake_in_the_last_variant_shows_before_the_first_runs(tmp_path):
    (tmp_path / "script.json").write_text("[]")
    common = (
        "ablate",
        "unread.jsonl",
        "--out",
        tmp_path / "out",
        "--model",
        f"replay/{tmp_path}/script.json",
    )
    assert "Variant b: --agent cannot be" in confucius(*common, "--variant=a", "--variant=b agent=x").stderr
    assert "needs a --preset, or two" in confucius(*common, "--variant=a").stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.container
@pytest.mark.release
def test_it_recovers_a_known_difference_and_reports_none_between_identical_models(tmp_path):
    """The models are scripts: the strong one fixes all 8 tasks, and the weak one only the first."""
    ids, out = [f"calc-{n}" for n in range(8)], tmp_path / "out"
    for model, solved in {"weak": ids[:1], "strong": ids}.items():
        (tmp_path / model).mkdir()
        for task in ids:
            (tmp_path / model / f"{task}.json").write_text(
                json.dumps([images.FIX_COMMAND] * (task in solved))
            )

    def ablate(**models):
        flags = [f"--variant={name} model=replay/{tmp_path / model}" for name, model in models.items()]
        text = succeed("ablate", rows(tmp_path, *ids), "--out", out, *flags).stdout
        return text, json.loads((out / "ablation.json").read_text())["comparisons"][0]

    text, pair = ablate(weak="weak", strong="strong")
    assert "strong is better than weak, by 87.5 points" in text
    assert 0 < pair["pass_at_1"]["low"] < pair["pass_at_1"]["value"] == 0.875 <= pair["pass_at_1"]["high"]

    before = (out / "weak/results.jsonl").read_text()
    text, pair = ablate(weak="weak", twin="weak")
    assert "No difference was found between twin and weak" in text and "too few to tell" in text
    assert pair["pass_at_1"]["low"] < pair["pass_at_1"]["value"] == 0 < pair["pass_at_1"]["high"]
    assert (out / "weak/results.jsonl").read_text() == before, "a finished variant is not run again"


def test_a_variant_can_set_each_option_that_a_run_keeps():
    changes = "network=on agent_outside=on memory=2 cpus=1.5 pids=9 grade_in=place history=none"
    usual, other = (each.options.sandbox for each in variants("usual", f"other {changes}"))
    assert [other[key] for key in usual] == [True, True, 2.0, 1.5, 9, "place", "none"]
    with pytest.raises(SetupError, match="earlier, none, all"):
        variants("usual", "other history=some")
