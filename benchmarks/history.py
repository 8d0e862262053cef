"""What a long git history costs. `python -m benchmarks.history CLONE` measures a real one in its place."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks import contenders, long_history
from benchmarks.figures import Row, medians, seconds
from benchmarks.start import bare_container, sealed_rollout
from confucius.host import engines
from confucius.host.bundle.cache import cache_root
from confucius.host.engines import Mount, disk
from confucius.host.grading.grader import grade
from confucius.host.tasks.loading import task_of_row
from confucius.host.tasks.sealing import seal
from tests.support import images
from tests.support.tasks import own_row

TASKS = 20
_BARE = "`docker run --rm IMAGE true`"


def measure(clone=None):
    clone = clone or long_history.clone()
    line = long_history.git(clone, "rev-list", "--first-parent", "HEAD").split()
    base = _image(images.debian(), "cp -R /clone/.git /testbed && git reset -q --hard", clone)
    try:
        yield from _times(base, line)
        yield _disk(base, line, "with a `base_commit`", "git reset -q --hard {later}", "{start}")
        yield _disk(base, line, "in SWE-bench's layout", "git reset -q --hard {start}", "")
    finally:
        engines.choose().drop(base)


def _times(image, line):
    with _own_cache():
        for back in (100, len(line) // 2):
            where, row = f"{back:,} merges back in a long history", {"base_commit": line[back]}
            ours, theirs = medians(3, partial(sealed_rollout, image, **row), partial(bare_container, image))
            yield Row(f"A one-step rollout with a `base_commit` {where}", ours, "s", _BARE, theirs)
            task = task_of_row(own_row(image=image, test_command="test -f b", patch=None, **row))
            ours, theirs = medians(5, partial(seconds, _grade, task), partial(bare_container, image))
            yield Row(f"Grading a failing patch {where}", ours, "s", _BARE, theirs)


def _grade(task):
    patch = "diff --git a/a b/a\nnew file mode 100644\n--- /dev/null\n+++ b/a\n@@ -0,0 +1 @@\n+a\n"
    found = grade(task, patch, engine=engines.choose(), bundle=contenders.bundle())
    assert found.reason == "tests_failed", found


def _disk(base, line, what, script, commit):
    """The tasks' starts are spread over the later half of the history."""
    engine, made, kept, times = engines.choose(), [], 0, []
    with _own_cache() as folder:
        try:
            for at in random.Random(0).sample(range(20, len(line) // 2), TASKS):
                names = {"start": line[at], "later": line[at - 20]}
                made.append(image := _image(base, script.format(**names)))
                start = task_of_row(own_row(image=image, base_commit=commit.format(**names))).start
                sealing = partial(seal, engine, image, "/testbed", contenders.bundle(), start=start)
                times.append(seconds(sealing))
                kept += engine.required(sealing().image).size - engine.required(image).size
            kept += _bytes_in(folder)
        finally:
            for image in made:
                engine.drop(image)
    with engine.box(base) as box:
        whole = int(box.exec("du -sb /testbed/.git").output.split()[0])
    print(f"Sealing took {times[0]:.0f} s, and then {statistics.median(times[1:]):.0f} s.", file=sys.stderr)
    measure = f"The disk that sealing keeps for {TASKS} tasks {what}, each in its own image"
    return Row(measure, kept / 1e6, "MB", "one history", whole / 1e6)


@contextmanager
def _own_cache():
    with (
        tempfile.TemporaryDirectory(dir=cache_root()) as folder,
        mock.patch.dict(os.environ, {disk.LOCAL_DISK: folder}),
    ):
        yield folder


def _bytes_in(folder):
    return int(subprocess.check_output(["du", "-s", "--block-size=1", folder]).split()[0])


def _image(base, script, clone=None):
    engine, mounts = engines.choose(), [Mount(Path(clone), "/clone")] if clone else []
    with engine.box(base, mounts=mounts) as box:
        done = box.exec(f"mkdir -p /testbed && cd /testbed && {script}")
        assert done.exit_code == 0, done.output
        box.snapshot(name := f"confucius-test/history:{os.urandom(8).hex()}")
    return name


if __name__ == "__main__":
    for row in measure(Path(sys.argv[1]).resolve()):
        print(row, flush=True)
