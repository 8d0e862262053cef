import json
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from confucius.errors import InfrastructureError, LimitReached
from confucius.host import diffs
from confucius.repo import inotify, store, tracker
from confucius.repo.tracker import Tracker
from tests.support.fuzz import seeded
from tests.support.local import Bench, applied, make_repo, sh, tree, write_files

FILES = {f"{name}.txt": f"{name}\n" for name in ("committed", "staged", "unstaged", "deleted")}
# Old files in a pack, as in a real image: none of them is copied at the start.
AGED = "touch -d 2020-01-01 *; git add -A; git gc -q"


def check(bench):
    """The patch, and the steps' diffs in order, each turn a fresh copy into the tree as it is now."""
    assert applied(bench.fresh, bench.patch) == tree(bench.repo)
    assert applied(bench.fresh, *(changes.diff for changes in bench.changes)) == tree(bench.repo)


def test_every_kind_of_change_counts(tmp_path):
    with Bench(make_repo(tmp_path / "repo", FILES, AGED)) as bench:
        bench.bash("git checkout -qb fix; echo 1 >>committed.txt; git commit -qam one")
        bench.bash("echo 2 >>staged.txt; git add staged.txt; echo 3 >>unstaged.txt")
        bench.bash("echo 4 >new.txt; rm deleted.txt")
        assert bench.patch.count("diff --git") == 5
        check(bench)


@pytest.mark.parametrize("packing", [AGED, "touch -d 2020-01-01 *; git add -A"])
@pytest.mark.parametrize(
    "mischief",
    [
        "rm -rf .git",
        "rm -rf .git; git init -q; git add -A; git commit -qm again",
        "git commit -qa --amend -m x; git reflog expire --expire=now --all; git gc -q --prune=now",
        "git stash -q; git stash pop -q; git update-index --assume-unchanged staged.txt",
        "git config diff.noprefix true; git config color.ui always; echo '* -diff eol=crlf' >.git/info/attributes",
    ],
)
def test_nothing_done_to_git_changes_the_patch(tmp_path, packing, mischief):
    with Bench(make_repo(tmp_path / "repo", FILES, packing)) as bench:
        assert bench.bash(f"echo 1 >>staged.txt; {mischief}").exit_code == 0
        assert "\n+1\n" in bench.patch
        check(bench)


def test_an_alternates_packs_are_held_and_not_copied(tmp_path):
    lend = f"{AGED}; mkdir ../lent; mv .git/objects/pack ../lent; echo ../../../lent >.git/objects/info/alternates"
    followed = Tracker(repo := make_repo(tmp_path / "repo", FILES, lend), "git", tmp_path / "scratch")
    try:
        assert not list(tmp_path.glob("scratch/store/objects/??"))
        sh(repo, "rm -rf .git ../lent; echo 1 >>staged.txt")
        followed.refresh()
        assert " staged\n+1\n" in followed.patch()
    finally:
        followed.close()


def test_the_repository_is_left_as_it_was_found(tmp_path):
    repo = make_repo(tmp_path / "repo")
    before = sh(repo, "find .git -type f -printf '%p %s %T@\\n' | sort")
    with Bench(repo) as bench:
        bench.bash("echo 1 >>a.txt")
    assert sh(repo, "find .git -type f -printf '%p %s %T@\\n' | sort") == before


def test_binaries_are_whole_or_listed(tmp_path):
    with Bench(make_repo(tmp_path / "repo")) as bench:
        bench.bash("echo fix >>a.txt; gzip </bin/true >packed")
        check(bench)
        bench.bash("head -c 5000000 /dev/urandom >packed")
        assert bench.changes[-1].left_out == {"packed": "it is larger than 4 MB"}
        (bench.repo / "packed").unlink()
        check(bench)


def test_build_products_are_left_out_unless_they_are_fixtures_or_git_is_told_of_them(tmp_path):
    with Bench(make_repo(tmp_path / "repo", {"tracked.o": "old\n"}, "echo old >image.o")) as bench:
        bench.bash(
            "mkdir -p testdata target/debug; touch target/{CACHEDIR.TAG,debug/calc.d}; "
            "for name in calc calc.o image.o tracked.o testdata/sample wanted; do cp /bin/true $name; done; sleep 0.1"
        )
        assert set(bench.changes[-1].left_out) == {"calc", "calc.o", "image.o", "wanted"}
        bench.bash("git add wanted")
        assert diffs.touched(bench.patch) == {"testdata/sample", "tracked.o", "wanted"}


def test_a_virtualenv_that_the_image_had_never_enters_the_patch(tmp_path):
    with Bench(make_repo(tmp_path / "repo", then="mkdir env; touch env/{pyvenv.cfg,old.py}")) as bench:
        bench.bash("touch env/new.py; echo fix >>a.txt")
        bench.bash("rm env/pyvenv.cfg; git add -A")
        assert diffs.touched(bench.patch) == {"a.txt"}


def test_new_source_in_a_folder_named_like_a_builds_stays_beside_its_objects(tmp_path):
    with Bench(make_repo(tmp_path / "repo")) as bench:
        bench.bash("mkdir target build; touch target/arm.{c,h,o} build/{arm.o,arm.d,stamp}")
        assert diffs.touched(bench.patch) == {"target/arm.c", "target/arm.h"}


def test_a_flood_of_new_files_does_not_push_out_the_fix(tmp_path):
    with Bench(make_repo(tmp_path / "repo")) as bench:
        bench.bash(
            "for n in 1 2 3 4 5 6; do yes $n$n$n$n$n$n$n$n | head -c 3500000 >junk$n; done; echo fix >z.py"
        )
        assert "+fix" in bench.patch and len(bench.changes[-1].left_out) == 2


def test_a_new_file_gets_the_room_that_junk_took_before_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tracker, "MAX_NEW_TOTAL", 20_000)
    with Bench(make_repo(tmp_path / "repo")) as bench:
        bench.bash("mkdir junk; for n in 1 2; do head -c 8950 /dev/zero >junk/$n; done")
        bench.bash("seq 100 >sub/first.py; sleep 0.1")  # older than the clock's tick, so not looked at again
        assert "sub/first.py" in bench.changes[-1].left_out
        bench.bash("rm junk/2")
        check(bench)
        bench.bash("head -c 7600 /dev/zero >junk/3")
        bench.bash("seq 100 >second.py; sleep 0.1")
        assert "second.py" in bench.changes[-1].left_out
        assert list(bench.workbench.record(5, final=True).left_out) == ["junk/1"]
        assert "b/second.py" in bench.patch and "b/sub/first.py" in bench.patch


def test_bytes_survive_json(tmp_path):
    files = {
        "dos": b"a\r\nb\r\n",
        "latin": b"caf\xe9\nb\n",
        "plain": "é\nb\n",
        ".gitattributes": "* text=auto\n",
    }
    with Bench(make_repo(tmp_path / "repo", files, AGED)) as bench:
        for name in ("dos", "latin", "plain"):
            bench.edit("str_replace", name, old_str="b", new_str="c")
        assert " é\n-b\n+c\n" in bench.patch and "-b\r\n+c\r\n" in bench.patch
        assert applied(bench.fresh, json.loads(json.dumps(bench.patch))) == tree(bench.repo)


def test_what_the_image_changed_is_not_in_the_patch(tmp_path):
    dirt = f"{AGED}; echo image >>tox.ini; mkdir build; echo x >build/lib.py; rm gone"
    with Bench(make_repo(tmp_path / "repo", {"tox.ini": "[tox]\n", "gone": "x\n"}, dirt)) as bench:
        bench.bash("true")
        assert bench.patch == ""
        bench.bash("echo model >>tox.ini")
        assert " image\n+model\n" in bench.patch and "build" not in bench.patch
        check(bench)


def test_modes_flipped_by_git_in_a_world_writable_tree_are_no_change(tmp_path):
    with Bench(make_repo(tmp_path / "repo", FILES, f"{AGED}; chmod -R 777 .")) as bench:
        bench.bash("git stash -q; echo 1 >>staged.txt")
        assert bench.patch.count("diff --git") == 1 and "mode" not in bench.patch


def test_a_git_failure_is_an_error(tmp_path):
    repo = make_repo(tmp_path / "repo", then="echo garbage >.git/index")
    with pytest.raises(InfrastructureError, match="git failed"):
        Tracker(repo, "git", tmp_path / "scratch")


@pytest.mark.parametrize(
    "harm",
    [
        "rm -r $scratch",
        "rm -r $scratch/store/refs",
        "echo [ >>$scratch/store/config",
        "echo nowhere >$scratch/store/commondir",
        "for file in $scratch/store/objects/??/*; do echo x >$file; done",
        "chmod u+w .git/objects/pack/*; truncate -s 100 .git/objects/pack/*.pack",
    ],
)
def test_harm_to_the_agents_files_is_a_limit_and_keeps_the_last_patch(tmp_path, harm):
    with Bench(make_repo(tmp_path / "repo", FILES, AGED)) as bench:
        bench.bash("echo kept >>staged.txt")
        bench.workbench.machine.tracker._differ.close()  # a git that is running has read its files already
        bench.bash(f"scratch={bench.workbench.machine.scratch}; {harm}; echo lost >>unstaged.txt; touch new")
        with pytest.raises(LimitReached, match="damaged"):
            bench.workbench.record(2, final=True)
        assert "+kept" in bench.patch


def test_a_git_that_fails_by_itself_is_no_limit(tmp_path):
    with Bench(make_repo(tmp_path / "repo", FILES, AGED)) as bench:
        bench.bash("printf '\\351' >>staged.txt; git stash -q; git stash pop -q; git gc -q --prune=now")
        bench.workbench.machine.tracker._store._git = "false"
        bench.bash("touch new")
        with pytest.raises(InfrastructureError, match="could not be saved"):
            bench.workbench.record(2, final=True)


@pytest.mark.parametrize(
    "obstacle",
    ["mkfifo sub/.gitignore; touch sub/new", "d=$(printf 'd/%.0s' {1..1100}); mkdir -p $d; touch $d/file"],
)
def test_no_tree_keeps_the_patch_from_being_made(tmp_path, monkeypatch, obstacle):
    monkeypatch.setattr(store, "GIT_TIMEOUT", 5)
    try:
        with Bench(make_repo(tmp_path / "repo")) as bench:
            bench.bash(f"echo fix >>a.txt; {obstacle}")
            bench.workbench.record(1, final=True)
            assert "+fix" in bench.patch
    finally:
        sh(tmp_path, "rm -rf repo/d")  # too deep for pytest to remove


def test_edits_in_a_submodule_apply(tmp_path):
    library = make_repo(tmp_path / "library")
    add = f"git -c protocol.file.allow=always submodule -q add {library} lib; git commit -qm lib"
    with Bench(make_repo(tmp_path / "repo", then=add)) as bench:
        bench.bash("echo fix >>lib/a.txt; git init -q nested; echo new >nested/file")
        assert "b/lib/a.txt" in bench.patch
        check(bench)


def test_the_patch_is_never_trimmed_and_takes_any_name(tmp_path):
    with Bench(make_repo(tmp_path / "repo", {"a": "x\n\n\n"})) as bench:
        bench.bash("sed -i s/x/y/ a")
        assert bench.patch.endswith("+y\n \n \n")
        bench.bash(
            """for name in 'my né.txt' ':(top)*' $'a\\nb' $'\\xff' '"q' -n; do echo z >"./$name"; done; : >empty"""
        )
        assert bench.patch.count("new file") == 7
        check(bench)


def test_ignore_rules_hold_but_tracked_files_are_followed(tmp_path):
    files = {".gitignore": "out/\n*.log\n", "out/tracked": "t\n"}
    with Bench(make_repo(tmp_path / "repo", files, "echo old >old.log")) as bench:
        bench.bash(
            "echo 1 >>out/tracked; touch out/new a.log a.tmp; mkdir __pycache__ env; touch __pycache__/a env/{pyvenv.cfg,lib}"
        )
        assert [line.split(" b/")[1] for line in bench.patch.splitlines() if line.startswith("diff")] == [
            "a.tmp",
            "out/tracked",
        ]
        bench.bash("echo '*.tmp' >.gitignore")
        assert "a.tmp" not in bench.patch and "b/a.log" in bench.patch and "old.log" not in bench.patch
        applied(bench.fresh, bench.patch)


def test_an_edit_that_keeps_size_and_time_is_seen(tmp_path):
    with Bench(make_repo(tmp_path / "repo", FILES, AGED)) as bench:
        bench.bash("echo STAGED >staged.txt; touch -d 2020-01-01 staged.txt")
        assert "+STAGED" in bench.patch


def test_the_last_look_sees_a_write_through_a_link_outside(tmp_path):
    with Bench(make_repo(tmp_path / "repo", then="ln sub/b.txt ../outside")) as bench:
        bench.bash("echo unseen >>../outside")
        bench.workbench.record(1, final=True)
        assert "+unseen" in bench.patch


def test_the_last_look_needs_no_word_from_the_kernel(tmp_path, monkeypatch):
    with Bench(make_repo(tmp_path / "repo")) as bench:
        bench.bash("sleep 0.1")  # what is newer than the clock's tick is looked at again anyway
        bench.workbench.record(1, final=True)
        monkeypatch.setattr(inotify.FolderWatch, "changed", lambda _: set())
        bench.bash("mkdir sub/new; echo 1 >sub/new/file; rm a.txt")
        assert bench.patch == ""
        bench.workbench.record(2, final=True)
        assert applied(bench.fresh, bench.patch) == tree(bench.repo)


@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_the_patch_outlives_the_git_that_makes_it(tmp_path, signal):
    with Bench(make_repo(tmp_path / "repo")) as bench:
        bench.bash("echo 1 >>a.txt")
        (git,) = (
            child
            for child in psutil.Process().children()
            if child.status() != psutil.STATUS_ZOMBIE
            and child.name() == "git"
            and child.cwd() == str(bench.repo)
        )
        bench.bash(f"kill -{signal} {git.pid}; echo 2 >>a.txt")
        assert "+1\n+2\n" in bench.patch
        check(bench)


@pytest.mark.parametrize(
    "start", ["", "git init -q", "git init -q --object-format=sha256; git add -A; git commit -qm a"]
)
def test_plain_folders_and_unusual_repositories_work(tmp_path, start):
    write_files(tmp_path / "repo", FILES)
    sh(tmp_path / "repo", start)
    with Bench(tmp_path / "repo") as bench:
        bench.bash("echo 1 >>staged.txt; rm deleted.txt")
        assert bench.patch.count("diff --git") == 2
        check(bench)


def test_a_repository_replaced_by_its_copy_is_still_followed(tmp_path):
    with Bench(make_repo(tmp_path / "repo")) as bench:
        bench.bash("cd ..; cp -a repo copy; rm -rf repo; mv copy repo; cd repo")
        bench.bash("echo 1 >>sub/b.txt")
        assert bench.patch.count("diff --git") == 1
        check(bench)


_PATH = st.sampled_from(
    ["a", "b", "d", "d/a", "d/e", "d/e/a", "f/g", "d.x", "'d/s p'", r"$'\xe9\t\"'", "./-é"]
)
_CONTENT = st.lists(
    st.sampled_from(
        [r"x\n", r"y\n", r"x\r\ny", r"\xe9\n", r"\0\1", r"diff --git a/a b/a\n", r"\n", r"\r", " "]
    ),
    max_size=3,
).map("".join)
_ACTION = st.one_of(
    st.builds("mkdir -p $(dirname {0}); printf '{1}' >{0}".format, _PATH, _CONTENT),
    st.builds("printf '{1}' >>{0}".format, _PATH, _CONTENT),
    st.builds("rm -rf {}".format, _PATH),
    st.builds("mv -T {} {}".format, _PATH, _PATH),
    st.builds("cp -aT {} {}".format, _PATH, _PATH),
    st.builds("chmod {}x {}".format, st.sampled_from("+-"), _PATH),
    # The size and the time stay as they were.
    st.builds("[ -f {0} ] && cp -p {0} ../old && tr xy yx <../old >{0} && touch -r ../old {0}".format, _PATH),
    st.just("git add -A; git commit -qm step"),
    st.sampled_from(["git stash -uq", "git reset -q --hard", "rm -rf .git"]),
    st.builds("rm -rf {0}; ln -s /nowhere/else {0}".format, _PATH),
    st.builds("rm -rf {0}; mkdir -p {0}".format, _PATH),
)


@pytest.mark.parametrize("watches", [inotify.MAX_WATCHES, 0], ids=["watching", "scanning"])
@seeded(25, usually=10)
@given(
    start=st.sampled_from(
        ["", "git init -q; git add -A; git commit -qm a", f"git init -q; {AGED}; git commit -qm a"]
    ),
    steps=st.lists(st.lists(_ACTION, min_size=1, max_size=4), min_size=1, max_size=4),
)
def test_any_changes_give_a_patch_that_reproduces_the_tree(watches, start, steps):
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patching:
        patching.setattr(inotify, "MAX_WATCHES", watches)
        repo = Path(scratch, "repo")
        write_files(repo, {"a": "x\n", "d/a": "y\n", "d/e/a": b"\xe9\n"})
        sh(repo, start)
        fresh = shutil.copytree(repo, Path(scratch, "fresh"))
        follower, diffs = Tracker(repo, "git", Path(scratch)), []
        for actions in steps:
            earlier = dict(follower.changed)
            sh(repo, f"set +e; export GIT_DIR=.git; {'; '.join(actions)}; true")
            follower.refresh()
            diffs.append(follower.diff_since(earlier))
        assert applied(fresh, follower.patch()) == applied(fresh, *diffs) == tree(repo)
        follower.roll_back({})
        assert tree(repo) == tree(fresh) and follower.patch() == ""
        follower.close()
