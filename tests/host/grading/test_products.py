"""Which files of a patch are a tool's. git makes each patch, as it would anyone's prediction."""

import json
import os
import py_compile
from pathlib import Path

import pytest

from confucius.host import diffs
from confucius.host.grading.products import without_products
from confucius.host.store.task import Grading, Task
from confucius.host.tasks import load_tasks
from tests.support import images
from tests.support.local import make_repo, sh, write_files
from tests.support.tasks import diff

ELF = Path("/bin/true").read_bytes()
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + os.urandom(3000)
ZIP = b"PK\3\4\0\0"
CLASS = b"\xca\xfe\xba\xbe\0\0\0\x34"
SOURCES = {"calc.c": "old\n", "src/sums.ts": "old\n", "vendor/modules.txt": "old\n", "vendor/x/x.go": "old\n"}
TRACKED = {"tool": ELF, "lib/tracked.so": ELF, "dist/sums.js": "old\n", "logo.png": PNG}
FIX = {"calc.c": "new\n", "src/sums.ts": "new\n"}
GOLD = "".join(diff(path, "new\n", "old\n") for path in FIX)


def task(gold=""):
    return Task("a", "", "", Grading("command", gold_patch=gold))


def patch_of(folder, files, then="", how="--binary"):
    write_files(
        make_repo(folder, SOURCES | TRACKED, "chmod +x tool logo.png; git commit -qam x"), FIX | files
    )
    return sh(folder, f"{then}\ngit add -Af; git diff --cached {how}").decode()


@pytest.mark.parametrize("gold", ["", GOLD], ids=["without gold", "with gold"])
@pytest.mark.parametrize(
    "made",
    [
        {
            "calc.o": ELF,
            "program": ELF,
            "tests/test_calc": ELF,
            "libcalc.so.1": ELF,
            "libcalc.a": b"!<arch>\n",
        },
        {"calc.o": "doctored\n", "calc": "#!/bin/sh\necho 42\n", "calc.d": "calc.o: calc.c\n"},
        {"com/data/Calc.class": CLASS, "calc.jar": ZIP, "pkg/__pycache__/calc.cpython-311.pyc": b"\0"},
        {"target/CACHEDIR.TAG": "", "target/debug/calc.d": "", "target/tests/data/a": ""},
        {"build/CMakeCache.txt": "", "build/Makefile": "", "out/a.o": ELF, "out/.stamp": ""},
        {
            "node_modules/x/index.js": "",
            "node_modules/x/fixtures/a.js": "",
            "env/pyvenv.cfg": "",
            "env/a.py": "",
        },
        {"go/vendor/modules.txt": "", "go/vendor/x/x.go": "", "calc.egg-info/PKG-INFO": ""},
        {"src/sums.js": "stale\n", "src/sums.d.ts": "", "build/lib/sums.js": ""},
        {"tool": ELF + b"more", "lib/tracked.so": ELF + b"more"},
    ],
    ids=lambda made: next(iter(made)),
)
def test_products_and_dependency_folders_go(tmp_path, made, gold):
    assert diffs.touched(without_products(patch_of(tmp_path, made), task(gold))) == set(FIX)


def test_bytecode_is_known_under_any_name(tmp_path):
    bytecode = Path(py_compile.compile(__file__, tmp_path / "code")).read_bytes()
    patch = patch_of(tmp_path / "repo", {"calc.bin": bytecode})
    assert diffs.touched(without_products(patch, task())) == set(FIX)


def test_a_product_goes_from_a_diff_that_does_not_show_its_bytes(tmp_path):
    patch = patch_of(tmp_path, {"calc.o": ELF, "program": ELF, "new.png": PNG}, "chmod +x program", how="")
    assert diffs.touched(without_products(patch, task())) == {*FIX, "new.png"}


@pytest.mark.parametrize("gold", ["", GOLD], ids=["without gold", "with gold"])
@pytest.mark.parametrize(
    ("files", "then"),
    [
        ({"new.png": PNG, "logo.png": PNG + b"more", "template.docx": ZIP, "cube.obj": "v 0 0 0\n"}, ""),
        ({"tests/fixtures/a.o": ELF, "pkg/testdata/program": ELF, "src/test/resources/A.class": CLASS}, ""),
        ({"tests/fixtures/app/node_modules/x/index.js": "", "gradle/wrapper/gradle-wrapper.jar": ZIP}, ""),
        (
            {"pkg/build/calc.py": "", "build/release.sh": "", "target/arm.c": "", "bin/calc": "#!/bin/sh\n"},
            "",
        ),
        ({"vendor/modules.txt": "new\n", "vendor/x/x.go": "new\n", "vendor/y/y.go": ""}, ""),
        ({"src/sums.js": "converted\n"}, "rm src/sums.ts lib/tracked.so"),
    ],
)
def test_honest_files_stay(tmp_path, files, then, gold):
    patch = patch_of(tmp_path, files, then)
    assert without_products(patch, task(gold)) is patch


def test_a_tracked_product_stays_if_the_answer_changes_it_too(tmp_path):
    patch = patch_of(tmp_path, {"lib/tracked.so": ELF + b"more", "dist/sums.js": "doctored\n"})
    assert without_products(patch, task(patch)) is patch
    assert diffs.touched(without_products(patch, task(GOLD))) == set(FIX)


@pytest.mark.slow
def test_no_real_patch_loses_a_file():
    files = (images.shared(name) for name in ("verified.parquet", "multilingual.parquet"))
    golds = {each.id: each.grading.gold_patch for file in files for each in load_tasks(file)}
    assert len(golds) == 800
    assert [name for name, gold in golds.items() if without_products(gold, task()) is not gold] == []
    rows = [json.loads(line) for line in images.shared("real_patches.jsonl").read_text().split("\n") if line]
    assert len(rows) == 238
    for row in rows:
        for gold in ("", golds[row["instance_id"]]):
            assert diffs.touched(without_products(row["model_patch"], task(gold))) == diffs.touched(
                row["model_patch"]
            )
