from pathlib import Path

import pytest

from confucius.host import mining
from confucius.host.engines import Limits
from confucius.host.mining.history import open_history
from confucius.host.tasks.local_task import local_task, with_image
from tests.support import images
from tests.support.boxes import engine
from tests.support.repositories import Repository

# As compilers leave them, and then what only looks like that.
SETUP = r"""mkdir -p /opt/gone/tests /opt/kept node_modules/other
printf '\0/repo/src/my calc.go\0' >/opt/gone/go-cache; printf '\0rustc\0/repo\0' >/opt/gone/rlib
printf '\0calc.c\0' >calc; cp 'tests/a b.sh' /opt/gone/tests
printf '\0/repo/node_modules/other\0calc.cc\0' >/opt/kept/addon; printf '\0calc.c\0' >node_modules/other/addon
mkdir /opt/kept/calc-1.dist-info src/calc.egg-info; echo newest.py >src/calc.egg-info/SOURCES.txt
printf 'Name: calc\nLicense: a\n b\n\nThe newest\n\nREADME: newest\n' >/opt/kept/calc-1.dist-info/METADATA
printf 'Name: calc\nDescription: newest\n  \n  newest\nLicense: a\n b\n' >src/calc.egg-info/PKG-INFO
echo /repo >/opt/kept/editable.pth; echo other >'/opt/kept/a b.sh'; cp LICENSE /opt/kept
touch -r /.confucius/folder/LICENSE /opt/gone/rlib  # as if made in the second of the copy"""


@pytest.mark.container
def test_only_what_the_setup_made_of_the_newest_commit_is_removed_even_by_busybox(tmp_path):
    files = ("src/my calc.go", "calc.c", "tests/a b.sh", "LICENSE")
    Repository(tmp_path / "calc").commit(
        "Start", dict.fromkeys(files, "text\n") | {"tests/x.bin": b"\0/repo\0"}
    )
    history, tidy = open_history(tmp_path / "calc"), Path(mining.__file__).with_name("tidy.sh").read_text()
    task = local_task(history, "Fix it.", images.bare(), "true", "/repo")
    image = with_image(engine(), task, history, SETUP, Limits(), tidy=tidy).image
    try:
        with engine().box(image) as box:
            left = box.exec("find /opt /repo -name .git -prune -o -type f -print").output.splitlines()
            metadata = box.exec("cat /opt/kept/*-info/* /repo/src/*-info/*").output
    finally:
        engine().drop(image)
    kept = {f"/opt/kept/{name}" for name in ("addon", "editable.pth", "a b.sh", "LICENSE")}
    assert metadata == "Name: calc\nLicense: a\n b\n" * 2
    assert {each for each in left if "-info/" not in each} == kept | {
        f"/repo/{name}" for name in (*files, "tests/x.bin", "node_modules/other/addon")
    }
