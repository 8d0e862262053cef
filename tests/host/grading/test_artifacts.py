"""What becomes of archives that a container hands over. No container is needed for that."""

import io
import tarfile

import pytest

from confucius.host.grading import artifacts
from confucius.host.grading.artifacts import Collected, TooLarge
from confucius.host.store.task import Artifact

FOLDER = {"type": tarfile.DIRTYPE}
APP = Artifact("/app", "app")


def link(target, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": target}


class Holding:
    """A box that has these trees, each a dict from a name to a file's bytes or to other attributes."""

    def __init__(self, trees):
        self.trees = trees

    def get_tree(self, path):
        if path not in self.trees:
            return
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            for name, what in self.trees[path].items():
                entry, data = tarfile.TarInfo(f"top/{name}"), what if isinstance(what, bytes) else b""
                for key, value in ({"size": len(data)} if what is data else what).items():
                    setattr(entry, key, value)
                tar.addfile(entry, io.BytesIO(data))
        archive.seek(0)
        yield from iter(lambda: archive.read(700), b"")

    def get(self, path, limit):
        return f"read {path}".encode()


def collected(trees, *wanted):
    found = Collected()
    for each in wanted:
        found.take(Holding(trees), each)
    return found


def listed(archive):
    if not archive:
        return {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {each.name: tar.extractfile(each).read() if each.isreg() else each.linkname for each in tar}


def placed(trees, *wanted):
    return listed(collected(trees, *wanted).placed(wanted)[1])


def test_only_links_that_stay_inside_their_artifact_arrive():
    links = {
        "inside": link("sub/../file"),
        "dangling": link("missing"),
        "here": link("."),
        "absolute": link("/tests/expected"),
        "up": link("../tests"),
        "sub/up": link("../../tests"),
        "out-and-in": link("../app/file"),
        "by-a-link": link("here/here/../tests"),
        "to-absolute": link("absolute"),
        "loop": link("loop"),
    }
    found = placed({"/app": {"": FOLDER, "sub": FOLDER, "file": b"x", **links}}, APP)
    assert found.keys() == {f"app/{name}" for name in ("sub", "file", "inside", "dangling", "here")}


def test_a_link_that_another_artifact_turns_outwards_is_left_out():
    first = {"": FOLDER, "sub": FOLDER, "sub/deep": FOLDER, "x": link("sub/deep/../../tests")}
    trees = {"/app": first, "/app/sub": {"": FOLDER, "deep": link(".")}}
    assert "app/x" in placed(trees, APP)
    assert "app/x" not in placed(trees, APP, Artifact("/app/sub", "other"))


def test_odd_names_arrive_and_names_that_lead_elsewhere_or_special_files_do_not():
    odd = dict.fromkeys(["-rf", "a b\n$(c)", "caf\udce9", "é" * 120, "..."], b"x")
    bad = {"../tests/test.sh": b"x", "dir": link("."), "dir/under": b"x", "pipe": {"type": tarfile.FIFOTYPE}}
    found = placed({"/app": {"": FOLDER, **odd, **bad, "a/" * 2000 + "b": b"x"}}, APP)
    assert found.keys() == {f"app/{name}" for name in (*odd, "dir")}


def test_nothing_is_setuid_and_all_is_roots():
    archive = collected({"/app": {"": {"mode": 0o6777, "uid": 7}}}, APP).placed([APP])[1]
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        (entry,) = tar
    assert (entry.mode, entry.uid) == (0o755, 0)


@pytest.mark.parametrize(
    "source", ["/tests", "/tests/test.sh", "/logs/verifier/reward.json", "/.confucius/hook"]
)
def test_nothing_is_put_among_the_tests_or_the_reward_although_it_is_kept(source):
    found = collected({source: {"": b"1"}}, wanted := Artifact(source, "kept"))
    assert found.placed([wanted]) == ("set -e", b"") and listed(found.archive()) == {"kept": b"1"}


def test_a_folder_above_the_reward_arrives_without_it():
    logs = {"": FOLDER, "a": b"1", "verifier": FOLDER, "verifier/reward.txt": b"1"}
    assert placed({"/logs": logs}, Artifact("/logs", "all")) == {"logs/a": b"1"}


def test_a_source_that_is_a_link_counts_only_if_it_leads_to_a_folder():
    assert placed({"/app": {"": link("/tests/expected")}}, APP) == {}
    assert placed({"/app": {"": link("/srv")}, "/app/.": {"": FOLDER, "a": b"1"}}, APP) == {"app/a": b"1"}


def test_a_hard_link_is_a_copy_even_if_its_first_name_is_excluded():
    tree = {"": FOLDER, "a": b"1", "skip": b"2"}
    tree |= {"b": link("top/a", tarfile.LNKTYPE), "c": link("top/skip", tarfile.LNKTYPE)}
    found = placed({"/app": tree}, Artifact("/app", "app", ("skip",)))
    assert found == {"app/a": b"1", "app/b": b"1", "app/c": b"read /app/c"}


@pytest.mark.parametrize(
    "tree",
    [
        {"a": b"x" * 600, "b": b"x" * 600},
        {"a": b"x" * 600, "b": link("top/a", tarfile.LNKTYPE), "c": b""},
        dict.fromkeys("abcdef", b""),
    ],
    ids=["bytes", "hard-links", "files"],
)
def test_too_much_is_refused_unless_it_is_excluded(monkeypatch, tree):
    monkeypatch.setattr(artifacts, "MOST_BYTES", 1000)
    monkeypatch.setattr(artifacts, "MOST_FILES", 5)
    with pytest.raises(TooLarge):
        collected({"/app": {"": FOLDER, **tree}}, APP)
    assert "app/a" in placed({"/app": {"": FOLDER, **tree}}, Artifact("/app", "app", ("[b-z]",)))
