"""A user's own program as the agent, in a container."""

import json
import shutil

import pytest

import confucius as api
from confucius.errors import SetupError
from tests.cli.batches import replay, results, succeed, wait_until
from tests.support import images, programs
from tests.support.images import FIX_COMMAND
from tests.support.programs import story
from tests.support.runs import CHECKOUT, confucius, start_confucius
from tests.support.servers import Say, serve
from tests.support.tasks import harbor_sample, own_row, write_rows

pytestmark = pytest.mark.container

EXAMPLE = CHECKOUT / "examples/agent"
ASK = """import json, os, urllib.request as u
body = json.dumps({"messages": [{"role": "user", "content": "A side question of %s"}]}).encode()
print(u.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).status)"""


def agent_file(folder, command, **files):
    (folder / "mine").mkdir()
    for name, text in files.items():
        (folder / "mine" / name).write_text(text)
    (folder / "mine.toml").write_text(f"command = {json.dumps(command)}\nfiles = 'mine'\n")
    return folder / "mine.toml"


@pytest.mark.every_engine
def test_the_example_is_graded_its_commands_cannot_call_and_its_run_outlives_it(tmp_path, monkeypatch):
    file, out = shutil.copytree(EXAMPLE, tmp_path / "agent") / "agent.toml", tmp_path / "run"
    commands = [f"exec python3 -c '{ASK % 'a command'}'", FIX_COMMAND]
    with serve("anthropic", commands) as server:
        task = {"image": images.buggy(), "problem_statement": "--help\n/clear é"}
        result = programs.run(tmp_path, file, server, monkeypatch, **task)
        assert (result["reason"], result["reward"], len(server.requests)) == ("done", 1, 3), story(tmp_path)
        assert server.requests[0].text == task["problem_statement"]
        assert "403" in server.requests[1].results[0]
        assert (out / "rollouts/calc.0/output.log").read_text() == "The script has ended.\n"

        again = ("run", tmp_path / "rows.jsonl", "--agent", file, "--out", out)
        succeed(*again)
        (tmp_path / "agent/my-agent/new.py").touch()
        assert f"agent was '{result['agent']}'" in confucius(*again).stderr
        assert len(server.requests) == 3
    shutil.rmtree(tmp_path / "agent")
    assert result["agent"] in succeed("report", out).stdout
    succeed("export", out, "--format=sft", "--out", tmp_path / "sft.jsonl")
    assert "a + b" in (tmp_path / "sft.jsonl").read_text()
    assert "`fork` and `resume`" in confucius("fork", out / "rollouts/calc.0", "--step=1").stderr


@pytest.mark.release
def test_its_workers_and_later_stages_may_call(tmp_path, monkeypatch):
    main = f"""
import multiprocessing, subprocess, sys
def ask(who):
    exec({ASK!r} % who)
if __name__ == "__main__":
    ask("main")
    for how in ("fork", "spawn", "forkserver"):
        worker = multiprocessing.get_context(how).Process(target=ask, args=(how,))
        worker.start(), worker.join()
    subprocess.run('python3 "$AGENT_FILES/part.py"; true', shell=True)
    subprocess.run([sys.executable, "-c", {ASK!r} % "a command"])
"""
    command = f"""cd / && python3 "$AGENT_FILES/main.py" | cat; python3 -c '{ASK % "a stage"}'"""
    file = agent_file(tmp_path, command, **{"main.py": main, "part.py": ASK % "a part"})
    with serve("anthropic", lambda seen: Say("Yes.")) as server:
        programs.run(tmp_path, file, server, monkeypatch, "--no-grade", image=images.buggy())
    asked = [seen.text.removeprefix("A side question of ") for seen in server.requests]
    assert asked == ["main", "fork", "spawn", "forkserver", "a part", "a stage"], story(tmp_path)


@pytest.mark.release
def test_a_script_may_start_a_client_for_each_call(tmp_path, monkeypatch):
    script = r"""
        url=$OPENAI_BASE_URL/chat/completions
        ask() { wget -qO- --post-data "{\"messages\": [{\"role\": \"user\", \"content\": \"$1\"}]}" $url; }
        first=$(ask one); ask two | cat
        sh -c 'wget -qO- --post-data "{}" "$OPENAI_BASE_URL/chat/completions"; true'
        ask three
    """
    file = agent_file(tmp_path, 'sh "$AGENT_FILES/main"', main=script)
    with serve("anthropic", lambda seen: Say("Yes.")) as server:
        programs.run(tmp_path, file, server, monkeypatch, "--no-grade")
    assert [seen.text for seen in server.requests] == ["one", "two", "three"], story(tmp_path)
    assert "403" in story(tmp_path)


@pytest.mark.release
def test_one_that_cannot_start_gets_no_reward_and_one_that_a_command_kills_is_graded(tmp_path, monkeypatch):
    (first := tmp_path / "first").mkdir()
    with serve("anthropic", [f"{FIX_COMMAND}; kill -9 $PPID"]) as server:
        unstarted = programs.run(first, EXAMPLE / "agent.toml", server, monkeypatch)
        killed = programs.run(tmp_path, EXAMPLE / "agent.toml", server, monkeypatch, image=images.buggy())
    assert (unstarted["reason"], unstarted["reward"]) == ("setup", None)
    assert "python3: command not found" in unstarted["detail"]
    assert (killed["status"], killed["reward"]) == ("limit", 1)


@pytest.mark.release
def test_graded_in_place_its_jobs_live_on(tmp_path):
    test = '#!/bin/bash\npgrep -f "sleep 4242" && ! pgrep -f main.py\necho $(($? == 0)) >/logs/verifier/reward.txt\n'
    tasks = harbor_sample(
        tmp_path / "tasks", files={"tests/test.sh": test, "solution/solve.sh": "sleep 4242 &\n"}
    )
    model = replay(tmp_path, "sleep 4242 >/dev/null 2>&1 &", "true")
    succeed(
        "run", tasks, model, "--agent", EXAMPLE / "agent.toml", "--max-steps=1", "--out", tmp_path / "run"
    )
    (result,) = results(tmp_path / "run").values()
    assert (result["reason"], result["reward"]) == ("max_steps", 1), result


@pytest.mark.release
def test_it_can_be_watched_and_entered_but_not_steered(tmp_path):
    tasks, rollout = write_rows(tmp_path / "rows.jsonl", [own_row("calc")]), tmp_path / "run/rollouts/calc.0"
    flags = [replay(tmp_path, "until [ -e /tmp/go ]; do sleep 0.1; done"), "--agent", EXAMPLE / "agent.toml"]
    with start_confucius("run", tasks, *flags, "--out", tmp_path / "run", "--keep") as launcher:
        wait_until(
            lambda: "/tmp/go" in story(rollout) + "".join(map(_text, rollout.rglob("task.log"))), launcher
        )
        with start_confucius("attach", rollout, "pause") as pausing:
            assert "cannot be steered with pause" in pausing.communicate()[0] and pausing.returncode
        succeed("attach", rollout, "-c", "touch /tmp/go")
        launcher.communicate()
    kept = results(tmp_path / "run")["calc.0"]["container"]
    images.engine().containers.get(kept).remove()


def _text(file):
    return file.read_text()


@pytest.mark.release
def test_ablate_and_a_pool_compare_it_with_ours(tmp_path):
    tasks, model = write_rows(tmp_path / "rows.jsonl", [own_row("calc")]), replay(tmp_path, FIX_COMMAND)
    variants = ["--variant=ours agent=single", f"--variant=mine agent={EXAMPLE / 'agent.toml'}"]
    succeed("ablate", tasks, model, *variants, "--out", tmp_path / "out")
    ours, mine = (results(tmp_path / "out" / name)["calc.0"] for name in ("ours", "mine"))
    assert (ours["agent"], ours["reward"], mine["agent"][:11], mine["reward"]) == (
        "single",
        1,
        "agent.toml@",
        1,
    )

    with api.Pool(tmp_path / "pool", agent=EXAMPLE / "agent.toml", grade=False) as pool:
        with pytest.raises(SetupError, match="episode"):
            pool.episode(own_row())
        name = model.removeprefix("--model=")
        both = [pool.submit(own_row(), model=name, **how) for how in ({}, {"agent": "single"})]
        assert [each.result().result.agent for each in both] == [mine["agent"], "single"]
    with pytest.raises(SetupError, match="agent was"):
        api.Pool(tmp_path / "pool")


@pytest.mark.release
def test_a_value_from_the_host_reaches_its_commands_and_no_record(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", token := 'token-"é"-0123456789')
    tasks = harbor_sample(tmp_path / "tasks")
    with (tasks / "calc-harbor/task.toml").open("a") as config:
        config.write('[environment.env]\nTOKEN = "${SERVICE_TOKEN}"\n')
    main = (EXAMPLE / "my-agent/main.py").read_text()
    file = agent_file(tmp_path, 'echo "$TOKEN"; python3 "$AGENT_FILES/main"', main=main)
    model = replay(tmp_path, 'echo "$TOKEN has ${#TOKEN}"')
    succeed(
        "run", tasks, model, "--agent", file, "--pass-env=SERVICE_TOKEN", "--out", out := tmp_path / "run"
    )
    assert "[redacted] has 2" in story(out)
    assert not [
        path for path in out.rglob("*") if path.is_file() and token[-10:].encode() in path.read_bytes()
    ]
