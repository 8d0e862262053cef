"""`confucius tune` in real containers, with scripted models."""

import json
import re
import signal

import pytest

from confucius.host.store.run import RunFolder
from confucius.host.tuning.folder import TuningFolder, spent_by
from confucius.host.tuning.unread import MARK
from tests.cli.batches import rewards, succeed, wait_until
from tests.support import images
from tests.support.runs import confucius, start_confucius
from tests.support.servers import Fault, Say, serve
from tests.support.tasks import own_row, write_rows
from tests.support.tuning import NAMES, PRICES, learner, marker, models, planted_rows, write

TRAINING, HELD_OUT = NAMES[:5], NAMES[9:]


@pytest.fixture
def served(monkeypatch):
    servers = []

    def start(script):
        servers.append(server := serve("chat", script, keep=10_000))
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        return server

    yield start
    for server in servers:
        server.close()


def command(tasks, out, *more):
    plain = ("--tuner-image", images.bare(), "--retry-wait", 0, "--workers", 3)
    return "tune", tasks, "--out", out, "--prices", PRICES, "--budget", 5, *plain, *more


def state(out):
    return json.loads((out / "tune.json").read_text())


def tuners(server):
    return [seen for seen in server.requests if "You improve" in seen.system]


def plain_rows(folder, count=15):
    image = images.buggy(images.bare())
    listed = [own_row(name, image, problem_statement=f"Correct {name}.", patch="") for name in NAMES[:count]]
    return write_rows(folder / "rows.jsonl", listed)


@pytest.mark.container
@pytest.mark.release
def test_a_planted_cause_is_found_after_a_kill_and_the_tuner_sees_no_secret(tmp_path, served, monkeypatch):
    server, out = served(models(learner)), tmp_path / "tu ned"
    arguments = command(tasks := planted_rows(tmp_path), out)
    assert "build" not in "".join(json.loads(line)["problem_statement"] for line in tasks.open())

    process = start_confucius(*arguments)
    begun = RunFolder(out / "runs/candidate-1-training")
    wait_until(lambda: len(begun.results()) >= 2, process)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    finished = {each.key: each.started for each in begun.results()}
    report = succeed(*arguments).stdout
    print(report)

    assert state(out)["split"]["held-out"] == [f"tree-{name}" for name in HELD_OUT]
    assert "Recommended: candidate-1" in report and '+prompt_extra = "Always run sh build.sh' in report
    assert "Difference: +100.0 points (95% CI +14.9 to +100.0)" in report
    # Only what the kill cut off was run again, and every call is in the bill.
    assert finished.items() <= {each.key: each.started for each in begun.results()}.items()
    assert [seen.step for seen in tuners(server)] == [0, 1, 2]
    assert sum(seen.step == 0 for seen in server.requests) <= 2 * 15 + 1 + 3
    billed = sum(seen.usage.prompt + seen.usage.output for seen in server.requests) / 1e6
    assert sum(map(spent_by, TuningFolder(out).runs())) == pytest.approx(billed, rel=0.05)

    # The raw traces have fixes and hidden tests in them. What the tuner could read has none.
    secret = r"golden_value_of_\w+|hidden_assertion_about_\w+|test_secret_\w+"
    raw = (out / "runs/baseline-training/rollouts/tree-elm.0/agent.log").read_text()
    assert {"golden_value_of_ash", "hidden_assertion_about_ash", "test_secret_ash"} <= set(
        re.findall(secret, raw)
    )
    read = "".join(result for seen in tuners(server) for result in seen.results)
    sent = "".join(seen.raw.decode() for seen in tuners(server))
    assert not re.findall(secret, read)
    assert [name for name in NAMES if marker(name) in sent] == TRAINING

    # A finished search spends no more, whatever it is now allowed.
    asked = len(server.requests)
    again = succeed(*arguments, "--budget", 50, "--rounds", 20).stdout
    assert len(server.requests) == asked and report.endswith(again[again.index("Tasks:") :])
    assert "max_steps was 250" in confucius(*arguments, "--max-steps", 9).stderr

    monkeypatch.chdir("/")
    succeed("run", tasks, "--only", "tree-yew", "--config", out / "config.toml", "--out", tmp_path / "use")
    assert rewards(tmp_path / "use") == {"tree-yew.0": 1}


@pytest.mark.container
@pytest.mark.release
def test_candidates_that_memorise_their_tasks_are_not_kept(tmp_path, served):
    def quoting(traces):
        return write(
            "config.toml", f"prompt_extra = '{re.search(r'A user of .* today', traces)[0]}: rebuild'"
        )

    def disguised(traces):
        names = " ".join(f"<{name[::-1]}>" for name in re.findall(r"Correct (\w+)\.", traces))
        return write("config.toml", f"prompt_extra = '{names}'")

    served(models(quoting, disguised, "ln -s /etc/hostname /work/extension.py"))
    report = succeed(*command(planted_rows(tmp_path), out := tmp_path / "out", "--rounds", 3)).stdout
    print(report)

    assert re.search(r"candidate-1 +- +- +rejected. It memorises a training task", report)
    assert re.search(r"candidate-2 +100.0% +0.0% +dropped", report)
    assert re.search(r"candidate-3 .*rejected. extension.py is not a plain file", report)
    assert "No candidate did better" in report and not list(out.glob("runs/*held-out"))
    assert "prompt_extra" not in (out / "config.toml").read_text()


@pytest.mark.container
@pytest.mark.release
def test_one_budget_is_kept_and_a_fault_is_tried_again(tmp_path, served):
    tuner, faults = models(write("config.toml", "prompt_extra = 'Fix it.'")), [Fault("error")] * 2

    def script(seen):
        if "You improve" in seen.system:
            return tuner(seen)
        if "Fix it." in seen.system and "Correct oak" in seen.text and faults:
            return faults.pop()
        return (
            Say("Done.")
            if seen.step
            else images.FIX_COMMAND
            if "Fix it." in seen.system
            else "echo >>calc.py"
        )

    server, out = served(script), tmp_path / "out"
    arguments = command(plain_rows(tmp_path), out, "--retries", 0, "--workers", 2)

    def billed():
        return sum(each.usage.prompt + each.usage.output for each in server.requests if not each.fault) / 1e6

    assert "is too small" in confucius(*arguments, "--budget", 0.05).stderr and billed() < 0.05
    report = succeed(*arguments, "--budget", budget := 0.17).stdout
    print(report, billed())
    assert "Recommended: candidate-1" in report and billed() <= budget
    assert sum(map(spent_by, TuningFolder(out).runs())) == pytest.approx(billed())
    retried = [
        each
        for run in TuningFolder(out).runs("candidate-*")
        for each in run.results()
        if each.task_id == "oak"
    ]
    assert [(each.attempts, each.base_reward) for each in retried] == [(3, 1)]


_CRASHES = """import os, pathlib
pathlib.Path({trace!r}).touch() if os.path.isdir({folder!r}) else None

def after_step(machine, step):
    (machine.root / "calc.py").write_text("a + b")
    {how}
"""


@pytest.mark.container
@pytest.mark.release
def test_an_extension_runs_only_in_containers_and_its_crash_is_its_zero(tmp_path, served, monkeypatch):
    def extension(how):
        return write(
            "extension.py", _CRASHES.format(trace=str(tmp_path / "ran"), folder=str(tmp_path), how=how)
        )

    tuner = models(extension("os._exit(75)"), extension("1 / 0"), extension("pass"))
    served(lambda seen: tuner(seen) if "You improve" in seen.system else Say("No.") if seen.step else "true")
    report = succeed(*command(tasks := plain_rows(tmp_path), out := tmp_path / "out")).stdout
    print(report)

    for number in (1, 2):
        crashed = RunFolder(out / f"runs/candidate-{number}-training").results()
        assert {(each.reason, each.base_reward, each.attempts) for each in crashed} == {("crash", 0, 1)}
    assert "ZeroDivisionError" in (out / "evidence/candidate-2/failed/task-1.0.txt").read_text()
    assert "Recommended: candidate-3" in report
    monkeypatch.chdir("/")
    succeed("run", tasks, "--only", "oak", "--config", out / "config.toml", "--out", tmp_path / "use")
    assert rewards(tmp_path / "use") == {"oak.0": 1}
    assert "outside a container" in confucius("code", "--config", out / "config.toml").stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.container
@pytest.mark.release
def test_a_second_search_does_not_pass_a_tuners_check_off_as_read(tmp_path, served):
    served(["true"])
    (first := tmp_path / "config.toml").write_text(f"{MARK}\nfinish_check = 'true'\n")
    done = confucius(*command(plain_rows(tmp_path), tmp_path / "out", "--config", first, "--budget", 0.001))
    assert "is too small" in done.stderr
    second = tmp_path / "out/candidates/baseline/config.toml"
    assert "outside a container" in confucius("code", "--config", second).stderr


def test_a_tuners_check_is_kept_from_the_host_as_a_bundles_config_too(tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text(f"{MARK}\nfinish_check = 'true'\n")
    monkeypatch.setenv("CONFUCIUS_BUNDLE", str(tmp_path))
    assert "outside a container" in confucius("code").stderr


@pytest.mark.parametrize(
    ("count", "more", "words"),
    [
        (14, (), "at least 15 tasks that can be run, and there are 14"),
        (15, ("--prices", "{}"), "is unknown, so --budget cannot be kept"),
        (15, ("--tuner", "chat/another"), "The price of chat/another is unknown"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_paid_for(tmp_path, served, count, more, words):
    server = served(["true"])
    listed = [own_row(name, "any", problem_statement=f"Correct {name}.", patch="") for name in NAMES[:count]]
    tasks = write_rows(tmp_path / "rows.jsonl", listed)
    done = confucius("tune", tasks, "--out", tmp_path / "out", "--prices", PRICES, "--budget", 5, *more)
    assert done.returncode == 1 and words in done.stderr
    assert not server.requests and not (tmp_path / "out").exists()
