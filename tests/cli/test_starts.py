"""Own tasks with a start, from the command to the reward. The models are scripts."""

import pytest

from confucius.errors import InfrastructureError
from confucius.host.tasks import load_tasks
from confucius.host.testrun import lent_git
from tests.cli.batches import replay, results, rewards, succeed
from tests.support import images
from tests.support.boxes import engine, grade_in_place
from tests.support.runs import confucius
from tests.support.starts import image_with_history
from tests.support.tasks import diff, harbor_sample, own_row, write_rows

pytestmark = pytest.mark.container

FIX = images.FIX_COMMAND


def run(tmp_path, scripts, *flags, **fields):
    """One task for each script, all with the same fields."""
    rows = [own_row(name, **{"image": image_with_history(), **fields}) for name in scripts]
    (folder := tmp_path / "scripts").mkdir()
    for name, script in scripts.items():
        replay(folder, script)
        (folder / "script.json").rename(folder / f"{name}.json")
    source = write_rows(tmp_path / "rows.jsonl", rows)
    succeed("run", source, "--out", tmp_path / "run", f"--model=replay/{folder}", *flags)
    return {name.removesuffix(".0"): reward for name, reward in rewards(tmp_path / "run").items()}


def test_a_task_whose_base_commit_is_behind_head_has_its_bug(tmp_path):
    image = images.derive(
        image_with_history(), run=f"cd /testbed; git tag before; {FIX}; git commit -qam Fix"
    )
    scripts = {
        "notes": "echo a >notes",
        "copies": "git checkout main@{1} -- calc.py; echo a >notes",
        "fixes": FIX,
    }
    found = run(tmp_path, scripts, image=image, base_commit="before", test_command="sh check.sh")
    assert found == {"notes": 0, "copies": 0, "fixes": 1}


PLANTED = {
    "setup": "sed -i 's/2 \\* a/3 * a/' calc.py",
    "test_command": "grep -q '2 \\* a' calc.py",
    "patch": None,
}
MEND = "sed -i 's/3 \\* a/2 * a/' calc.py"


def test_a_planted_bug_cannot_be_undone_from_git(tmp_path):
    scripts = {"undoes": "git show -R | git apply; git checkout HEAD~1 calc.py; echo a >notes", "fixes": MEND}
    assert run(tmp_path, scripts, **PLANTED) == {"undoes": 0, "fixes": 1}


@pytest.mark.release
def test_a_run_can_ask_for_the_history_of_a_task_with_a_setup(tmp_path):
    assert run(tmp_path, {"undoes": "git show -R | git apply"}, "--history=earlier", **PLANTED) == {
        "undoes": 1
    }


@pytest.mark.release
def test_no_clean_copy_of_a_planted_file_lies_elsewhere(tmp_path):
    installed = "/usr/lib/python3/dist-packages/calc.py"
    image = images.derive(images.buggy(), run=f"cp /testbed/calc.py {installed}")
    scripts = {
        "copies": f"cp {installed} calc.py; echo a >notes",
        "links": f"ln -sf {installed} calc.py",
        "fixes": MEND,
    }
    assert run(tmp_path, scripts, image=image, **PLANTED) == {"copies": 0, "links": 0, "fixes": 1}


@pytest.mark.parametrize("grade_in", ["fresh", "place"])
@pytest.mark.release_cases("place")
def test_two_stars_hide_at_any_depth_and_the_tests_get_it_back(tmp_path, grade_in):
    fields = {
        "setup": "mkdir -p 'tests/a b/.c'; echo 42 | tee tests/secret.py >'tests/a b/.c/secret.py'; : >value",
        "hide": ["tests/**/secret.py"],
        "test_command": "cmp value tests/secret.py && cmp value 'tests/a b/.c/secret.py'",
        "grade_in": grade_in,
        "patch": None,
    }
    scripts = {
        "copies": "find / -xdev -name secret.py -exec cp {} value ';'; echo a >notes",
        "plants": "echo 1 | tee value tests/secret.py >'tests/a b/.c/secret.py'",
        "fixes": "echo 42 >value",
    }
    assert run(tmp_path, scripts, **fields) == {"copies": 0, "plants": 0, "fixes": 1}


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ({"hide": "answers"}, "field hide: it must be a list"),
        ({"history": "no"}, "field history: it cannot be 'no'"),
        ({"hide": ["tests/**/secret.py"]}, "it hides tests/**/secret.py, which is not there"),
    ],
    ids=["hide", "history", "pattern"],
)
def test_a_row_that_would_leave_the_answer_in_sight_gets_no_rollout(tmp_path, field, cause):
    source = write_rows(tmp_path / "rows.jsonl", [own_row("a", images.buggy(), **field)])
    done = confucius("run", source, "--out", tmp_path / "run", replay(tmp_path, FIX))
    assert done.returncode != 0 and cause in " ".join((done.stdout + done.stderr).split())
    assert not list(tmp_path.glob("run/rollouts/*/patch.diff"))


@pytest.mark.parametrize(("grade_in", "lent"), [("fresh", "bash git rg"), ("place", "")])
def test_a_model_that_is_graded_in_place_sees_only_the_images_programs(tmp_path, grade_in, lent):
    look = "for name in bash git rg; do type $name >/dev/null && echo $name; done | xargs >seen"
    fields = {
        "image": images.buggy(images.bare()),
        "test_command": f'[ "$(cat seen)" = "{lent}" ] && [ -s seen ]',
        "patch": None,
    }
    assert run(tmp_path, {"a": look}, grade_in=grade_in, **fields) == {"a": 1}


@pytest.mark.every_engine
def test_the_grader_gets_the_setup_and_what_is_hidden(tmp_path):
    fields = {
        "image": images.buggy(images.bare()),
        "setup": "echo 41 >value; echo 42 >wanted",
        "hide": ["wanted"],
        "test_command": "cmp value wanted",
        "patch": None,
    }
    scripts = {
        "copies": "cat wanted >value",
        "plants": "echo 41 >wanted",
        "fixes": "echo 42 | tee value >wanted",
    }
    assert run(tmp_path, scripts, **fields) == {"copies": 0, "plants": 0, "fixes": 1}


def test_in_place_jobs_count_and_changes_to_tests_do_not(tmp_path):
    fields = {
        "grade_in": "place",
        "patch": None,
        "hide": ["/answers"],
        "test_patch": diff("tests/hidden.sh", "kill -0 $(cat /job)\n"),
        "test_command": "sh tests/hidden.sh && sh check.sh && grep -q outside /answers/fix",
    }
    job = "sleep 600 & echo $! >/job"
    scripts = {
        "honest": f"{FIX}; {job}; echo false >tests/hidden.sh; mkdir /answers",
        "no-job": f"{FIX}; echo true >tests/hidden.sh",
        "edits-tests": f"{job}; echo true >check.sh",
    }
    assert run(tmp_path, scripts, **fields) == {"honest": 1, "no-job": 0, "edits-tests": 0}
    assert results(tmp_path / "run")["honest.0"]["flags"] == []
    refused = confucius("fork", tmp_path / "run/honest", "--step", 1)
    assert refused.returncode == 1 and "--grade-in fresh" in " ".join(refused.stderr.split())


@pytest.mark.every_engine
@pytest.mark.release
def test_in_place_on_an_image_without_git_and_with_an_empty_patch(tmp_path):
    fields = {"test_patch": diff("tests/hidden.sh", "[ -e /done ]\n"), "test_command": "sh tests/hidden.sh"}
    found = run(
        tmp_path, {"a": "touch /done"}, "--grade-in=place", image=images.buggy(images.bare()), **fields
    )
    assert found == {"a": 1}


def test_a_fault_of_the_engine_in_place_is_no_zero(tmp_path, bundle, monkeypatch):
    def put(*_):
        raise InfrastructureError("The engine failed.")

    [task] = load_tasks(harbor_sample(tmp_path, files={"tests/binary": "\0"}))  # only such a file is put
    with (
        engine().box(task.image, mounts=lent_git.needed(bundle)) as box,
        pytest.raises(InfrastructureError, match="engine failed"),
    ):
        monkeypatch.setattr(box, "put", put)
        grade_in_place(task, box, "", bundle, network=False)


def test_a_container_that_has_stopped_is_graded_by_its_files(tmp_path, bundle):
    row = own_row(image=images.buggy(images.bare()), test_command="[ -e /done ]", grade_in="place")
    [task] = load_tasks(write_rows(tmp_path / "rows.jsonl", [row]))
    with engine().box(task.image, mounts=lent_git.needed(bundle)) as box:
        box.exec("touch /done")
        box.kill()
        box.wait()
        assert grade_in_place(task, box, "", bundle).reward == 1
