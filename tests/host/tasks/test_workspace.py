import json
import os

import pytest

from confucius.agent.setup import statement
from confucius.errors import SetupError
from confucius.host.tasks import load_tasks, prepare, read_predictions
from confucius.host.tasks.fields import STATEMENT_LIMIT
from tests.support.tasks import FIX_PATCH, PRO_ID, STATEMENT, TEST_PATCH, diff, own_row, write_rows


@pytest.fixture
def tasks(tmp_path):
    secrets = {"test_patch": TEST_PATCH, "hints_text": "Use a plus"}
    rows = [own_row(name, "calc", **secrets) for name in ("one", PRO_ID)]
    return load_tasks(write_rows(tmp_path / "rows.jsonl", rows))


def test_prepare_writes_the_statements_and_no_secret(tasks, tmp_path):
    paths = prepare(tasks, tmp_path / "workspace")
    assert {path for path in (tmp_path / "workspace").rglob("*") if path.is_file()} == set(paths)
    assert [path.read_text() for path in paths] == [STATEMENT] * 2
    assert paths[0].name == "one.txt" and "5f5f" not in paths[1].name


def test_prepare_does_not_write_through_a_link(tasks, tmp_path):
    (tmp_path / "problem_statements").mkdir()
    (tmp_path / "mine").write_text("kept")
    (tmp_path / "problem_statements/one.txt").symlink_to(tmp_path / "mine")
    assert prepare(tasks, tmp_path)[0].read_text() == STATEMENT
    assert (tmp_path / "mine").read_text() == "kept"


ONE, OTHER = {"instance_id": "one", "model_patch": FIX_PATCH}, {"instance_id": PRO_ID, "model_patch": None}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([ONE, OTHER]),
        f"{json.dumps(ONE)}\n\n{json.dumps(OTHER)}\n",
        json.dumps({"one": {"model_patch": FIX_PATCH[:-1]}, PRO_ID: OTHER}),
        json.dumps([{"instance_id": "one", "patch": FIX_PATCH}, OTHER | {"patch": "model_patch wins"}]),
    ],
    ids=["list", "lines", "keyed", "pro"],
)
def test_each_official_predictions_format(tasks, tmp_path, text):
    (tmp_path / "predictions").write_text(text)
    assert read_predictions(tmp_path / "predictions", tasks) == {"one": FIX_PATCH, PRO_ID: ""}


def test_predictions_that_do_not_fit(tasks, tmp_path, caplog):
    path, stranger = tmp_path / "predictions", ONE | {"instance_id": "stranger"}
    for rows, message in [
        ([ONE, ONE], "line 2: a second patch for one"),
        ([stranger], "is for other tasks, such as 'stranger'"),
        ([{"instance_id": "one", "diff": "x"}], "line 1, field model_patch"),
    ]:
        with pytest.raises(SetupError, match=message):
            read_predictions(write_rows(path, rows), tasks)
    assert list(read_predictions(write_rows(path, [ONE, stranger]), tasks)) == ["one"]
    assert "stranger" in caplog.text


@pytest.mark.parametrize(
    "others",
    [
        {"prediction": diff("calc.py", "wrong\n")},
        {"mine": diff("calc.py", "wrong\n")},
        {"prediction": None},
        {"problem_statement": "Fix it."},
    ],
)
def test_the_gold_column_is_never_taken_for_the_answer(tasks, tmp_path, others):
    path, row = tmp_path / "predictions", {"instance_id": "one", "patch": FIX_PATCH, **others}
    with pytest.raises(SetupError, match=r"line 1, field patch: .* gold patch.*model_patch"):
        read_predictions(write_rows(path, [row]), tasks)
    assert read_predictions(write_rows(path, [row | {"model_patch": None}]), tasks) == {"one": ""}


def test_an_answer_under_patch_is_graded_even_if_it_is_right(tasks, tmp_path):
    for row in ({"patch": FIX_PATCH, "cost": 1}, {"patch": diff("calc.py", "x\n"), "gold": FIX_PATCH}):
        path = write_rows(tmp_path / "predictions", [{"instance_id": "one", **row}])
        assert read_predictions(path, tasks) == {"one": row["patch"]}


def test_a_workspaces_solutions_keep_their_bytes(tasks, tmp_path):
    data = FIX_PATCH.encode().replace(b"a + b\n", b"a + b # \xe9\r\n")
    (tmp_path / "solutions").mkdir()
    (tmp_path / f"solutions/{tasks[1].public_id}.diff").write_bytes(data)
    assert read_predictions(tmp_path, tasks)[PRO_ID].encode(errors="surrogateescape") == data


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("../rows.jsonl")])
def test_a_solution_must_be_a_plain_file(tasks, tmp_path, make):
    (tmp_path / "solutions").mkdir()
    make(tmp_path / "solutions/one.diff")
    with pytest.raises(SetupError, match=r"one\.diff"):
        read_predictions(tmp_path, tasks)


def test_an_oversized_solution_is_refused_unread(tasks, tmp_path):
    with (tmp_path / "one.diff").open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(SetupError, match=r"one\.diff is not a plain file of up to 64,000,000 bytes"):
        read_predictions(tmp_path, tasks)


def test_the_longest_statement_that_a_row_may_hold_suits_a_container(tmp_path):
    text = "\U0001f41b" * STATEMENT_LIMIT
    prepare(
        load_tasks(write_rows(tmp_path / "rows", [own_row("a", "image", problem_statement=text)])), tmp_path
    )
    assert statement(tmp_path, "a", {}) == text


def test_preparing_a_task_with_a_start_warns_that_a_plain_container_lacks_it(tmp_path, caplog):
    rows = [own_row("plain", "calc:1"), own_row("moved", "calc:1", setup="true")]
    rows += [own_row(name, "calc:1", base_commit="ab12cd3") for name in "abcdefg"]
    prepare(load_tasks(write_rows(tmp_path / "rows.jsonl", rows)), tmp_path / "workspace")
    assert [message.split(": ")[-1] for message in caplog.messages] == ["moved, a, b, c, d, e, f, g"]
