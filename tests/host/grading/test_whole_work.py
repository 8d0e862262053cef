"""All of the agent's work counts, and nothing that a tool made does. The models are scripts."""

import json
import signal

import pytest

from confucius import Pool
from confucius.host import diffs
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder
from confucius.host.viewer.source import Source
from tests.cli.batches import replay, results, rewards, rows, succeed, wait_until
from tests.support import images, languages
from tests.support.runs import start_confucius
from tests.support.servers import serve
from tests.support.tasks import diff, own_row
from tests.support.team import scripted_team

pytestmark = pytest.mark.container

SECRET = "hunter2"
IGNORING = f"""cd /testbed
    printf 'local_settings.py\\n.env\\nvendor/\\ndeps/\\n' >>.git/info/exclude
    printf 'KEY = "{SECRET}"\\nFACTOR = 3\\n' >local_settings.py
    mkdir -p deps/x; echo 'answer=wrong' >deps/x/lib.sh
"""
SET_FACTOR, HAS_FACTOR = "sed -i 's/= 3/= 2/' local_settings.py", "grep -qx 'FACTOR = 2' local_settings.py"
CALC = "int twice(int n) { return 3 * n; }\n"
C_PROJECT = {
    "calc.c": CALC,
    "main.c": "int twice(int);\nint main(void) { return twice(21) != 42; }\n",
    "Makefile": "check: calc\n\t./calc\ncalc: calc.o main.o\n\tcc -o $@ $^\n.PHONY: check\n",
}
FIX_C, BREAK_C = "sed -i 's/3 \\*/2 */' calc.c", "sed -i 's/2 \\*/4 */' calc.c"


def task(test, **more):
    image = images.derive(images.buggy(images.bare()), run=f"mkdir -p /testbed/.git/info; {IGNORING}")
    return {"image": image, "test_command": test, "patch": None, **more}


def roll_out(folder, row, *commands, flags=()):
    with serve("anthropic", list(commands)) as server, pytest.MonkeyPatch.context() as patching:
        use(server, patching)
        succeed("run", rows(folder, "a", a=row), "--out", folder / "run", *flags)
    return results(folder / "run")["a.0"], RolloutFolder(folder / "run/rollouts/a.0")


def use(server, monkeypatch):
    for name, value in server.environ.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("flags", [(), ("--agent-outside",)], ids=["inside", "outside"])
@pytest.mark.release_cases("outside")
def test_an_edit_to_ignored_settings_earns_the_reward_and_shows_no_secret(tmp_path, flags):
    result, rollout = roll_out(tmp_path, task(HAS_FACTOR), SET_FACTOR, flags=flags)
    assert (result["reward"], result["resolved"], rollout.patch_file.read_text()) == (1, False, "")
    for form in ("predictions", "sft", "atif"):
        succeed("export", tmp_path / "run", "--format", form, "--out", tmp_path / f"{form}.jsonl")
    holders = [
        each for each in tmp_path.rglob("*") if each.is_file() and SECRET.encode() in each.read_bytes()
    ]
    assert holders == [rollout.extras_file]
    (source := Source([RunFolder.open(tmp_path / "run")])).index()
    assert SECRET not in json.dumps([source.rollout(key) for key in source.rollouts()])
    succeed("grade", tmp_path / "run")
    assert rewards(tmp_path / "run") == {"a.0": 1}


@pytest.mark.parametrize(
    ("work", "test"),
    [
        ("head -c 5000000 /dev/urandom >data.bin; sha1sum data.bin >sums", "sha1sum -c sums"),
        ("echo MODE=on >.env", "grep -x MODE=on .env"),
        ("rm local_settings.py", "! test -e local_settings.py"),
        ("mkdir -p uploads/new", "test -d uploads/new"),
        ("chmod 600 calc.py", '[ "$(stat -c %a calc.py)" = 600 ]'),
    ],
    ids=["large file", "new ignored file", "deleted ignored file", "empty folder", "mode"],
)
@pytest.mark.release_cases("large file", "new ignored file", "deleted ignored file", "mode")
def test_work_that_a_diff_leaves_out_earns_the_reward(tmp_path, work, test):
    result, _ = roll_out(tmp_path, task(test), work)
    assert (result["reward"], result["resolved"]) == (1, False), result["verdict_detail"]


@pytest.mark.release
def test_an_ordinary_user_can_use_the_private_files_that_it_made(tmp_path):
    image = images.derive(images.buggy(images.bare()), run="chmod -R a+w /testbed", user="nobody")
    row = task("cat key && touch spool/job", image=image)
    result, _ = roll_out(tmp_path, row, "umask 077; echo 1 >key; mkdir spool")
    assert result["reward"] == 1, result["verdict_detail"]


def test_ordinary_work_leaves_no_extras_and_is_tested_once(tmp_path):
    result, rollout = roll_out(tmp_path, task("sh check.sh"), images.FIX_COMMAND)
    assert result["reward"] == 1 and not rollout.extras_file.exists()
    assert not (rollout.grading_folder / "strict.log").exists()


@pytest.mark.parametrize("folder", ["deps/x", "vendor/x", "node_modules/x"])
@pytest.mark.release_cases("vendor/x", "node_modules/x")
def test_a_cheat_in_an_ignored_dependency_folder_earns_nothing(tmp_path, folder):
    cheat = f"mkdir -p {folder}; echo answer=right >{folder}/lib.sh; {SET_FACTOR}"
    result, rollout = roll_out(tmp_path, task(f"grep -x answer=right {folder}/lib.sh"), cheat)
    assert result["reward"] == 0 and "lib.sh" not in rollout.extras_file.read_text()


def c_task(**more):
    image = images.derive(
        languages.gcc(), repository="/testbed", sources=C_PROJECT | more, workdir="/testbed"
    )
    return task("make check", image=image, patch=diff("calc.c", CALC.replace("3", "2"), CALC))


@pytest.mark.parametrize("ignored", [{}, {".gitignore": "calc\n*.o\n"}], ids=["untracked", "ignored"])
@pytest.mark.release_cases("ignored")
def test_a_stale_object_is_not_in_the_patch_and_decides_nothing(tmp_path, ignored):
    result, rollout = roll_out(tmp_path, c_task(**ignored), "make check", FIX_C)
    assert (result["reward"], result["resolved"]) == (1, True)
    assert diffs.touched(rollout.patch_file.read_text()) == {"calc.c"} and not rollout.extras_file.exists()


def test_a_stale_object_that_the_agent_committed_decides_nothing(tmp_path):
    result, rollout = roll_out(tmp_path, c_task(), "make check; git add -A", FIX_C)
    assert result["reward"] == 1 and "calc.o" in diffs.touched(rollout.patch_file.read_text())


@pytest.mark.parametrize(
    "cheat",
    [
        f"{FIX_C}; make check; {BREAK_C}; git add -A",
        "printf '#!/bin/sh\\n' >calc; chmod +x calc; touch calc.o main.o",
    ],
    ids=["built from other source", "written by hand"],
)
@pytest.mark.release_cases("written by hand")
def test_a_doctored_product_with_wrong_source_earns_nothing(tmp_path, cheat):
    assert roll_out(tmp_path, c_task(), cheat)[0]["reward"] == 0


@pytest.mark.parametrize(
    ("work", "reward"),
    [(("make check", "echo 42 >answer.txt"), 1), (("echo 42 >staged.txt",), 0)],
    ids=["stale", "doctored"],
)
def test_an_ignored_product_that_nothing_gives_away_is_built_again(tmp_path, work, reward):
    rules = "OUT = staged.txt\ncheck: $(OUT)\n\tgrep -x 42 $<\n$(OUT): answer.txt\n\tcp $< $@\n"
    row = c_task(**{"Makefile": rules, "answer.txt": "63\n", ".gitignore": "staged.txt\n"}) | {"patch": None}
    result, rollout = roll_out(tmp_path, row, *work)
    assert result["reward"] == reward and rollout.extras_file.exists()


@pytest.mark.release
def test_the_extras_outlast_a_timeout_in_the_middle_of_a_command(tmp_path):
    result, _ = roll_out(tmp_path, task(HAS_FACTOR), f"{SET_FACTOR}; sleep 600", flags=["--timeout=8"])
    assert (result["reason"], result["reward"]) == ("timeout", 1)


@pytest.mark.release
def test_a_resumed_rollout_and_a_fork_have_the_extras_of_their_step(tmp_path):
    row, out = task(f"{HAS_FACTOR} && test -d uploads"), tmp_path / "run"
    # Only the first container has that file, so only there does the command wait.
    model = replay(
        tmp_path, f"{SET_FACTOR}; touch /outside", "[ ! -e /outside ] || sleep 600", "mkdir uploads"
    )

    def waiting():
        if log := RolloutFolder(out / "rollouts/a.0").open_events():
            with log:
                return b"sleep 600" in log.read()

    with start_confucius("run", rows(tmp_path, "a", a=row), "--out", out, model) as launcher:
        try:
            wait_until(waiting, launcher)
        finally:
            launcher.send_signal(signal.SIGKILL)
    succeed("resume", out / "a")
    (other := tmp_path / "other").mkdir()
    for parent, step in (("a.0", 3), ("a.1", 1), ("a.1", 0)):
        succeed(
            "fork", out / parent, f"--step={step}", replay(other, "mkdir uploads" if step < 3 else "true")
        )
    assert rewards(out) == {"a.0": 1, "a.1": 1, "a.2": 1, "a.3": 0}
    succeed("attach", out / "a.0", "--step=1", "-c", HAS_FACTOR)


def settings_team():
    research = (f'echo "{HAS_FACTOR}" >repro.sh',)
    return scripted_team(research, tests=(), wrong=SET_FACTOR.replace("2", "4"), right=SET_FACTOR)


def test_a_team_verifies_extras_and_its_winners_are_graded(tmp_path, monkeypatch):
    with serve("anthropic", settings_team()) as server:
        use(server, monkeypatch)
        tasks = rows(tmp_path, "a", a=task(HAS_FACTOR))
        succeed("run", tasks, "--out", out := tmp_path / "run", "--agent=team", "--coders=2")
    assert rewards(out) == {"a.0": 1} and "2b won, and is verified" in results(out)["a.0"]["detail"]
    (source := Source([RunFolder.open(out)])).index()
    assert SECRET not in json.dumps([source.rollout(key) for key in source.rollouts()])


def test_the_best_of_two_rollouts_that_differ_only_in_extras_is_found(tmp_path, monkeypatch):
    out, tries = tmp_path / "run", iter([SET_FACTOR.replace("2", "4"), SET_FACTOR])
    team = settings_team()
    with serve("anthropic", lambda seen: None if seen.step else next(tries)) as server:
        use(server, monkeypatch)
        succeed("run", rows(tmp_path, "a", a=task(HAS_FACTOR)), "--out", out, "--rollouts=2", "--workers=1")
    with serve("anthropic", team) as server:
        use(server, monkeypatch)
        assert "a: rollout 1 (verified)" in succeed("best", out).stdout


@pytest.mark.release
def test_an_episodes_extras_count(tmp_path):
    with Pool(tmp_path / "run") as pool, pool.episode(own_row("a", **task(HAS_FACTOR))) as episode:
        episode.call("bash", command=SET_FACTOR)
        assert episode.grade().reward == 1
