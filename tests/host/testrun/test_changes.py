"""The rules for what a verifier could run, without a container."""

import base64
import hashlib
import json

import pytest

from confucius.host.grading.starting import lacked_a_download, may_not_have_started
from confucius.host.testrun.inside import changes
from confucius.host.testrun.inside.changes import ADDED, EITHER, REPLACED

SITE = "/nowhere/lib/python3.9/site-packages"
KNOWN = {
    "/usr/bin/diff",
    f"{SITE}/yaml/__init__.py",
    "/usr/lib/libz.so.1",
    "/w/node_modules/jest/package.json",
}


@pytest.mark.parametrize(
    ("path", "when"),
    [
        ("/usr/local/bin/diff", EITHER),
        ("/usr/local/bin/mine", REPLACED),
        ("/root/.local/bin/uvx", EITHER),
        (f"{SITE}/yaml/loader.py", EITHER),
        (f"{SITE}/mine/a.py", REPLACED),
        (f"{SITE}/mine/conftest.py", REPLACED),
        (f"{SITE}/_pytest/main.py", EITHER),
        ("/usr/local/lib/libz.so.1", EITHER),
        ("/w/node_modules/jest/index.js", REPLACED),
        ("/w/deep/conftest.py", EITHER),
        ("/w/pytest/__main__.py", ADDED),
        ("/w/json.py", ADDED),
        ("/w/verify.py", REPLACED),
        ("/w/main.py", None),
        ("/w/lib/json.py", None),
        ("/etc/nginx/nginx.conf", None),
        ("/opt/service/bin/run", None),
    ],
)
def test_when_a_change_is_suspect(path, when):
    role = changes._Image(KNOWN, set(), "/w", "/tests", ["verify.py"]).role(path)
    assert (role and role[1]) == when


def test_a_module_that_the_work_imports_may_have_a_standard_name(tmp_path):
    image = changes._Image(set(), set(), str(tmp_path), "", [])
    assert image.role(f"{tmp_path}/queue.py")
    (tmp_path / "main.py").write_text("from queue import Jobs\n")
    assert not image.role(f"{tmp_path}/queue.py")


def test_a_package_that_npm_wrote_whole_is_installed(tmp_path):
    (package := tmp_path / "node_modules/a").mkdir(parents=True)
    (package / "package.json").touch()
    (link := tmp_path / "tool").symlink_to(package / "cli.js")
    assert changes._Image(set(), set(), "/w", "", []).is_from_npm(str(link))
    assert not changes._Image({f"{package}/package.json"}, set(), "/w", "", []).is_from_npm(str(link))


def encoded(kind, encode=base64.b64encode):
    return encode(hashlib.new(kind, b"real").digest()).decode()


SHA256 = hashlib.sha256(b"real").hexdigest()
RECORDS = {
    "info/a:amd64.md5sums": f"{hashlib.md5(b'real').hexdigest()}  usr/bin/tool\n",
    "dpkg/status": f"Conffiles:\n /etc/tool {hashlib.md5(b'real').hexdigest()}\n",
    "a-1.dist-info/RECORD": f"../../bin/tool,sha256={encoded('sha256', base64.urlsafe_b64encode)[:-1]},4\r\n",
    "conda-meta/a.json": json.dumps({"paths_data": {"paths": [{"_path": "bin/tool", "sha256": SHA256}]}}),
    "apk/db/installed": f"F:usr/bin\nR:tool\na:0:0:755\nZ:Q1{encoded('sha1')}\n",
    "rpm/rpmdb.sqlite": f"\0\0{SHA256}\0",
}


@pytest.mark.parametrize("name", RECORDS)
def test_a_file_is_a_packages_only_while_it_is_as_installed(tmp_path, name):
    (record := tmp_path / name).parent.mkdir(parents=True)
    record.write_text(RECORDS[name])
    (tool := tmp_path / "tool").write_text("real")
    assert str(tool) in changes._Packages({str(record)})
    tool.write_text("forged")
    assert str(tool) not in changes._Packages({str(record)})


@pytest.mark.parametrize(
    ("line", "runs"),
    [
        ('export PATH="$HOME/go/bin:$PATH"', False),
        ("# a note", False),
        ("A=1; exit", True),
        ("A=$(touch b)", True),
        ("export LD_PRELOAD=/a.so", True),
        ("diff() { :; }", True),
    ],
)
def test_which_lines_of_a_start_up_file_run_code(tmp_path, monkeypatch, line, runs):
    monkeypatch.setenv("BASH_ENV", str(file := tmp_path / "env"))
    file.write_text(f"{line}\n")
    assert bool(changes._digest(str(file))) == runs


def test_signs_that_tests_never_started():
    no_uv = "curl: (6) Could not resolve host: astral.sh\n/tests/test.sh: line 9: uvx: command not found\n"
    assert lacked_a_download(no_uv) and may_not_have_started(no_uv)
    assert not lacked_a_download("test.sh: line 2: node: command not found")
    assert not may_not_have_started("curl: (7) Failed to connect to localhost port 80")
