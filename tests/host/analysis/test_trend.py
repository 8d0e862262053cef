import json

import pytest

import confucius as package
from confucius.host.analysis.trend import trend
from confucius.host.analysis.trend_chart import chart_rows
from tests.support.runs import confucius, make_run, result


def at(version, started, task="a", reward=1, **fields):
    resolved = None if reward is None else reward > 0
    return result(task, started, resolved, reward=reward, weights_version=version, started=started, **fields)


def fault(started, rollout):
    return result("a", rollout, None, status="failed", reason="infrastructure", started=started, cost=0.0)


def test_versions_come_in_order_of_first_use_and_a_rollout_counts_where_it_began():
    results = [
        at("step-10", 30),
        at("warm", 10),
        at("step-9,step-10", 20),
        at("step-9", 35),
        at("x", 5, parent=0),
    ]
    assert [(each.version, each.rollouts, each.spanning) for each in trend(results)] == [
        ("warm", 1, 0),
        ("step-9", 2, 1),
        ("step-10", 1, 0),
    ]
    assert trend([result(), result("b")]) == []


def test_a_fault_before_any_reply_counts_with_its_neighbours_and_lowers_no_mean():
    results = [at("1", 10, steps=4), fault(99, 1), at("2", 100, steps=6), fault(0, 2), at("3", 200)]
    first, second, _ = trend(results)
    assert (first.faults, second.faults) == (0, 2 / 3)
    assert (second.reward, second.steps, second.cost) == (1, 6, 0.5)


def test_a_group_has_no_signal_if_its_shaped_rewards_are_equal():
    rewards = {"same": (0.3, 0.1 + 0.2), "shaped": (-0.1, -0.2), "alone": (1, None), "zeros": (0, 0, None)}
    results = [at("1", n + 1, task, each) for task, own in rewards.items() for n, each in enumerate(own)]
    results += [at("2", 50, "alone", 0)]
    first, second = trend(results)
    assert (first.groups, first.no_signal, second.no_signal) == (3, 2 / 3, None)
    assert trend(results, most=1)[0].groups == 3  # merging versions makes no new group


def test_parts_add_up_to_the_reward_though_some_rollouts_lack_one():
    results = [
        at("1", 1, reward=0.5, reward_parts={"tests": 1, "judge": -0.5}),
        at("1", 2, reward_parts={"tests": 1}),
    ]
    (point,) = trend([*results, result("b", reward=None, base_reward=1, weights_version="1")])
    assert (point.reward, point.reward_parts, point.faults) == (0.75, {"tests": 1, "judge": -0.25}, 1 / 3)


def test_a_rollout_that_waits_for_its_judge_is_no_fault():
    (point,) = trend([at("1", 1).awaiting_reward(), at("1", 2, reward=0)])
    assert (point.faults, point.reward, point.base_reward) == (0, 0, 0.5)


def test_hundreds_of_versions_fit_a_terminal_and_one_odd_version_still_shows(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    results = [
        at(f"step-{n}", n, flags=["flaky"] * (n == 650), cost=None if n < 350 else 1) for n in range(1, 701)
    ]
    rows = {row[0].strip(): row[1] for row in chart_rows(results)}
    assert rows["flaky"] == "▁" * 36 + "█▁▁" and rows["cost"] == "·" * 19 + "█" * 20
    assert rows[""].startswith("step-1 ") and "no signal" not in rows


def test_names_from_a_run_cannot_act_on_the_terminal(tmp_path):
    odd = {"reward_parts": {"\x1b[2J\n": 1}, "reward_function": "f"}
    shown = confucius("report", make_run(tmp_path, [at("\x1b[2J", 1, **odd), at("2", 2)]).path).stdout
    assert "By version" in shown and "\x1b" not in shown


def test_a_pools_metrics_are_the_reports_figures_as_flat_numbers(tmp_path):
    with package.Pool(tmp_path) as pool:
        assert pool.metrics() == {}
        run = pool._run
        run.add_result(
            at("9", 1, reward=0), at("10", 2, reward=0.5, base_reward=1, reward_parts={"x": 0.5}, cost=None)
        )
        run.add_result(at("9", 3, flags=["flaky"]))
        newest, earlier = pool.metrics(), pool.metrics(9)
    assert (newest["reward"], newest["base_reward"], newest["reward_parts/x"]) == (0.5, 1, 0.5)
    assert not {"cost", "no_signal"} & newest.keys() and {type(each) for each in newest.values()} == {float}
    assert (earlier["flags/flaky"], newest["flags/flaky"], earlier["no_signal"]) == (0.5, 0, 0)
    point = json.loads(confucius("report", tmp_path, "--json").stdout)[0]["trend"][0]
    shared = point.keys() & earlier.keys()
    assert len(shared) > 10 and all(point[name] == pytest.approx(earlier[name]) for name in shared)
