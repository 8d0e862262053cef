"""python -m tests.host.runs.player FOLDER IMAGE SEED...: random commands on one run folder, some of them killed.

All is real but the agent's container and the tests' container. Each command runs in a process of its own, which
may die at a chosen write. Every call costs a new amount and every grade has a new mark, so each can be found again.
"""

import json
import os
import random
import secrets
import sys
import time
from contextlib import suppress
from pathlib import Path

from confucius import Pool
from confucius.errors import SetupError
from confucius.events.types import Reply
from confucius.host.agents.answer import Answering
from confucius.host.agents.single import Single
from confucius.host.gateway.record import RecordWriter, Totals
from confucius.host.rollout.spec import Outcome
from confucius.host.runs.folder import read
from confucius.host.store.rollout import RolloutFolder
from confucius.host.store.run import RunFolder
from confucius.host.store.task import Grade
from confucius.models.base import Request
from tests.support.runs import confucius
from tests.support.tasks import FIX_PATCH, own_row, write_rows

MODEL = "replay/script.json"


def act(agent, spec, gateway, cancellation):
    rollout, cost = RolloutFolder(spec.out), float(random.randrange(1, 1000))
    with open("bill", "ab", buffering=0) as bill:
        record = RecordWriter(rollout.record_file, MODEL)
        record.append(Request("", [], []), Reply("Done.", [], cost=cost))
        bill.write(f"{spec.out.parents[1].name} {cost}\n".encode())
    rollout.patch_file.write_text(FIX_PATCH)
    ending = ("failed", "infrastructure", "") if random.random() < 0.2 else ("finished", "done", "")
    return Outcome(
        *ending, totals=Totals(known_cost=cost), started=time.time(), patch_file=rollout.patch_file
    )


def grade(agent, task, rollout, how):
    if random.random() < 0.3:
        raise SetupError("The image is gone.")
    return Grade(True, 1, "resolved", f"mark-{secrets.token_hex(8)}")


def submit(rows):
    with suppress(SetupError), Pool("run", settings={"model": MODEL}, retry_wait=0) as pool:
        futures = [pool.submit(random.choice(rows)) for _ in range(3)]
        futures[0].result()  # closing cancels the others


def carry_out(command, rows, writes):
    """Gives whether it was killed."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9), command
        return status == 9

    def count(event, arguments):
        nonlocal writes
        is_write = event in ("os.rename", "os.remove") or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if is_write and (writes := writes - 1) == 0:
            os._exit(9)

    status = 1
    try:
        sys.addaudithook(count)
        done = confucius(*command, "--retry-wait=0") if command else submit(rows)
        assert not done or "Traceback" not in done.stderr, done.stderr
        status = 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(status)


def play(seed, image):
    chance, seen, kills = random.Random(seed), set(), 0
    rows = [own_row(name, image) for name in "ab"]
    Path("script.json").write_text("[]"), Path("bill").touch()
    for _ in range(12):
        if chance.random() < 0.4:
            chance.choice(rows)[chance.choice(["test_command"] * 3 + ["problem_statement"])] += " #"
        write_rows(Path("rows.jsonl"), rows)
        write_rows(Path("p.jsonl"), [{"instance_id": "a", "model_patch": FIX_PATCH * chance.randint(1, 2)}])
        run = ["run", "rows.jsonl", "--out=run", f"--model={MODEL}", f"--rollouts={chance.randint(1, 3)}"]
        command = chance.choice(
            [
                *(run, run, [*run, "--only=a"], [*run, "--no-grade"], [*run, "--redo=a"], [*run, "--redo=*"]),
                *(["grade", "run"], ["grade", "run", "--ungraded"], []),
                ["grade", "p.jsonl", "--tasks=rows.jsonl", "--out=given"],
                ["check", "rows.jsonl", "--repeats=1", "--out=check"],
            ]
        )
        kills += carry_out(command, rows, chance.choice([-1, chance.randint(1, 40)]))

        stored = (
            path for name in ("results.jsonl", "redone.jsonl", "result.json") for path in Path().rglob(name)
        )
        marks = {json.loads(line)["verdict_detail"] for path in stored for line in path.open()}
        assert seen <= marks, (seed, command, "lost a grade")
        seen |= {mark for mark in marks if mark.startswith("mark-")}
        bill = [line.split() for line in Path("bill").read_text().splitlines()]
        for name in ("run", "check"):
            paid = sum(float(cost) for folder, cost in bill if folder == name)
            assert read(RunFolder(Path(name))).spent >= paid, (seed, command, "lost a cost")
    return len(seen), kills


if __name__ == "__main__":
    Single.run = Answering.run = act
    Single.grade = Answering.grade = grade
    top, image, *seeds = sys.argv[1:]
    for seed in seeds:
        Path(top, seed).mkdir()
        os.chdir(Path(top, seed))
        print(*play(int(seed), image), flush=True)
