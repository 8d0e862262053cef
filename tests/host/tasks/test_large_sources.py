"""Files that are larger than one piece of the reader's, and tasks that do not all stay in memory."""

import csv
import gzip
import json
import os
import pickle
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import pyarrow
import pyarrow.parquet
import pytest

from confucius.errors import SetupError
from confucius.host.store import spill
from confucius.host.store.task import Task
from confucius.host.store.variables import from_host
from confucius.host.tasks import load_tasks, loading, reading_cache, recognition, row_files
from confucius.host.tasks.formats.own import Own
from tests.support.tasks import FIX_PATCH, own_row, write_rows

ROWS = [
    own_row(f"t{number}", "calc:1", problem_statement=f'Café 🙂 "{number}"\r\n\\{"x" * number}', flag=True)
    for number in range(12)
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/confucius/tasks"


@pytest.fixture
def rows_read(monkeypatch):
    """Makes every source a large one, and lists the rows that are read."""
    seen, read = [], recognition.read_draft
    monkeypatch.setattr(spill, "IN_MEMORY", 2000)
    monkeypatch.setattr(recognition, "read_draft", lambda row, *more: seen.append(row) or read(row, *more))
    return seen


def as_csv(path):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ROWS[0])
        writer.writeheader()
        writer.writerows(ROWS)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text(LINES),
        lambda path: path.write_text(LINES, "utf-16"),
        lambda path: path.write_bytes(gzip.compress(json.dumps(ROWS, indent=2).encode())),
        lambda path: path.write_text(json.dumps({"data": ROWS})),
        as_csv,
    ],
    ids=["lines", "utf-16", "gzipped-list", "wrapped", "csv"],
)
def test_where_a_piece_ends_makes_no_difference(tmp_path, monkeypatch, write):
    write(path := tmp_path / "rows")
    expected = load_tasks(write_rows(tmp_path / "plain.jsonl", ROWS))
    places = [row.where for row in row_files.read_rows(path)]
    monkeypatch.setattr(row_files, "_SAMPLE", 1000)
    for size in (8, 9, 61, 500):
        monkeypatch.setattr(row_files, "_CHUNK", size)
        assert load_tasks(path) == expected
        assert [row.where for row in row_files.read_rows(path)] == places


@pytest.mark.parametrize(
    ("fault", "message"), [(b"\xe9", "the byte 0xE9 is not valid"), (b'" "', "not valid JSON")]
)
def test_a_fault_in_a_later_piece_names_its_line(tmp_path, monkeypatch, fault, message):
    monkeypatch.setattr(row_files, "_CHUNK", 100)
    (path := tmp_path / "rows").write_bytes(LINES.encode().replace(b'"t7"', b'"t' + fault + b'"'))
    with pytest.raises(SetupError, match=f"line 8: {message}"):
        load_tasks(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "start", ['{"instance_id": "a", "text": "', "instance_id,text\na,"], ids=["json", "csv"]
)
def test_a_gigabyte_row_is_refused_under_a_memory_cap(tmp_path, start):
    # Members of a gzip file are read one after another.
    (path := tmp_path / "rows.gz").write_bytes(
        gzip.compress(start.encode()) + gzip.compress(b"x" * 2**20) * 1024
    )
    program = f"""if 1:
        import resource, confucius
        load = confucius.load_tasks
        resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
        load({str(path)!r})
    """
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "SetupError" in said and "characters, over 64,000,000" in said and "MemoryError" not in said


def test_an_oversize_parquet_row_is_refused_by_its_metadata(tmp_path, monkeypatch):
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist([own_row(image="a", text="x" * 10**6)]), tmp_path / "a"
    )
    monkeypatch.setattr(row_files, "ROW_LIMIT", 10**5)
    with pytest.raises(SetupError, match="a row: the row has at least"):
        load_tasks(tmp_path / "a")


def test_shelved_tasks_behave_as_the_others_do(tmp_path, monkeypatch):
    plain = load_tasks(path := write_rows(tmp_path / "rows.jsonl", ROWS))
    monkeypatch.setattr(spill, "IN_MEMORY", 0)
    spilled = load_tasks(path)
    path.unlink()
    assert spilled == plain == spilled and spilled[0] != plain[1] and spilled[0] != spilled[1]
    for task, same in zip(spilled, plain, strict=True):
        assert "prompt" not in vars(task) and isinstance(task, Task)
        assert (task.prompt, task.fingerprint, task.to_json()) == (
            same.prompt,
            same.fingerprint,
            same.to_json(),
        )
        assert vars(pickle.loads(pickle.dumps(task))) == vars(same)
        assert vars(replace(task, repo="a")) == vars(replace(same, repo="a"))


def test_memory_does_not_grow_with_the_rows_size(tmp_path, monkeypatch):
    rows = [own_row(f"t{number}", "calc:1", problem_statement="x" * 100_000) for number in range(200)]
    path = write_rows(tmp_path / "rows.jsonl", rows)
    monkeypatch.setattr(spill, "IN_MEMORY", 1 << 20)
    tracemalloc.start()
    try:
        assert len(load_tasks(path)) == 200
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_a_large_source_is_read_once_and_warns_each_time(tmp_path, rows_read, caplog):
    path = write_rows(tmp_path / "rows.jsonl", [row | {"workdir": "/app"} for row in ROWS])
    first, again = load_tasks(path), load_tasks(path)
    assert again == first and len(rows_read) == len(ROWS)
    assert {type(task) for task in again} == {Task, spill.SpilledTask}
    assert caplog.text.count("'workdir' is ignored") == 2


def test_an_edit_is_noticed_although_the_file_keeps_its_size_and_time(tmp_path, rows_read):
    load_tasks(path := write_rows(tmp_path / "rows.jsonl", ROWS))

    def edit(old, new):
        before = path.stat()
        path.write_bytes(path.read_bytes().replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert path.stat().st_size == before.st_size

    edit(b"sh check.sh", b"sh other.sh")
    assert load_tasks(path)[-1].grading.script == "sh other.sh"
    edit(b'"t11"', b'"t/1"')
    with pytest.raises(SetupError, match="line 12"):
        load_tasks(path)


def test_a_file_that_changes_while_it_is_read_is_not_kept(tmp_path, rows_read, monkeypatch, cache):
    path, checksum = write_rows(tmp_path / "rows.jsonl", ROWS), loading._checksum
    monkeypatch.setattr(
        loading, "_checksum", lambda _: checksum(write_rows(tmp_path / "new", ROWS[1:]).replace(path))
    )
    load_tasks(path)
    assert not cache.exists()


def test_all_else_that_the_tasks_depend_on_has_them_read_again(tmp_path, rows_read, monkeypatch, cache):
    path = write_rows(tmp_path / "rows.jsonl", [row | {"image": "./image"} for row in ROWS])

    def is_read(**how):
        rows_read.clear()
        load_tasks(path, **how)
        return bool(rows_read)

    assert is_read() and not is_read()
    monkeypatch.setattr(Own, "grader", lambda *_: "another version")
    assert is_read() and not is_read()
    monkeypatch.setattr(reading_cache, "PACKAGE", tmp_path)
    assert is_read() and is_read(gradable=False) and is_read(only="t?")
    monkeypatch.chdir(tmp_path)
    assert load_tasks(path)[-1].image == f"{tmp_path}/image"
    assert len(list(cache.iterdir())) == reading_cache.MOST_KEPT


def test_what_is_put_off_is_done_once_before_anyone_sees_the_task(tmp_path, monkeypatch):
    row = {"repo": "swesmith/a__b.0123abcd", "problem_statement": "Fix.", "patch": FIX_PATCH}
    path = write_rows(tmp_path / "rows", [row | {"instance_id": "t", "FAIL_TO_PASS": ["t.py::a"]}])
    plain = load_tasks(path, gradable=False)
    assert "+    return a - b" in plain[0].grading.gold_patch and "+    return a + b" in plain[0].start.setup
    monkeypatch.setattr(spill, "IN_MEMORY", 0)
    assert load_tasks(path, gradable=False) == plain == load_tasks(path, gradable=False)


def test_tasks_are_alike_only_if_they_need_the_same(tmp_path, monkeypatch):
    first, second = load_tasks(write_rows(tmp_path / "rows.jsonl", ROWS[:2]))
    others = [
        replace(second, image="calc:2"),
        replace(second, user="nobody"),
        replace(second, grading=replace(second.grading, user="nobody")),
        replace(second, start=replace(second.start, setup=from_host("TOKEN"))),
        *load_tasks(write_rows(tmp_path / "more", [ROWS[1] | {"services": {"db": {"image": "db:1"}}}])),
    ]
    monkeypatch.setattr(spill, "IN_MEMORY", 0)
    for other in others:
        groups = spill.alike(list(map(spill.TaskSpill().keep, (first, second, other))))
        assert groups == [[first, second], [other]]
