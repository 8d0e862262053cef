"""Tasks for tests: the ten shared ones, and one small bug in each format that Confucius reads."""

import difflib
import json
import os
import re

from tests.support import images

QUICK = ("sympy__sympy-20590", "pallets__flask-5014", "django__django-11133")
TEN = (
    *QUICK,
    "sympy__sympy-21847",
    "sympy__sympy-24066",
    "django__django-17087",
    "pytest-dev__pytest-7490",
    "pytest-dev__pytest-10051",
    "sphinx-doc__sphinx-8721",
    "sphinx-doc__sphinx-9711",
)
# The image of each takes about a minute to build.
CHOSEN = TEN if os.environ.get("CONFUCIUS_ALL_TASKS") else ("pallets__flask-5014",)
STATEMENT = "calc.add(2, 3) returns -1. It should return the sum."
PRO_ID = "instance_example__calc-" + "5f" * 20 + "-vnan"


def diff(path, after, before=None):
    """A patch that gives `path` new text. `before` defaults to its text in the small repository, if any."""
    before = images.BUGGY_REPOSITORY.get(path) if before is None else before
    lines = (re.findall(r"[^\n]*\n", text or "") for text in (before, after))
    hunks = difflib.unified_diff(*lines, "/dev/null" if before is None else f"a/{path}", f"b/{path}")
    mode = "new file mode 100644\n" if before is None else ""
    return f"diff --git a/{path} b/{path}\n{mode}" + "".join(hunks)


FIXED_SOURCE = images.BUGGY_REPOSITORY["calc.py"].replace("a - b", "a + b")
FIX_PATCH = diff("calc.py", FIXED_SOURCE)
HIDDEN_TEST = (
    "import unittest\n\nimport calc\n\n\nclass HiddenTest(unittest.TestCase):\n"
    "    def test_negative(self):\n        self.assertEqual(calc.add(-2, -3), -5)\n"
)
TEST_PATCH = diff("tests/test_hidden.py", HIDDEN_TEST)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def own_row(instance_id="calc-1", image=None, **fields):
    """A user's own task, which images.FIX_COMMAND or FIX_PATCH resolves. Any `images.buggy(base)` suits."""
    return {
        "instance_id": instance_id,
        "problem_statement": STATEMENT,
        "image": image or images.buggy(),
        "test_command": "sh check.sh",
        "patch": FIX_PATCH,
        **fields,
    }


def classic_rows(name="rows.jsonl"):
    return [json.loads(line) for line in images.shared(name).read_text().split("\n") if line]


def swebench_rows(ids=QUICK):
    """Shared rows with the keys of swebench 5 derived from their recipes. Builds their images."""
    by_id, recipes, rows = {row["instance_id"]: row for row in classic_rows()}, images.recipes(), []
    for instance_id in ids:
        row, recipe = by_id[instance_id], recipes[instance_id]
        absent = recipe["pass_to_pass_not_passing"]
        keys = {
            "image": images.task_image(instance_id),
            "eval_script": eval_script(row["test_patch"], recipe["test_command"], "HEAD~1"),
            "log_parser": recipe["log_parser"],
            "eval_type": "pass_and_fail",
            "PASS_TO_PASS": [test for test in json.loads(row["PASS_TO_PASS"]) if test not in absent],
        }
        rows.append(row | keys)
    return rows


def eval_script(test_patch, test_command, base="HEAD"):
    """In the shape of the official ones."""
    files = re.findall(r"^--- (\S+)\n\+\+\+ b/(\S+)", test_patch, re.M)
    restore = [f"rm -f {new}" if old == "/dev/null" else f"git checkout {base} {new}" for old, new in files]
    return "\n".join(
        [
            "#!/bin/bash",
            "set -uxo pipefail",
            "source /opt/miniconda3/bin/activate",
            "conda activate testbed",
            "cd /testbed",
            *restore,
            f"git apply -v - <<'EOF_TEST_PATCH'\n{test_patch}\nEOF_TEST_PATCH",
            ": '>>>>> Start Test Output'",
            test_command,
            ": '>>>>> End Test Output'",
            *restore,
            "",
        ]
    )


def recorded_commands(instance_id):
    """What a real model ran for a shared task, without its agent's submit line."""
    return json.loads(images.shared(f"commands/{instance_id}.json").read_text())[:-1]


_PRO_RUNNER = """#!/bin/bash
cd /app
IFS=, read -ra files <<< "$1"
python3 -m unittest -v "${files[@]}"
"""
_PRO_PARSER = """import json, re, sys
statuses = {"ok": "PASSED", "FAIL": "FAILED", "ERROR": "ERROR", "skipped": "SKIPPED"}
found = re.findall(r"^(.*) \\.\\.\\. (ok|FAIL|ERROR|skipped)", open(sys.argv[2]).read(), re.M)
tests = [{"name": name.split(" (")[0], "status": statuses[word]} for name, word in found]
json.dump({"tests": tests}, open(sys.argv[3], "w"))
"""


def pro_sample(folder, **fields):
    """Writes a task in Pro v1's format, and returns its rows file.

    `folder` stands for Pro's repository: name it in CONFUCIUS_PRO_SCRIPTS.
    As in the real images, the entry point is bash and the fix is in the history, here under the tag `fix`.
    """
    script = f"""cd /app
        export GIT_AUTHOR_NAME=setup GIT_COMMITTER_NAME=setup EMAIL=setup@localhost
        git tag base && {images.FIX_COMMAND} && mv /tmp/hidden.py tests/test_hidden.py
        git add -A && git commit -qm 'Fix add' && git tag fix && git checkout -q base
    """
    files = {"/tmp/hidden.py": HIDDEN_TEST}
    image = images.derive(images.buggy(repository="/app"), files=files, run=script, entrypoint=["/bin/bash"])
    _write(folder / "run_scripts" / PRO_ID, {"run_script.sh": _PRO_RUNNER, "parser.py": _PRO_PARSER})
    row = {
        "repo": "example/calc",
        "instance_id": PRO_ID,
        "image": image,
        "base_commit": "base",
        "patch": FIX_PATCH,
        "test_patch": TEST_PATCH,
        "problem_statement": json.dumps(STATEMENT),
        "requirements": json.dumps("- `add` returns the sum.\n- `double` is unchanged."),
        "interface": "No new interfaces are introduced.",
        "fail_to_pass": "['test_add', \"test_negative\"]",
        "pass_to_pass": '["test_double"]',
        "before_repo_set_cmd": "git reset --hard base\ngit checkout fix -- tests/test_hidden.py",
        "selected_test_files_to_run": '["tests/test_calc.py", "tests/test_hidden.py"]',
    }
    return write_rows(folder / "pro.jsonl", [row | fields])


_HARBOR_TEST = """#!/bin/bash
cp /tests/test_hidden.py tests/
python3 -m unittest -v tests.test_calc tests.test_hidden
echo $(($? == 0)) > /logs/verifier/reward.txt
"""


def harbor_sample(folder, name="calc-harbor", dockerfile=False, image=None, files=None):
    """Writes a task in Harbor's format to folder/name, and returns `folder`. `files` adds or replaces."""
    image = image or images.buggy(repository="/app")
    config = (
        'schema_version = "1.4"\n[agent]\ntimeout_sec = 900.0\nnetwork_mode = "no-network"\n'
        '[verifier]\ntimeout_sec = 300.0\nnetwork_mode = "no-network"\n'
        "[environment]\ncpus = 1\nmemory_mb = 2048\n"
    )
    contents = {
        "task.toml": config + ("" if dockerfile else f'docker_image = "{image}"\n'),
        "instruction.md": STATEMENT + "\n",
        "environment/Dockerfile": f"FROM {image}\nWORKDIR /app\n",
        "tests/test.sh": _HARBOR_TEST,
        "tests/test_hidden.py": HIDDEN_TEST,
        "solution/solve.sh": f"#!/bin/bash\n{images.FIX_COMMAND}\n",
    }
    _write(folder / name, contents | (files or {}))
    return folder


def _write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755 if name.endswith(".sh") else 0o644)
