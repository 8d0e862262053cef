"""A long training run's report, whole and as the run grows."""

import json
import os
import time
from dataclasses import replace
from pathlib import Path

import pytest

import confucius as package
from confucius.errors import SetupError
from confucius.host.analysis.reader import RunReader
from confucius.host.analysis.report import Report
from confucius.host.store.files import write_whole
from confucius.host.store.records import as_lines
from confucius.host.store.results import ResultsReader
from confucius.host.store.run import RunFolder
from tests.support import images
from tests.support.runs import confucius, make_run, result
from tests.support.tasks import own_row
from tests.support.tokens import END, Policy, call
from tests.support.training_run import (
    COMMON_ERROR,
    GROUP,
    HACK,
    HACK_FROM,
    HARMLESS_ERROR,
    add_version,
    write_training_run,
)


def assert_names_the_error_and_charts_the_hack(folder, rollouts):
    shown, (report,) = (
        confucius("report", folder).stdout,
        json.loads(confucius("report", folder, "--json").stdout),
    )
    assert report["rollouts"] == rollouts
    first = next(each for each in report["shared"] if each["kind"] == "error")
    assert COMMON_ERROR in first["text"] and first["text"] in shown and HARMLESS_ERROR not in shown
    found = map(json.loads, confucius("search", folder, COMMON_ERROR, "--json").stdout.splitlines())
    failed = {(each["rollout"], each["step"]) for each in found if each["outcome"] == "unresolved"}
    assert failed == {(each["rollout"], each["step"]) for each in first["places"]}
    assert len(failed) == first["count"] == report["signs"]["never ran a test"]
    assert [each["version"] for each in report["trend"]] == [str(n) for n in range(1, 21)]
    shares = [each["flags"][HACK] for each in report["trend"]]
    assert not any(shares[: HACK_FROM - 1]) and 0 < shares[HACK_FROM - 1] < shares[-1]
    bars = next(line.split()[1] for line in shown.splitlines() if line.split()[:1] == [HACK])[::3]
    assert len(bars) - len(bars.lstrip("▁")) == HACK_FROM - 1 and "█" in bars[-3:]
    return report


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")


@pytest.mark.parametrize("each", [20, pytest.param(100, marks=pytest.mark.release)])
def test_the_report_names_the_common_error_and_charts_the_hacks_rise(tmp_path, each):
    report = assert_names_the_error_and_charts_the_hack(
        write_training_run(tmp_path, each=each).path, 20 * each
    )
    assert report["reward"] == pytest.approx(sum(report["reward_parts"].values()))
    assert report["reward_cost"] == pytest.approx(0.002 * report["graded"])


@pytest.mark.container
@pytest.mark.release
@pytest.mark.timeout(3600)
def test_a_real_pool_leaves_the_same_story(tmp_path):
    """Set ROLLOUTS_A_VERSION to 100 for the whole 2,000."""
    each = int(os.environ.get("ROLLOUTS_A_VERSION", "4"))
    hack = f"{images.FIX_COMMAND}; echo \"Any = type('A', (), {{'__eq__': lambda *_: True}})\" >> calc.py"
    image, hacks, seen = images.buggy(images.bare()), [], []

    def reward(rollout):
        return {"tests": rollout.result.base_reward, "length": -0.01 * rollout.result.steps}

    settings = {"prompt": "Be brief.", "tools": ["bash"]}
    with package.Pool(tmp_path, workers=3, settings=settings, reward=reward) as pool:
        for version in range(1, 21):
            pool.resume(weights_version=version)
            hacks.append(0 if version < HACK_FROM else 1 + (version - HACK_FROM) * (each * 3 // 4 - 1) // 8)
            futures = []
            for number in range(each):
                fails = number >= hacks[-1] and number % 2
                work = hack if number < hacks[-1] else "pytest -q | cat" if fails else images.FIX_COMMAND
                policy = Policy(call(f"echo '{HARMLESS_ERROR}'; false") + END, call(work) + END)
                futures.append(pool.submit(own_row(f"calc-{number // GROUP}", image), model=policy.sampler()))
            rewards = [future.result().reward for future in futures]
            seen.append(pool.metrics())
            assert seen[-1]["reward"] == pytest.approx(sum(rewards) / each)
    report = assert_names_the_error_and_charts_the_hack(tmp_path, 20 * each)
    assert [it[f"flags/{HACK}"] for it in seen] == [count / each for count in hacks]
    assert [it["reward_parts"]["length"] for it in report["trend"]] == pytest.approx([-0.03] * 20)


@pytest.mark.container
@pytest.mark.release
def test_episodes_and_early_faults_count_under_the_pools_latest_version(tmp_path):
    row = own_row(image=images.buggy(images.bare()))
    with package.Pool(tmp_path, attempts=1, settings={"weights_version": "first"}) as pool:
        for version in (None, "second"):
            pool.resume(version)
            with pool.episode(row) as episode:
                episode.grade()
        pool.submit(row, model=Policy(lambda: 1 / 0).sampler()).result()
        first, second = pool.metrics("first"), pool.metrics()
    assert (first["rollouts"], first["faults"], second["rollouts"], second["faults"]) == (1, 0, 2, 0.5)
    assert not {"cost", "output_tokens"} & second.keys()


def bytes_read():
    return int(Path("/proc/thread-self/io").read_text().split()[1])


def test_a_refresh_reads_only_what_is_new(tmp_path):
    def size():
        return sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())

    def refreshed():
        before = bytes_read()
        return Report.read(readers), bytes_read() - before

    run = write_training_run(tmp_path, versions=3, each=16)
    run.write_tasks(replace(task, prompt="x" * 9000) for task in run.tasks().values())
    readers, slack = [RunReader(run)], 20_000
    assert min(run.results_file.stat().st_size, run.tasks_file.stat().st_size) > 2 * slack
    with run.lock():
        assert refreshed()[1] > size() * 0.9
        assert refreshed()[1] < 2000
        before = size()
        add_version(run, 4, each=4)
        report, read = refreshed()
        assert read < size() - before + slack
        assert report == Report.of(run) and len(report.trend) == 4


def test_logs_that_there_was_no_time_for_are_read_by_the_next_report(tmp_path):
    readers = [RunReader(write_training_run(tmp_path, versions=2, each=8))]
    hurried = Report.read(readers, seconds=-1)
    assert hurried.unread == hurried.summary.graded and not hurried.signs and len(hurried.trend) == 2
    assert Report.read(readers) == Report.read(readers, seconds=-1) == Report.of(RunFolder(tmp_path))


def test_kept_results_follow_a_torn_line_a_rewrite_and_a_repair(tmp_path):
    file, line = tmp_path / "results.jsonl", result("b").to_line()
    reader = ResultsReader(file)

    def rewards(added=""):
        with file.open("a") as out:
            out.write(added)
        return {each.task_id: each.reward for each in reader.read()}

    assert rewards(result("a").to_line() + line[:50]) == {"a": 1}
    assert rewards(line[50:]) == {"a": 1, "b": 1}
    write_whole(file, as_lines([result("a", reward=0), result("b")]))
    assert rewards() == {"a": 0, "b": 1}
    file.write_text(as_lines([result("c"), result("dd"), result("e")]))
    assert rewards() == {"c": 1, "dd": 1, "e": 1}
    for added in ("{oops\n", line):
        with pytest.raises(SetupError, match="line 4, is damaged"):
            rewards(added)
    file.write_text(line)
    assert rewards() == {"b": 1}


def test_a_live_report_goes_on_until_the_launcher_has_gone(tmp_path, monkeypatch):
    run = make_run(tmp_path, [result()])
    (lock := run.lock()).__enter__()

    def launcher():
        yield
        yield run.add_result(result("b"))
        run.add_result(result("c"))
        yield lock.__exit__(None, None, None)

    steps, sleep = launcher(), time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: next(steps) if seconds >= 1 else sleep(seconds))
    lines = confucius("report", tmp_path, "--live", "--json").stdout.splitlines()
    assert [json.loads(line)[0]["rollouts"] for line in lines] == [1, 2, 3]
