import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from confucius.errors import SetupError
from confucius.host.engines.docker.client import client
from confucius.host.engines.mounts import bundle_mounts, bundled_git
from confucius.host.tasks.sealing import seal
from tests.support import images
from tests.support.boxes import drop, engine, present

pytestmark = [pytest.mark.container, pytest.mark.usefixtures("either_way")]

# Each way to the future leads to a commit of its own, listed in /future with its blob.
HISTORY = r"""
git config --global user.email a@localhost; git config --global user.name a
git config --global protocol.file.allow always
future() {
    git checkout -q --detach "$start"; echo "FIX $1" >fix; git add fix; git commit -qm "FIX $1"
    git rev-parse HEAD HEAD:fix >>/future
}
git init -q -b main /library; cd /library; git commit -q --allow-empty -m Library
start=$(git rev-parse HEAD); future submodule; git branch later; git checkout -q main
cd /testbed; git tag -a -m old v1; git submodule -q add /library library; git commit -qm Second
rm -r /library; start=$(git rev-parse HEAD)
future branch; git branch later
future tag; git tag -a -m FIX v2
future packed
future remote; git update-ref refs/remotes/origin/main HEAD; git remote add origin /upstream
git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main
git gc -q; git commit-graph write --reachable
future reflog; git rev-parse HEAD | tee .git/ORIG_HEAD >.git/FETCH_HEAD
future worktree; git worktree add -q --detach /other; rm -r /other
git checkout -q main
echo FIX stash >calc.py; git stash -q; git rev-parse stash stash:calc.py >>/future
echo FIX loose | git hash-object -w --stdin >>/future
git notes add -m FIX; git rev-parse refs/notes/commits >>/future
echo staged >staged; git add staged; echo edited >>calc.py; echo untracked >untracked
chown -R 1000:1000 /testbed
rm /usr/bin/git
"""
READABLE = """
for id in $(cat /future); do
    { $GIT cat-file -e $id || $GIT -C library cat-file -e $id; } 2>/dev/null && echo $id
done
"""
TREE = """
$GIT --no-optional-locks status --short --branch --ignore-submodules; $GIT log --format='%H %s'
$GIT show :staged
find . -name .git -prune -o -type f -exec stat -c '%n %u %a %Y' {} + -exec md5sum {} + | sort
find . ! -user 1000
"""


def test_the_future_is_unreadable_and_all_else_is_as_it_was(bundle):
    config = {"user": "1000", "workdir": "/testbed", "entrypoint": ["bash"], "env": {"KEPT": "1"}}
    source = images.derive(images.buggy(), run=HISTORY, name="future", **config)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: seal(engine(), source, "", bundle, {"run": "a"}), range(4))
    assert others == [first] * 3
    sealed, mounts = first.image, [*bundle_mounts(bundle), *first.loan.mounts]
    options = {"mounts": mounts, "environment": {"GIT": bundled_git(bundle)}}
    with engine().box(source, **options) as before, engine().box(sealed, **options) as after:
        assert before.exec(READABLE).output == before.exec("cat /future").output
        assert after.exec(READABLE).output == ""
        assert after.exec("grep -rlFf /future .git; grep -rl FIX .git/ --exclude=*.sample").output == ""
        assert after.exec(TREE).output == before.exec(TREE).output
        refs = after.exec("$GIT for-each-ref --format='%(refname)'; $GIT remote; $GIT log --format=%s v1")
        assert refs.output.split() == ["refs/heads/main", "refs/tags/v1", "Start"]
        commit = "$GIT -c user.name=a -c user.email=a@localhost -c maintenance.auto=0 commit -qm more"
        usable = after.exec(f"$GIT rev-list --all --objects >/dev/null && {commit}")
        assert usable.exit_code == 0, usable.output
    old, new = (client().inspect_image(image)["Config"] for image in (source, sealed))
    for key in ("Entrypoint", "Cmd", "Env", "User", "WorkingDir"):
        assert (new[key] or None) == (old[key] or None)
    assert not new["Labels"].get("run")


def test_a_sealed_copy_follows_its_source_and_goes_with_it(bundle):
    base = images.buggy(images.bare(), "/srv/project")
    with engine().box(base) as container:
        container.put("/unique", uuid.uuid4().hex)
        container.snapshot(name := f"confucius-test/{uuid.uuid4().hex}:1")
    sealed = seal(engine(), name, "/srv/project", bundle).image
    assert not client().inspect_image(sealed)["Config"]["Entrypoint"]
    assert (
        seal(engine(), name, "/srv/project", bundle).image
        == sealed
        != seal(engine(), base, "/srv/project", bundle).image
    )
    drop(name)
    assert not present(sealed)
    assert not present(name)


def test_a_broken_repository_is_never_passed_as_sealed(bundle):
    broken = images.derive(images.buggy(images.bare()), run="echo nonsense >/testbed/.git/HEAD")
    with pytest.raises(SetupError, match="Cannot hide the later history"):
        seal(engine(), broken, "/testbed", bundle)


@pytest.mark.parametrize(
    ("setup", "log"),
    [
        ("git clone -q /testbed /repo; cd /repo; git checkout -q --detach HEAD~", "Start"),
        ("git clone -q --shared /testbed /repo; cd /repo; git reset -q --hard HEAD~", "Start"),
        (
            "git clone -q --depth 1 -b v1 file:///testbed /repo; cd /repo; git fetch -q --depth 1 origin main",
            "Start",
        ),
        ("git worktree add -q --detach /repo HEAD~", "Start"),
        ("git init -q /repo; cd /repo; git fetch -q /testbed main:later", ""),
    ],
    ids=["detached", "alternates", "shallow", "worktree", "no-commit"],
)
def test_in_every_layout_of_a_repository(bundle, setup, log):
    future = """cd /testbed; git tag v1; git -c user.name=a -c user.email=a@localhost commit -qm FIX --allow-empty
        git rev-parse HEAD >/future"""
    source = images.derive(images.buggy(), run=f"{future}\n{setup}\ngit -C /repo cat-file -e $(cat /future)")
    sealed = seal(engine(), source, "", bundle)
    with engine().box(sealed.image, mounts=sealed.loan.mounts, workdir="/repo") as after:
        assert after.exec("git log --format=%s 2>/dev/null").output.strip() == log
        assert after.exec("git cat-file -e $(cat /future)").exit_code == 1
