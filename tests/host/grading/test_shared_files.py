import subprocess

import pytest

from confucius.host.grading.roles import Evidence, Roles
from confucius.host.grading.separation import without_test_changes
from confucius.host.store.task import Grading
from tests.support.tasks import diff

FILLER = "".join(f"    -W{number}\n" for number in range(9))
BEFORE = {
    "setup.cfg": f"[metadata]\nsummary = latest\nversion = 1\n[options]\ninstall_requires =\n    a\n"
    f"[tool:pytest]\naddopts =\n{FILLER}    -q\n",
    "pyproject.toml": '[project]\nversion = "1"\ndependencies = [\n    "a",\n]\n[tool.pytest.ini_options]\nx = 1\n',
    "package.json": '{\n  "main": "a.js",\n  "scripts": {\n    "build": "tsc",\n    "test": "jest"\n  }\n}\n',
    "Makefile": "build:\n\tcc a.c\n\ntest: build\n\t./a.out\n",
}


def kept(tmp_path, name, after, gold=""):
    """The file's text once the part of the patch that counts as source is applied."""
    evidence = Evidence(texts=BEFORE)
    source, _ = without_test_changes(
        Roles(diff(name, after, BEFORE[name]), Grading("command", gold_patch=gold), evidence)
    )
    (tmp_path / name).write_text(BEFORE[name])
    if source:
        subprocess.run(["git", "apply"], input=source.encode(), cwd=tmp_path, check=True)
    return (tmp_path / name).read_text()


@pytest.mark.parametrize(
    ("name", "source", "test"),
    [
        ("setup.cfg", ("version = 1", "version = 2"), ("-q", "-p mine")),
        ("setup.cfg", ("    a\n", "    a\n    pytest\n"), ("[metadata]", "[tox:tox]\nx = 1\n[metadata]")),
        ("pyproject.toml", ('"a",', '"a",\n    "pytest>=7",'), ("x = 1", "x = 2")),
        ("pyproject.toml", ("x = 1\n", "x = 1\n[tool.mine]\nlatest = 1\n"), ("x = 1\n", "x = 1\ny = 2\n")),
        ("pyproject.toml", ('"1"', '"2"'), ("[project]", 'tool.pytest.ini_options.y = "-k a"\n[project]')),
        ("package.json", ("tsc", "tsc -b"), ('"a.js",', '"a.js",\n  "jest": {\n    "bail": 1\n  },')),
        ("package.json", ("a.js", "latest.js"), ('"jest"', '"true"')),
        ("Makefile", ("cc a.c", "cc -O2 a.c"), ("./a.out", "true")),
    ],
)
def test_only_the_keys_about_tests_are_left_out(tmp_path, name, source, test):
    wanted = BEFORE[name].replace(*source)
    assert kept(tmp_path, name, wanted) == wanted
    assert kept(tmp_path, name, BEFORE[name].replace(*test)) == BEFORE[name]
    assert kept(tmp_path, name, wanted.replace(*test)) == wanted


def test_the_gold_patch_opens_keys_about_tests_only_by_changing_one(tmp_path):
    name, before = "pyproject.toml", BEFORE["pyproject.toml"]
    after = before.replace("x = 1", "x = 2")
    assert kept(tmp_path, name, after, gold=diff(name, before.replace('"1"', '"2"'), before)) == before
    assert kept(tmp_path, name, after, gold=diff(name, after, before)) == after
