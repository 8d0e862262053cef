import json

import pytest

from confucius.errors import SetupError
from confucius.host.tasks import load_tasks
from confucius.text import decode
from tests.support.local import run_process
from tests.support.tasks import own_row

ROWS = "".join(
    json.dumps(own_row(name, "calc:1", problem_statement=text), ensure_ascii=False) + "\n"
    for name, text in (("one", "café"), ("two", "naïve"))
)


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_stray_byte_in_json_is_named_and_changes_no_other_row(tmp_path, mark):
    (tmp_path / "rows").write_bytes(mark + ROWS.encode().replace("ï".encode(), b"\xef"))
    with pytest.raises(SetupError, match=r"rows, line 2: the byte 0xEF is not valid UTF-8.*save the file as"):
        load_tasks(tmp_path / "rows")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_json_reads_in_every_form_of_unicode(tmp_path, encoding):
    (tmp_path / "rows").write_bytes(ROWS.encode(encoding))
    assert [task.prompt for task in load_tasks(tmp_path / "rows")] == ["café", "naïve"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_csv_reads_as_a_spreadsheet_saved_it(tmp_path, caplog, encoding):
    table = "instance_id,image,test_command,problem_statement\r\none,calc:1,true,café — 5 €\r\n"
    (tmp_path / "rows").write_bytes(table.encode(encoding))
    assert load_tasks(tmp_path / "rows")[0].prompt == "café — 5 €"
    assert ("was read as Windows-1252" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize(
    "text",
    ["", "é", "€5", "ID3 tags are lost", "a\x1b[31m✓\x07\x00", "⎛ √2 ⎞ ──── ⎝⎠", "a" * 300_000 + "é"],
    ids=lambda text: ascii(text[:9]),
)
def test_utf_8_is_never_taken_for_anything_else(text):
    assert decode(text.encode(), "file") == text


def test_only_a_statement_that_a_user_saved_loads_the_library(tmp_path):
    (tmp_path / "sealed").write_text("Fix café.")
    (tmp_path / "one.md").write_text("A note on café.")
    profile = {"PYTHONPROFILEIMPORTTIME": "1", "CONFUCIUS_NOTES": "1", "CONFUCIUS_NOTES_DIR": str(tmp_path)}
    sealed = run_process(tmp_path, env=profile | {"CONFUCIUS_STATEMENT": str(tmp_path / "sealed")})
    assert sealed.exit_code == 0 and "confucius.text" in sealed.output and "chardet" not in sealed.output
    assert "chardet" in run_process(tmp_path, env=profile).output
