"""SWE-bench Pro, whose test scripts are in its repository. A V2 row points at a Harbor folder there."""

import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from confucius.errors import SetupError
from confucius.host import diffs
from confucius.host.store.task import Grading, Task
from confucius.host.tasks import fields
from confucius.host.tasks.downloads import Pinned
from confucius.host.tasks.formats import harbor
from confucius.host.tasks.formats.base import TaskFormat
from confucius.host.tasks.formats.listed import with_grading, with_network_if_it_fetches
from confucius.host.tasks.rows import Row, brief
from confucius.host.testrun.trial import GIT_APPLY, LOG_LIMIT, Trial, TrialResult

SCRIPTS_VARIABLE = "CONFUCIUS_PRO_SCRIPTS"
V1 = Pinned(
    "pro",
    "scaleapi/SWE-bench_Pro-os",
    "ca10a60a5fcae51e6948ffe1485d4153d421e6c5",
    ("run_scripts/", "dockerfiles/"),
    SCRIPTS_VARIABLE,
)
V2 = replace(V1, commit="66f92766bba642462d4bbe5479e83f91f9211862", wanted=("v2/tasks/",))

_TEST_LOG_LIMIT = 256 << 20  # read in the container, so it costs the host no memory


class Pro(TaskFormat):
    kind = name = "pro"
    columns = ("repo", "base_commit", "problem_statement", "fail_to_pass", "before_repo_set_cmd")
    typical = ("requirements", "interface", "selected_test_files_to_run", "dockerhub_tag")
    official_network = True
    memory_mb = 30 << 10
    datasets: ClassVar = {
        "pro": "ScaleAI/SWE-bench_Pro",
        "pro-hard": "ScaleAI/SWE-bench_Pro:hard",
        "pro-v1": "ScaleAI/SWE-bench_Pro:v1",
    }

    def recognises(self, row: Row) -> bool:
        return "before_repo_set_cmd" in row or ("requirements" in row and "interface" in row)

    def read(self, row: Row, gradable: bool) -> Task:
        name, given = fields.task_id(row), row.word(*fields.IMAGE_FIELDS)
        checkout = fields.script(row, "before_repo_set_cmd", required=True).split("\n")[-1]
        # V2 reuses v1's ids and columns. Graded as v1, it would silently run the old tests.
        is_v2 = "/tests/test_patch.patch" in checkout or "swe-bench_pro-v2" in given
        grading = Grading(harbor.Harbor.kind) if is_v2 else _grading(row, checkout)
        image = given or _image(name, _owner_and_name(row), row.word("dockerhub_tag"))
        task = fields.to_task(row, grading, _prompt(row), image, "/app")
        if not is_v2:
            return replace(task, secret_id=True)
        whole = harbor.read_task(_find(name, V2), gradable)
        image, path = given or whole.image, whole.repo_path or task.repo_path
        return replace(whole, image=image, repo=task.repo, repo_path=path)

    def is_gradable(self, task: Task) -> bool:
        return bool(task.grading.folder)

    def complete(self, tasks: Sequence[Task]) -> list[Task]:
        return [_with_scripts(task) for task in tasks]

    def host_files(self, task: Task) -> list[Path]:
        return [path for folder in super().host_files(task) for path in (folder, *_recipes(folder))]

    def reads_history(self, task: Task) -> bool:
        return True

    def test(self, trial: Trial, patch: str) -> TrialResult:
        grading, folder = trial.grading, Path(trial.grading.folder)
        if not (folder / "run_script.sh").is_file():
            raise trial.broken(f"{folder}/run_script.sh is gone", "Load the tasks again.")
        trial.require("bash")
        trial.require("python", "python3")
        # The official grader carries on with the old tests when it cannot check out the new ones.
        trial.set_up(f"bash -c {shlex.quote(grading.script)}", "check out its tests")
        base = shlex.quote(grading.base_commit)
        trial.set_up(f"git reset --hard {base} && git checkout {base}", "check out its base commit")
        text_only = diffs.join(change for change in diffs.split(patch) if not change.binary)
        trial.apply(text_only if diffs.split(patch) else patch, GIT_APPLY)
        trial.upload(folder, "/workspace")
        tests = shlex.quote(",".join(grading.selected_tests)) if grading.selected_tests else ""
        logs = "/workspace/stdout.log /workspace/stderr.log"
        script = f"""{exports(folder)}{grading.script}
            {trial.hook()}
            while sleep 1; do  # endless output must not fill the engine's disk
                if [ "$(du -ck {logs} | tail -n 1 | cut -f 1)" -gt {_TEST_LOG_LIMIT >> 10} ]; then
                    touch /workspace/too_long; kill -KILL 0
                fi
            done >/dev/null 2>&1 &
            bash /workspace/run_script.sh {tests} >/workspace/stdout.log 2>/workspace/stderr.log
            rm -f /workspace/output.json
            "$(command -v python || command -v python3)" /workspace/parser.py {logs} /workspace/output.json
            tail -c {LOG_LIMIT // 4} {logs}
        """
        trial.write("/workspace/entryscript.sh", script)
        trial.run_tests("bash /workspace/entryscript.sh")
        if trial.box.get("/workspace/too_long") is not None:
            return TrialResult.too_long(_TEST_LOG_LIMIT)
        try:
            tests_run = json.loads(trial.box.get("/workspace/output.json") or b"")["tests"]
            statuses = dict.fromkeys((test["name"], test["status"]) for test in tests_run)
        except (ValueError, LookupError, TypeError, RecursionError):
            return TrialResult("no_test_results", "The task's parser gave no results.", grading.fail_to_pass)
        wanted = grading.fail_to_pass + grading.pass_to_pass
        failing = [test for test in wanted if (test, "PASSED") not in statuses]
        hidden = tuple(test for test in grading.fail_to_pass if (test, "FAILED") in statuses)
        outcomes = {test: "PASSED" if (test, "PASSED") in statuses else status for test, status in statuses}
        return TrialResult.of(failing, not failing, tests=outcomes, contradicted=hidden)


def _grading(row: Row, checkout: str) -> Grading:
    row.text("base_commit", required=True)
    if not row.names("fail_to_pass"):
        raise row.error("fail_to_pass", "no test is named, so any patch would pass. Name at least one.")
    return Grading(
        Pro.kind,
        script=checkout,
        fail_to_pass=row.names("fail_to_pass"),
        pass_to_pass=row.names("pass_to_pass"),
        selected_tests=row.names("selected_test_files_to_run"),
        timeout=3600.0,
    )


def _prompt(row: Row) -> str:
    row.text("problem_statement", required=True)
    statement, requirements, interface = (
        _decoded(row.text(name)) for name in ("problem_statement", "requirements", "interface")
    )
    return f"{statement}\n\nRequirements:\n{requirements}\n\nNew interfaces introduced:\n{interface}"


def _decoded(text: str) -> str:
    """Nearly half of Pro's prose is JSON-encoded a second time."""
    if text.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(text, strict=False))
    return text


def _owner_and_name(row: Row) -> str:
    if (repo := row.word("repo")).count("/") != 1:
        raise row.error("repo", f"it must be owner/name, not {brief(repo)}. Correct it, or give an image.")
    return repo


def _with_scripts(task: Task) -> Task:
    folder = _find(task.id, V1)
    script = (folder / "run_script.sh").read_text("utf-8", "replace")
    return with_network_if_it_fetches(with_grading(task, folder=str(folder)), script)


def _image(task_id: str, repo: str, tag: str = "") -> str:
    """A v1 task's image."""
    if not tag:
        owner, name = repo.lower().split("/")
        rest = task_id.removeprefix("instance_")
        if "ec0f940ef0e8" not in task_id:  # the one image that was published under its full name
            rest = rest.removesuffix("-vnan")
            name = "element" if (owner, name) == ("element-hq", "element-web") else name
        tag = f"{owner}.{name}-{rest}"[:128]
    return f"jefzda/sweap-images:{tag}"


def _recipes(folder: Path) -> list[Path]:
    return sorted(folder.parent.parent.glob(f"dockerfiles/*_dockerfile/{folder.name}/Dockerfile"))


def exports(folder: Path) -> str:
    """The official grader repeats the ENV lines of a v1 task's two Dockerfiles as shell."""
    texts = (path.read_text("utf-8", "replace") for path in _recipes(folder))
    lines = (line.strip() for text in texts for line in text.splitlines())
    return "".join(f"export {line[4:]}\n" for line in lines if line.startswith("ENV "))


def _find(task_id: str, version: Pinned) -> Path:
    files = ("run_script.sh", "parser.py") if version is V1 else ("task.toml",)
    root = version.root()
    usual = root / version.wanted[0] / task_id
    for folder in (usual, root / task_id):
        if all((folder / name).is_file() for name in files):
            return folder.resolve()
    raise SetupError(
        f"Task {task_id} needs {' and '.join(files)} in {usual}. "
        f"Set {SCRIPTS_VARIABLE} to a checkout of {version.url} that has them."
    )
