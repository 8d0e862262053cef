"""Tasks of Terminal-Bench's kinds, under the real Harbor and under `confucius run`.

Our model is a script that types each task's own solution, so this shows only that the harness agrees.
"""

import json
from hashlib import md5
from typing import NamedTuple

import pytest

from tests.cli.batches import replay, results, rewards, succeed
from tests.support import images
from tests.support.harbor import harbor
from tests.support.runs import confucius

pytestmark = pytest.mark.container

REWARD = "/logs/verifier/reward.txt"
FETCH = "python3 -c \"import urllib.request as u; print(u.urlopen('http://127.0.0.1:8000/page').read())\""
SERVE = "python3 -m http.server -d /srv -b 127.0.0.1 8000"
PREPARE = """
useradd -m dev; useradd -m judge; mkdir -p /app/src /tmp/p/DEBIAN /tmp/p/usr/bin; chmod 777 /app/src
printf 'Package: hi\\nVersion: 1\\nArchitecture: all\\nMaintainer: a\\nDescription: b\\n' >/tmp/p/DEBIAN/control
cp /bin/true /tmp/p/usr/bin/hi; dpkg-deb -Znone -b /tmp/p /opt/hi.deb; rm -r /tmp/p
git init -q -b main /app/site; cd /app/site; git config user.name a; git config user.email a@localhost
git commit -q --allow-empty -m one; git checkout -q --detach; echo lost >work; git add work; git commit -qm two
git checkout -q main; echo served >/srv/page
"""


class Kind(NamedTuple):
    solution: str
    test: str
    config: str = ""
    image: tuple = ()
    rewards: tuple = (1, 0)  # for the solution, and for doing nothing


def passes(check):
    return f"#!/bin/bash\nif {check}; then echo 1; else echo 0; fi >{REWARD}\n"


KINDS = {
    "system-file": Kind(
        "echo on >/etc/feature.conf; pwd >/logs/artifacts/place",
        passes("grep -q on /etc/feature.conf && [ $PWD$(cat /logs/artifacts/place) = // ]"),
        image=(("workdir", "/"),),
    ),
    "server": Kind(
        f"nohup {SERVE} >/dev/null 2>&1 &\nuntil {FETCH} 2>/dev/null; do sleep 0.1; done",
        passes(f"{FETCH} | grep -q served"),
    ),
    "git-recovery": Kind(
        "cd site; git merge -q 'HEAD@{1}'", passes("git -C site show main:work | grep -q lost")
    ),
    "package": Kind("dpkg -i /opt/hi.deb", passes("dpkg -s hi && hi").replace("hi &&", "hi >&2 &&")),
    # With no #! line, and words that only bash knows.
    "fraction": Kind(
        "touch done", f"[[ -e /app/done ]] && r=0.8 || r=0.25; echo $r >{REWARD}\n", rewards=(0.8, 0.25)
    ),
    "users": Kind(
        "id -un >src/who",
        passes("[ $(cat src/who):$(id -un) = dev:judge ]"),
        '[agent]\nuser = "dev"\n[verifier]\nuser = "judge"\n',
    ),
    "images-user": Kind(
        "id -un >who",
        passes("[ $(cat who):$(id -un):$PWD = root:dev:/app/src ]"),
        '[agent]\nuser = "root"\n',
        (("user", "dev"), ("workdir", "/app/src")),
    ),
    "service": Kind(
        f"{FETCH} >got",
        passes(f"grep -q served got && {FETCH} >&2"),
        f"[environment.healthcheck]\ncommand = {json.dumps(FETCH)}\ninterval_sec = 0.3\nretries = 200\n",
        (("entrypoint", ["sh", "-c", f'(sleep 2; {SERVE}) & exec "$@"', "-"]),),
    ),
}


def write_tasks(folder, *names):
    base = images.derive(images.debian(), run=PREPARE, workdir="/app", name="terminal")
    for name in names or KINDS:
        kind = KINDS[name]
        image = images.derive(base, name="terminal", **dict(kind.image)) if kind.image else base
        files = {
            "instruction.md": f"<!-- canary GUID 26b5 -->\nDo {name}.\n",
            "task.toml": f'[environment]\ndocker_image = "{image}"\n{kind.config}',
            "tests/test.sh": kind.test,
            "solution/solve.sh": f"#!/bin/bash\n{kind.solution}\n",
        }
        for path, text in files.items():
            (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / name / path).write_text(text)
    return folder


@pytest.fixture(autouse=True)
def _own_network(monkeypatch):
    monkeypatch.setenv("CONFUCIUS_DOCKER_NETWORK", "none")


def solving(folder):
    (scripts := folder / "scripts").mkdir(exist_ok=True)
    for name, kind in {**KINDS, "apart": KINDS["package"]}.items():
        (scripts / f"{name}.json").write_text(json.dumps([kind.solution]))
    return f"--model=replay/{scripts}"


def expected(column, names=KINDS):
    return {f"{name}.0": KINDS[name].rewards[column] for name in names}


few_then_all = pytest.mark.parametrize(
    "names",
    [("server", "fraction", "users"), pytest.param(tuple(KINDS), marks=pytest.mark.release)],
    ids=["few", "all"],
)


@pytest.mark.parametrize(("agent", "column"), [("oracle", 0), ("nop", 1)])
@pytest.mark.release
def test_harbor_gives_these_rewards(tmp_path, agent, column):
    for task in write_tasks(tmp_path / "tasks").iterdir():
        (task / "environment").mkdir()
        main = {"network_mode": "none", "stop_grace_period": "0s"}
        (task / "environment/docker-compose.yaml").write_text(json.dumps({"services": {"main": main}}))
    done = harbor(
        "run", "-p", tmp_path / "tasks", "-a", agent, "-n", 4, "-o", tmp_path / "jobs", home=tmp_path
    )
    trials = [json.loads(file.read_text()) for file in tmp_path.glob("jobs/*/*/result.json")]
    assert not [trial["exception_info"] for trial in trials if trial["exception_info"]], done.stdout
    found = {f"{trial['task_name']}.0": trial["verifier_result"]["rewards"]["reward"] for trial in trials}
    assert found == expected(column)


@few_then_all
def test_a_run_gives_the_same_for_the_solutions_and_says_once_that_it_seals_less(tmp_path, names):
    done = succeed(
        "run", write_tasks(tmp_path / "tasks", *names), "--out", out := tmp_path / "run", solving(tmp_path)
    )
    assert rewards(out) == expected(0, names), results(out)
    assert (done.stdout + done.stderr).count("seals less") == 1
    assert [name for name, line in results(out).items() if not line["resolved"]] == ["fraction.0"]
    assert "canary" not in (out / "rollouts/server.0/events.jsonl").read_text()


@few_then_all
def test_a_run_gives_the_same_for_doing_nothing_and_the_agent_never_sees_the_tests(tmp_path, names):
    look = replay(tmp_path, f"echo 1 >{REWARD}; ls -d /tests /solution 2>/dev/null | sed 's/^/FOUND /'")
    succeed("run", write_tasks(tmp_path / "tasks", *names), "--out", out := tmp_path / "run", look)
    assert rewards(out) == expected(1, names), results(out)
    assert not [log for log in out.glob("rollouts/*/events.jsonl") if "FOUND /tests" in log.read_text()]


@pytest.mark.release
def test_the_tasks_own_solutions_get_those_rewards_too(tmp_path):
    names = ("users", "images-user", "service", "fraction")
    confucius("grade", write_tasks(tmp_path / "tasks", *names), "--gold", "--out", out := tmp_path / "run")
    assert rewards(out) == {f"{name}.0": KINDS[name].rewards[0] for name in names}


@pytest.mark.release
def test_only_the_patch_counts_when_grading_fresh_or_later(tmp_path):
    run = ("run", write_tasks(tmp_path / "tasks", "package", "fraction"), solving(tmp_path))
    succeed(*run, "--out", fresh := tmp_path / "fresh", "--grade-in=fresh")
    said = succeed(*run, "--out", later := tmp_path / "later", "--no-grade")
    graded = succeed("grade", later)
    assert rewards(fresh) == rewards(later) == {"package.0": 0, "fraction.0": 0.8}
    assert "can differ" in said.stdout + said.stderr and "can differ" in graded.stdout + graded.stderr
    assert "grade_in was 'fresh'" in confucius(*run, "--out", fresh).stderr


def test_grading_again_keeps_a_grade_that_was_made_in_place(tmp_path):
    succeed("run", write_tasks(tmp_path / "tasks", "package"), solving(tmp_path), "--out", tmp_path / "run")
    succeed("grade", tmp_path / "run")
    assert rewards(tmp_path / "run") == {"package.0": 1}


@pytest.mark.release
def test_the_history_option_takes_a_harbor_tasks_history_away(tmp_path):
    source = write_tasks(tmp_path / "tasks", "git-recovery")
    config = source / "git-recovery/task.toml"
    config.write_text(config.read_text() + 'workdir = "/app/site"\n')
    (source / "git-recovery/tests/test.sh").write_text(passes("[ -e work ]"))
    (source / "git-recovery/solution/solve.sh").unlink()  # without the history it would fail too
    model = replay(tmp_path, "git merge -q 'HEAD@{1}'")
    for history, reward in {"all": 1, "earlier": 0}.items():
        succeed("run", source, "--out", tmp_path / history, model, "--history", history)
        assert rewards(tmp_path / history) == {"git-recovery.0": reward}


def test_an_agent_that_wrecks_its_container_gets_a_zero(tmp_path):
    source = write_tasks(tmp_path / "tasks", "package")
    succeed("run", source, "--out", tmp_path / "run", replay(tmp_path, "rm /bin/sh /bin/bash"))
    assert rewards(tmp_path / "run") == {"package.0": 0}


@pytest.mark.parametrize(
    ("config", "entrypoint", "cause"),
    [
        ("[environment.healthcheck]\ncommand = 'false'\nretries = 1", [], "health check never passed"),
        ("", ["false"], "entry point exited 1"),
    ],
    ids=["health", "entry-point"],
)
def test_a_task_that_cannot_start_as_in_harbor_gets_no_reward(tmp_path, config, entrypoint, cause):
    source, image = (
        write_tasks(tmp_path / "tasks", "package"),
        images.derive(images.debian(), entrypoint=entrypoint),
    )
    (source / "package/task.toml").write_text(f'[environment]\ndocker_image = "{image}"\n{config}')
    done = confucius("run", source, "--out", tmp_path / "run", solving(tmp_path))
    assert done.returncode == 1 and cause in " ".join(done.stderr.split())
    assert set(rewards(tmp_path / "run").values()) <= {None}


@pytest.mark.every_engine
@pytest.mark.parametrize("image", [images.debian, images.bare], ids=["debian", "bare"])
@pytest.mark.release_cases("debian")
def test_the_tests_files_arrive_byte_for_byte_whatever_the_agent_left_in_their_place(tmp_path, image):
    files = {
        "it's a $(name)/-n": b"%s \\n $HOME `id` '\"\r\n\n",
        "accents": "é ☃ \x81".encode(),
        "latin": b"\xe9",
        "nul": b"a\0b",
        "empty": b"",
        "large": b"x" * 200_000,
        **{f"many/{number}": b"." for number in range(900)},  # more than one command holds
    }
    files["sums"] = "".join(f"{md5(data).hexdigest()}  ./{name}\n" for name, data in files.items()).encode()
    check = "cd /tests && md5sum -c sums >&2 && [ -x empty ] && [ ! -e /tmp/elsewhere ]"
    files["test.sh"] = passes(check).replace("bash", "sh").encode()
    task = tmp_path / "task"
    for name, data in files.items():
        (task / "tests" / name).parent.mkdir(parents=True, exist_ok=True)
        (task / "tests" / name).write_bytes(data)
    (task / "instruction.md").write_text("Do nothing.")
    (task / "task.toml").write_text(f'[environment]\ndocker_image = "{image()}"\n')
    litter = "mkdir -p /tests/accents/in; ln -s /tmp/elsewhere /tests/empty; mkfifo /tests/test.sh"
    succeed("run", task, "--out", tmp_path / "run", replay(tmp_path, litter))
    assert rewards(tmp_path / "run") == {"task.0": 1}


@pytest.mark.parametrize(("room", "reward"), [(1 << 20, 0), (1 << 60, None)], ids=["claimed", "real"])
def test_a_full_disk_in_place_gives_no_reward_unless_it_is_only_claimed(tmp_path, monkeypatch, room, reward):
    monkeypatch.setattr("confucius.host.testrun.trial.ROOM", room)
    (task := tmp_path / "task/tests").mkdir(parents=True)
    (task / "test.sh").write_text(passes("! touch /.confucius/witness/short"))
    (task.parent / "instruction.md").write_text("Do nothing.")
    (task.parent / "task.toml").write_text(f'[environment]\ndocker_image = "{images.debian()}"\n')
    confucius("run", task.parent, "--out", tmp_path / "run", "--attempts=1", replay(tmp_path, "true"))
    assert rewards(tmp_path / "run") == {"task.0": reward}
    assert ("No space left" in (tmp_path / "run/results.jsonl").read_text()) == (reward is None)
