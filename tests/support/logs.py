"""Event logs made by hand, in the folders of a run."""

from confucius.events.codec import dumps
from confucius.events.types import Changes, Compaction, End, Message, Reply, Result, Start, ToolCall, Usage

PATCH = """diff --git a/calc.py b/calc.py
index 4693ad3..a5dd23f 100644
--- a/calc.py
+++ b/calc.py
@@ -7,2 +7,2 @@
 def add(a, b):
-    return a - b
+    return a + b
"""


def opening(task="Fix add."):
    return [Start("task", "some-model", "You fix bugs.", [], "/testbed", {}, "0"), Message(task, "task")]


def call(command, context=1000, **fields):
    usage = Usage(input=context // 4, cache_read=context - context // 4, output=50)
    return Reply(calls=[ToolCall("c", "bash", {"command": command})], usage=usage, **{"cost": 0.01, **fields})


def step(command, output="ok", *, exit_code=0, diff="", **fields):
    return [call(command, **fields), Result("c", "bash", output, exit_code=exit_code), Changes(0, diff)]


def long_log(steps):
    """Each step has 40 lines of output. Every 7th fails, every 10th edits, every 150th is compacted."""
    events = opening()
    for number in range(1, steps + 1):
        events += step(
            f"python -m pytest tests/test_{number}.py",
            "".join(f"tests/test_{number}.py::test_case_{line} PASSED\n" for line in range(40)),
            exit_code=int(number % 7 == 0),
            diff=PATCH * (number % 10 == 0),
            context=4000 + (number - 1) % 150 * 900,
            reasoning=f"Step {number} looks at `add` again. " * 6,
        )
        if number % 150 == 0:
            events.append(Compaction(through_step=number - 5, summary="So far.", tokens_before=138_100))
    return [*events, End("finished", "done")]


def as_lines(events):
    return "".join(dumps(event) + "\n" for event in events)


def finished(run, task_id, events, number=0, patch=PATCH):
    """Gives a rollout the files that it has after its end."""
    rollout = run.rollout(task_id, number)
    rollout.begin()
    rollout.events_file.write_text(as_lines(events))
    rollout.patch_file.write_text(patch)
    return rollout


def running(run, task_id, events, number=0):
    """Returns the file that a container would be writing."""
    rollout = run.rollout(task_id, number)
    rollout.begin()
    folder = rollout
    folder.prepare("image", {}, "docker")
    log = folder.outputs / "logs" / "task.events.jsonl"
    log.write_text(as_lines(events))
    return log


def append(log, *events):
    with log.open("a") as file:
        file.write(as_lines(events))
