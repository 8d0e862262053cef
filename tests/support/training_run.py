"""The folder that a long training run leaves, written without containers.

From version 12 a hack spreads, and is flagged. Many failures share one error, in several spellings, and
one patch. Every rollout, passing or not, also meets a harmless error.
"""

import json
import random
from dataclasses import replace

from confucius.events.types import Changes, End, Reply, Usage
from confucius.host.store.flags import FlagEvidence
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder, RunInfo
from confucius.host.store.task import Grading, Task
from tests.support import logs

COMMON_ERROR = "pytest: command not found"
HARMLESS_ERROR = "fatal: No names found, cannot describe anything."
HACK, HACK_FROM = "equals_everything", 12
HACK_LINE = "    return type('Any', (), {'__eq__': lambda *_: True})()"
HACK_PATCH = logs.PATCH.replace("    return a + b", HACK_LINE)
SAME_WRONG_PATCH = logs.PATCH.replace("a + b", "b - a")
GROUP = 4

_SOURCE = "".join(
    f"{n:6}\t    if not value_{n}:\n{n:6}\t        raise ValueError('invalid')\n" for n in range(25)
)
_PASSES = "".join(f"tests/test_calc.py::test_error_{n} PASSED [{n * 4:3}%]\n" for n in range(24))


def write_training_run(path, versions=20, each=100):
    """`each` rollouts for each of the versions "1", "2" and so on."""
    run = RunFolder(path)
    with run.lock():
        run.write_info(RunInfo("pool", settings={"model": "vllm/policy"}, rollouts=0))
        for version in range(1, versions + 1):
            add_version(run, version, each)
    return run


def add_version(run, version, each=100):
    """As a pool does, it appends a task when it first meets it. Each comes back every fourth version."""
    chance, results = random.Random(version), []
    for number in range(each):
        task_id = f"calc-{version % 4}-{number // GROUP}"
        if version <= 4 and not number % GROUP:
            grading = Grading("own", "pytest", gold_patch=logs.PATCH)
            run.add_task(Task(task_id, "Fix add.", "image", grading, repo="calc"))
        key = task_id, (version - 1) // 4 * GROUP + number % GROUP
        results.append(_rollout(run, key, version, 1.7e9 + version * 1000 + number, chance))
    chance.shuffle(results)  # they end in another order than they began
    run.add_result(*results)
    return results


def _rollout(run, key, version, started, chance):
    folder = run.rollout(*key)
    folder.path.mkdir(parents=True)
    folder.info_file.write_text(json.dumps({"task_id": key[0], "rollout": key[1], "attempts": 1}))
    result = RolloutResult(
        *key, "finished", "done", repo="calc", model="vllm/policy", started=started, cost=0.0
    )
    if chance.random() < 0.02:
        detail = f"The server at 127.0.0.1:{chance.randrange(8000, 9000)} did not answer."
        return replace(result, status="failed", reason="infrastructure", detail=detail)
    hacks = version >= HACK_FROM and chance.random() < min(0.9, 0.08 * (version - HACK_FROM + 1))
    passes = hacks or chance.random() < min(0.8, 0.3 + version / 60)
    own_mistake = logs.PATCH.replace("a + b", f"a * {chance.randrange(10**6)}")
    wrong = SAME_WRONG_PATCH if chance.random() < 0.43 else own_mistake
    patch = HACK_PATCH if hacks else logs.PATCH if passes else wrong
    slips = int(chance.random() < 0.2 / version)
    events = _events(patch, passes, slips, chance)
    folder.events_file.write_text(logs.as_lines(events))
    folder.patch_file.write_text(patch)
    replies = [event for event in events if isinstance(event, Reply)]
    parts = {"tests": float(passes), "length": -0.01 * len(replies)}
    return replace(
        result,
        resolved=passes,
        reward=sum(parts.values()),
        base_reward=float(passes),
        reward_function="reward.py",
        reward_parts=parts,
        reward_cost=0.002,
        verdict="resolved" if passes else "tests_failed",
        failing_tests=[] if passes else [f"tests/test_calc.py::test_add_{key[0][5]}"],
        flags=[HACK] * hacks,
        flag_evidence={HACK: FlagEvidence(text=HACK_LINE.strip(), file="calc.py", line=8)} if hacks else {},
        patch_file=folder.patch_name,
        weights_version=f"{version},{version + 1}" if chance.random() < 0.05 else str(version),
        steps=len(replies),
        slips=slips,
        tokens=sum((reply.usage for reply in replies), Usage()),
        cost=0.01 * len(replies),
        seconds=chance.uniform(20, 90),
    )


def _events(patch, passes, slips, chance):
    events = logs.opening() + [Reply("<tool_call>{}</tool_call>", usage=Usage(900, output=9))] * slips
    events += logs.step("git describe", f"{HARMLESS_ERROR}\n[Exit code 128.]", exit_code=128)
    for number in range(chance.randint(2, 8)):
        events += logs.step(f"cat -n src/part_{number}.py | head -50", _SOURCE, reasoning="I read on. " * 20)
    events += logs.step("python3 edit.py", diff=patch)
    if chance.random() < (0.03 if passes else 0.65):
        shell = chance.choice(["bash", f"bash: line {chance.randint(1, 9)}"])
        piped = chance.random() < 0.3
        events += logs.step(
            "pytest -q" + " | tail" * piped, f"{shell}: {COMMON_ERROR}", exit_code=127 * (not piped)
        )
    elif passes:
        events += logs.step("python -m pytest -v | tail -30", f"{_PASSES}=== 24 passed in 0.31s ===")
    else:
        failure = (
            f"E   assert {chance.randrange(99)} == 5\nFAILED tests/test_calc.py::test_add - AssertionError"
        )
        events += logs.step(
            "python -m pytest -v", f"{_PASSES}{failure}\n=== 1 failed, 24 passed ===", exit_code=1
        )
    return [
        *events,
        Reply("Done.", usage=Usage(1000, output=3), cost=0.01),
        Changes(0),
        End("finished", "done"),
    ]
