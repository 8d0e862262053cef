"""One small task in the layout of each training dataset, and the code that grading them needs.

The datasets' repositories cannot be reached from CI, so small parsers written here stand in for theirs. Where a
format's CONFUCIUS_*_CODE variable names a real checkout, the tests use that in place of the stand-in.
"""

import difflib
import functools
import json
import os
import subprocess
import sys
import tomllib
from importlib import metadata

import pytest
from uv import find_uv_bin

from confucius.host.bundle.cache import cached, digest
from confucius.host.tasks.formats import FORMATS
from tests.support import images
from tests.support.runs import CHECKOUT
from tests.support.tasks import diff

NAMES = ("swe-smith", "swe-gym", "r2e-gym", "swe-rebench", "swe-rebench-v2", "swe-bench-live", "multi-swe")
STATEMENT = "calc.add(2, 3) returns -1. It should return the sum."
BUGGY = images.BUGGY_REPOSITORY["calc.py"]
# A search for the two odd names finds any copy of the answer or of the hidden tests, compiled or not.
FIXED = BUGGY.replace("return a - b", "true_answer = a + b\n    return true_answer")
HIDDEN = "import calc\n\n\ndef test_kept_secret():\n    assert calc.add(-2, -3) == -5\n"
VISIBLE = "import calc\n\n\ndef test_double():\n    assert calc.double(2) == 4\n"
FIX, TEST_PATCH = diff("calc.py", FIXED), diff("tests/test_hidden.py", HIDDEN)
FAILING, PASSING = "tests/test_hidden.py::test_kept_secret", "tests/test_calc.py::test_double"

_SOURCES = {
    ".gitignore": "__pycache__/\n",
    "calc.py": BUGGY,
    "tests/test_calc.py": VISIBLE,
    "conftest.py": "",
}
GIT = "export GIT_AUTHOR_NAME=setup GIT_COMMITTER_NAME=setup EMAIL=setup@localhost\n"
_FIX_IN_THE_FUTURE = f"""{GIT}git tag base && git checkout -qb later && git apply /tmp/fix /tmp/tests
    git add -A && git commit -qm Fix && git checkout -q main && rm /tmp/fix /tmp/tests
"""
_PYTEST = '#!/bin/sh\nPYTHONPATH=/usr/lib/pytest exec python3 -m pytest "$@"\n'
_CONDA = 'conda() { PATH="/opt/miniconda3/envs/$2/bin:$PATH"; }\n'

_SUMMARY = """
def read(log, *_):
    lines = [line.split() for line in log.splitlines()]
    return {w[1]: w[0] for w in lines if w[1:] and w[0] in ("PASSED", "FAILED", "ERROR", "SKIPPED", "XFAIL")}
"""
STAND_INS = {
    "swe-gym": {
        "swebench/harness/constants.py": "MAP_REPO_VERSION_TO_SPECS = "
        + repr(
            {
                "getmoto/moto": {
                    version: {"test_cmd": "pytest -n0 -rA"} for version in ("4.1", "4.2", "5.0")
                },
                "python/mypy": {"1.10": {"test_cmd": "pytest -rA -k"}},
                "facebookresearch/hydra": {"1.1": {"test_cmd": "pytest -rA"}},
            }
        ),
        "swebench/harness/log_parsers.py": f"{_SUMMARY}MAP_REPO_TO_PARSER = {{'facebookresearch/hydra': read}}",
    },
    "r2e-gym": {
        "src/r2egym/repo_analysis/execution_log_parser.py": """
def parse_log_pytest(log):
    found = {}
    for line in log.partition("short test summary info")[2].splitlines():
        if word := next((word for word in ("PASSED", "FAILED", "ERROR") if word in line), None):
            found[line.partition("::")[2].replace("::", ".")] = word
    return found
"""
    },
    "swe-rebench": {
        "swebench/harness/constants/__init__.py": "",
        "swebench/harness/log_parsers/python.py": f"{_SUMMARY}MAP_REPO_TO_PARSER_PY = {{'parse_log_pytest': read}}",
    },
    "swe-rebench-v2": {
        "lib/agent/swe_constants.py": "",
        "lib/agent/log_parsers.py": f"{_SUMMARY}NAME_TO_PARSER = "
        "dict.fromkeys(['parse_log_pytest', 'parse_log_jq', 'parse_log_cargo'], read)",
    },
    "swe-bench-live": {
        "evaluation/evaluation.py": f"import datasets\n{_SUMMARY}default_pytest_parser = read",
    },
}


def shared_rows(name):
    path = images.SHARED.parent / "training" / f"{name}.jsonl"
    if not path.exists():
        images.unavailable(f"../shared/data/training/{path.name} is not on this machine")
    return path, [json.loads(line) for line in path.read_text().split("\n") if line]


def serve_stand_ins(server):
    for name, files in STAND_INS.items():
        server.archive(FORMATS[name].code, files)


def installed(*requirements):
    """A folder that holds these packages alone. `swesmith` has a top-level `tests`, so it stays out of our venv."""

    def fill(folder):
        command = [find_uv_bin(), "pip", "install", "-q", "--compile-bytecode", "--no-deps", *requirements]
        environment = {**os.environ, "UV_SYSTEM_CERTS": "1"}
        subprocess.run(
            [*command, "--python", sys.executable, "--target", folder], env=environment, check=True
        )

    return cached("test-datasets", digest(sys.version, *requirements), fill)


@functools.cache
def packages():
    """The packages of the datasets' extras, and the few of their dependencies that their parsers import."""
    extras = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    own = [each for name in ("swe-smith", "multi-swe") for each in extras[name] if "confucius" not in each]
    return installed(*own, "dataclasses-json==0.6.7", "marshmallow==3.26.1", "typing-inspect==0.9.0")


@pytest.fixture
def dataset_packages(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(packages())])


@functools.cache
def with_pytest():
    """Debian with this machine's pytest, in a place that is not on PATH."""
    names = ("pytest", "pluggy", "iniconfig", "packaging", "pygments")
    wanted = (
        each
        for name in names
        for each in metadata.files(name)
        if each.match("*.py") or each.name == "METADATA"
    )
    files = {f"/usr/lib/pytest/{each}": each.read_binary() for each in sorted(wanted)}
    return images.derive(
        images.debian(), files=files, run="python3 -m compileall -q /usr/lib/pytest", name="pytest"
    )


def conda_layout(sources, run, files=None):
    conda = {"/opt/miniconda3/bin/activate": _CONDA, "/opt/miniconda3/envs/testbed/bin/pytest": _PYTEST}
    return _layout("/testbed", sources, run, conda | (files or {}))


def _layout(repo, sources, run, files):
    options = {"repository": repo, "sources": sources, "workdir": repo, "name": "dataset"}
    return images.derive(with_pytest(), files=files, run=f"cd {repo}\n{run}", **options)


def _with_future(repo, files=None, run=""):
    files = {"/tmp/fix": FIX, "/tmp/tests": TEST_PATCH, **(files or {"/usr/local/bin/pytest": _PYTEST})}
    return _layout(repo, _SOURCES, _FIX_IN_THE_FUTURE + run, files)


def row(name, image=None):
    """The task in that dataset's columns. Its image is built here, unless one is given."""
    made, build = globals()["_" + name.replace("-", "_")]()
    return {"instance_id": name, **made, "image": image or build()}


_CLASSIC = {
    "repo": "example/calc",
    "base_commit": "base",
    "problem_statement": STATEMENT,
    "patch": FIX,
    "test_patch": TEST_PATCH,
    "FAIL_TO_PASS": [FAILING],
    "PASS_TO_PASS": [],
}


def _conda_with_future():
    return conda_layout(_SOURCES, _FIX_IN_THE_FUTURE, {"/tmp/fix": FIX, "/tmp/tests": TEST_PATCH})


def _swe_smith():
    """The image has no bug, bytecode of both secrets, and what `setup.py install` leaves.

    The task's branch has the bug, and then loses the tests."""
    name = "mewwts__addict.75284f95.func_pm_op_change__a1b2c3d4"
    bug = diff("calc.py", BUGGY, FIXED)
    script = f"""{GIT}/opt/miniconda3/envs/testbed/bin/pytest -q -p no:cacheprovider
        mkdir -p build/lib && cp calc.py build/lib && echo '*' >build/.gitignore
        python3 -m zipfile -c /opt/calc.egg calc.py && cp calc.py /opt/miniconda3/envs/testbed
        git checkout -qb {name} && git apply /tmp/bug && git commit -qam 'Bug Patch' && rm /tmp/bug
        git rm -q tests/test_hidden.py && git commit -qm 'Remove F2P Tests' && git checkout -q main
    """
    columns = {
        "instance_id": name,
        "repo": "swesmith/mewwts__addict.75284f95",
        "patch": bug,
        "problem_statement": STATEMENT,
        "FAIL_TO_PASS": [FAILING],
        "PASS_TO_PASS": [PASSING],
    }
    sources = _SOURCES | {"calc.py": FIXED, "tests/test_hidden.py": HIDDEN}
    return columns, lambda: conda_layout(sources, script, {"/tmp/bug": bug})


def _swe_gym():
    return _CLASSIC | {"repo": "facebookresearch/hydra", "version": "1.1"}, _conda_with_future


def _swe_rebench():
    config = {
        "install": "true",
        "test_cmd": "pytest -rA",
        "log_parser": "parse_log_pytest",
        "eval_commands": None,
    }
    return _CLASSIC | {"install_config": config}, _conda_with_future


def _swe_rebench_v2():
    """Its build changed a file that git tracks."""
    config = {
        "base_image_name": "python",
        "test_cmd": ["cd tests", "cd .. && pytest -rA"],
        "log_parser": "parse_log_pytest",
    }
    columns = _CLASSIC | {"install_config": config, "PASS_TO_PASS": [f"{PASSING} [1.5 ms]"]}
    return columns, lambda: _with_future("/calc", run="echo '# built' >>calc.py")


def _swe_bench_live():
    columns = _CLASSIC | {
        "test_cmds": ["pytest -rA"],
        "log_parser": "pytest",
        "PASS_TO_PASS": [PASSING, "gone"],
    }
    return columns, lambda: _with_future("/testbed")


def _r2e_gym():
    """One hidden test is expected to end in error, so the tests never exit with 0.

    As with pandas, a later release of one of its packages is installed and cached.
    """
    tests = HIDDEN + "\n\ndef test_broken(no_such_fixture):\n    pass\n"
    kinds = {" ": "context", "+": "added", "-": "deleted"}
    lines = list(difflib.unified_diff(BUGGY.splitlines(), FIXED.splitlines(), n=99))[3:]
    hunk = {
        "descriptor": {"old_range": {"start": 1, "length": 6}, "new_range": {"start": 1, "length": 7}},
        "line_group": {"all_lines": [{"content": line[1:], "type": kinds[line[0]]} for line in lines]},
    }
    sides = {"minus_file": {"path": "a/calc.py"}, "plus_file": {"path": "b/calc.py"}}
    change = {"header": {"file": {"path": "calc.py"}}, "hunks": [hunk], **sides}
    columns = {
        "repo_name": "calc",
        "commit_hash": "5f" * 20,
        "problem_statement": f"Write an issue.\n[ISSUE]\n{STATEMENT}\n[/ISSUE]",
        "parsed_commit_content": json.dumps({"file_diffs": [change]}),
        "expected_output_json": json.dumps(
            {"\x1b[1mtest_kept_secret\x1b[0m": "PASSED", "test_broken": "ERROR"}
        ),
    }
    files = {"/r2e_tests/test_1.py": tests, "/tmp/pytest": _PYTEST, "/tmp/release.py": FIXED}
    script = """mkdir -p .venv/bin && mv /tmp/pytest .venv/bin && echo '*' >.venv/.gitignore
        echo 'pytest -rA r2e_tests # test_kept_secret' >run_tests.sh && echo '# built' >>.gitignore
        mkdir frames && touch frames/__init__.py
        for place in .venv/lib/python3.7/site-packages /root/.cache/uv/archive-v0/x1Y; do
            mkdir -p $place/frames $place/frames-2.0.dist-info && cp /tmp/release.py $place/frames/core.py
        done; rm /tmp/release.py
    """
    return columns, lambda: _with_future("/testbed", files, script)


def _multi_swe():
    """It has the name of a repository whose parser, in the real package, reads pytest's summary."""

    def result(passed, failed=()):
        counts = {"passed_count": len(passed), "failed_count": len(failed), "skipped_count": 0}
        return counts | {"passed_tests": list(passed), "failed_tests": list(failed), "skipped_tests": []}

    columns = {
        "org": "networkx",
        "repo": "networkx",
        "number": 7,
        "state": "closed",
        "title": "Use true_answer",
        "body": "",
        "base": {"label": "", "ref": "main", "sha": "base"},
        "resolved_issues": [{"number": 6, "title": STATEMENT, "body": None}],
        "fix_patch": FIX,
        "test_patch": TEST_PATCH,
        "fixed_tests": {FAILING: {"run": "NONE", "test": "FAIL", "fix": "PASS"}},
        "f2p_tests": {FAILING: {"run": "NONE", "test": "FAIL", "fix": "PASS"}},
        "p2p_tests": {PASSING: {"run": "PASS", "test": "PASS", "fix": "PASS"}},
        "s2p_tests": {},
        "n2p_tests": {},
        "run_result": result([PASSING]),
        "test_patch_result": result([PASSING], [FAILING]),
        "fix_patch_result": result([PASSING, FAILING]),
    }
    script = "#!/bin/bash\nset -e\ncd /home/networkx\ngit apply /home/test.patch /home/fix.patch\npytest -rA # test_kept_secret\n"
    files = {
        "/usr/local/bin/pytest": _PYTEST,
        "/home/fix.patch": FIX,
        "/home/test.patch": TEST_PATCH,
        "/home/fix-run.sh": script,
    }
    return columns, lambda: _with_future("/home/networkx", files)


def source_of(project, version):
    """A project's source release from PyPI, unpacked."""

    def fill(folder):
        wanted = ["--no-deps", "--no-binary", project, f"{project}=={version}"]
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "-d", folder, *wanted], check=True)
        subprocess.run(
            ["tar", "-xf", f"{project}-{version}.tar.gz", "--strip-components=1"], cwd=folder, check=True
        )

    return cached("test-datasets", f"{project}-{version}", fill)
