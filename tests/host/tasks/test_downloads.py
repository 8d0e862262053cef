"""The real hub client and downloader, against a server on loopback."""

import hashlib
import json

import pytest

from confucius.errors import SetupError
from confucius.host.runs.regrade import predictions_in
from confucius.host.tasks import downloads, load_tasks
from confucius.host.tasks.formats import pro
from confucius.host.tasks.loading import load
from confucius.host.tasks.selection import TaskSelection
from tests.support import hub
from tests.support.tasks import PRO_ID, harbor_sample, write_rows

CLASSIC = {"instance_id": "a__b-1", "problem_statement": "Fix it", "FAIL_TO_PASS": '["test_a"]'}
COMPLETE = CLASSIC | {"image": "a/b:1", "eval_script": "pytest -rA", "log_parser": "parse_log_pytest"}
PRO_V1 = {
    "instance_id": PRO_ID,
    "repo": "example/calc",
    "base_commit": "abc",
    "problem_statement": "Old words",
    "fail_to_pass": "['test_a']",
    "before_repo_set_cmd": "git checkout fix -- tests",
    "dockerhub_tag": "calc-1",
}
PRO_V2 = PRO_V1 | {"docker_image": "calc:2", "before_repo_set_cmd": "git apply /tests/test_patch.patch"}


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with hub.serving() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.delenv(pro.SCRIPTS_VARIABLE, raising=False)
        # The client reads its address once, on import.
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(downloads, "GITHUB", server.url)
        yield server


def test_a_dataset_by_name_and_then_from_the_cache(server):
    server.dataset("SWE-bench/SWE-bench_Verified", default=[COMPLETE])
    [task] = load_tasks("verified")
    assert (task.id, task.image, task.grading.script) == ("a__b-1", "a/b:1", "pytest -rA\n")
    server.stop()
    assert load_tasks("hf:SWE-bench/SWE-bench_Verified") == [task]


def test_hub_errors_name_the_fix(server):
    with pytest.raises(SetupError, match=r"Cannot get SWE-bench/SWE-bench_Lite.*give a file of its rows"):
        load_tasks("lite")
    server.dataset("a/b", one=[CLASSIC], two=[CLASSIC | {"problem_statement": ""}])
    with pytest.raises(SetupError, match="Use one of: one, two"):
        load_tasks("hf:a/b")
    with pytest.raises(SetupError, match=r"a/b/two/test-00000-of-00001\.parquet, row 1, field problem_st"):
        load_tasks("hf:a/b:two")


def test_a_classic_row_is_completed_from_the_hub_or_says_what_it_lacks(server, tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [CLASSIC | {"image": "mine"}])
    with pytest.raises(SetupError, match="a__b-1 lacks eval_script and log_parser"):
        load_tasks(path)
    server.dataset("SWE-bench/SWE-bench_Verified", default=[COMPLETE | {"instance_id": "other"}])
    server.dataset("SWE-bench/SWE-bench_Lite", default=[COMPLETE])
    [task] = load_tasks(path)
    assert (task.image, task.grading.script, task.grading.network) == ("mine", "pytest -rA\n", False)


def test_pro_v1_gets_its_scripts_once(server, tmp_path):
    server.dataset("ScaleAI/SWE-bench_Pro", default=[PRO_V2], v1=[PRO_V1])
    assert not pro.Pro().is_gradable(load_tasks("pro-v1", gradable=False)[0])
    with pytest.raises(SetupError, match=r"Cannot download.*CONFUCIUS_PRO_SCRIPTS"):
        load_tasks("pro-v1")
    files = {f"run_scripts/{PRO_ID}/{name}": "npm install" for name in ("run_script.sh", "parser.py")}
    server.archive(pro.V1, files | {"run_scripts/../../../escaped": "x"})
    [task] = load_tasks("pro-v1")
    assert (task.image, pro.Pro().is_gradable(task), task.grading.network) == (
        "jefzda/sweap-images:calc-1",
        True,
        True,
    )
    assert not list(tmp_path.rglob("escaped"))
    server.stop()
    assert load_tasks("pro-v1") == [task]


def test_pro_v2_rows_become_their_harbor_folders(server):
    server.dataset("ScaleAI/SWE-bench_Pro", default=[PRO_V2], v1=[PRO_V1])
    files = {
        "task.toml": '[environment]\ndocker_image = "calc:2"',
        "instruction.md": "New words",
        "tests/test.sh": "true",
    }
    server.archive(pro.V2, {f"v2/tasks/{PRO_ID}/{name}": text for name, text in files.items()})
    [task] = load_tasks("pro")
    assert (task.grading.kind, task.prompt, task.image) == ("harbor", "New words", "calc:2")
    assert (task.repo, task.repo_path) == ("example/calc", "/app") and "5f5f" not in task.public_id


def test_predictions_for_pro_v2_are_graded_with_the_scripts_given(server, tmp_path, monkeypatch):
    harbor_sample(scripts := tmp_path / "checkout", PRO_ID, image="calc:2")
    source = write_rows(tmp_path / "rows.jsonl", [PRO_V2])
    patches = write_rows(tmp_path / "patches.jsonl", [{"instance_id": PRO_ID, "model_patch": ""}])
    monkeypatch.setenv(pro.SCRIPTS_VARIABLE, str(scripts))
    [task] = predictions_in(patches, str(source), ())[0].tasks
    assert task.grading.folder == str(scripts / PRO_ID)


def test_a_revision_pins_a_dataset_and_the_commit_that_was_read_is_known(server):
    name, old = "SWE-bench/SWE-bench_Verified", "0d" * 20
    server.dataset(name, default=[COMPLETE])
    server.dataset(name, commit=old, branch="v1", default=[COMPLETE | {"problem_statement": "Old words"}])

    def read(source):
        loaded = load(source, TaskSelection())
        return loaded.tasks[0].prompt, loaded.revision

    assert read("verified") == ("Fix it", hub.COMMIT)
    for source in (f"hf:{name}@v1", f"hf:{name}@{old}:default:test", f"hf:{name}::test@v1", "verified@v1"):
        assert read(source) == ("Old words", old)
    with pytest.raises(SetupError, match=f"Cannot get {name}@v2"):
        read("verified@v2")
    with pytest.raises(SetupError, match="nothing after its @"):
        read("verified@")
    server.stop()
    assert read(f"hf:{name}@{old}") == ("Old words", old)


def test_a_files_revision_is_its_checksum(tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [COMPLETE])
    revision = load(path, TaskSelection(), gradable=False).revision
    assert revision == f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


def test_a_dataset_with_no_test_split_or_with_plain_files(server):
    server.dataset("a/training", "train", default=[COMPLETE])
    assert len(load_tasks("hf:a/training", gradable=False)) == 1
    with pytest.raises(SetupError, match="no files for split test"):
        load_tasks("hf:a/training::test")
    rows = {
        f"{name}/rows.jsonl": json.dumps(COMPLETE | {"instance_id": name}).encode() for name in ("c", "go")
    }
    server.files("a/plain", rows | {"c/notes.txt": b"not rows"})
    assert [task.id for task in load_tasks("hf:a/plain/*/*.jsonl", gradable=False)] == ["c", "go"]
    with pytest.raises(SetupError, match="a/plain has no file java"):
        load_tasks("hf:a/plain/java/rows.jsonl")
