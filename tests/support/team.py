"""Scripted roles. They exercise the team's machinery, and say nothing about any real model."""

import json
import re
import threading
from pathlib import Path

from confucius.events.types import Usage
from confucius.host.agents.team.bus import FileLog, checked_name
from confucius.host.agents.team.entries import Answered, Charged, Check
from confucius.host.agents.team.run import run_team
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.spec import RolloutSpec
from confucius.settings import Settings
from tests.support import images
from tests.support.boxes import engine
from tests.support.servers import Say
from tests.support.tasks import diff

REPRODUCTION = diff("repro.sh", "the reproduction\n")
RIGHT, WRONG = diff("fix.py", "right\n"), diff("fix.py", "wrong\n")


def says(**answer):
    return f"Here is my answer.\n```json\n{json.dumps(answer)}\n```"


def reply(text="", patch="", status="finished", reason="done"):
    return Answered(status=status, reason=reason, text=text, patch=patch)


class Roles:
    """Plays every turn with no container. `turns` overrides one by its name, with an answer or a function.

    The command `repro` passes on a patch that says "right". Any other passes unless the patch says
    "breaks <command>", or it is called `always-fails`.
    """

    def __init__(self, turns=None, cost=0.01):
        self.turns, self.cost, self.asked = turns or {}, cost, {}
        self._lock = threading.Lock()

    def run(self, out, cancellation=None, bus=None, **settings):
        settings = Settings(**{"model": "replay/roles", "coders": 2, **settings})
        spec = RolloutSpec(engine(), "image", "The issue.", settings, Path(), out)
        return run_team(spec, Gateway(), cancellation, bus=bus, perform=self)

    def __call__(self, assigned, log, cancellation):
        with self._lock:
            assert assigned.turn not in self.asked
            self.asked[assigned.turn] = assigned
        if not assigned.commands:
            paid = {"usage": Usage(10, 0, 0, 5), "cost": self.cost, "seconds": 0}
            log.append(Charged(role=assigned.role, turn=assigned.turn, step=True, **paid))
        given = [self.turns[key] for key in (assigned.turn, assigned.job) if key in self.turns]
        answer = given[0] if given else self.usual
        return answer(assigned, cancellation) if callable(answer) else answer

    def usual(self, assigned, _=None):
        if assigned.commands:
            checks = [
                Check(each, int(not _passes(each, assigned.patch)), "output") for each in assigned.commands
            ]
            return Answered(status="finished", reason="done", checks=checks)
        if assigned.role == "coder":
            return reply("Fixed.", (RIGHT if assigned.seat else WRONG) + REPRODUCTION)
        text = {
            "architect": says(next={1: "research", 2: "code"}.get(assigned.iteration, "finish")),
            "researcher": says(reproduction="repro", tests=["near", "always-fails"]),
            "verifier": says(tests=["far"]),
            "critic": says(verdict="approve", score=8),
        }
        return reply(text[assigned.role], REPRODUCTION if assigned.role == "researcher" else "")


def _passes(command, patch):
    if command == "repro":
        return "right" in patch
    return command != "always-fails" and f"breaks {command}" not in patch


def role_of(seen):
    return re.match(r"You are the (\w+)", seen.system)[1].lower()


def scripted_team(
    research=("echo \"grep -q 'a + b' calc.py\" > repro.sh",),
    reproduction="sh repro.sh",
    tests=("grep -q double calc.py",),
    wrong="sed -i 's/a - b/a * b/' calc.py",
    right=images.FIX_COMMAND,
):
    """A script for `tests.support.servers.serve`: of two Coders, the first is wrong and the second right."""

    def answer(seen):
        phase = re.search(r"This is phase (\d+)", seen.text)
        decisions = {"1": "research", "2": "code"}
        approaches = ["Approach one.", "Approach two."]
        script = {
            "architect": [Say(says(next=decisions.get(phase and phase[1], "finish"), approaches=approaches))],
            "researcher": [*research, Say(says(reproduction=reproduction, tests=list(tests)))],
            "coder": [right if approaches[1] in seen.text else wrong, Say("I made the change.")],
            "verifier": [Say(says(tests=[]))],
            "critic": [Say(says(verdict="approve", score=9))],
        }
        return script[role_of(seen)][seen.step]

    return answer


class EmbeddedEventBus:
    """The embedded log behind a bus's interface, so that it can stand where Fluss does."""

    def __init__(self, folder):
        self._folder = folder

    def open(self, name):
        return FileLog(self._folder / f"{checked_name(name)}.jsonl")

    def close(self):
        pass
