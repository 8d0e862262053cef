"""An image with secrets in each place that a task's start has to clear, and a search for them."""

import json

import pytest

from confucius.host.tasks import history
from tests.support import images

# Prints the name of each secret that git's objects, the disk or a process holds.
SEARCH = """{
    git cat-file --batch-all-objects --batch; git for-each-ref; cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ
    grep -rahs 'SECRET-[a-z]' /testbed /answers /tmp /dev/shm /root /.confucius/task
} 2>/dev/null | grep -ao 'SECRET-[a-z][a-z]*' | cut -d - -f 2 | sort -u"""

_HISTORY = """
cd /testbed; git config user.name a; git config user.email a@localhost
echo SECRET-tracked >"tests/it's [hidden].txt"; git add -A; git commit -qm Second
echo 'a = "SECRET-head."' >head.py; git add -A; git commit -qm Head; python3 -m py_compile head.py
git checkout -qb other; echo SECRET-branch >branch.txt; git add -A; git commit -qm Branch --date=now
git checkout -q main; git gc -q; mkdir /answers; echo SECRET-outside >/answers/fix; touch left
"""


def image_with_history():
    return images.derive(images.buggy(), run=_HISTORY, name="starts")


@pytest.fixture(params=["copied", pytest.param("lent", marks=pytest.mark.release)])
def either_way(request, monkeypatch):
    """Runs a test again with every history taken for a long one."""
    if request.param == "lent":
        monkeypatch.setattr(history, "STRIDES", (1,))


def commands(folder, *script):
    """A model that runs these commands."""
    (folder / "script.json").write_text(json.dumps(script))
    return f"replay/{folder / 'script.json'}"
