import os
import subprocess

import pytest

from confucius.errors import SetupError
from confucius.host.tasks.local_folder import open_folder

COMMIT = "git init -q && git add -A && git -c user.name=t -c user.email=t@t commit -qm"


def sh(script, folder):
    return subprocess.run(script, shell=True, cwd=folder, check=True, capture_output=True, text=True).stdout


def copied(tmp_path, name):
    open_folder(tmp_path / name).copy_to(copy := tmp_path / "copy")
    assert sh("git status --porcelain", copy) == ""
    return sorted(filter(None, sh("git ls-files -z", copy).split("\0"))), sh("git log --format=%s", copy)


@pytest.mark.parametrize(
    ("script", "files", "history"),
    [
        (
            "mkdir -p p/.venv; cd p; touch a 'b\nc' x.log .venv/y; echo '*.log' > .gitignore",
            [".gitignore", "a", "b\nc"],
            0,
        ),
        ("mkdir p; cd p; git init -q; touch a", ["a"], 0),
        (f"mkdir r; cd r; touch a; {COMMIT} Old; git worktree add -q ../p; touch ../p/b", ["a", "b"], 1),
        (
            f"mkdir r; cd r; touch a; {COMMIT} 1; touch b; {COMMIT} Old; git clone -q --depth 1 file://$PWD ../p",
            ["a", "b"],
            1,
        ),
        (
            f"mkdir -p p/sub; cd p/sub; touch s; {COMMIT} In; cd ..; touch .env; {COMMIT} Old",
            [".env", "sub/s"],
            1,
        ),
        ("git init -q; echo '*' > .gitignore; mkdir p; touch p/a", ["a"], 0),
        (
            f"mkdir p; cd p; touch a; {COMMIT} Old; git checkout -q --detach; rm a; mkdir a; touch a/b",
            ["a/b"],
            1,
        ),
    ],
    ids=["plain", "unborn", "worktree", "shallow", "submodule", "ignored", "detached"],
)
def test_each_kind_of_folder_is_copied(tmp_path, script, files, history):
    sh(script, tmp_path)
    found, log = copied(tmp_path, "p")
    assert (found, log.splitlines()[1:]) == (files, ["Old"] * history)


@pytest.mark.slow
def test_with_no_git_on_the_machine_the_bundles_copies_and_applies(tmp_path, bundle, monkeypatch):
    sh(f"mkdir p; cd p; echo 1 >a; {COMMIT} Old; echo 2 >a; git diff >../patch; echo 1 >a; touch b", tmp_path)
    with monkeypatch.context() as no_git:
        no_git.setenv("PATH", str(tmp_path))
        (folder := open_folder(tmp_path / "p")).copy_to(tmp_path / "copy")
        sh(folder.apply_command(tmp_path / "patch"), tmp_path)
    assert sh("git ls-files; git log -1 --format=%s HEAD^", tmp_path / "copy") == "a\nb\nOld\n"
    assert (tmp_path / "p/a").read_text() == "2\n"


def test_modes_and_links_are_kept_and_the_same_files_give_the_same_commit(tmp_path):
    sh("mkdir p; cd p; touch run; chmod +x run; ln -s /etc out", tmp_path)
    folder = open_folder(tmp_path / "p")
    assert (first := folder.copy_to(tmp_path / "one")) == folder.copy_to(tmp_path / "two")
    assert os.access(tmp_path / "one/run", os.X_OK) and os.readlink(tmp_path / "one/out") == "/etc"
    (tmp_path / "p/run").write_text("changed")
    assert folder.copy_to(tmp_path / "three") != first


@pytest.mark.parametrize(("name", "message"), [("", "holds no files"), ("absent", "no folder")])
def test_a_folder_with_nothing_to_copy_is_refused(tmp_path, name, message):
    with pytest.raises(SetupError, match=message):
        open_folder(tmp_path / name)


@pytest.mark.parametrize("repository", [True, False])
def test_untracked_secrets_are_left_out_and_named(tmp_path, repository):
    names = ".env .env.local web/.env.production.local prod.env .npmrc .aws/config secrets.prod.yaml tls.key"
    secrets = dict.fromkeys(names.split(), "A=1")
    secrets["deploy"] = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "A" * 70
    secrets["account.json"] = '{"private_key": "-----BEGIN PRIVATE KEY-----\\n' + "A" * 64
    secrets["notes.txt"] = "key: sk-ant-" + "a" * 40
    kept = dict.fromkeys([".env.example", "secrets.py", "credentials/load.py", "env.py", "ca.pem"], "A=1")
    kept["pem.py"] = 'HEADER = "-----BEGIN PRIVATE KEY-----"'
    for name, text in (secrets | kept).items():
        (file := tmp_path / "p" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    if repository:
        sh("git init -q; git add -N .npmrc", tmp_path / "p")
        kept[".npmrc"] = secrets.pop(".npmrc")
    assert copied(tmp_path, "p")[0] == sorted(kept)
    assert open_folder(tmp_path / "p").secrets() == sorted(secrets)
