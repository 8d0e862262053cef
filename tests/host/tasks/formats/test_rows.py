"""Real rows of the training datasets: which format each has, and what task it makes."""

import json
import logging
import subprocess

import pytest

from confucius.errors import SetupError
from confucius.host import diffs
from confucius.host.store.task import Task
from confucius.host.tasks import load_tasks
from confucius.host.tasks.formats import FORMATS, r2e_gym
from confucius.host.tasks.loading import task_of_row
from tests.support import datasets
from tests.support.datasets import shared_rows
from tests.support.tasks import own_row, write_rows

SWE = "sweb.eval.x86_64"
# For the first row of each file: its image, its repository's path and how its prompt starts.
FIRST = {
    "swe-smith": (
        "swebench/swesmith.x86_64.pandas-dev_1776_pandas.95280573",
        "/testbed",
        "# PyArrow timestamp",
    ),
    "swe-gym": (f"xingyaoww/{SWE}.getmoto_s_moto-7365:latest", "/testbed", "DynamoDB's `update_item`"),
    "r2e-gym": (
        "namanjain12/aiohttp_final:0415a4ca18e15e734999925fd7f20607f05e2a4b",
        "/testbed",
        "**Title:** Cl",
    ),
    "swe-rebench": (f"swerebench/{SWE}.fair-workflows_1776_nanopub-140", "/testbed", "Deprecation warning"),
    "swe-rebench-v2": (
        "docker.io/swerebenchv2/unidata-netcdf-c:1925-ad6bff3",
        "/netcdf-c",
        "How to learn about",
    ),
    "swe-bench-live": (
        f"starryzhang/{SWE}.pylint-dev_1776_astroid-983:latest",
        "/testbed",
        "Cannot infer empty",
    ),
    "multi-swe": ("mswebench/google_m_gson:pr-1787", "/home/gson", "TypeAdapterRuntimeTypeWrapper prefers"),
}


def read(row):
    return task_of_row(row, gradable=False)


def whole_rows(name):
    """SWE-bench-Live's third row is from before validation."""
    return shared_rows(name)[1][: 2 if name == "swe-bench-live" else None]


@pytest.mark.parametrize("name", FIRST)
def test_every_real_row_has_its_datasets_image_path_and_prompt(tmp_path, name):
    rows = whole_rows(name)
    tasks = load_tasks(write_rows(tmp_path / "rows.jsonl", rows), gradable=False)
    image, path, opening = FIRST[name]
    assert (tasks[0].image, tasks[0].repo_path, tasks[0].prompt[: len(opening)]) == (image, path, opening)
    assert len({task.image for task in tasks}) == len(rows)
    for task in tasks:
        assert task.grading.kind == name and task.image.split("/")[0] == image.split("/")[0]
        assert task.grading.fail_to_pass and diffs.touched(task.grading.gold_patch)
        assert Task.from_json(json.loads(json.dumps(task.to_json()))) == task


@pytest.mark.slow
@pytest.mark.parametrize("name", FIRST)
def test_every_real_row_loads_for_grading(tmp_path, github, dataset_packages, name):
    tasks = load_tasks(write_rows(tmp_path / "rows.jsonl", whole_rows(name)))
    command = {
        "swe-smith": "pytest --disable-warnings --color=no --tb=no --verbose",
        "swe-gym": "pytest -n0 -rA tests/test_dynamodb/test_dynamodb_update_expressions.py\n",
        "r2e-gym": "bash /root/run_tests.sh",
        "swe-rebench": "-W ignore::DeprecationWarning tests/test_setup_profile.py\n",
        "swe-rebench-v2": "\nmake check",
        "swe-bench-live": "pytest -rA tests/",
        "multi-swe": "bash /home/fix-run.sh",
    }[name]
    assert command in tasks[0].grading.script and all(map(FORMATS[name].is_gradable, tasks))
    assert all(path.exists() for path in FORMATS[name].host_files(tasks[0]))


def test_prompts_hold_the_interface_and_nothing_that_describes_the_fix():
    netcdf, cargo, _ = shared_rows("swe-rebench-v2")[1]
    assert read(netcdf).prompt.endswith(netcdf["interface"].strip().replace("\r\n", "\n"))
    assert "Add tests for filter order" not in read(netcdf).prompt
    assert "interface" not in read(cargo | {"interface": "No new interfaces are introduced."}).prompt
    gson = shared_rows("multi-swe")[1][0]
    assert gson["title"] not in read(gson).prompt and "Fixes #543" not in read(gson).prompt
    assert not any("ISSUE]" in read(row).prompt for row in shared_rows("r2e-gym")[1])


def test_ids_that_name_the_answer_are_not_shown():
    smith, r2e = (shared_rows(name)[1][0] for name in ("swe-smith", "r2e-gym"))
    del r2e["instance_id"]  # as on the hub
    assert read(r2e).id == f"aiohttp-{r2e['commit_hash']}" and "0415a4c" not in read(r2e).public_id
    assert "53652" not in read(smith).public_id
    published = "jyangballin/swesmith.x86_64.pandas-dev_1776_pandas.95280573"
    assert read(smith | {"image_name": published}).image == published


def test_r2e_gyms_gold_patch_makes_the_fixs_files(tmp_path):
    for row in shared_rows("r2e-gym")[1]:
        changes = {
            each["header"]["file"]["path"]: each
            for each in json.loads(row["parsed_commit_content"])["file_diffs"]
        }
        gold = read(row).grading.gold_patch
        assert diffs.touched(gold) == set(row["relevant_files"])
        for path in diffs.touched(gold):
            (tmp_path / path).parent.mkdir(parents=True)
            (tmp_path / path).write_text(changes[path]["old_file_content"])
        subprocess.run(["git", "apply"], input=gold.encode(), cwd=tmp_path, check=True)
        assert all(
            (tmp_path / path).read_text() == changes[path]["new_file_content"] for path in diffs.touched(gold)
        )


@pytest.mark.slow
def test_r2e_gyms_real_logs_from_before_and_after_the_fix(github):
    for row in shared_rows("r2e-gym")[1]:
        logs, task = json.loads(row["execution_result_content"]), task_of_row(row)
        verdicts = [r2e_gym.judged(task, logs[f"{when}_commit_res_stdout"]).passed for when in ("old", "new")]
        assert verdicts == [False, True]
    assert list(task.grading.other_tests.values()) == ["ERROR"] * 24


@pytest.mark.slow
def test_nemo_gyms_wrappers_are_taken_off(github):
    path, rows = shared_rows("nemo-gym-swe")
    verified, mypy, hydra = load_tasks(path, gradable=False)
    assert (verified.grading.kind, verified.image) == (
        "swebench",
        f"swebench/{SWE}.astropy_1776_astropy-12907:latest",
    )
    assert (mypy.grading.kind, mypy.image) == ("swe-gym", f"xingyaoww/{SWE}.python_s_mypy-17071:latest")
    assert hydra.prompt == rows[2]["instance"]["problem_statement"].replace("\r\n", "\n")
    assert "-k 'testTypeGuardTypeVarReturn or " in task_of_row(rows[1]).grading.script
    r2e = shared_rows("r2e-gym")[1][0]
    assert read({"responses_create_params": {"metadata": {"instance_dict": json.dumps(r2e)}}}) == read(r2e)


@pytest.mark.parametrize("gradable", [True, False])
@pytest.mark.parametrize(
    ("name", "number", "message"),
    [
        (
            "swe-bench-live",
            2,
            "nearest is swe-bench-live, and the row lacks FAIL_TO_PASS, test_cmds, log_parser",
        ),
        (
            "scale-swe",
            0,
            "Nothing reads its workdir, image_url, pre_commands, f2p_patch, f2p_script. The nearest",
        ),
        ("scale-swe", 1, "A task of your own needs an image and a test_command"),
        ("swe-next", 0, "Nothing reads its workdir, image_ref. The nearest is"),
        ("swe-next", 1, "line 1: no format recognises this row"),
    ],
)
def test_a_row_of_no_known_format_is_refused(tmp_path, name, number, message, gradable):
    with pytest.raises(SetupError, match=message):
        load_tasks(write_rows(tmp_path / "rows.jsonl", [shared_rows(name)[1][number]]), gradable=gradable)


def test_a_row_from_another_repository_gets_no_invented_image():
    row = shared_rows("swe-gym")[1][0] | {"repo": "my/project"}
    with pytest.raises(SetupError, match=r"no format recognises this row.*the row lacks"):
        read(row)
    assert read(row | {"image": "mine:1"}).image == "mine:1"


@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("swe-smith", {"problem_statement": ""}, "swe-smith row has an empty problem_statement"),
        ("swe-smith", {"PASS_TO_PASS": ["calc.py::calc.add"]}, "has its bug in a file of tests"),
        ("swe-smith", {"patch": "bug.diff"}, "field patch: 'bug.diff' is not a diff"),
        ("swe-gym", {"FAIL_TO_PASS": "[]"}, "has no test in FAIL_TO_PASS"),
        ("swe-gym", {"test_patch": ...}, "looks like a swe-gym row, and it lacks test_patch"),
        ("r2e-gym", {"expected_output_json": ...}, "r2e-gym row, and it lacks expected_output_json"),
        (
            "r2e-gym",
            {"expected_output_json": "{'a': 1"},
            "field expected_output_json: it must be a JSON object",
        ),
        ("r2e-gym", {"expected_output_json": "{}"}, "has no test that is expected to pass"),
        ("r2e-gym", {"parsed_commit_content": '{"file_diffs": [1]}'}, "it is not a commit as R2E-Gym writes"),
        ("swe-rebench", {"image": None}, "swe-rebench row has no docker_image"),
        (
            "swe-rebench",
            {"install_config": {"log_parser": "a"}},
            "in install_config, field test_cmd: it is missing",
        ),
        ("swe-rebench-v2", {"repo": "calc"}, "field repo: it must be owner/name"),
        ("swe-bench-live", {"log_parser": "jest"}, "field log_parser: it must be pytest or define parser"),
        ("swe-bench-live", {"image": "a/sweb.eval.win.b"}, "has a Windows image"),
        ("multi-swe", {"f2p_tests": {"name": ["a"]}}, "field f2p_tests: it must give each test's name"),
        ("multi-swe", {"resolved_issues": []}, "has no text in resolved_issues"),
        ("multi-swe", {"image": None, "number_interval": "calc_9_to_1"}, "has no ready image"),
    ],
)
def test_a_faulty_row_of_a_known_format_says_what_is_wrong(name, columns, message):
    row = datasets.row(name, "calc:1") | columns
    with pytest.raises(SetupError, match=message):
        read({key: value for key, value in row.items() if value is not ...})


@pytest.mark.parametrize("name", datasets.NAMES)
def test_lists_and_objects_may_be_written_as_text(name):
    row = datasets.row(name, "calc:1")
    for write in (json.dumps, repr):
        assert read(
            {key: write(each) if isinstance(each, list | dict) else each for key, each in row.items()}
        ) == read(row)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "columns", "message"),
    [
        ("swe-smith", {"repo": "swesmith/my__project.12345678"}, "swesmith has no profile for my__project"),
        ("swe-gym", {"version": "99"}, "SWE-Gym has no version '99' of facebookresearch/hydra"),
        (
            "swe-rebench",
            {"install_config": {"test_cmd": "a", "log_parser": "parse_log_pytst"}},
            "is parse_log_pytest",
        ),
        ("multi-swe", {"org": "nobody"}, "multi_swe_bench has no parser for nobody/networkx"),
        ("multi-swe", {"org": "gin-gonic", "repo": "gin_4190_to_1724", "image": None}, "has no ready image"),
    ],
)
def test_a_row_that_the_datasets_code_does_not_know_is_refused(
    github, dataset_packages, name, columns, message
):
    with pytest.raises(SetupError, match=message):
        task_of_row(datasets.row(name, "calc:1") | columns)


def test_missing_code_names_the_extra_or_the_variable(github, tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(SetupError, match=r"Install Confucius with its \[multi-swe\] extra"):
        task_of_row(datasets.row("multi-swe", "calc:1"))
    github.pages.clear()
    monkeypatch.delenv("CONFUCIUS_R2E_GYM_CODE", raising=False)
    with pytest.raises(SetupError, match=r"Cannot download.*set CONFUCIUS_R2E_GYM_CODE to a checkout"):
        task_of_row(datasets.row("r2e-gym", "calc:1"))
    monkeypatch.setenv("CONFUCIUS_R2E_GYM_CODE", str(tmp_path))
    with pytest.raises(SetupError, match=r"execution_log_parser\.py is missing. Set CONFUCIUS_R2E_GYM_CODE"):
        task_of_row(datasets.row("r2e-gym", "calc:1"))


def test_an_own_rows_other_columns_are_allowed_and_suspicious_ones_are_named_once(tmp_path, caplog):
    extra = {
        "difficulty": "easy",
        "version": "1",
        "pre_commands": "git checkout x",
        "base_comit": "abc",
        "workdir": "",
    }
    rows = [own_row(name, "calc:1", **extra) for name in "ab"] + [
        datasets.row("swe-smith", "calc:1") | {"test_command": "true"}
    ]
    with caplog.at_level(logging.WARNING):
        assert len(load_tasks(write_rows(tmp_path / "rows.jsonl", rows))) == 3
    assert [message.partition(": ")[2] for message in caplog.messages] == [
        "the column 'pre_commands' is ignored. If it is part of the task, use setup.",
        "the column 'base_comit' is ignored. If it is part of the task, use base_commit.",
        "rows with a test_command are tasks of your own, so SWE-smith's bug is not put in. "
        "Remove test_command, or give them a setup.",
    ]
