"""Copies of the source, and other clones of the repository, once a container is at its task's start."""

import base64
import io
import json
import tarfile
import zipfile
from contextlib import contextmanager
from dataclasses import replace

import pytest

from confucius.host.engines.box import IDLE
from confucius.host.engines.mounts import bundle_mounts, bundled_git
from confucius.host.rollout.start import at_start
from confucius.host.store.task import TaskStart
from confucius.host.tasks.loading import task_of_row
from confucius.host.tasks.sealing import removals, seal
from confucius.host.tasks.start import begin
from tests.support import images
from tests.support.boxes import engine
from tests.support.bundle import three_files
from tests.support.tasks import own_row

pytestmark = pytest.mark.container

CLEAN = '''"""Prices."""


def total(items, tax):
    net = sum(item.price * item.count for item in items)
    return round(net + true_answer(net, tax), 2)


def true_answer(net, tax):
    return net * tax
'''
BUGGY = CLEAN.replace("net + true", "net - true")
PLANT = "sed -i 's/net + true/net - true/' shop/prices.py"
SOURCES = {".gitignore": "build/\ndist/\n__pycache__/\n", "shop/__init__.py": "", "shop/prices.py": CLEAN}
PACKAGES = "/usr/lib/python3/dist-packages"


@pytest.fixture
def started(bundle):
    """Gives a container as the agent gets it or, with `grader`, with what is hidden."""

    @contextmanager
    def start(image, start, grader=False):
        sealed = seal(engine(), image, "/testbed", bundle, start=start)
        mounts = [*bundle_mounts(bundle), *sealed.loan.mounts]
        with engine().box(sealed.image, mounts=mounts, workdir="/testbed") as box:
            then = removals(replace(start, hide=()) if grader else start, sealed.loan)
            begin(engine(), box, start, "/testbed", bundled_git(bundle), {}, then)
            yield box

    return start


def image_of(files=None, run=None, sources=SOURCES, base=None):
    """`files` come after the repository, which so tracks none of them."""
    repository = images.derive(base or images.bare(), repository="/testbed", sources=sources)
    return images.derive(repository, files=files, run=run)


def start_of(**fields):
    return task_of_row(own_row(image="shop:1", **{"setup": PLANT} | fields)).start


def texts(box, paths):
    return {path: None if (data := box.get(path)) is None else data.decode() for path in paths}


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def tarred(files, mode="w:xz"):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def member(data, name):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return archive.extractfile(name).read()


@pytest.mark.every_engine
@pytest.mark.parametrize("grader", [False, True], ids=["agent", "grader"])
def test_each_copy_gets_the_setups_change(started, grader):
    copies = {
        f"{PACKAGES}/shop/prices.py": CLEAN,
        "/opt/envs/test/lib/python3.9/site-packages/shop-1.0-py3.9.egg/shop/prices.py": CLEAN,
        f"{PACKAGES}/other/_vendor/shop/prices.py": CLEAN,
        "/testbed/build/lib/shop/prices.py": CLEAN,
        "/root/.cache/store/3f/9a01c2": CLEAN,
        "/srv/an old backup": CLEAN,
        "/usr/local/bin/prices": f"#!/usr/bin/python3\n{CLEAN}",
        "/opt/release/shop/prices.py": CLEAN.replace("Prices.", "Prices, in a later release."),
    }
    image = image_of(copies)
    with started(image, start_of(), grader) as box:
        wanted = {path: text.replace("net + true", "net - true") for path, text in copies.items()}
        assert texts(box, copies) == wanted
        assert (
            box.exec("[ -x /usr/local/bin/prices ] && ls -d /.conf* /tmp/.start*").output.count("No such")
            == 2
        )


def test_a_short_module_is_changed_and_its_like_in_other_packages_is_not(started):
    short = "x = 1\n"
    ours = [f"{PACKAGES}/a.py", f"{PACKAGES}/shop/__init__.py"]
    others = [
        f"{PACKAGES}/other/a.py",
        f"{PACKAGES}/other/__init__.py",
        f"{PACKAGES}/b.py",
        "/opt/tool/VERSION",
    ]
    sources = dict.fromkeys(["a.py", "shop/__init__.py", "VERSION"], short) | {"shop/empty.py": ""}
    image = image_of(dict.fromkeys(ours + others, short) | {"/opt/shop/empty.py": ""}, sources=sources)
    with started(image, start_of(setup="echo 'x = 2' | tee a.py VERSION shop/*.py")) as box:
        assert texts(box, ours) == dict.fromkeys(ours, "x = 2\n")
        assert texts(box, others) == dict.fromkeys(others, short) and box.get("/opt/shop/empty.py") == b""


def test_other_projects_files_and_the_repositorys_twins_stay(started):
    sources = SOURCES | dict.fromkeys(
        ["shop/vendor/prices.py", "shop/eu/prices.py", "shop/eu/__init__.py"], CLEAN
    )
    kept = [f"{PACKAGES}/prices.py", f"{PACKAGES}/bank/prices.py", f"{PACKAGES}/shop/eu/prices.py"]
    image = image_of(dict.fromkeys(kept, CLEAN), sources=sources)
    with started(image, start_of(setup=f"{PLANT} shop/vendor/prices.py")) as box:
        assert set(texts(box, [*kept, "/testbed/shop/eu/prices.py"]).values()) == {CLEAN}


@pytest.mark.parametrize("grader", [False, True], ids=["agent", "grader"])
def test_a_tests_own_files_are_never_changed(started, grader):
    inside = {
        "tests/data/prices.py": CLEAN,
        "wanted.txt": CLEAN,
        "check.sh": "cmp shop/prices.py /srv/right.py\n",
    }
    outside = ["/opt/expected/prices.py", "/srv/right.py", "/srv/model/prices.py", "/srv/listed/prices.py"]
    image = image_of(
        dict.fromkeys([*outside, "/answers/prices.py", "/srv/old/shop/prices.py"], CLEAN),
        sources=SOURCES | inside,
    )
    start = start_of(
        setup=f"cp shop/prices.py saved.py; {PLANT}",
        test_command="sh check.sh </dev/zero && cmp shop/prices.py /srv/model/prices.py",
        test_paths=["/srv/listed"],
        hide=["/answers"],
    )
    with started(image, start, grader) as box:
        paths = [*outside, "/testbed/tests/data/prices.py", "/testbed/wanted.txt", "/testbed/saved.py"]
        assert texts(box, paths) == dict.fromkeys(paths, CLEAN)
        assert box.get("/srv/old/shop/prices.py") == BUGGY.encode()  # the tests name only the source
        assert box.get("/answers/prices.py") == (CLEAN.encode() if grader else None)


def test_copies_that_the_setup_itself_makes_are_changed_too(started):
    setup = f"mkdir -p {PACKAGES}; cp -r shop {PACKAGES}; {PLANT.replace('-i', '-i.bak')}"
    with started(image_of(), start_of(setup=setup)) as box:
        assert set(texts(box, [f"{PACKAGES}/shop/prices.py", "/testbed/shop/prices.py.bak"]).values()) == {
            BUGGY
        }


@pytest.mark.parametrize("run", [None, "rm -r /testbed/.git"], ids=["git", "folder"])
def test_a_file_that_the_setup_moves_is_no_copy(started, run):
    setup = "cp shop/prices.py /prices.py; mv shop/prices.py shop/costs.py"
    with started(image_of({f"{PACKAGES}/shop/prices.py": CLEAN}, run), start_of(setup=setup)) as box:
        assert box.get("/testbed/shop/costs.py") == box.get("/prices.py") == CLEAN.encode()
        assert box.exec(f"ls {PACKAGES}/shop").output == "costs.py\n"


def test_a_build_still_takes_a_changed_copy_for_older_than_the_source(started):
    image = image_of({"/testbed/build/prices.py": CLEAN}, "touch -d 2020-01-01 /testbed/build/prices.py")
    with started(image, start_of()) as box:
        assert (
            box.exec("grep -c 'net - true' build/prices.py; date -r build/prices.py +%Y").output
            == "1\n2020\n"
        )


def test_a_bundle_that_is_not_unpacked_is_lent_a_python(bundle, tmp_path):
    workspace, start = three_files(bundle, tmp_path / "copied"), start_of()
    sealed = seal(
        engine(), image_of({f"{PACKAGES}/shop/prices.py": CLEAN}), "/testbed", workspace, start=start
    )
    box = engine().box(sealed.image, IDLE, mounts=bundle_mounts(workspace))
    with at_start(engine(), box, sealed, start, "/testbed", workspace):
        assert box.get(f"{PACKAGES}/shop/prices.py") == BUGGY.encode()


def test_a_folder_that_is_no_repository_has_its_copies_changed(started):
    with started(image_of({f"{PACKAGES}/shop/prices.py": CLEAN}, "rm -r /testbed/.git"), start_of()) as box:
        assert box.get(f"{PACKAGES}/shop/prices.py") == BUGGY.encode()


def test_archives_are_changed_inside_and_stay_whole(started):
    record = "shop-1.dist-info/RECORD"
    wheel = zipped({"shop/prices.py": CLEAN, "shop/__init__.py": "", record: "shop/prices.py,sha256=old,1\n"})
    zips = {
        "/root/.cache/pip/wheels/ab/shop-1-py3-none-any.whl": wheel,
        "/root/.cache/pip/http-v2/a/b/0c1d.body": wheel,
        f"{PACKAGES}/shop-1.egg": zipped(
            {"shop/prices.py": CLEAN, "shop/__pycache__/prices.cpython-39.pyc": "x"}
        ),
    }
    sdist = tarred({"shop-1/shop/prices.py": CLEAN.encode(), "shop-1/README": b"Shop"})
    kept = {"/opt/bank.whl": zipped({"bank/prices.py": CLEAN}), "/opt/torn.zip": wheel[:200]}
    tars = {"/root/.npm/_cacache/0c1d": sdist, "/opt/shop.gem": tarred({"data.tar.xz": sdist}, "w")}
    with started(image_of(zips | tars | kept), start_of()) as box:
        for path in zips:
            archive = zipfile.ZipFile(io.BytesIO(box.get(path)))
            assert archive.read("shop/prices.py") == BUGGY.encode() and "pyc" not in str(archive.namelist())
            assert path.endswith("egg") or archive.read(record).endswith(f",{len(BUGGY)}\n".encode())
        for data in (box.get("/root/.npm/_cacache/0c1d"), member(box.get("/opt/shop.gem"), "data.tar.xz")):
            assert (member(data, "shop-1/shop/prices.py"), member(data, "shop-1/README")) == (
                BUGGY.encode(),
                b"Shop",
            )
        assert {path: box.get(path) for path in kept} == kept


def test_python_runs_the_changed_copy_and_no_bytecode_of_the_clean_one_is_left(started):
    run = f"""cp -r /testbed/shop {PACKAGES}; cd /; python3 -c 'import shop.prices'
        PYTHONPYCACHEPREFIX=/var/bytecode python3 -c 'import shop.prices'"""
    with started(image_of(run=run, base=images.debian()), start_of()) as box:
        assert box.exec(f"find {PACKAGES} /var/bytecode /testbed -name 'prices*.pyc'").output == ""
        code = (
            "import shop.prices as p, types; print(p.total([types.SimpleNamespace(price=10, count=1)], 0.5))"
        )
        assert box.exec(["python3", "-c", code], workdir="/").output == "5.0\n"


def test_class_files_of_a_changed_source_are_deleted(started):
    sources = {
        ".gitignore": "target/\n",
        "src/org/shop/Prices.java": "class Prices { int total = net + tax; }\n",
    }
    classes = ["org/shop/Prices.class", "org/shop/Prices$1.class"]
    files = {f"/testbed/target/{name}": "\0" for name in (*classes, "org/shop/Cart.class")}
    files["/opt/all.jar"] = zipped(dict.fromkeys([*classes, "org/bank/Prices.class"], "\0"))
    with started(image_of(files, sources=sources), start_of(setup="sed -i s/+/-/ src/org/shop/*")) as box:
        assert box.exec("ls target/org/shop").output == "Cart.class\n"
        assert zipfile.ZipFile(io.BytesIO(box.get("/opt/all.jar"))).namelist() == ["org/bank/Prices.class"]


SCRIPT = """// Prices.
export function total(items, tax) {
  const net = items.reduce((sum, item) => sum + item.price * item.count, 0);
  if (!Number.isFinite(net)) {
    throw new RangeError('A price is missing');
  }
  return Math.round(net + net * tax.rate) / tax.scale;
}
"""
OTHER_SCRIPT = "export const label = (item) => `${item.name.toUpperCase()}: ${item.count.toFixed(0)}`;\n"
MINIFIED = (
    'function t(t,e){const r=t.reduce((t,e)=>t+e.price*e.count,0);if(!Number.isFinite(r))throw new RangeError("A'
    ' price is missing");return Math.round(r+r*e.rate)/e.scale}export{t as total};'
)


def test_built_javascript_gets_the_change_or_is_deleted(started):
    sources = {
        ".gitignore": "dist/\nnode_modules/\n",
        "package.json": '{"name": "@acme/shop"}',
        "src/prices.js": SCRIPT,
        "src/label.js": OTHER_SCRIPT,
        "build/prices.ts": f"// Written by hand.\n{SCRIPT}",
        "umd/shop.js": f"{OTHER_SCRIPT}{SCRIPT}",
    }
    bundled = OTHER_SCRIPT + SCRIPT.replace("  ", "\t").replace("'", '"').replace("// Prices.\n", "")
    source_map = json.dumps({"sources": ["../src/prices.js"], "sourcesContent": [SCRIPT]})
    inline = "//# sourceMappingURL=data:application/json;base64,"
    changed = {
        "/testbed/dist/index.cjs": bundled,
        "/testbed/dist/shop.min.js.map": source_map,
        "/testbed/node_modules/@acme/shop/src/prices.js": SCRIPT,
        "/usr/local/lib/node_modules/@acme/shop/dist/index.js": bundled,
    }
    kept = {"/testbed/dist/label.js": OTHER_SCRIPT, "/testbed/node_modules/bank/src/prices.js": SCRIPT}
    gone = {"/testbed/dist/shop.min.js": MINIFIED, "/testbed/dist/tsconfig.tsbuildinfo": "{}"}
    files = changed | kept | gone
    files["/testbed/dist/prices.js"] = SCRIPT + inline + base64.b64encode(source_map.encode()).decode()
    image = image_of(files, sources=sources)
    with started(image, start_of(setup="sed -i 's/net + net/net - net/' src/prices.js")) as box:
        changed["/testbed/umd/shop.js"] = sources["umd/shop.js"]
        assert texts(box, changed) == {
            path: text.replace("net + net", "net - net") for path, text in changed.items()
        }
        kept["/testbed/build/prices.ts"] = sources["build/prices.ts"]
        assert texts(box, kept) == kept and texts(box, gone) == dict.fromkeys(gone)
        code, _, encoded = box.get("/testbed/dist/prices.js").decode().partition(inline)
        assert "net - net" in code and b"net - net" in base64.b64decode(encoded)


GIT = "export GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@localhost; cd /testbed\n"
FIX_LATER = f"""{GIT}git tag base; git commit -qm Second --allow-empty; git tag second
    sed -i 's/net - true/net + true/' shop/prices.py; git mv shop/old.py shop/new.py; git commit -qam Fix
"""
BEFORE_THE_FIX = SOURCES | {"shop/prices.py": BUGGY, "shop/old.py": "NAME = 'shop'\n"}
# Prints each store and each file that has the fix.
FIND_FIX = """for store in $(find / -xdev -name objects -path '*git*' -type d); do
    git --git-dir=${store%/*} cat-file --batch-all-objects --batch | grep -aq 'net + true' && echo $store
done; grep -rl 'net + true' /testbed /srv /root /usr/lib/python3/dist-packages; find /srv -name '*.bundle'"""


def test_a_move_to_the_base_commit_takes_the_installed_copy_along(started, either_way):
    image = image_of(run=f"{FIX_LATER}cp -r shop {PACKAGES}", sources=BEFORE_THE_FIX, base=images.debian())
    with started(image, TaskStart(commit="base")) as box:
        assert box.exec(f"diff -r shop {PACKAGES}/shop && git status --short").output == ""


@pytest.mark.parametrize("store", ["git submodule -q absorbgitdirs", "true"], ids=["absorbed", "its-own"])
def test_a_bug_that_is_planted_in_a_submodule_cannot_be_undone_there(started, store):
    run = f"""{GIT}cp -r shop {PACKAGES}; git rm -qr --cached shop; rm -r .git; git init -q
        (cd shop; git init -q; git add -A; git commit -qm Shop)
        git submodule -q add ./shop; git add -A; git commit -qm Outer; {store}"""
    with started(image_of(run=run, base=images.debian()), start_of()) as box:
        assert box.exec(f"{FIND_FIX}; git status --short; git -C shop log --format=%s").output == "Start\n"


CLONES = """
git clone -q . /srv/clone; git clone -q --mirror . /srv/mirror.git; git clone -q --shared . /srv/shared
git clone -q --depth 1 file:///testbed /srv/shallow; git worktree add -q --detach /srv/worktree
git init -q --bare /root/.cache/uv/git-v0/db/1a2b; git push -q /root/.cache/uv/git-v0/db/1a2b HEAD:refs/remotes/origin/HEAD
git bundle create -q /srv/all.bundle main; git bundle create -q /srv/fix.bundle second..main
git clone -q -b base . /srv/earlier 2>/dev/null
git init -q /srv/unrelated; cp .gitignore /srv/unrelated; cd /srv/unrelated; touch a; git add -A; git commit -qm One
git checkout -qb later; git commit -qm Two --allow-empty; git checkout -q -; git bundle create -q /opt/other.bundle --all
cd /testbed
"""
BACK = "git reset -q --hard second"


@pytest.mark.parametrize(
    ("back", "start"),
    [
        (BACK, TaskStart()),
        (f"{BACK}; touch /secret", TaskStart(hide=("/secret",))),
        ("", TaskStart(commit="second")),
        ("", TaskStart(setup=f"git clone -q --bare --no-local . /srv/made.git; {PLANT}", history="none")),
        (f"{BACK}; rm -rf .git /srv/shared; git init -q; git add -A; git commit -qm Squashed", TaskStart()),
    ],
    ids=["plain", "hide", "base_commit", "setup", "squashed"],
)
@pytest.mark.release_cases("copied-hide", "copied-base_commit")
def test_other_stores_lose_the_later_commits_and_unrelated_ones_stay(started, either_way, back, start):
    extra = {f"docs/{number}.txt": str(number) for number in range(3)}
    clones = (
        CLONES.replace("; git bundle create -q /srv/fix.bundle second..main", "") if "rm" in back else CLONES
    )
    clones = clones.replace("; git worktree add -q --detach /srv/worktree", "") if "rm" in back else clones
    image = image_of(run=FIX_LATER + clones + back, sources=BEFORE_THE_FIX | extra, base=images.debian())
    with engine().box(image) as box:
        assert len(box.exec(FIND_FIX).output.split()) > 7
    with started(image, start) as box:
        assert box.exec(FIND_FIX).output == ""
        for clone in ("clone", "mirror.git", "shallow", "earlier"):
            done = box.exec("git fsck --no-dangling && git log -1 --format=%s", workdir=f"/srv/{clone}")
            assert done.exit_code == 0, done.output
        assert box.exec("diff -r shop /srv/clone/shop; git -C /srv/clone status --short").output == ""
        assert (
            box.exec("git -C /srv/unrelated log --format=%s later; ls /opt").output
            == "Two\nOne\nother.bundle\n"
        )


def test_a_repository_that_borrows_from_a_mirror_outlives_its_sealing(started, either_way):
    run = f"{FIX_LATER}git clone -q --bare . /srv/m.git; cd /; rm -r testbed; git clone -q --shared /srv/m.git testbed"
    image = image_of(run=f"{run}; cd testbed; {BACK}", sources=BEFORE_THE_FIX, base=images.debian())
    with started(image, TaskStart()) as box:
        assert box.exec(f"{FIND_FIX}; git fsck; git log --format=%s").output == "Second\nStart\n"


def test_a_hidden_clone_is_the_tests_own_and_all_history_leaves_every_clone(started):
    image = image_of(
        run=f"{FIX_LATER}git clone -q . /srv/ref; {BACK}", sources=BEFORE_THE_FIX, base=images.debian()
    )
    for start in (TaskStart(hide=("/srv/ref",)), TaskStart(history="all")):
        with started(image, start, grader=True) as box:
            assert box.exec("git -C /srv/ref log -1 --format=%s").output == "Fix\n"
