"""Long histories, which are lent from the node's cache. Each test lists every object that a container has."""

import json
import os
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines.box import IDLE
from confucius.host.engines.mounts import bundle_mounts, bundled_git
from confucius.host.rollout.start import at_start
from confucius.host.schedule.image_store import ImageStore
from confucius.host.schedule.options import Options
from confucius.host.store.run import RunFolder
from confucius.host.store.task import TaskStart
from confucius.host.tasks import history, packs
from confucius.host.tasks.loading import task_of_row
from confucius.host.tasks.sealing import seal
from tests.cli.batches import replay, rewards, succeed
from tests.support import images
from tests.support.boxes import engine, reap
from tests.support.runs import CHECKOUT, confucius
from tests.support.tasks import FIX_PATCH, own_row, write_rows
from tests.support.team import says

pytestmark = pytest.mark.container

# 700 commits on main. Each tenth merges a branch, and each fiftieth has a tag. A file comes back every 90.
_MAKE = r"""
import sys
def commit(ref, mark, parents, path, text):
    print(f"commit refs/heads/{ref}\nmark :{mark}\ncommitter a <a@localhost> {10**9 + mark % 1000} +0000")
    print(f"data <<.\nCommit {mark}\n.")
    for word, parent in zip(("from", "merge"), parents):
        print(f"{word} :{parent}" if parent else f"from {sys.argv[1]}")
    print(f"M 644 inline {path}\ndata <<.\n{text}\n.")
for n in range(1, 701):
    if side := n % 10 == 0:
        commit("side", 1000 + n, [n - 7], "side", n)
    lines = "\n".join(str(line) for line in range(n % 90 + 200))
    commit("main", n, [n - 1] + [1000 + n] * side, f"d{n % 3}/f{n % 9}.py", lines)
    if n % 50 == 0:
        print(f"tag v{n}\nfrom :{n}\ntagger a <a@localhost> {10**9} +0000\ndata 0")
commit("unmerged", 1999, [100], "unmerged", "never on main")
"""
_GIT = """export GIT_COMMITTER_DATE='1000000000 +0000' GIT_AUTHOR_DATE='1000000000 +0000'
git config --system user.name a; git config --system user.email a@localhost
git config --system safe.directory '*'; git config --system protocol.file.allow always
"""
# Whatever lies in a pack or a loose file anywhere, and whatever git finds.
READABLE = """{
    git cat-file --batch-all-objects --batch-check='%(objectname)'
    find / \\( -path /proc -o -path /sys -o -path /data \\) -prune -o -name '*.pack' -print 2>/dev/null |
        while read -r pack; do git show-index <"${pack%.pack}.idx" | cut -d ' ' -f 2; done
    find .git/objects -path '*/objects/??/*' | sed 's,.*objects/,,; s,/,,'
} | sort -u"""
REACHED = (
    """git rev-list --objects --missing=allow-any {0} $(git tag --merged {0}) | cut -d ' ' -f 1 | sort -u"""
)


def long_image(then="", algorithm="sha1", **config):
    script = f"""{_GIT}cd /testbed; rm -r .git; git init -q -b main --object-format={algorithm}
        git add -A; git commit -qm Start; python3 /make.py $(git rev-parse HEAD) | git fast-import --quiet
        git reset -q --hard; git tag -m Nested nested v50 2>/dev/null; git tag plain v100^{{}}; git gc -q"""
    image = images.derive(images.buggy(), files={"/make.py": _MAKE}, run=script, name="long")
    return images.derive(image, run=f"cd /testbed; {then}", name="long", **config) if then else image


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(packs, "node_cache", lambda: tmp_path / "cache")


@pytest.fixture
def started(bundle):
    @contextmanager
    def start(image, start):
        sealed = seal(engine(), image, "/testbed", bundle, start=start)
        box = engine().box(sealed.image, IDLE, mounts=bundle_mounts(bundle))
        with at_start(engine(), box, sealed, start, "/testbed", bundle):
            yield box

    return start


def said(box, script):
    done = box.exec(f"set -e; {script}", workdir="/testbed")
    assert done.exit_code == 0, done.output
    return done.output


@pytest.fixture
def check(started):
    """Compares what a container can read with what its start reaches in the image."""

    def compare(image, commit="", is_lent=True):
        with engine().box(image) as box:
            reached = said(box, REACHED.format(commit or "HEAD")).split()
            tags = said(box, f"git tag --merged {commit or 'HEAD'}")
            assert set(said(box, READABLE).split()) > set(reached)
        with started(image, TaskStart(commit)) as box:
            assert bool(history.lent_to(box)) == is_lent
            assert said(box, READABLE).split() == reached
            assert said(box, "git tag") == tags
            leftovers = "git reflog --all; git status -s; find .git -name '*graph*' -o -name '*_HEAD'"
            assert said(box, leftovers) == ""

    return compare


def cached():
    return {path.name for path in packs.root().glob("packs/*/*/*.pack")}


def test_a_start_gets_all_that_it_reaches_and_no_more_after_a_later_one(check):
    check(long_image(), "main~3")
    check(long_image(), "main~130")


@pytest.mark.release
@pytest.mark.parametrize(
    ("commit", "is_lent"),
    [("main~189", True), ("main~190", True), ("v600^2", True), ("unmerged", True), ("main~695", False)],
    ids=["at-a-cut", "before-a-cut", "merged-branch", "other-branch", "before-any-cut"],
)
def test_from_any_start(check, commit, is_lent):
    check(long_image(), "main")
    check(long_image(), commit, is_lent)


_SHALLOW = "cd /; mv testbed old; git clone -q --depth 650 --no-single-branch file:///old testbed; rm -r old"
_PARTIAL = """cd /; mv testbed old; git -C old config uploadpack.allowFilter true
    git clone -q --filter=blob:none file:///old testbed; cd testbed; git reset -q --hard main~20
    git reset -q --hard origin/main; rm -r /old"""


@pytest.mark.release
@pytest.mark.parametrize("moves", [True, False], ids=["base_commit", "head"])
@pytest.mark.parametrize(
    "layout",
    [
        {"then": "true", "algorithm": "sha256"},
        {"then": _SHALLOW},
        {"then": _PARTIAL},
        {
            "then": "git config advice.graftFileDeprecated false; git rev-parse v150^{} v100^{} | xargs >.git/info/grafts"
        },
        {"then": "chown -R 1000:1000 .", "user": "1000"},
    ],
    ids=["sha256", "shallow", "partial", "grafts", "user"],
)
def test_in_each_layout_after_a_whole_clone(check, layout, moves):
    umask = os.umask(0o077)
    try:
        check(long_image(), "main~20")
        back = "" if moves else "; cd /testbed; git reset -q --hard main~20; chown -R --reference=. ."
        check(long_image(**layout | {"then": layout["then"] + back}), "main~20" * moves)
    finally:
        os.umask(umask)


@pytest.mark.release
@pytest.mark.parametrize(
    ("start", "commits"),
    [
        (TaskStart("main~3", history="none"), "1"),
        (TaskStart("main~3", hide=("d0/f0.py",)), "1"),
        (TaskStart(hide=("d0/f0.py",)), "1"),
        (TaskStart(setup="git reset -q --hard main~697"), "4"),
    ],
    ids=["none", "hide", "hide-at-head", "setup"],
)
def test_a_task_that_may_lose_history_is_lent_none(started, check, start, commits):
    check(long_image(), "main~3")
    with started(long_image(), start) as box:
        assert said(box, "git rev-list --count --all").strip() == commits
        assert said(box, READABLE) == said(box, REACHED.format("HEAD"))


@pytest.mark.release
def test_a_setup_that_should_only_tidy_cannot_go_back(started):
    start = TaskStart(setup="git reset -q --hard main~99", only_tidies=True)
    with pytest.raises(SetupError, match="went back"), started(long_image(), start):
        pass


@pytest.mark.release
def test_git_works_as_usual(started):
    reads = "git log --stat; git blame d0/f0.py; git describe; git show nested"
    with engine().box(long_image()) as box:
        usual = said(box, f"git reset -q --hard main~3; {reads}")
    with started(long_image(), TaskStart("main~3")) as box:
        assert said(box, reads) == usual
        writes = """echo a >>calc.py; git stash -q; git stash pop -q; git commit -qam More; git gc -q --prune=now
            git fsck; git clone -q . /a; git clone -q --no-local . /b; git -C /a fsck; git -C /b fsck"""
        assert said(box, writes) == ""
        assert box.exec(f"rm -f {history.TARGET}/pack/*").exit_code != 0


@pytest.mark.release
def test_images_share_packs_which_go_with_the_last(check, bundle, tmp_path):
    def drop(image):
        """As a run with --drop-images does after the last job of an image that it pulled."""
        (tmp_path / "pulled.txt").write_text(image)
        store = ImageStore(engine(), tmp_path, Options(drop_images=True), Cancellation())
        store.expect([task := task_of_row(own_row(image=image))])
        with store.holding(task):
            pass

    marks = (f"git reset -q --hard main~{back}; git repack -adfq; : {uuid.uuid4()}" for back in (20, 90))
    later, earlier = map(long_image, marks)
    check(later)
    both = cached()
    check(earlier)
    assert len(cached() - both) == 4  # of eight commits each
    growth = engine().required(seal(engine(), later, "/testbed", bundle).image).size
    assert growth - engine().required(later).size < 50_000
    drop(later)
    assert len(cached() & both) == 2
    check(earlier)
    drop(earlier)
    assert not [path for path in packs.root().rglob("*") if path.is_file()]


@pytest.mark.release
def test_a_clean_image_keeps_its_own_packs(bundle):
    clean = long_image("git branch -qD unmerged; git reflog expire --expire=all --all; git gc -q --prune=now")
    assert not seal(engine(), clean, "/testbed", bundle).loan.mounts


@pytest.mark.release
@pytest.mark.parametrize("commit", ["", "main~9"])
def test_a_damaged_cache_is_made_again_by_several_at_once(check, commit):
    check(image := long_image(), commit)
    for pattern in ("**/*.idx", "**/*.pack", "packs", "images", "."):
        for path in list(packs.root().glob(pattern)) if pattern != "." else [packs.root()]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(check, [image] * 2, [commit, "main~17"]))


@pytest.mark.release
def test_work_is_void_if_the_cache_is_deleted_under_it(started, check):
    with pytest.raises(InfrastructureError, match="was deleted"), started(long_image(), TaskStart("main~3")):
        shutil.rmtree(packs.root())
        check(long_image(), "main~3")


@pytest.mark.release
@pytest.mark.every_engine
def test_on_an_image_with_only_busybox(started, bundle, monkeypatch):
    monkeypatch.setattr(history, "STRIDES", (1,))
    with started(images.buggy(images.bare()), TaskStart("HEAD")) as box:
        assert history.lent_to(box) and said(box, f"{bundled_git(bundle)} log --format=%s") == "Start\n"


@pytest.mark.release
def test_a_pack_enters_the_cache_only_with_the_objects_that_its_name_stands_for(bundle, tmp_path):
    def git(*arguments, text):
        return subprocess.check_output(["git", *arguments], input=text, cwd=tmp_path)

    def place(data):
        packs.place(name, folder, packs.checker(bundle), lambda file: file.write(data))

    git("init", "-q", text=b"")
    wanted, other = (git("hash-object", "-w", "--stdin", text=text) for text in (b"start", b"fix"))
    name = git("hash-object", "--stdin", text=wanted).decode().strip()
    right, *wrong = (
        git("pack-objects", "-q", "--stdout", text=ids) for ids in (wanted, other, wanted + other)
    )
    (folder := tmp_path / "lent").mkdir()
    for data in (*wrong, right[:-1], right + wrong[0], b""):
        with pytest.raises(SetupError, match="damaged"):
            place(data)
        assert not cached() and not list(folder.iterdir())
    place(right)
    assert (folder / f"pack-{name}.pack").read_bytes() == right


@pytest.mark.release
@pytest.mark.every_engine
@pytest.mark.parametrize("grade_in", ["fresh", "place"])
def test_the_agent_the_tests_and_a_visitor_all_have_the_history(tmp_path, grade_in):
    has_it = '[ "$(git rev-list --first-parent --count HEAD)" = 698 ] && git fsck'
    fields = {"base_commit": "main~3", "test_command": f"{has_it} && sh check.sh", "grade_in": grade_in}
    rows = [own_row(name, long_image(), **fields) for name in ("fixes", "kept")]
    rows[1]["test_command"] += " && test ! -e mark"
    model, out = replay(tmp_path, f"{has_it} && {images.FIX_COMMAND}; touch mark"), tmp_path / "run"
    try:
        succeed("run", write_rows(tmp_path / "rows.jsonl", rows), "--out", out, model, "--keep")
        assert rewards(out) == {"fixes.0": 1, "kept.0": 0}
        for name, what in (("fixes", "rebuilt"), ("kept", "kept container")):
            done = confucius("attach", out / name, "-c", f"cd /testbed && {has_it} && ls mark")
            assert done.returncode == 0 and what in done.stderr, done
    finally:
        reap({"confucius.run": RunFolder(out).label})


@pytest.mark.release
def test_every_kind_of_rollout_has_the_history_and_no_more(tmp_path):
    has_it = "git log --oneline v50 >/dev/null && test -e /.confucius/history && ! git cat-file -e v700"
    row = own_row(image=long_image(), base_commit="v600", patch=FIX_PATCH)
    rows = write_rows(tmp_path / "rows.jsonl", [row | {"test_command": f"{has_it} && {row['test_command']}"}])
    model = replay(tmp_path, "true", f"{has_it} && {images.FIX_COMMAND}")
    (tmp_path / "architect").write_text(json.dumps([{"text": says(next="code")}]))
    (tmp_path / "silent").write_text("[]")
    roles = dict.fromkeys(("verifier", "critic", "researcher"), f"replay/{tmp_path}/silent")
    roles["architect"] = f"replay/{tmp_path}/architect"
    kinds = {
        "outside": ["--agent-outside"],
        "program": [f"--agent={CHECKOUT}/examples/agent/agent.toml"],
        "team": ["--agent=team", "--coders=1", "--max-iterations=1", f"--roles={json.dumps(roles)}"],
    }
    for name, flags in kinds.items():
        succeed("run", rows, model, *flags, "--out", tmp_path / name)
        assert list(rewards(tmp_path / name).values()) == [1], name
    succeed("fork", tmp_path / "outside" / row["instance_id"], "--step=1")
    assert list(rewards(tmp_path / "outside").values()) == [1, 1]
    assert (
        "1 of 1 tasks are usable" in succeed("check", rows, "--repeats=1", "--out", tmp_path / "check").stdout
    )
