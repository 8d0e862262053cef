import json

import pytest

from confucius.events.types import Usage
from confucius.host.analysis.paired import score
from confucius.host.gateway.callers import EPISODE
from confucius.host.store.provenance import Origin
from tests.support.runs import confucius, make_run, result


def test_a_report_gives_the_score_and_says_what_it_left_out(tmp_path):
    results = [
        result("a", repo="x/\x1b[2Jy"),
        result("b", resolved=False, verdict="tests failed", repo="x/z"),
        result("c", resolved=None, status="failed", reason="infrastructure"),
        result("d", reward=0, disagreement=True, repo="x/z", cost=None, notes=True),
        result("b", 1, parent=0),
    ]
    shown = confucius("report", make_run(tmp_path, results, tasks=5).path).stdout
    words = " ".join(shown.split())
    for part in (
        "pass@1 66.7% (95% CI 20.8% to 93.9%)",
        "strict pass@1 33.3%",
        "cost $1.50 + unknown for 1 of 4",
        "tests failed 1",
        "x/z 1 of 2",
        "1 lost to a fault",
        "score 40.0% over all selected tasks",
        "1 of 5 rollouts have no result",
        "Notes were on",
        "Forks, which are left out",
    ):
        assert part in words
    assert "\x1b" not in shown


def test_runs_stand_side_by_side_even_when_one_is_empty(tmp_path):
    runs = [make_run(tmp_path / "a", [result(cost=None)]).path, make_run(tmp_path / "b").path]
    assert "cost unknown $0.00" in " ".join(confucius("report", *runs).stdout.split())
    first, second = json.loads(confucius("report", *runs, "--json").stdout)
    assert (first["pass_at_1"]["value"], second["pass_at_1"]) == (1.0, None)


def test_a_folder_that_is_no_run_is_named(tmp_path):
    done = confucius("report", tmp_path)
    assert done.returncode == 1 and f"{tmp_path} is not a run" in done.stderr


def test_one_prediction_among_six_tasks_does_not_read_as_a_full_score(tmp_path):
    shown = " ".join(confucius("report", make_run(tmp_path, [result()], tasks=6).path).stdout.split())
    assert "6 selected, 1 graded" in shown and "score 16.7% over all selected tasks pass@1 100.0%" in shown


def test_rollouts_that_are_still_due_count_against_the_score(tmp_path):
    (report,) = json.loads(
        confucius("report", make_run(tmp_path, [result()], tasks=1, rollouts=4).path, "--json").stdout
    )
    assert report["score"] == 0.25


def test_a_repository_is_counted_by_what_it_resolved(tmp_path):
    results = [result("a", repo="django"), result("b", resolved=False, repo="sympy")]
    shown = " ".join(confucius("report", make_run(tmp_path, results).path).stdout.split())
    assert "Resolved by repository django 1 of 1 sympy 0 of 1" in shown


def shard(folder, number, task, **info):
    return make_run(
        folder, [result(task)], tasks=1, origin=Origin("v1", "", "key", number, 3, 3), **info
    ).path


def test_a_missing_shard_counts_as_unresolved_and_other_settings_are_another_run(tmp_path):
    other = shard(tmp_path / "other", 3, "c", settings={"model": "vllm/other"})
    shards = [shard(tmp_path / "1", 1, "a"), other, shard(tmp_path / "2", 2, "b")]
    joined, alone = json.loads(confucius("report", *shards, "--json").stdout)
    assert (joined["score"], alone["run"]) == (2 / 3, str(other))
    assert "Only 2 of the run's 3 shards are here." in joined["remarks"]


def test_shards_that_overlap_are_never_added_up(tmp_path):
    done = confucius("report", shard(tmp_path / "1", 1, "a"), shard(tmp_path / "2", 2, "a"))
    assert done.returncode == 1 and "share tasks" in done.stderr


@pytest.mark.parametrize(
    ("model", "server", "doubted"),
    [
        ("anthropic/x", "https://api.anthropic.com", False),
        ("bedrock/x", "https://bedrock-runtime.us-east-1.amazonaws.com", False),
        ("vllm/x", "http://127.0.0.1:8000/v1", False),
        ("anthropic/x", "https://notanthropic.com", True),
        ("openai/x", "http://127.0.0.1:4000/api.openai.com", True),
    ],
)
def test_only_a_vendors_model_from_another_server_is_doubted(tmp_path, model, server, doubted):
    shown = confucius("report", make_run(tmp_path, [result(model=model, servers=[server])]).path).stdout
    assert server in shown and ("not the vendor's own" in shown) == doubted


def test_part_of_a_reward_is_no_strict_pass(tmp_path):
    run = make_run(tmp_path, [result(resolved=False, reward=0.8)])
    assert json.loads(confucius("report", run.path, "--json").stdout)[0]["strict_pass_at_1"]["value"] == 0


def test_predictions_have_unknown_tokens_and_time_and_differ_in_neither_from_a_run(tmp_path):
    given = [result(f"t{n}", reason="given", cost=None) for n in range(5)]
    ran = [result(f"t{n}", steps=3, seconds=60 + n, tokens=Usage(900 + n, output=50)) for n in range(5)]
    runs = make_run(tmp_path / "given", given).path, make_run(tmp_path / "ran", ran).path
    shown = " ".join(confucius("report", *runs).stdout.split())
    assert "tokens unknown 4,510 in, 250 out" in shown and "a rollout unknown 3.0 steps, 62 s" in shown
    first, second = json.loads(confucius("report", *runs, "--json").stdout)
    assert [first[name] for name in ("tokens", "mean_steps", "mean_seconds")] == [None] * 3
    assert [second["comparisons"][0][name] for name in ("cost", "tokens", "seconds")] == [None] * 3
    assert score(given).spending() == ["unknown"] * 3  # as an ablation shows them


def test_episodes_and_unpriced_forks_do_not_read_as_free(tmp_path):
    results = [result(model=EPISODE, steps=4, cost=0.0), result("a", 1, parent=0, cost=None)]
    shown = " ".join(confucius("report", (run := make_run(tmp_path, results)).path).stdout.split())
    assert "cost unknown tokens unknown" in shown and "1 (cost unknown)" in shown and "$0.00" not in shown
    run.add_result(result("b", steps=1, tokens=Usage(7, output=2)))
    assert "7 in, 2 out + unknown for 1 of 2" in confucius("report", run.path).stdout


def test_a_shaped_reward_is_shown_with_its_parts_and_changes_no_pass_rate(tmp_path):
    shaped = {"reward_function": "f", "reward_cost": 0.25}
    results = [
        result("a", reward=0.5, base_reward=1, reward_parts={"tests": 1, "length": -0.5}, **shaped),
        result("b", resolved=False, reward=1.5, base_reward=0, reward_parts={"tests": 1.5}, **shaped),
        result("c", reward=None, base_reward=1, reward_function="f", reward_cost=None),
    ]
    shown = " ".join(confucius("report", make_run(tmp_path, results).path).stdout.split())
    assert "mean reward 1 tests 1.25 length -0.25 mean base reward 0.6667" in shown
    assert "for judges $0.50 + unknown for 1 of 3" in shown and "from the reward function: 1" in shown
    (report,) = json.loads(confucius("report", tmp_path, "--json").stdout)
    assert report["strict_pass_at_1"] == report["pass_at_1"]
