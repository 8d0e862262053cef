import csv
import gzip
import io
import json
import re
from unittest.mock import Mock

import pyarrow
import pyarrow.parquet
import pytest

from confucius.errors import SetupError
from confucius.host.store.task import Grade, Task
from confucius.host.tasks import build_image, fields, load_tasks, row_files
from tests.support.boxes import engine, grade
from tests.support.tasks import (
    FIX_PATCH,
    STATEMENT,
    TEST_PATCH,
    classic_rows,
    harbor_sample,
    own_row,
    write_rows,
)

ROWS = [
    own_row("one", "calc:1", problem_statement='Café, "quoted";\n  second line\u2028', test_patch=TEST_PATCH),
    own_row("two", "registry.test:5000/a/calc@sha256:" + "0" * 64, test_patch=""),
]


def as_csv(delimiter=",", rows=ROWS):
    file = io.StringIO()
    writer = csv.DictWriter(file, rows[0], delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


def as_parquet():
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), file)
    return file.getvalue()


LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)
FORMS = {
    "blank lines and CRLF": "\r\n" + LINES.replace("\n", "\r\n\r\n"),
    "CR": LINES.replace("\n", "\r"),
    "mark": LINES.encode("utf-8-sig"),
    "UTF-16": LINES.encode("utf-16"),
    "gzip": gzip.compress(LINES.encode()),
    "list": json.dumps(ROWS, indent=2),
    "keyed by id": json.dumps({row["instance_id"]: row for row in ROWS}),
    "wrapped": json.dumps({"count": 2, "rows": ROWS}),
    "csv": as_csv(),
    "tabs": as_csv("\t"),
    "spreadsheet": ("My tasks\n\n" + as_csv(";").replace("instance_id", "Instance ID") + ";;;\n").replace(
        "\n", "\r\n"
    ),
    "parquet": as_parquet(),
}


def change_to(path):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-a\n+b\n"


def load(tmp_path, content, **options):
    path = tmp_path / "rows"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_tasks(path, **options)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_gives_the_same_tasks(tmp_path, form):
    tasks = load(tmp_path, FORMS[form])
    assert tasks == load_tasks(write_rows(tmp_path / "plain.jsonl", ROWS))
    assert (tasks[0].prompt, tasks[0].grading.test_patch) == (ROWS[0]["problem_statement"], TEST_PATCH)


SWEBENCH = {"test_command": None, "FAIL_TO_PASS": ["a"], "eval_script": "true", "log_parser": "parse_log_tap"}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"instance_id": "../up"}, "field instance_id: '../up' cannot be"),
        ({"instance_id": "\x1b[2J"}, r"field instance_id: '\x1b[2J'"),
        ({"instance_id": "ONE"}, "the id ONE is also at"),
        ({"problem_statement": " "}, "field problem_statement: it is missing"),
        ({"problem_statement": ["a"]}, "field problem_statement: it must be text"),
        ({"problem_statement": "x" * (fields.STATEMENT_LIMIT + 1)}, "500,001 characters, over 500,000"),
        ({"image": None}, "field image: it is missing"),
        ({"image": "My Image"}, "field image: 'My Image' is not an image"),
        ({"test_command": ""}, "field test_command: it is missing"),
        ({"test_patch": "tests.diff"}, "field test_patch: 'tests.diff' is not a diff"),
        ({"test_timeout": "1,5"}, "field test_timeout: it must be a plain number"),
        ({"test_timeout": "1.200"}, "field test_timeout: it must be a plain number"),
        ({"test_network": "maybe"}, "field test_network: it must be true or false"),
        ({"repo_path": "app"}, "field repo_path: 'app' must be a full path"),
        (SWEBENCH | {"FAIL_TO_PASS": "__import__('os')"}, "field FAIL_TO_PASS: it must be a list"),
        (SWEBENCH | {"FAIL_TO_PASS": "['a' 'b']"}, "field FAIL_TO_PASS: it must be a list"),
        (SWEBENCH | {"FAIL_TO_PASS": "[]"}, "any patch would pass"),
        (SWEBENCH | {"log_parser": "parse_log_pytst"}, "The nearest is parse_log_pytest"),
    ],
)
def test_a_bad_row_is_named_by_file_line_and_field(tmp_path, fields, message):
    with pytest.raises(SetupError, match=re.escape(message)) as caught:
        load(tmp_path, json.dumps(ROWS[0]) + "\n\n" + json.dumps(ROWS[1] | fields))
    assert str(caught.value).startswith(f"{tmp_path}/rows, line 3")


def test_a_parser_that_was_not_checked_on_loading_is_no_zero(tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [ROWS[0] | SWEBENCH | {"log_parser": "parse_log_pytst"}])
    with pytest.raises(SetupError, match="swebench has no parser 'parse_log_pytst'"):
        grade(load_tasks(path, gradable=False)[0], FIX_PATCH)


@pytest.mark.parametrize("failure", [{"errorDetail": {"message": "no base"}}, {"error": "no base"}])
def test_a_failed_build_is_noticed_in_either_field(tmp_path, monkeypatch, failure):
    client = Mock(**{"build.return_value": [{"stream": "Step 1\n"}, failure]})
    monkeypatch.setattr(
        "confucius.host.engines.docker.client.DOCKER.info", lambda: {"Architecture": "x86_64"}
    )
    monkeypatch.setattr("confucius.host.engines.docker.client.DOCKER.client", lambda: client)
    monkeypatch.setattr("confucius.host.engines.docker.engine.Docker.present", lambda *_: False)
    [task] = load_tasks(harbor_sample(tmp_path, dockerfile=True, image="base:1"))
    with pytest.raises(SetupError, match="does not build: Step 1 no base"):
        build_image(engine(), task)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no tasks"),
        (LINES[:-9], "line 2: not valid JSON"),
        (json.dumps(ROWS)[:-1], "ends before its list does"),
        ("[1]", "line 1: a row must be an object"),
        ('{"a":' * 100_000, "line 1: not valid JSON"),
        ("id,text\n1,2\n", "nor with a CSV header that has instance_id"),
        ("instance_id,image\na,b,c\n", "line 2: 3 cells under 2 column names"),
        ('instance_id,image\na,"b\n', "line 2: not valid CSV"),
        (as_parquet()[:-20], "not a whole Parquet file"),
        (b"PK\x03\x04", "is a workbook"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_says_what_is_wrong(tmp_path, content, message):
    with pytest.raises(SetupError, match=message):
        load(tmp_path, content)


@pytest.mark.parametrize("form", ["list", "csv", "parquet"])
def test_a_row_has_a_size_limit(tmp_path, monkeypatch, form):
    monkeypatch.setattr(row_files, "ROW_LIMIT", 100)
    with pytest.raises(SetupError, match="characters, over 100"):
        load(tmp_path, FORMS[form])


def test_only_picks_tasks_and_suggests_an_id(tmp_path):
    assert [task.id for task in load(tmp_path, LINES, only=["two"])] == ["two"]
    with pytest.raises(SetupError, match="The nearest id is two"):
        load(tmp_path, LINES, only=["twoo"])
    with pytest.raises(SetupError, match="one of: lite, verified"):
        load_tasks("verifed")


def test_records_survive_json_and_refuse_a_later_version(tmp_path):
    task = load(tmp_path, json.dumps(ROWS[0] | SWEBENCH))[0]
    for record in (task, Grade(True, 0, "changed_tests", undone=("conftest.py",))):
        assert type(record).from_json(json.loads(json.dumps(record.to_json()))) == record
    with pytest.raises(SetupError, match="version 2"):
        Task.from_json(task.to_json() | {"version": 2})


def test_classic_rows(tmp_path):
    given = classic_rows()
    tasks = load_tasks(write_rows(tmp_path / "rows.jsonl", given), gradable=False)
    assert tasks[0].image == "swebench/sweb.eval.x86_64.sympy_1776_sympy-20590:latest"
    assert tasks[0].grading.fail_to_pass == ("test_immutable",)
    for task, row in zip(tasks, given, strict=True):
        assert task.prompt == row["problem_statement"].replace("\r\n", "\n")
        assert (task.grading.gold_patch, task.repo_path) == (row["patch"], "/testbed")


def test_a_number_as_version_and_a_cr_in_a_patch_are_kept(tmp_path):
    patch = FIX_PATCH.replace("a + b\n", "a + b\r\n")
    row = json.dumps(ROWS[0] | SWEBENCH | {"patch": patch})[:-1] + ', "version": 1.10}'
    grading = load(tmp_path, row)[0].grading
    assert (grading.version, grading.gold_patch) == ("1.10", patch)


@pytest.mark.parametrize(
    ("fields", "online"),
    [
        ({}, False),
        ({"repo": "psf/requests"}, True),
        ({"eval_script": "npm install\nnpm test"}, True),
        ({"eval_script": "git apply - <<'EOF'\n+npm install\nEOF\npytest"}, False),
        ({"eval_script": "mvn test", "test_network": "false"}, False),
        ({"eval_script": "./mvnw test -B"}, True),
        ({"eval_script": "ant test.compile"}, True),
        ({"eval_script": "npx jest ant-design"}, False),
        ({"eval_script": "RUSTFLAGS=-Awarnings cargo test --package bat"}, True),
        ({"eval_script": "go test ./...", "test_patch": change_to("go.mod")}, True),
        ({"eval_script": "pip install -e .", "patch": change_to("setup.cfg")}, True),
        ({"eval_script": "pip install -e .", "patch": change_to("src/_path.h")}, True),
        ({"eval_script": "pip install -e .", "patch": change_to("pkg/setup.py")}, False),
        ({"eval_script": "make test", "patch": change_to("src/server.c")}, False),
        ({"PASS_TO_PASS": ["tests/test_build_latex.py::test_latex_images"]}, True),
    ],
)
def test_tests_get_the_network_only_when_they_need_it(tmp_path, fields, online):
    assert load(tmp_path, json.dumps(ROWS[0] | SWEBENCH | fields))[0].grading.network is online


def test_pro_rows(tmp_path):
    given = classic_rows("pro_rows.jsonl")
    flipt, ansible, element = tasks = load_tasks(write_rows(tmp_path / "pro.jsonl", given), gradable=False)
    assert flipt.image == (
        "jefzda/sweap-images:flipt-io.flipt-flipt-io__flipt-518ec324b66a07fdd95464a5e9ca5fe7681ad8f9"
    )
    assert element.image.endswith(
        ":element-hq.element-element-hq__element-web-ca8b1b04effb4fec0e1dd3de8e3198eeb364d50e"
    )
    assert len(ansible.image.split(":")[1]) <= 128
    assert flipt.prompt.startswith("# Title: Bug: CORS") and "\\n" not in flipt.prompt[:200]
    assert flipt.prompt.endswith("\n\nNew interfaces introduced:\nNo new interfaces are introduced.")
    assert flipt.grading.fail_to_pass == ("TestLoad",)
    assert flipt.grading.script.startswith("git checkout 518ec324b")
    for task in tasks:
        fix_commit = re.search("[0-9a-f]{40}", task.id)[0]
        assert task.repo_path == "/app" and fix_commit[:7] not in task.public_id + task.prompt


def test_harbor_folders(tmp_path):
    harbor_sample(tmp_path / "set", "pulled", image="calc:1")
    harbor_sample(tmp_path / "set", "built", image="calc:1", dockerfile=True)
    built, pulled = load_tasks(tmp_path)
    assert (pulled.image, pulled.build_context, pulled.repo_path) == ("calc:1", "", ".")
    assert (pulled.prompt, pulled.cpus, pulled.memory_mb, pulled.timeout) == (STATEMENT + "\n", 1, 2048, 900)
    assert (pulled.grading.timeout, pulled.grading.network) == (300, False)
    assert load_tasks(tmp_path / "set/built") == [built]
    (tmp_path / "set/built/environment/data").write_text("new")
    assert load_tasks(tmp_path / "set/built")[0].image != built.image


def test_an_older_harbor_task_gives_its_memory_as_text(tmp_path):
    config = '[verifier.env]\nC = "c"\n[environment]\nmemory = "2G"'
    [task] = load_tasks(harbor_sample(tmp_path, image="calc:1", files={"task.toml": config}))
    assert (task.grading.env, task.memory_mb, task.grading.network) == ({"C": "c"}, 2048, True)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"task.toml": "a = \n"}, "task.toml is not valid TOML.*line 1"),
        ({"task.toml": "[environment]\ncpus = 'many'"}, r"task.toml, \[environment\], field cpus"),
        ({"environment/docker-compose.yml": ""}, "Rename it to end in .yaml"),
        ({"instruction.md": ""}, "instruction.md: it is empty"),
    ],
)
def test_a_bad_harbor_task_is_named(tmp_path, files, message):
    with pytest.raises(SetupError, match=message):
        load_tasks(harbor_sample(tmp_path, image="calc:1", files=files))
