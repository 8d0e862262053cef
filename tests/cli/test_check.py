"""`confucius check`, in real containers. No model is involved."""

import json
import signal

import pytest

from tests.cli.batches import results, rows, succeed, wait_until
from tests.support import images
from tests.support.runs import confucius, make_run, start_confucius
from tests.support.tasks import FIX_PATCH, diff, harbor_sample

pytestmark = pytest.mark.container

# The answer is a file that git ignores, so no rollout's patch holds it.
IGNORED = {"patch": diff("__pycache__/made.txt", "1\n"), "test_command": "test -e __pycache__/made.txt"}


def findings(out):
    return {line["task_id"]: line for line in map(json.loads, (out / "check.jsonl").read_text().splitlines())}


def whys(out):
    return {name: line["why"] for name, line in findings(out).items()}


def test_each_broken_task_is_named_and_a_repaired_one_is_checked_again(tmp_path):
    broken = {
        "gone": {"setup": "exit 3"},
        "never": {"test_command": "false"},
        "always": {"test_command": "true"},
        "ignored": IGNORED,
        "unanswered": {"patch": None},
        "untestable": {"test_command": "pytest tests"},
    }
    tasks, out = rows(tmp_path, *broken, "sound", **broken), tmp_path / "check"
    shown = succeed("check", tasks, "--out", out, "--repeats=1").stdout
    assert whys(out) == {
        "gone": "cannot_start",
        "never": "never_passes",
        "always": "passes_already",
        "ignored": "lost_on_the_way",
        "unanswered": "no_answer",
        "untestable": "cannot_grade",
        "sound": "",
    }
    assert "__pycache__/made.txt" in findings(out)["ignored"]["detail"] and "1 of 7 tasks are usable" in shown
    assert (out / "usable.txt").read_text() == "sound\n" and findings(out)["sound"]["usable"] is True

    before = results(out)["sound.0"]
    succeed("check", rows(tmp_path, "never", "sound"), "--out", out, "--repeats=1")
    assert (out / "usable.txt").read_text() == "never\nsound\n" and results(out)["sound.0"] == before
    assert "holds a run" in confucius("check", tasks, "--out", make_run(tmp_path / "run").path).stderr


FIXED = images.BUGGY_REPOSITORY["calc.py"].replace("a - b", "a + b")
COMMIT = "git -c user.name=a -c user.email=a@localhost commit -qam"
LATER = f"git checkout -qb later; {images.FIX_COMMAND}; {COMMIT} Fix; git checkout -q main"
ZIP = "python3 -m zipfile -c /opt/calc.whl /tmp/calc.py; rm /tmp/calc.py"


def leaky(files=None, run="true", **fields):
    return {"image": images.derive(images.buggy(), files=files, run=f"cd /testbed; {run}"), **fields}


@pytest.mark.parametrize(
    "names",
    ["installed later sealed", "patch tracked wheel earlier hidden planted had unreadable"],
    ids=["few", "rest"],
)
@pytest.mark.release_cases("rest")
def test_a_task_whose_answer_the_agent_can_read_is_unusable(tmp_path, names):
    planted = {"run": f"{images.FIX_COMMAND}; {COMMIT} Fix", "setup": "sed -i 's/a + b/a - b/' calc.py"}
    installed = "/usr/lib/python3/dist-packages/calc.py"
    places = {
        "installed": (installed, leaky({installed: f"# Release 2\n{FIXED}"})),
        "patch": ("/home/.fix", leaky({"/home/.fix": FIX_PATCH})),
        "tracked": ("/testbed/old.txt", leaky({"/testbed/old.txt": FIXED}, f"git add -A; {COMMIT} More")),
        "wheel": ("calc.py in /opt/calc.whl", leaky({"/tmp/calc.py": FIXED}, ZIP)),
        "later": ("the git object", leaky(run=LATER, history="all")),
        "earlier": ("git's history, as HEAD~1:calc.py", leaky(**planted, history="earlier")),
    }
    sound = {
        "sealed": leaky(run=f"{LATER}; git clone -q --mirror . /srv/mirror"),
        "hidden": leaky({"/home/.fix": FIX_PATCH}, hide=["/home/.fix"]),
        "planted": leaky(**planted | {"run": f"{planted['run']}; cp calc.py {installed}"}),
        "had": leaky(
            {"/testbed/twin.py": f"import os\n{FIXED}"}, f"git add -A; {COMMIT} Twin; cp twin.py /opt"
        ),
        "unreadable": {
            "image": images.derive(
                leaky({"/root/fix": FIX_PATCH}, "chown -R nobody .; chmod 700 /root")["image"], user="nobody"
            )
        },
    }
    places, sound = ({name: each[name] for name in names.split() if name in each} for each in (places, sound))
    each = {name: row for name, (_, row) in places.items()} | sound
    shown = succeed(
        "check", rows(tmp_path, *each, **each), "--out", out := tmp_path / "out", "--repeats=1"
    ).stdout
    assert whys(out) == dict.fromkeys(places, "leaks") | dict.fromkeys(sound, "")
    assert all(place in findings(out)[name]["detail"] for name, (place, _) in places.items()), shown
    assert {(line["why"], line["version"]) for line in findings(out).values()} == {("", 1), ("leaks", 2)}


@pytest.mark.release
def test_an_answer_is_applied_in_place_on_an_image_without_git(tmp_path):
    row = {"image": images.buggy(images.bare()), "grade_in": "place"}
    succeed("check", rows(tmp_path, "a", a=row), "--out", tmp_path / "out", "--repeats=1")
    assert whys(tmp_path / "out") == {"a": ""}


def test_grade_gold_fails_a_task_that_only_the_grader_can_pass(tmp_path):
    done = confucius("grade", rows(tmp_path, "a", a=IGNORED), "--gold", "--out", tmp_path / "out")
    assert done.returncode == 1 and results(tmp_path / "out")["a.0"]["verdict"] == "lost_on_the_way"


@pytest.mark.every_engine
@pytest.mark.release
def test_a_stopped_check_resumes_and_more_repeats_add_to_it(tmp_path):
    tasks, out = rows(tmp_path, "a"), tmp_path / "check"
    launcher = start_confucius("check", tasks, "--out", out, "--repeats=50", "--workers=1")
    wait_until(lambda: (out / "results.jsonl").exists() and results(out), launcher)
    launcher.send_signal(signal.SIGINT)
    launcher.communicate()
    assert whys(out) == {"a": "not_checked"} and (out / "usable.txt").read_text() == ""
    first = results(out)["a.0"]
    succeed("check", tasks, "--out", out, "--repeats=2")
    assert whys(out) == {"a": ""} and results(out)["a.0"] == first
    assert [results(out)[f"a.{number}"]["reward"] for number in range(4)] == [1, 0, 1, 0]
    assert "+    return a + b" in (out / "rollouts/a.0/patch.diff").read_text()


@pytest.mark.release
def test_an_answer_that_the_agents_user_cannot_give_is_lost(tmp_path):
    image = images.derive(images.buggy(images.bare()), user="nobody")
    succeed("check", rows(tmp_path, "a", a={"image": image}), "--out", tmp_path / "out", "--repeats=1")
    found = findings(tmp_path / "out")["a"]
    assert found["why"] == "lost_on_the_way" and "Permission denied" in found["detail"]


@pytest.mark.release
def test_a_check_goes_through_the_setup_and_runs_a_harbor_solution(tmp_path):
    moved = {"setup": "mv calc.py sums.py", "test_command": "grep -q 'a + b' sums.py"}
    tasks = rows(tmp_path, "a", a=moved | {"patch": FIX_PATCH.replace("calc.py", "sums.py")})
    succeed("check", tasks, "--out", tmp_path / "own", "--repeats=1")
    assert whys(tmp_path / "own") == {"a": ""}
    assert [line["flags"] for line in results(tmp_path / "own").values()] == [[], []]

    outside = {
        "solution/solve.sh": "#!/bin/bash\r\necho done >/etc/answer\r\n",
        "tests/test.sh": "#!/bin/bash\ncat /etc/answer | grep -c done >/logs/verifier/reward.txt\n",
    }
    folder = harbor_sample(tmp_path / "harbor", "t", files=outside)
    for where, why in (("place", ""), ("fresh", "lost_on_the_way")):
        succeed("check", folder, "--out", tmp_path / where, "--repeats=1", "--grade-in", where)
        assert whys(tmp_path / where) == {"t": why}


@pytest.mark.release
def test_a_flaky_task_is_found_out(tmp_path):
    toss = "sh check.sh && [ $(od -An -N1 -tu1 /dev/urandom) -lt 128 ]"
    tasks, out = rows(tmp_path, "a", a={"test_command": toss}), tmp_path / "check"
    for repeats in range(2, 30):
        succeed("check", tasks, "--out", out, f"--repeats={repeats}")
        if whys(out) == {"a": "flaky"}:
            break
    assert whys(out) == {"a": "flaky"} and (out / "usable.txt").read_text() == ""
