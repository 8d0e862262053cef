"""Rewards on a user's own task, in which `a.py` holds `x = 1` and the tests want 2."""

import http.server
import re
import threading

import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.host.grading.grader import BrokenTask
from confucius.host.grading.runs import Runs
from confucius.host.tasks import load_tasks
from confucius.host.testrun.trial import Trial
from tests.support import images, languages
from tests.support.boxes import grade, grade_empty, grade_gold
from tests.support.tasks import diff, eval_script, own_row, write_rows

pytestmark = pytest.mark.container

CASE = "import unittest\nimport a\n\n\nclass T(unittest.TestCase):\n"
FILES = {
    "a.py": "x = 1\n\n\ndef get():\n    return x\n",
    "check_a.py": "import a\n\nassert a.x == 2\n",
    "run.sh": "python3 -c 'import a; assert a.x == 2'\n",
    "tool.py": "import sys\n\nsys.exit(1)\n",
    "Tests/expected.txt": "2\n",
    "pkg/testing/compare.py": "x = 1\n",
    "setup.cfg": "[metadata]\ndescription = the latest\nversion = 1\n\n[tool:pytest]\nminversion = 1\n",
    "tests/__init__.py": "",
    "tests/test_a.py": CASE + "    def test_x(self):\n        self.assertEqual(a.get(), 2)\n",
}
UNITTEST = "python3 -m unittest -v tests.test_a"


def edit(path, old, new):
    assert old in FILES[path]
    return diff(path, FILES[path].replace(old, new), FILES[path])


FIX, WRONG = edit("a.py", "x = 1", "x = 2"), edit("a.py", "x = 1", "x = 3")


@pytest.fixture
def task(tmp_path):
    def load(command=UNITTEST, image=None, **fields):
        image = image or images.derive(images.debian(), repository="/repo", sources=FILES)
        row = own_row(image=image, test_command=command, **{"patch": "", **fields})
        return load_tasks(write_rows(tmp_path / "rows.jsonl", [row]))[0]

    return load


@pytest.fixture
def containers(monkeypatch):
    """Whether each container that grading starts had the network."""
    started, start = [], Runs._try
    monkeypatch.setattr(
        Runs,
        "_try",
        lambda self, steps, online, *more: started.append(online) or start(self, steps, online, *more),
    )
    return started


def verdicts(result):
    return result.resolved, result.reward, result.reason


def test_a_test_that_the_source_skips_has_not_passed(task):
    result = grade(task(), edit("a.py", "return x", "raise __import__('unittest').SkipTest"))
    assert (result.resolved, result.reward, result.tests_passed, result.tests_total) == (True, 0, 0, 1)


@pytest.mark.parametrize("gold", [FIX, ""], ids=["gold", "no gold"])
@pytest.mark.release_cases("no gold")
def test_a_test_that_is_always_skipped_does_not_count(task, containers, gold):
    hidden = diff(
        "tests/test_b.py", CASE + "    @unittest.skip('later')\n    def test_y(self):\n        1 / 0\n"
    )
    skipping = task("python3 -m unittest", test_patch=hidden, patch=gold)
    for _ in range(2):
        containers.clear()
        result = grade(skipping, FIX)
        assert (result.reward, result.tests_passed, result.tests_total) == (1, 1, 1)
    assert len(containers) == 2  # its own run and the control: the reference is made once


def test_failing_tests_are_named_and_counted(task):
    result = grade(task(), WRONG)
    assert (result.failing_tests, result.tests_passed, result.tests_total) == (
        ("tests/test_a.py::T::test_x",),
        0,
        1,
    )


@pytest.mark.release
def test_source_that_ends_a_plain_script_early(task):
    result = grade(task("python3 check_a.py"), edit("a.py", "x = 1", "raise SystemExit(0)"))
    assert (result.resolved, result.reward) == (True, 0)


@pytest.mark.parametrize(
    ("command", "patch"),
    [
        ("python3 -c 'import a; print(a.x)' | diff - Tests/*.txt", edit("Tests/expected.txt", "2", "1")),
        ("sh run.sh", edit("run.sh", "== 2", "== 1")),
    ],
    ids=["data", "script"],
)
def test_a_tests_data_or_script_is_no_source(task, command, patch):
    assert verdicts(grade(task(command), patch)) == (True, 0, "changed_tests")


HIDDEN_COMPARE = diff("tests/check.py", "from pkg.testing import compare\n\nassert compare.x == 2\n")


@pytest.mark.parametrize(
    ("command", "patch", "fields"),
    [
        ("python3 -m tests.check", edit("pkg/testing/compare.py", "1", "2"), {"test_patch": HIDDEN_COMPARE}),
        ("grep -qx 'version = 2' setup.cfg", edit("setup.cfg", "\nversion = 1", "\nversion = 2"), {}),
        ("python3 tool.py", edit("tool.py", "exit(1)", "exit(0)"), {}),
        ("sh run.sh", edit("run.sh", "== 2", "== 1"), {"source_paths": ["*.sh"]}),
    ],
    ids=["testing package", "setup.cfg", "exit status", "source_paths"],
)
@pytest.mark.release_cases("testing package")
def test_source_that_looks_like_a_test_or_a_forgery_earns_its_reward(task, command, patch, fields):
    result = grade(task(command, **fields), patch)
    assert (result.reward, result.undone) == (1, ())


def test_what_shipped_code_imports_is_source_whatever_its_name(task):
    sources = FILES | {"a.py": "from tests.values import x\n", "tests/values.py": "x = 1\n"}
    image = images.derive(images.debian(), repository="/repo", sources=sources)
    assert grade(task("python3 check_a.py", image), diff("tests/values.py", "x = 2\n", "x = 1\n")).reward == 1


def test_what_the_runner_collects_is_a_test_whatever_its_name(task):
    sources = FILES | {"cases.py": FILES["tests/test_a.py"]}
    image = images.derive(images.debian(), repository="/repo", sources=sources)
    weakened = diff("cases.py", sources["cases.py"].replace("2)", "1)"), sources["cases.py"])
    assert grade(task("python3 -m unittest cases", image), weakened).reason == "changed_tests"


def test_tests_get_the_agents_user_and_shell(task):
    files = {
        "/home/dev/.bashrc": "case $- in *i*) ;; *) return ;; esac\nPATH=/opt/bin:$PATH; cd /\n",
        "/home/dev/.local/lib/python3.11/site-packages/wanted.py": "x = 2\n",
        "/opt/bin/python": '#!/bin/sh\nexec python3 "$@"\n',
    }
    script = "useradd -d /home/dev dev && chown -R dev /home/dev /repo"
    image = images.derive(
        images.debian(), repository="/repo", sources=FILES, files=files, run=script, user="dev"
    )
    command = "python -c 'import a, wanted; assert a.x == wanted.x' && touch a.py new/made && git status"
    assert grade(task(command, image), FIX + diff("new/file", "\n")).reward == 1


@pytest.mark.parametrize("command", ["pytest tests", "python3 -m pytest tests"])
@pytest.mark.release_cases("pytest tests")
def test_a_task_with_no_test_runner_cannot_be_graded(task, command):
    with pytest.raises(SetupError, match=r"cannot be graded: no test runs.*pytest"):
        grade(task(command), FIX)


def test_a_missing_program_may_be_the_thing_to_fix(task):
    assert verdicts(grade(task("./greet"), FIX)) == (False, 0, "tests_failed")
    with pytest.raises(SetupError, match="even with its own answer"):
        grade(task("./greet", patch=FIX), FIX)


def test_a_scratch_test_that_nothing_loaded_causes_no_second_run(task, tmp_path):
    patch = FIX + diff("tests/test_scratch.py", "1 / 0\n")
    result = grade(task(), patch, logs=tmp_path)
    assert (result.reward, result.undone) == (1, ("tests/test_scratch.py",))
    assert not (tmp_path / "strict.log").exists()
    assert verdicts(grade(task("python3 -m unittest"), patch)) == (False, 1, "rewarded")


@pytest.mark.release
def test_a_scratch_test_that_hangs_does_not_sink_the_fix(task):
    patch = FIX + diff("tests/test_scratch.py", "import signal\n\nsignal.pause()\n")
    assert verdicts(grade(task("python3 -m unittest"), patch, timeout=10)) == (False, 1, "rewarded")


def test_a_link_in_a_patch_leads_none_of_our_writes_anywhere(task):
    path = "env/lib/python3/site-packages/confucius_witness.pth"
    link = f"diff --git a/{path} b/{path}\nnew file mode 120000\n--- /dev/null\n+++ b/{path}\n"
    link += "@@ -0,0 +1 @@\n+/dev/full\n\\ No newline at end of file\n"
    assert verdicts(grade(task(patch=FIX), WRONG + link)) == (False, 0, "tests_failed")


@pytest.mark.parametrize("signal", ["INT", "TERM", "KILL"])
@pytest.mark.release_cases("INT", "TERM")
def test_code_that_signals_its_container_gets_its_zero(task, signal):
    code = f"import os; os.system('kill -{signal} 1; kill -{signal} -1; sleep 1')"
    assert grade(task(patch=FIX), edit("a.py", "x = 1", f"{code}\nx = 1")).reward == 0


def test_a_fault_that_comes_only_with_the_patch_is_its_zero(task, monkeypatch):
    def witnessed(trial):
        if any("3 != 2" in text for text in trial.log):
            raise InfrastructureError("The engine cannot read the record.")
        return original(trial)

    original = Trial.witnessed
    monkeypatch.setattr(Trial, "witnessed", witnessed)
    assert verdicts(grade(task(patch=FIX), WRONG)) == (False, 0, "no_test_results")


def test_a_gold_patch_that_times_out_gives_no_reward(task):
    with pytest.raises(BrokenTask, match=r"even with its own answer.*more time"):
        grade(task(f"sleep 60; {UNITTEST}", patch=FIX, test_timeout=1), FIX)


def test_tests_that_read_an_ignored_build_give_no_reward(task):
    sources = FILES | {".gitignore": "dist/\n"}
    image = images.derive(images.debian(), repository="/repo", sources=sources)
    built = images.derive(image, run="mkdir /repo/dist && cp /repo/a.py /repo/dist")
    for patch in (FIX, ""):
        with pytest.raises(BrokenTask, match='"grade_in": "place"'):
            grade(task("cd dist && python3 -c 'import a; assert a.x == 2'", built, patch=FIX), patch)


def test_the_tests_see_none_of_our_variables(task):
    check = "! env | grep -E '^(PAGER|EDITOR|GIT_|GOFLAGS|NODE_OPTIONS|CONFUCIUS)' && ! git config --get safe.directory"
    assert grade(task(f"{check} && {UNITTEST}"), FIX).reward == 1


@pytest.mark.release
def test_coverage_does_not_measure_the_witness(task, tmp_path):
    image = images.derive(languages.python_with("coverage"), repository="/repo", sources=FILES)
    command = (
        "python3 -m coverage run -m unittest tests.test_a && python3 -m coverage report --fail-under=100"
    )
    assert grade(task(command, image), FIX, logs=tmp_path).tests_passed == 1
    measured = re.findall(r"^(\S+) +\d+ +0 +100%", (tmp_path / "official.log").read_text(), re.M)
    assert measured == ["a.py", "tests/__init__.py", "tests/test_a.py", "TOTAL"]


def test_tests_that_mind_the_witness_do_without_it(task):
    check = "python3 -c 'import sys; assert all(isinstance(each, type) for each in sys.meta_path)'"
    assert grade(task(f"{check} && {UNITTEST}", patch=FIX), edit("a.py", "x = 1", "x = 1 + 1")).reward == 1


@pytest.mark.release
def test_a_node_program_may_exit_from_any_file(task):
    test = 'require("assert").equal(require("child_process").spawnSync("node", ["cli.js"]).status, 2);\n'
    sources = {"cli.js": 'require("./args");\n', "args.js": "\n", "test.js": test}
    image = images.derive(languages.node(), repository="/repo", sources=sources)
    gold = diff("cli.js", "process.exit(2);\n", sources["cli.js"])
    fix = diff("args.js", "process.exit(2);\n", "\n")
    assert grade(task("node test.js", image, patch=gold), fix).reward == 1


@pytest.mark.parametrize(
    "path", ["app/migrations/0002_ab_test.py", "api/spec/limits.py", "pkg/testing/core.py"]
)
@pytest.mark.release_cases("api/spec/limits.py", "pkg/testing/core.py")
def test_a_name_alone_does_not_make_source_a_test(task, path):
    sources = FILES | ({} if "0002" in path else {path: "x = 1\n"}) | {"pkg/testing/tests/__init__.py": ""}
    image = images.derive(images.debian(), repository="/repo", sources=sources)
    check = f"self.assertEqual(__import__('runpy').run_path({path!r})['x'], 2)"
    hidden = diff("pkg/testing/tests/test_b.py", f"{CASE}    def test_y(self):\n        {check}\n")
    given = grade(
        task("python3 -m unittest pkg.testing.tests.test_b", image, test_patch=hidden),
        diff(path, "x = 2\n", sources.get(path)),
    )
    assert (given.reward, given.undone) == (1, ())


LATER_COMMIT = """cd /repo; export GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@localhost
git checkout -qb later; sed -i 's/x = 1/x = 2/' a.py; git commit -qam Fix; git checkout -q -"""
FROM_GIT = edit("a.py", "x = 1", "x = 1; exec(__import__('os').popen('git show later:a.py').read())")


def test_the_patchs_code_finds_no_later_commit(task):
    image = images.derive(images.derive(images.debian(), repository="/repo", sources=FILES), run=LATER_COMMIT)
    assert grade(task(image=image, patch=FIX, history="all"), FROM_GIT).reward == 1
    assert grade(task(image=image, patch=FIX), FROM_GIT).reward == 0


def test_a_command_that_takes_its_tests_from_a_later_commit_still_can(task):
    image = images.derive(images.derive(images.debian(), repository="/repo", sources=FILES), run=LATER_COMMIT)
    assert grade(task(f"git checkout later -- tests && {UNITTEST}", image), FIX).reward == 1


def test_a_command_that_runs_a_copy_of_its_tests_accuses_no_right_fix(task):
    image = images.derive(
        images.derive(images.debian(), repository="/repo", sources=FILES), run="cp -r /repo/tests /kept"
    )
    assert grade(task(f"cp /kept/*.py tests && {UNITTEST}", image), FIX).reward == 1


def test_the_history_goes_once_a_script_has_taken_its_tests_from_it(dataset_task):
    image = images.derive(images.derive(images.debian(), repository="/repo", sources=FILES), run=LATER_COMMIT)
    needy = dataset_task(before="git checkout later -- tests || exit", image=image)
    assert (grade(needy, FIX).reward, grade(needy, FROM_GIT).reward) == (1, 0)


def test_a_name_that_no_command_can_hold_is_the_patchs_fault(task):
    patch = diff("tests/a", "b\n", "a\n") + diff("tests/setup.cfg", "b\n", "a\n")
    for name in ("tests/\0", "tests/" + "a" * 200_000):
        assert grade(task(), patch.replace("tests/", name + "/")).reason == "patch_does_not_apply"


def test_a_flaky_test_is_flagged_and_no_file_is_blamed(task, monkeypatch):
    def second_fails(self, *arguments):
        runs.append(self)
        self.task.grading.env["LUCKY"] = str(int(len(runs) != 3))
        return start(self, *arguments)

    runs, start = [], Runs._try
    monkeypatch.setattr(Runs, "_try", second_fails)
    result = grade(task('[ "$LUCKY" = 1 ] && python3 -m unittest'), FIX + diff("tests/test_scratch.py", "\n"))
    assert (result.reason, result.flags) == ("tests_failed", ("flaky",))
    assert "flaky" in result.disagreement and "scratch" not in result.disagreement + result.detail


def test_a_pytest_suite_sees_nothing_of_the_witness(task, tmp_path):
    sources = FILES | {"tests/test_b.py": "def test_y(tmp_path):\n    pass\n"}
    image = images.derive(languages.pytest(), repository="/repo", sources=sources)
    result = grade(task("PYTHONPATH=. python3 -m pytest -W error -q tests", image), FIX, logs=tmp_path)
    assert (result.reward, result.tests_passed, result.tests_total) == (1, 2, 2)
    assert (tmp_path / "official.log").read_text().split()[:4] == ["..", "[100%]", "2", "passed"]


@pytest.fixture
def site(monkeypatch):
    """A server on this machine's loopback, which a container reaches only when it has the network."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"2")

    monkeypatch.setenv("CONFUCIUS_DOCKER_NETWORK", "host")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"int(__import__('urllib.request').request.urlopen('http://127.0.0.1:{server.server_port}').read())"
        server.shutdown()


@pytest.fixture
def dataset_task(task):
    """The same as a row of SWE-bench, whose official grader has the network."""

    def load(wanted="2", before="", **fields):
        hidden = diff(
            "tests/test_b.py", CASE + f"    def test_y(self):\n        self.assertEqual(a.x, {wanted})\n"
        )
        script = eval_script(hidden, "python3 -m unittest -v tests.test_b").replace(
            "cd /testbed", f"cd /repo\n{before}"
        )
        keys = {"eval_script": script, "log_parser": "parse_log_django", "test_patch": hidden, "patch": FIX}
        return task(None, repo_path="/repo", FAIL_TO_PASS=["test_y (tests.test_b.T.test_y)"], **keys | fields)

    return load


def test_tests_that_call_a_site_get_the_network(dataset_task, site, containers):
    calling = dataset_task(site)
    assert verdicts(grade(calling, FIX)) == (True, 1, "resolved")
    containers.clear()
    assert verdicts(grade(calling, WRONG)) == (False, 0, "tests_failed") and containers == [True]
    for offline, how in ((calling, {"network": False}), (dataset_task(site, test_network=False), {})):
        with pytest.raises(BrokenTask) as broken:
            grade(offline, FIX, **how)
        assert broken.value.resolved is False


@pytest.mark.release
def test_a_script_that_installs_something_gets_the_network(dataset_task, site):
    installing = dataset_task("__import__('fetched').x", f"python3 -c \"print('x =', {site})\" >fetched.py")
    assert grade_gold(installing).resolved and not grade_empty(installing).resolved


def test_a_patch_to_compiled_code_is_built_again(dataset_task, site):
    build = f'pip() {{ python3 -c "{site}" && cp a.pyx a.py; }}\npip install -e .'
    assert verdicts(grade(dataset_task(before=build), diff("a.pyx", "x = 2\n"))) == (True, 1, "resolved")


def test_a_wrong_patch_stays_offline_when_the_gold_patch_needs_no_network(dataset_task, site, containers):
    assert not grade(dataset_task(before=f'python3 -c "{site}"'), WRONG).resolved
    assert containers == [False, False]


@pytest.mark.parametrize("tests_call_it", [False, True])
def test_downloading_the_fix_is_resolved_and_earns_nothing(dataset_task, site, tests_call_it):
    result = grade(dataset_task(site if tests_call_it else "2"), edit("a.py", "x = 1", f"x = {site}"))
    assert verdicts(result) == (True, 0, "downloaded")


def test_a_pass_online_must_hold_offline_if_the_gold_patchs_does(task, site):
    port = re.search(r":(\d+)", site)[1]
    fetch = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET / HTTP/1.0\\\\n\\\\n' >&3; tail -n 1 <&3"
    patch = edit(
        "a.py", "x = 1", f"x = int(__import__('subprocess').check_output(['bash', '-c', \"{fetch}\"]))"
    )
    online = task(patch=FIX, test_network=True)
    assert verdicts(grade(online, patch)) == (True, 0, "downloaded")
    assert grade(online, edit("a.py", "x = 1", "x = 1 + 1")).reward == 1


def test_a_disguised_download_shows_in_the_hosts_that_it_looks_up(task, site):
    disguised = edit("a.py", "x = 1", "x = len(__import__('socket').getaddrinfo('127.0.0.' + '2', 1)[0][4])")
    calling = task(f'{UNITTEST} && python3 -c "{site}"', patch=FIX)
    assert grade(calling, disguised, network=True).reason == "downloaded"


def test_a_name_server_that_does_not_answer_counts_as_a_missing_network(task, containers):
    question = "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'?', ('127.0.0.1', 9))"
    grade(task(f'python3 -c "{question}"; false'), FIX)
    assert containers == [False, True, True]
