import csv
import subprocess

import pytest

from confucius.errors import SetupError
from confucius.host.store.task import Task, TaskStart
from confucius.host.tasks import load_tasks
from confucius.host.tasks.formats import format_of
from confucius.host.tasks.start import WORKDIR, hidden_words, is_hidden
from tests.support.tasks import PRO_ID, STATEMENT, classic_rows, harbor_sample, own_row, write_rows

GIVEN = {
    "base_commit": "ab12cd3",
    "setup": "a\r\nb",
    "hide": ["tests/secret.py", "/answers"],
    "history": "None",
    "grade_in": "place ",
}
START = TaskStart("ab12cd3", "a\nb", ("tests/secret.py", "/answers"), "none")


def own(tmp_path, **fields):
    return load_tasks(write_rows(tmp_path / "rows.jsonl", [own_row(image="calc:1", **fields)]))[0]


def test_an_own_row_says_how_it_starts_in_json_and_in_csv(tmp_path):
    task, row = own(tmp_path, **GIVEN), own_row(image="calc:1", **GIVEN)
    assert (task.start, task.grade_in) == (START, "place") and Task.from_json(task.to_json()) == task
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row, row.values()])
    assert load_tasks(tmp_path / "rows.csv") == [task]
    assert own(tmp_path, hide="tests/secret.py").start.hide == ("tests/secret.py",)


@pytest.mark.parametrize("name", GIVEN)
def test_each_field_of_a_start_changes_the_fingerprint(tmp_path, name):
    assert own(tmp_path, **{name: GIVEN[name]}).fingerprint != own(tmp_path).fingerprint


@pytest.mark.parametrize(
    "field",
    [
        {"base_commit": "not known"},
        {"setup": {"a": 1}},
        {"hide": True},
        {"setup": 5},
        {"test_command": 1},
        {"hide": "answers"},
        {"hide": False},
        {"hide": ["a", ""]},
        {"hide": ["./**"]},
        {"history": "no"},
        {"test_paths": "tests"},
        {"source_paths": [1]},
        {"history": [1]},
        {"grade_in": 5},
    ],
    ids=str,
)
def test_a_field_of_the_wrong_form_is_refused(tmp_path, field):
    with pytest.raises(SetupError, match=f"line 1, field {next(iter(field))}: "):
        own(tmp_path, **field)


def test_a_refusal_says_what_to_write(tmp_path):
    with pytest.raises(SetupError, match=r'Write it as \["answers"\]'):
        own(tmp_path, hide="answers")
    with pytest.raises(SetupError, match="Write earlier, none or all"):
        own(tmp_path, history="no")


def test_a_task_with_a_setup_gets_no_history_unless_it_asks(tmp_path):
    rows = ({"setup": "true"}, {"setup": "true", "history": "earlier"}, {"base_commit": "v1"})
    assert [own(tmp_path, **row).start.history for row in rows] == ["none", "earlier", "earlier"]


def test_a_task_that_release_0_2_stored_keeps_its_meaning_and_its_fingerprint(tmp_path):
    task = own(tmp_path, setup="true", hide=["*.key"], history="earlier")
    stored = task.to_json()
    for name in ("must_match", "only_tidies", "tests"):
        del stored["start"][name]
    then = Task.from_json(stored)
    assert (then.start.history, then.start.must_match) == ("earlier", False)
    assert then == task and then.fingerprint == task.fingerprint


def test_a_swe_bench_image_is_not_reset_to_its_base_commit(tmp_path):
    [task] = load_tasks(write_rows(tmp_path / "rows.jsonl", classic_rows()[:1]), gradable=False)
    assert task.grading.base_commit and task.start == TaskStart()


def test_what_lies_in_a_hidden_path_is_hidden():
    start = TaskStart(hide=("./tests/[id].py", "/app/data/", "*.key"))
    paths = ["tests/[id].py", "tests/i.py", "data/a/b", "database", "a.key", "src/a.key"]
    assert [path for path in paths if is_hidden(path, start, "/app")] == [
        "tests/[id].py",
        "data/a/b",
        "a.key",
    ]


TREE = [
    "tests/secret.py",
    "tests/a/b/c/secret.py",
    "tests/.a/secret.py",
    "tests/it's [a] *?\\ é\tb/secret.py",
    "tests/a/open.py",
    "tests/secretxpy",
    "src/secret.py",
    "-keys/.a.key",
    "-keys/deep/b.key",
]


@pytest.mark.parametrize("shell", [["dash"], ["bash"], ["busybox", "sh"]], ids=lambda shell: shell[0])
@pytest.mark.parametrize(
    ("pattern", "hidden"),
    [
        ("tests/**/secret.py", TREE[:4]),
        ("**/secret.py", [*TREE[:4], "src/secret.py"]),
        ("{top}/tests/**/secret.py", TREE[:4]),
        ("tests/*/secret.py", TREE[2:4]),
        ("-keys/*.key", TREE[-2:-1]),
        ("./-keys/**", TREE[-2:]),
        ("**.key", TREE[-2:]),
        ("tests/**/absent.py", []),
    ],
)
def test_the_shell_and_the_host_agree_on_what_a_pattern_hides(tmp_path, shell, pattern, hidden):
    for path in TREE:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    start = TaskStart(hide=(pattern.format(top=tmp_path),))
    assert [path for path in TREE if is_hidden(path, start, str(tmp_path))] == hidden
    subprocess.run([*shell, "-ec", f"rm -rf -- {hidden_words(start)}"], cwd=tmp_path, check=True)
    assert [path for path in TREE if not (tmp_path / path).exists()] == hidden


def harbor(tmp_path, files, name="task"):
    return load_tasks(harbor_sample(tmp_path, name, image="calc:1", files=files) / name)[0]


def test_a_harbor_folder_is_graded_in_place_and_pro_v2_is_not(tmp_path):
    task, pro = harbor(tmp_path, {"task.toml": ""}), harbor(tmp_path, {"task.toml": ""}, PRO_ID)
    assert (task.grade_in, task.start.history, task.start.services, task.network) == (
        "place",
        "all",
        True,
        True,
    )
    assert (pro.grade_in, pro.start, pro.network) == ("fresh", TaskStart(), False)


@pytest.mark.parametrize(
    ("config", "networks"),
    [
        ("[environment]\nallow_internet = false", (False, False)),
        ("[environment]\nallow_internet = true", (True, True)),
        ("[environment]\nnetwork_mode = 'no-network'\n[verifier]\nnetwork_mode = 'public'", (False, True)),
    ],
)
def test_a_harbor_task_has_the_network_that_it_asks_for(tmp_path, config, networks):
    task = harbor(tmp_path, {"task.toml": config})
    assert (task.network, task.grading.network) == networks


def test_canary_lines_are_not_shown_to_the_agent(tmp_path):
    text = f"<!-- a CANARY GUID 1 -->\n# terminal-bench-canary\n\n{STATEMENT}\n# the canary sings\n"
    assert harbor(tmp_path, {"instruction.md": text}).prompt == f"{STATEMENT}\n# the canary sings\n"


@pytest.mark.parametrize(
    "lines", ["WORKDIR /app\nWORKDIR src", "WORKDIR /build\nFROM b", "WORKDIR $HOME", ""]
)
def test_the_image_knows_a_working_directory_that_the_dockerfile_does_not_spell_out(tmp_path, lines):
    assert harbor(tmp_path, {"environment/Dockerfile": f"FROM a\n{lines}\n"}).repo_path == WORKDIR


def test_a_ready_image_keeps_its_working_directory_whatever_the_unused_dockerfile_says(tmp_path):
    files = {
        "environment/Dockerfile": "FROM a\nWORKDIR /app\n",
        "task.toml": "[environment]\ndocker_image = 'b'",
    }
    assert harbor(tmp_path, files).repo_path == WORKDIR


@pytest.mark.parametrize(
    ("config", "line", "need"),
    [
        ("[verifier.environment]\ngpus = 1", "", "a GPU for its verifier"),
        ("[agent]\nnetwork_mode = 'allowlist'", "", "a list of allowed hosts"),
        ("[environment]\nos = 'windows'", "", "Windows"),
        ("[[environment.mcp_servers]]\nname = 'a'", "", "MCP servers"),
    ],
)
def test_what_only_harbor_can_do_is_refused_by_name(tmp_path, config, line, need):
    with pytest.raises(SetupError, match=f"task needs {need}"):
        harbor(tmp_path, {"task.toml": config, "environment/Dockerfile": f"FROM a\n{line}\n"})


@pytest.mark.parametrize(
    ("name", "value"),
    [("compose", ["redis"]), ("healthcheck", True), ("steps", [{"name": "a"}]), ("gpus", 1)],
)
def test_what_an_own_row_cannot_have_is_refused_by_name(tmp_path, name, value):
    with pytest.raises(SetupError, match=f"{name}.*cannot have it"):
        own(tmp_path, **{name: value})
    assert own(tmp_path, **{name: type(value)()}) == own(tmp_path)


@pytest.mark.parametrize(
    ("command", "keeps"),
    [
        ("git checkout -q later -- tests", True),
        ("git restore -W --source=later tests", True),
        ("git checkout -- tests", False),
        ("git checkout -q HEAD -- tests", False),
        ("git restore tests", False),
    ],
)
def test_only_a_command_that_names_a_commit_keeps_the_graders_history(tmp_path, command, keeps):
    task = own(tmp_path, test_command=f"{command} && sh check.sh")
    assert format_of(task).reads_history(task) == keeps
