"""The shared SWE-bench tasks through a sealed batch. Their commands are replayed: it measures no model."""

import os
from unittest import mock

from confucius.host.bundle.cache import cached, digest
from confucius.host.store.run import RunFolder
from tests.support import images, tasks
from tests.support.runs import CHECKOUT, confucius
from tests.support.servers import recorded, serve


def real_run(fewer=tasks.QUICK):
    """A graded run of all ten tasks with CONFUCIUS_ALL_TASKS=1, or else of `fewer`. It is shared: only read it.

    It is made again whenever the source, the test helpers or the images change.
    """
    rows = tasks.swebench_rows(tasks.TEN if os.environ.get("CONFUCIUS_ALL_TASKS") else fewer)
    folders = (CHECKOUT / "confucius", CHECKOUT / "tests/support")
    files = sorted(
        file for each in folders for file in each.rglob("*.*") if file.suffix != ".pyc" and file.is_file()
    )
    key = digest(repr(rows), CHECKOUT / "run_sbp.sh", CHECKOUT / "requirements.txt", *files)
    return RunFolder.open(cached("test-run", key, lambda folder: _run(rows, folder)) / "run")


def _run(rows, folder):
    scripts = {
        row["problem_statement"].splitlines()[0].strip(): recorded(
            images.shared(f"commands/{row['instance_id']}.json")
        )
        for row in rows
    }

    def script(seen):
        (replies,) = (replies for title, replies in scripts.items() if title in seen.text)
        return replies[seen.step] if seen.step < len(replies) else None

    with serve("anthropic", script) as server, mock.patch.dict(os.environ, server.environ):
        done = confucius(
            "run", tasks.write_rows(folder / "rows.jsonl", rows), "--out", folder / "run", "--workers=2"
        )
    assert done.returncode == 0 and "Lost to faults" not in done.stdout, done.stdout + done.stderr
    assert not server.rejections
