"""SWE-bench: Lite, Verified, Multilingual and the full set, judged by the `swebench` package."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from confucius.errors import SetupError
from confucius.events.types import Json
from confucius.host import diffs
from confucius.host.store.task import Grading, Task
from confucius.host.tasks import fields, hub
from confucius.host.tasks.formats.base import TaskFormat
from confucius.host.tasks.rows import Row, brief
from confucius.host.testrun import official, swebench_process
from confucius.host.testrun.trial import GIT_APPLY, LOG_LIMIT, PATCH, START, Trial, TrialResult

# Sphinx's and Matplotlib's tests that call public web sites.
_ONLINE_TEST = re.compile(r"linkcheck|test_latex_images|test_https_imread_smoketest")
_OF_OTHER_DATASETS = ("image_url", "image_ref", "pre_commands", "f2p_patch", "expected_output_json")
_REPOSITORIES = """
    apache/druid apache/lucene astral-sh/ruff astropy/astropy axios/axios babel/babel briannesbitt/carbon
    burntsushi/ripgrep caddyserver/caddy django/django facebook/docusaurus faker-ruby/faker
    fastlane/fastlane fluent/fluentd fmtlib/fmt gin-gonic/gin gohugoio/hugo google/gson hashicorp/terraform
    immutable-js/immutable-js javaparser/javaparser jekyll/jekyll jordansissel/fpm jqlang/jq
    laravel/framework marshmallow-code/marshmallow matplotlib/matplotlib micropython/micropython
    mrdoob/three.js mwaskom/seaborn nlohmann/json nushell/nushell pallets/flask php-cs-fixer/php-cs-fixer
    phpoffice/phpspreadsheet preactjs/preact projectlombok/lombok prometheus/prometheus psf/requests
    pvlib/pvlib-python pydata/xarray pydicom/pydicom pylint-dev/astroid pylint-dev/pylint pytest-dev/pytest
    pyvista/pyvista reactivex/rxjava redis/redis rubocop/rubocop scikit-learn/scikit-learn sharkdp/bat
    sphinx-doc/sphinx sqlfluff/sqlfluff sympy/sympy tokio-rs/axum tokio-rs/tokio uutils/coreutils
    valkey-io/valkey vuejs/core
""".split()  # noqa: SIM905
_RESET = "git checkout -- .; git clean -fd; "


class SweBench(TaskFormat):
    kind = "swebench"
    name = "SWE-bench"
    columns = ("problem_statement", "FAIL_TO_PASS", "eval_script", "log_parser")
    typical = ("repo", "base_commit", "patch", "test_patch", "PASS_TO_PASS", "environment_setup_commit")
    official_network = True
    datasets: ClassVar = {
        "lite": "SWE-bench/SWE-bench_Lite",
        "verified": "SWE-bench/SWE-bench_Verified",
        "multilingual": "SWE-bench/SWE-bench_Multilingual",
    }

    def recognises(self, row: Row) -> bool:
        """Many datasets borrow these columns. A classic row's image and script exist only for SWE-bench's."""
        if row.get("FAIL_TO_PASS") is None or row.get("eval_script") is not None:
            return row.get("FAIL_TO_PASS") is not None
        if any(row.get(name) is not None for name in _OF_OTHER_DATASETS):
            return False
        repo = row.word("repo").lower()
        return (
            not repo or repo in _REPOSITORIES or "image_assets" in row or bool(row.word(*fields.IMAGE_FIELDS))
        )

    def read(self, row: Row, gradable: bool) -> Task:
        image = f"swebench/sweb.eval.x86_64.{fields.task_id(row).lower().replace('__', '_1776_')}:latest"
        prompt = row.text("problem_statement", required=True)
        task = fields.to_task(row, _grading(row), prompt, image, "/testbed")
        if gradable and (problem := _unknown_parser(task)):
            raise row.error("log_parser", problem)
        return task

    def complete(self, tasks: Sequence[Task]) -> list[Task]:
        """A classic row has no eval script, but the hub's row with its id does."""
        known = self._hub_gradings({task.id for task in tasks})
        return [replace(task, grading=_with_script(task.grading, known[task.id])) for task in tasks]

    def check(self, task: Task) -> None:
        if problem := _unknown_parser(task):
            raise SetupError(f"Task {task.id} cannot be graded: {problem} Correct its log_parser.")

    def grader(self, task: Task) -> str:
        return official.version("swebench")

    def test(self, trial: Trial, patch: str) -> TrialResult:
        trial.require("/bin/bash")
        trial.apply(
            patch,
            GIT_APPLY,
            f"{_RESET}{GIT_APPLY} --3way",
            f"{_RESET}{GIT_APPLY} --reject",
            f"{_RESET}patch --batch --forward --fuzz=5 -p1 -i {PATCH}",
            f"git apply --check --reverse {PATCH}",
        )
        trial.write("/eval.sh", trial.hooked(swebench_process.ask("script", row=_as_row(trial.task))))
        done = trial.run_tests("/bin/bash /eval.sh")
        if done.cut:
            return TrialResult.too_long(LOG_LIMIT)
        return read_log(trial.task, done.output)

    def _hub_gradings(self, ids: set[str]) -> dict[str, Grading]:
        found: dict[str, Grading] = {}
        cause = "no SWE-bench dataset on the hub has them for that id."
        smallest_first = (self.datasets[name] for name in ("verified", "lite", "multilingual"))
        try:
            for dataset in (*smallest_first, "SWE-bench/SWE-bench", "SWE-bench/SWE-bench::dev"):
                if len(found) < len(ids):
                    for row in hub.fetch(hub.Address.parse(dataset)).rows():
                        if (name := fields.task_id(row)) in ids and row.get("eval_script"):
                            found.setdefault(name, _grading(row))
        except SetupError as error:
            cause = f"the hub did not give them. {error}"
        if missing := sorted(ids - found.keys()):
            others = f" (and {len(missing) - 1} more)" if missing[1:] else ""
            raise SetupError(
                f"Task {missing[0]}{others} lacks eval_script and log_parser, and {cause} "
                "Add those fields or a test_command to the row, or run without grading."
            )
        return found


def read_log(task: Task, log: str) -> TrialResult:
    """The official verdict on an eval script's output."""
    grading = task.grading
    try:
        verdict = swebench_process.ask("verdict", row=_as_row(task), log=log)
    except TimeoutError as error:
        return TrialResult("timeout", str(error))
    if not verdict["usable"]:
        detail = "The tests gave no results, or none that fit their exit status."
        return TrialResult("no_test_results", detail, grading.fail_to_pass)
    evidence = {"tests": verdict["tests"], "contradicted": tuple(verdict["hidden"])}
    return TrialResult.of(
        verdict["failing"], verdict["resolved"], restored=_restored(grading, log), **evidence
    )


def official_report(task: Task, log: str) -> Json:
    """What `swebench` would store as report.json, for tests that printed `log`."""
    return dict(swebench_process.ask("verdict", row=_as_row(task), log=log)["report"])


def _as_row(task: Task) -> Json:
    grading = task.grading
    return {
        "instance_id": task.id,
        "image": task.image,
        "repo": task.repo,
        "version": grading.version,
        "FAIL_TO_PASS": grading.fail_to_pass,
        "PASS_TO_PASS": grading.pass_to_pass,
        "eval_script": grading.script,
        "log_parser": grading.log_parser,
        "eval_type": grading.eval_type,
    }


def _grading(row: Row) -> Grading:
    script, failing, passing = row.text("eval_script"), row.names("FAIL_TO_PASS"), row.names("PASS_TO_PASS")
    if not failing and not passing:
        raise row.error("FAIL_TO_PASS", "no test is named, so any patch would pass. Name at least one.")
    if (eval_type := row.word("eval_type") or "pass_and_fail") not in ("pass_and_fail", "fail_only"):
        raise row.error("eval_type", f"it must be pass_and_fail or fail_only, not {brief(eval_type)}.")
    if script:
        row.text("log_parser", required=True)
    if re.search(r"""['"]test_patch['"]:\s*\[\s*\{""", str(row.get("image_assets"))):
        raise row.error("image_assets", "tests that download pictures are not supported. Leave this row out.")
    online = row.word("repo") == "psf/requests" or any(map(_ONLINE_TEST.search, failing + passing))
    online = online or fields.fetches(script, row.text("patch"), row.text("test_patch"))
    return Grading(
        SweBench.kind,
        script=diffs.tidy(script),
        fail_to_pass=failing,
        pass_to_pass=passing,
        version=row.word("version"),
        log_parser=row.word("log_parser"),
        eval_type=eval_type,
        network=online if script else None,
    )


def _restored(grading: Grading, log: str) -> tuple[str, ...]:
    """The files of the hidden tests that the script put back before it ran them."""
    if re.search(
        r"^(error: (pathspec|patch failed|.*already exists)|fatal: )", log.partition(START)[0], re.M
    ):
        return ()
    commands = re.findall(r"^(?:git checkout \S+|rm -f) (.*)", grading.script.partition(START)[0], re.M)
    return tuple(sorted(diffs.touched(grading.test_patch).intersection(" ".join(commands).split())))


def _with_script(grading: Grading, known: Grading) -> Grading:
    network = known.network if grading.network is None else grading.network
    taken = {name: getattr(known, name) for name in ("script", "log_parser", "eval_type")}
    return replace(grading, network=network, **taken)


def _unknown_parser(task: Task) -> str:
    if not (parser := task.grading.log_parser) or parser in swebench_process.parsers():
        return ""
    nearest = difflib.get_close_matches(parser, swebench_process.parsers(), 1, 0)[0]
    return f"swebench has no parser {brief(parser)}. The nearest is {nearest}."
