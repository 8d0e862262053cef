import codecs
import difflib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from confucius.tools import hunks
from tests.support.toolbox import toolbox

TWINS = "class A(Base):\n    def f(self):\n        return 1\n\nclass B(Base):\n    def f(self):\n        return 1\n"
SECOND_CHANGED = TWINS[:-2] + "2\n"
CHANGE = "-        return 1\n+        return 2\n"


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with toolbox(tmp_path_factory.mktemp("patch"), extra_tools=["apply_patch"]) as box:
        yield box


def update(box, before, diff, name="file.txt"):
    (file := box.root / name).write_bytes(before if isinstance(before, bytes) else before.encode())
    return box.call("apply_patch", type="update_file", path=name, diff=diff), file.read_bytes()


@pytest.mark.parametrize(
    ("before", "diff", "after"),
    [
        (TWINS, f"@@ class B(Base):\n@@     def f(self):\n{CHANGE}", SECOND_CHANGED),
        (TWINS, f"@@ class B\n{CHANGE}", SECOND_CHANGED),
        (TWINS, f"@@ class B(Base):\n class B(Base):\n     def f(self):\n{CHANGE}", SECOND_CHANGED),
        (TWINS, f"@@\n{CHANGE}*** End of File", SECOND_CHANGED),
        (TWINS, f"@@ def f(self):\n{CHANGE}\n@@ def f(self):\n{CHANGE}", TWINS.replace("1", "2")),
        (
            "def f():\n a\n b\ndef g():\n b\n",
            "@@ def f():\n- a\n@@ def f():\n- b",
            "def f():\ndef g():\n b\n",
        ),
        ("f\n x\n y\n x\n", "@@ f\n- y\n@@ f\n- x", "f\n x\n"),
        ("f\n x\n y\n", "@@\n- x\n@@ f\n- y", "f\n"),
        ("a\nb\n", "*** Begin Patch\n*** Update File: file.txt\n@@\n a\n-b\n+c\n*** End Patch\n", "a\nc\n"),
        ("a\nb\n", "@@ -1,2 +1,2 @@\n a\n-b\n+c\n \n", "a\nc\n"),
        ("a\n\nb\n", " a\n\n-b\n+c", "a\n\nc\n"),
        ("a\nb\n", "@@ a\n+new", "a\nnew\nb\n"),
        ("a\nb\n", "@@ no such line\n-b", "a\n"),
        ("a\nb", "@@\n b\n+c", "a\nb\nc"),
        ("a\nb", "@@\n+c\n*** End of File", "a\nb\nc"),
        ("", "@@\n+a", "a\n"),
        ("-- a\n*** b\n@@ c\n", "--- a\n *** b\n-@@ c\n+++ d", "*** b\n++ d\n"),
        ("a  \n\u201cb\u201d\nc\n", ' a\n "b"\n-c\n+d', "a  \n\u201cb\u201d\nd\n"),
        ("a\x0cb\u2028c\nd\n", " a\x0cb\u2028c\n-d\n+e", "a\x0cb\u2028c\ne\n"),
        ("a\r\nb\r\n", " a\n-b\n+c\n+d", "a\r\nc\r\nd\r\n"),
        ("a\r\nb", " a\r\n-b\r\n+c\r\n+d\r\n", "a\r\nc\r\nd"),
        ("a\nb\r\nc\n", " a\n-b\n+B\n c\n+d", "a\nB\r\nc\nd\n"),
        (b"caf\xe9\nb\n", " caf\xe9\n-b\n+th\xe9", b"caf\xe9\nth\xe9\n"),
        (b"\xc3\xa9\xff\nb\n", " \xe9\ufffd\n-b\n+c", b"\xc3\xa9\xff\nc\n"),
        (codecs.BOM_UTF8 + b"a\n", "-a\n+b", codecs.BOM_UTF8 + b"b\n"),
        ("a\r\nb\r\n".encode("utf-16"), "-b\n+\u4e2d", "a\r\n\u4e2d\r\n".encode("utf-16")),
    ],
)
def test_an_update_changes_its_lines_and_no_other_byte(box, before, diff, after):
    result, now = update(box, before, diff)
    assert not result.is_error, result.output
    assert now == (after if isinstance(after, bytes) else after.encode())


@pytest.mark.parametrize(
    ("before", "diff", "error"),
    [
        (TWINS, f"@@ class A\n{CHANGE}@@\n class B(Base):\n-    def g(self):", "Hunk 2 of 2 does not match"),
        (TWINS, "-class B(Bass):", "The nearest text is:\n     5\tclass B(Base):"),
        (TWINS, f"@@ class C\n{CHANGE}", "fits at lines 3 and 7, and the file has no line 'class C'"),
        ("a\nb\n", "@@\n-b\n@@\n-a", "in the file's order"),
        ("f\n x\ng\n y\nh\n x\n", "@@ g\n- y\n@@ f\n- x", "Hunk 2 of 2 fits at line 2, which is above"),
        ("a\n", "*** Move to: other\n@@\n-a\n+b", "To move a file, use bash"),
        ("a\n", "@@\n+b", "does not show where it goes"),
        ("a\n", "@@\na\n+b", "cannot have the line 'a'"),
        ("a\n", "-a\n*** Update File: other\n-b", "One call changes one file"),
        ("a\n", " a", "would change nothing"),
        ("a\n", "", "would change nothing"),
        (b"caf\xe9\n", " caf\xe9\n+\u4e2d", "is in latin-1"),
        (b"a\0\n", "-a", "binary"),
    ],
)
def test_a_diff_that_does_not_fit_says_why_and_changes_nothing(box, before, diff, error):
    result, now = update(box, before, diff)
    assert result.is_error and error in result.output
    assert now == (before if isinstance(before, bytes) else before.encode())


def test_the_model_hears_of_a_doubtful_place_and_of_a_syntax_error(box):
    assert "at line 3 (the first of 2 places" in update(box, TWINS, CHANGE)[0].output
    said = update(box, "if a:\n    b\n", " if a:\n-b\n+c", "code.py")[0].output
    assert "indentation differs" in said and "syntax error at line 2" in said


def test_files_are_created_and_deleted_and_modes_and_links_are_kept(box):
    def patch(kind, path, diff=None, how=box.says):
        return how("apply_patch", type=f"{kind}_file", path=path, diff=diff)

    patch("create", "new dir/run.sh", "+one\n+\n+two")
    assert (file := box.root / "new dir/run.sh").read_text() == "one\n\ntwo\n"
    box.bash("cd 'new dir'; printf 'one\\r\\n' >run.sh; chmod 755 run.sh; ln -s run.sh link")
    patch("update", "link", "-one\n+1")
    assert "Overwrote" in patch("create", "run.sh", "+a\n+b\n")
    patch("delete", "link")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"a\r\nb\r\n", 0o755)
    assert "starts with +" in patch("create", "bad", "+a\nb", box.refuses)
    assert "is a folder" in patch("delete", ".", how=box.refuses)
    assert "Did you mean" in patch("update", "rum.sh", "-a", box.refuses)
    assert box.bash("ls; cd ..") == "run.sh\n"


LINES = some.lists(some.sampled_from(["", " x", "+", "-", "@@", "*** End Patch", "\tx", "y"]), max_size=12)


@settings(max_examples=100, deadline=None)
@given(LINES, LINES, some.sampled_from(["\n", "\r\n"]))
def test_a_whole_diff_of_any_two_texts_turns_one_into_the_other(old, new, end):
    old, new = ["first", *old], ["first", *new]
    diff = "\n".join(list(difflib.unified_diff(old, new, n=99, lineterm=""))[2:])
    assert hunks.applied(end.join(old) + end, hunks.parse(diff))[0] == end.join(new) + end
