"""The model's commands can write the log of extras, so the host takes from it only what is harmless."""

import json
import shutil
import subprocess

import pytest

from confucius.host.store.extras import Extras, log_through
from confucius.host.store.rollout import RolloutFolder
from confucius.repo.extras import Extra, line
from tests.support.images import unavailable
from tests.support.tasks import diff

SETTINGS = Extra(diff("local.py", "new\n"))


def stored(folder, *lines, patch=""):
    (rollout := RolloutFolder(folder)).patch_file.write_text(patch)
    rollout.extras_file.write_text("".join(lines))
    return rollout


def test_a_rollout_with_no_log_has_none(tmp_path):
    extras = Extras.of(RolloutFolder(tmp_path))
    assert not extras and (extras.diff, extras.script(), extras.to_text()) == ("", "", "")


@pytest.mark.parametrize(
    "bad",
    [
        *(
            line(1, {path: Extra(mode=0o777)})
            for path in ("../up", "/etc/", "a/../../b", ".git/config", "a\nb", "")
        ),
        line(1, {"a": Extra(diff("other", "x\n"))}),
        line(1, {"a": Extra(diff("a", "x\n") + diff("other", "x\n"))}),
        line(1, {"a": Extra("no diff")}),
        line(1, {"a": Extra(diff("a", "\ud800\n"))}),
        line(1, {"a": Extra(mode="600; true")}),
        line(1, {"a": Extra(mode=0o600, owner="0; true")}),
        json.dumps({"version": 1, "step": 1, "paths": []}) + "\n",
        "[" * 100_000 + "\n",
        '{"version": 1, "st',
    ],
    ids=lambda text: text[25:70],
)
def test_what_is_not_work_in_the_repository_is_passed_over(tmp_path, bad):
    assert Extras.of(stored(tmp_path, line(0, {"local.py": SETTINGS}), bad)).paths == {"local.py": SETTINGS}


def test_a_file_that_has_since_entered_the_patch_is_not_given_twice(tmp_path):
    assert not Extras.of(stored(tmp_path, line(1, {"local.py": SETTINGS}), patch=SETTINGS.diff))


def test_the_log_gives_the_extras_of_any_step(tmp_path):
    rollout = stored(tmp_path, line(1, {"local.py": SETTINGS}), line(3, {"local.py": None}))
    assert [bool(Extras.from_text(log_through(rollout, step))) for step in range(4)] == [
        False,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("shell", [["sh"], ["busybox", "sh"]])
def test_the_script_follows_no_link_and_sets_no_setuid(tmp_path, shell):
    if not shutil.which(shell[0]):
        unavailable("BusyBox is not installed")
    (outside := tmp_path / "outside").mkdir()
    (repo := tmp_path / "repo").mkdir()
    for file in (outside / "file", repo / "-it's $(mine)"):
        file.touch()
    (repo / "folder").symlink_to(outside)
    (repo / "file").symlink_to(outside / "file")
    before = [(each, each.stat()) for each in (outside, outside / "file")]
    paths = ("file", "folder/", "folder/file", "folder/new/", "-it's $(mine)", "missing", "new/empty/")
    extras = Extras({path: Extra(diff(path, "x\n") if path[-1] != "/" else "", 0o6700) for path in paths})
    subprocess.run(shell, input=extras.script().encode(), cwd=repo, check=True)
    assert [(each, each.stat()) for each in (outside, *outside.iterdir())][1:] == before[1:]
    assert outside.stat().st_mode == before[0][1].st_mode and not (repo / "missing").exists()
    assert [(repo / path).stat().st_mode & 0o7777 for path in ("-it's $(mine)", "new/empty")] == [
        0o700,
        0o700,
    ]
