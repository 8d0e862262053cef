"""Agent files and their packages, with no container."""

import base64
import hashlib
import io
import json
import os
import pickle
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from confucius.errors import SetupError
from confucius.host.agents.choice import agent_named
from confucius.host.agents.programs.packages import Package
from confucius.host.agents.programs.reading import BUILT_IN
from tests.support.runs import confucius
from tests.support.tasks import own_row, write_rows


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "my agent").mkdir()
    (tmp_path / "my agent/main.sh").write_text("echo one\n")
    (tmp_path / "my agent/main.sh").chmod(0o600)
    (tmp_path / "mine.toml").write_text("""command = 'sh "$AGENT_FILES/main.sh"'\nfiles = "my agent"\n""")
    return tmp_path / "mine.toml"


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_one_is_pinned_and_another_version_is_not(name):
    pinned, other = agent_named(name), agent_named(f"{name}@1.2.3")
    assert pinned.package.integrity or f"=={pinned.package.version} --hash=sha256:" in pinned.package.lock
    assert agent_named(pinned.identity) == pinned == pickle.loads(pickle.dumps(pinned))
    assert (other.identity, other.package.integrity, other.package.lock) == (f"{name}@1.2.3", "", "")


@pytest.mark.parametrize("version", ["", "latest", "1.2", "^1.2.3", "file:../x", "1.2.3 --x"])
def test_a_version_must_be_exact(version):
    with pytest.raises(SetupError, match="no exact version"):
        agent_named(f"codex@{version}")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no command"),
        ("command = ", "not valid TOML"),
        ("comand = 'x'", "unknown key 'comand'"),
        ("[agent]\ncommand = 'x'", "unknown key 'agent'"),
        ("command = ['python', 'x']", "Give one text"),
        ("command = 'x'\nfiles = 'gone'", "which is no folder"),
        ("command = 'x'\nfiles = 'mine.toml'", "which is no folder"),
        ("command = 'sh ${AGENT_FILES}/x'", "Name that folder"),
        ("command = 'x'\nversion = 99", "99"),
        ("command = 'x'\npackage = 'x'", "is a table"),
        ("command = 'x'\n[package]\nnpm = 'x'", "exact version"),
        ("command = 'x'\n[package]\nnpm = '--x'\nversion = '1.2.3'", "needs a name"),
        ("command = 'x'\n[package]\npypi = 'x'\nversion = '1.2.3'\nintegrity = 'x'", "pinned by lock"),
        ("command = 'x'\n[package]\npypi = 'x'\nversion = '1.2.3'\nlock = 'mine.toml'", "lock lacks"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(file, text, words):
    file.write_text(text)
    with pytest.raises(SetupError, match=words) as refused:
        agent_named(file)
    assert str(file) in str(refused.value)


def test_its_identity_follows_what_it_runs_and_its_copy_stays(file, tmp_path):
    first, folder = agent_named(file), tmp_path / "my agent"
    assert (first.files / "main.sh").stat().st_mode & 0o777 == 0o644
    for name in ("__pycache__/x.pyc", ".git/HEAD", "out/run.json", "out/.lock"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    file.write_bytes(b"\xef\xbb\xbf# A comment\r\n" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert agent_named(str(file)) == first
    identities = {first.identity}
    for change in (
        lambda: (folder / "main.sh").write_text("echo two\n"),
        lambda: (folder / "main.sh").chmod(0o700),
        lambda: (folder / os.fsdecode(b"link\xff")).symlink_to("/nowhere"),
        lambda: file.write_bytes(file.read_bytes().replace(b"'sh", b"'bash")),
    ):
        change()
        identities.add(agent_named(file).identity)
    assert len(identities) == 5
    assert (first.files / "main.sh").read_text() == "echo one\n"


@pytest.mark.parametrize("dry", [[], ["--dry-run"], ["--ray=127.0.0.1:1"]])
@pytest.mark.parametrize(
    ("flag", "words"),
    [("--agent-outside", "--agent-outside"), ("--tools=bash", "setting tools"), ("--notes", "setting notes")],
)
def test_what_means_nothing_to_it_is_refused_by_name(tmp_path, flag, words, dry):
    tasks = write_rows(tmp_path / "rows.jsonl", [own_row(image="absent")])
    done = confucius("run", tasks, "--agent=codex", "--model=vllm/m", "--out", tmp_path / "run", flag, *dry)
    assert done.returncode and words in done.stderr and "codex@" in done.stderr
    assert not (tmp_path / "cache/confucius/agents").exists()


def _tarball():
    script = json.dumps({"name": "@scope/tool", "version": "1.2.3", "scripts": {"prepare": "exit 1"}})
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        for name, text in {"package.json": script, "bin/tool": "#!/bin/sh\n", "../escaped": ""}.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size, entry.mode = len(text), 0o700
            tar.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """An npm registry with one package, which only the user's .npmrc names."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            one = {"name": "@scope/tool", "version": "1.2.3"}
            one["dist"] = {"integrity": server.integrity, "tarball": f"{url}/@scope/tool/-/tool-1.2.3.tgz"}
            listed = one if self.path.endswith("1.2.3") else {**one, "versions": {"1.2.3": one}}
            server.downloads += self.path.endswith(".tgz")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(data if self.path.endswith(".tgz") else json.dumps(listed).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url, data, server.downloads = f"http://127.0.0.1:{server.server_port}", _tarball(), 0
        server.integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
        (tmp_path / "npmrc").write_text(
            f"registry=http://127.0.0.1:1\n@scope:registry = {url}/\ncache={tmp_path}/npm\n"
        )
        monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "npmrc"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_without_npm_the_error_says_to_install_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SetupError, match="needs `npm`"):
        Package("1.2.3", npm="@scope/tool").fetched()


@pytest.mark.slow
def test_a_package_comes_once_from_the_users_mirror_and_only_with_its_hash(mirror, tmp_path):
    unpinned, wrong = Package("1.2.3", npm="@scope/tool"), "sha512-" + "A" * 86 + "=="
    right, mirror.integrity = mirror.integrity, wrong
    with pytest.raises(SetupError, match=r"hash|integrity"):
        unpinned.fetched()
    mirror.integrity = right
    with pytest.raises(SetupError, match="should have sha512-AAAA"):
        replace(unpinned, integrity=wrong).fetched()
    assert not list((tmp_path / "cache/confucius/agents").iterdir())
    folder, downloads = unpinned.fetched(), mirror.downloads
    assert (unpinned.fetched(), mirror.downloads) == (folder, downloads)
    assert sorted(path.name for path in folder.parent.rglob("*") if path.is_file()) == [
        "package.json",
        "tool",
    ]
    assert (folder / "bin/tool").stat().st_mode & 0o777 == 0o755


@pytest.mark.release
def test_a_wheel_with_another_hash_is_refused(tmp_path, monkeypatch):
    (tmp_path / "tool-1.2.3-py3-none-any.whl").write_bytes(b"swapped")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(SetupError, match="Expected sha256 0000"):
        Package("1.2.3", pypi="tool", lock=f"tool==1.2.3 --hash=sha256:{'0' * 64}\n").fetched()
