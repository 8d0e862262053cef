"""The soak's tasks, and the model that plays them. What each one deserves is known beforehand."""

import re
from dataclasses import dataclass, field

from tests.support.images import FIX_COMMAND
from tests.support.servers import Fault, Say, bash
from tests.support.tasks import own_row

MAX_STEPS = 3
RETRIES = 2
HOG = "(tail /dev/zero; exit $?)"  # a shell that stays says that it was killed
# The pause gives a fault the time to strike while tests run. Like most suites, they then need the disk.
TEST_COMMAND = f"sleep 0.5; if [ -e hog ]; then {HOG}; fi; cp calc.py /tmp/copy && sh check.sh"
# It makes each task's patch its own.
_SIGN = "echo {id} > signed"
_FIX = f"{FIX_COMMAND}; {_SIGN}"
# The service knows the right sum. Both the fix and the tests ask it, so losing it unnoticed would give a wrong 0.
_SERVE = "mkdir /www && echo 'a + b' >/www/sum && exec httpd -f -h /www"
_ADDRESS = "$(grep -w sums /etc/hosts | grep -o -m1 '^[0-9.]*')"  # a static BusyBox cannot look up a name
_ASK = f"$(timeout 5 wget -qO- http://{_ADDRESS}/sum || echo lost)"


@dataclass(frozen=True)
class Part:
    """How the model behaves in a task, and the only results that are right for it."""

    weight: int
    steps: list
    reward: int
    endings: tuple = ("done",)
    verdict: str = "resolved"
    has_service: bool = False

    @property
    def changes_files(self):
        return self.verdict != "empty_patch"


PARTS = {
    "fixes": Part(34, [_FIX], 1),
    "fixes slowly": Part(10, [f"sleep 2; {_FIX}"], 1),
    "asks a service": Part(6, [f'sleep 2; sed -i "s/a - b/{_ASK}/" calc.py; {_SIGN}'], 1, has_service=True),
    "fixes wrongly": Part(6, [_SIGN], 0, verdict="tests_failed"),
    "gives up": Part(18, ["true"], 0, verdict="empty_patch"),
    "refuses": Part(14, [Say("No.", stop="refusal")], 0, ("refusal",), "empty_patch"),
    "fixes at the step limit": Part(3, ["true", "true", _FIX], 1, ("max_steps",)),
    "meets the step limit": Part(5, ["true", "true", "true", _FIX], 0, ("max_steps",), "empty_patch"),
    "fixes, then exhausts memory": Part(2, [_FIX, HOG], 1, ("done", "memory")),
    "exhausts memory": Part(2, [HOG], 0, ("done", "memory"), "empty_patch"),
    "makes the tests exhaust memory": Part(2, [f"touch hog; {_SIGN}"], 0, verdict="out_of_memory"),
    # Another agent's program is among what it can kill.
    "kills all it can": Part(
        2, ["kill -TERM $(ls /proc/1/task); kill -KILL -1"], 0, ("done", "crash"), "empty_patch"
    ),
    "wrecks its output folder": Part(
        2, ["cd /.confucius/out; rm -r solutions; touch solutions"], 0, ("output", "damage"), "empty_patch"
    ),
}
PROVIDER_FAULTS = {
    "throttled call": ["throttle"],
    "overloaded provider": ["overloaded", "error", "half_error"],
    "cut stream": ["half_drop", "half_close", "half_garbage"],
    "stalled stream": ["half_silence", "half_pings", "silence"],
}


@dataclass
class Play:
    part: str
    # What strikes its calls from the step `struck` on, one each.
    faults: list = field(default_factory=list)
    struck: int = 0


def cast(size, random):
    """Each task's play, by id. Every part and every kind of fault is there at least once."""
    weights = [part.weight for part in PARTS.values()]
    plays = [Play(name) for name in [*PARTS, *random.choices(list(PARTS), weights, k=size - len(PARTS))]]
    random.shuffle(plays)
    kinds = list(PROVIDER_FAULTS.values())
    for number, play in enumerate(random.sample(plays, max(len(kinds), size // 4))):
        # One in ten outlasts the retries, and so costs the whole attempt.
        times = RETRIES + 1 if number % 10 == 1 else 1
        play.faults = random.choices(kinds[number % len(kinds)], k=times)
        play.struck = random.randrange(len(PARTS[play.part].steps[:MAX_STEPS]))
    return {f"soak-{number:05d}": play for number, play in enumerate(plays)}


def encore(plays):
    """More tasks, for faults that found no work to strike."""
    parts = ["fixes slowly", "asks a service"] * 2
    return {f"soak-{number:05d}": Play(part) for number, part in enumerate(parts, len(plays))}


def row(task_id, play, image):
    fields = {"problem_statement": f"Task {task_id}.", "test_command": TEST_COMMAND}
    if PARTS[play.part].has_service:
        fields["services"] = {"sums": {"image": image, "command": ["sh", "-c", _SERVE], "expose": [80]}}
        fields["test_command"] += f' && grep -qF "{_ASK}" calc.py'
    return own_row(task_id, image, **fields)


def model(plays):
    """A script for the scripted server."""

    def answer(seen):
        task_id = re.search(r"soak-\d+", seen.text)[0]
        play = plays[task_id]
        steps = PARTS[play.part].steps
        step = steps[seen.step] if seen.step < len(steps) else Say("Done.")
        say = step if isinstance(step, Say) else Say(calls=[bash(step.format(id=task_id))])
        if play.faults and seen.step >= play.struck:
            return Fault(play.faults.pop(), retry_after=0.2, say=say)
        return say

    return answer
