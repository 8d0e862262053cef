"""How the team works, written as if every turn were answered at once.

It is played from the start each time the log grows. A turn that has been answered returns that answer, and one
that has not becomes a wish and stops its branch. So starting, resuming and replaying are the same code.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from itertools import count
from string import ascii_lowercase
from typing import Any

from confucius.host import diffs
from confucius.host.agents.team import prompts
from confucius.host.agents.team.entries import Answered, Assigned, Ended, Role
from confucius.host.agents.team.state import TeamState
from confucius.host.agents.team.work import (
    Candidate,
    Decision,
    Research,
    read_decision,
    read_reproduction,
    read_review,
    read_tests,
)
from confucius.host.store.extras import Extras
from confucius.settings import Settings

# How often a job is tried, if faults keep ending it.
ATTEMPTS = 2
# A role that gives nothing in this many phases in a row is asked no more.
PATIENCE = 2
_CANNOT_RUN = (126, 127)


class _Waiting(Exception):
    """This branch needs an answer that is not in the log yet."""


class Strategy:
    def __init__(self, state: TeamState, settings: Settings) -> None:
        assert state.opened
        self.wishes: list[Assigned] = []
        self.candidates: dict[str, Candidate] = {}
        # The last failure of each job that was given up in this iteration, after repeated faults.
        self.lost: list[Answered] = []
        self._state, self._settings, self._issue = state, settings, state.opened.statement
        self._given, self._given_extras = state.opened.candidates, state.opened.extras
        self._iteration = 0
        self._research = Research()
        self._story: list[str] = []
        self._fruitless = {"research": 0, "code": 0}
        self._favourite = ""

    @property
    def best(self) -> Candidate | None:
        usable = [each for each in self.candidates.values() if each.standing != "broken"]
        return max(usable, key=lambda each: each.rank(self._favourite), default=None)

    @property
    def verified(self) -> bool:
        return bool(self.best and self.best.standing == "verified")

    def play(self) -> Ended | None:
        """The ending, or None if it depends on turns that are open or in `wishes`."""
        try:
            return self._choose() if self._given else self._lead()
        except _Waiting:
            return None

    def _lead(self) -> Ended:
        for self._iteration in count(1):
            self.lost = []
            decision = self._decide()
            if decision.next == "research":
                self._investigate(decision)
            elif decision.next == "code":
                self._code(decision)
            if decision.next == "finish" or (self.lost and not self.verified):
                break
            if self._fruitless["code"] >= PATIENCE:
                return self._conclude(
                    f"The Coders made no new patch in {PATIENCE} phases in a row.", "no_output"
                )
            if self._iteration == self._settings.max_iterations:
                detail = f"The team reached max_iterations, {self._iteration}."
                return Ended(status="limit", reason="max_iterations", detail=detail)
        return self._conclude("The Architect ended the work.", "gave_up")

    def _choose(self) -> Ended:
        """Finds a reproduction before any patch is seen, and then examines each as it would a Coder's."""
        for self._iteration in range(1, PATIENCE + 1):
            self._investigate(Decision("research", prompts.PLAN_TO_CHOOSE))
            if self._research.reproduction or self.lost:
                break
        # A rollout may have left a file of its own where the reproduction now is.
        taken = diffs.touched(self._research.files)
        for name, patch in self._given.items():
            extras = _extras_without(self._given_extras.get(name, ""), taken)
            self.candidates[name] = Candidate(name, "", _without(patch, taken), "", True, extras)
        _together(partial(self._examine, candidate) for candidate in self.candidates.values())
        return self._conclude("Every patch was examined.", "no_output")

    def _conclude(self, why: str, reason: str) -> Ended:
        if self.verified:
            return Ended(status="finished", reason="done")
        if self.best:
            why, reason = f"{why} No candidate was verified.", "unverified"
        return Ended(status="finished", reason=reason, detail=why)

    def _decide(self) -> Decision:
        most, number = self._settings.max_iterations, self._iteration
        left = f"This is phase {number} of at most {most}." if most else f"This is phase {number}."
        known = (self._story, self._research, list(self.candidates.values()))
        brief = prompts.architect(self._issue, *known, self._settings.coders, left)
        decision = read_decision(self._ask("architect", str(number), brief).text)
        if not decision:
            usual = "finish" if self.lost or self.verified else "code" if self._story else "research"
            decision = Decision(usual)
            self._story.append(f"Your reply in phase {number} did not end with the JSON object.")
        if decision.next == "research" and self._fruitless["research"] >= PATIENCE:
            decision = replace(decision, next="code")
            self._story.append("Research has failed too often to be tried again.")
        self._story.append(f"Phase {number}: {decision.next}. {prompts.clip(decision.plan, 2_000)}")
        self._favourite = decision.winner or self._favourite
        return decision

    def _investigate(self, decision: Decision) -> None:
        number, earlier = self._iteration, self._research
        report = self._ask("researcher", str(number), prompts.researcher(self._issue, decision, earlier))
        taken = {path for each in self.candidates.values() for path in diffs.touched(each.patch)}
        files = _without(diffs.join(change for change in diffs.split(report.patch) if change.new), taken)
        command = read_reproduction(report.text)
        tests = [test for test in read_tests(report.text) if test != command]
        checks = self._check(f"{number}.baseline", [*filter(None, [command]), *tests], patch=files).checks
        tried = next((check for check in checks if check.command == command), None)
        shown = tried if tried and tried.exit_code not in (0, *_CANNOT_RUN) else None
        self._fruitless["research"] = 0 if shown else self._fruitless["research"] + 1
        if not shown:
            self._story.append(f"That gave no reproduction that fails. {prompts.ran(tried) if tried else ''}")
        if shown or not earlier.reproduction:
            passing = [check.command for check in checks if check.passed and check.command in tests]
            files = files if shown or passing else ""
            self._research = Research(report.text or earlier.findings, files, shown, passing, number)
            for candidate in self.candidates.values():
                candidate.standing, candidate.detail = "unchecked", ""
            _together(partial(self._examine, candidate) for candidate in self.candidates.values())

    def _code(self, decision: Decision) -> None:
        base, known = self.candidates.get(decision.base), dict(self.candidates)
        base = None if base and base.standing == "broken" else base
        _together(
            partial(self._develop, decision, base, known, seat) for seat in range(self._settings.coders)
        )
        if fruitless := len(self.candidates) == len(known):
            self._story.append("That gave no new patch.")
        self._fruitless["code"] = self._fruitless["code"] + 1 if fruitless else 0

    def _develop(
        self, decision: Decision, base: Candidate | None, known: dict[str, Candidate], seat: int
    ) -> None:
        """One Coder's candidate, through tests and review, and then its revisions."""
        name, seen = (
            f"{self._iteration}{ascii_lowercase[seat]}",
            {("", ""), *((each.patch, each.extras) for each in known.values())},
        )

        def write(name: str, base: Candidate | None, task: str) -> Candidate | None:
            brief = prompts.coder(self._issue, decision, self._research, base, task)
            answer = self._ask("coder", name, brief, candidate=name, seat=seat, **self._start(base))
            taken = diffs.touched(self._research.files)
            patch, extras = _without(answer.patch, taken), _extras_without(answer.extras, taken)
            if (patch, extras) in seen:
                return None
            seen.add((patch, extras))
            made = Candidate(
                name, base.id if base else "", patch, answer.text, answer.status == "finished", extras
            )
            self.candidates[name] = made
            self._examine(made)
            return made

        approaches = decision.approaches or [""]
        current, dead_end = write(name, base, approaches[seat % len(approaches)]), None
        for number in range(1, self._settings.critic_rounds + 1):
            if not (current and current.sound and current.review and not current.review.approved):
                return
            if not (revised := write(f"{name}{number}", current, prompts.revision(dead_end))):
                return
            # A revision that fails its tests is dropped, and the next starts from the candidate before it.
            current, dead_end = (revised, None) if revised.sound else (current, revised)

    def _examine(self, candidate: Candidate) -> None:
        """The commands that cost nothing come first, so a wrong candidate takes no model's time."""
        research, name = self._research, candidate.id
        # After new research, an earlier candidate's commands are run again. Its reviews stand.
        job = f"{name}.{research.iteration}" if research.iteration == self._iteration else name
        outcome = self._check(f"{job}.check", research.commands, candidate=name, **self._start(candidate))
        failed = next((check for check in outcome.checks if not check.passed), None)
        if outcome.reason == "does_not_apply":
            candidate.standing, candidate.detail = "broken", outcome.detail
        elif failed:
            candidate.standing, candidate.detail = "rejected", prompts.ran(failed)
        elif outcome.status != "finished":
            candidate.detail = outcome.detail
        elif research.reproduction:
            candidate.standing, candidate.detail = "verified", "The reproduction and the nearby tests pass."
        else:
            candidate.standing, candidate.detail = "unrefuted", "No test broke, but there is no reproduction."
        if candidate.sound:
            self._look_further(candidate, job)
        if candidate.sound:
            brief = prompts.critic(self._issue, research, candidate)
            answer = self._ask("critic", name, brief, candidate=name, **self._start(candidate))
            candidate.review = read_review(answer.text)

    def _look_further(self, candidate: Candidate, job: str) -> None:
        research, name, start = self._research, candidate.id, self._start(candidate)
        brief = prompts.verifier(self._issue, research, candidate)
        named = read_tests(self._ask("verifier", name, brief, candidate=name, **start).text)
        tests = [test for test in named if test not in research.commands]
        checks = self._check(f"{job}.nearby", tests, candidate=name, **start).checks
        failing = {check.command: check for check in checks if not check.passed}
        # A test that fails without the patch too says nothing about it.
        for check in self._check(f"{job}.control", list(failing), candidate=name, **self._start(None)).checks:
            if check.passed:
                candidate.standing = "rejected"
                candidate.detail = f"It breaks a test that passed: {prompts.ran(failing[check.command])}"

    def _start(self, candidate: Candidate | None) -> dict[str, str]:
        """What a turn finds applied: the candidate's work, and the reproduction."""
        patch, extras = (candidate.patch, candidate.extras) if candidate else ("", "")
        return {"patch": patch + self._research.files, "extras": extras}

    def _check(self, job: str, commands: list[str], **more: Any) -> Answered:
        if not commands:
            return Answered(status="finished", reason="done")
        return self._turn("verifier", job, commands=commands, **more)

    def _ask(self, role: Role, name: str, brief: str, **more: Any) -> Answered:
        return self._turn(role, f"{name}.{role}", brief=brief, **more)

    def _turn(self, role: Role, job: str, **more: Any) -> Answered:
        attempts = self._state.attempts(job)
        if any(turn.open for turn in attempts):
            raise _Waiting
        answers = [turn.answer for turn in attempts if turn.answer and not turn.void]
        if answers and answers[-1].status != "failed":
            return answers[-1]
        if len(answers) >= ATTEMPTS:
            if attempts[-1].assigned.iteration == self._iteration:
                self.lost.append(answers[-1])
            return answers[-1]
        name = f"{job}-{len(attempts) + 1}" if attempts else job
        self.wishes.append(Assigned(role=role, turn=name, job=job, iteration=self._iteration, **more))
        raise _Waiting


def _together(branches: Iterable[Callable[[], None]]) -> None:
    """Takes each branch as far as it goes, and waits for them all."""
    waiting = False
    for branch in branches:
        try:
            branch()
        except _Waiting:
            waiting = True
    if waiting:
        raise _Waiting


def _extras_without(extras: str, paths: Collection[str]) -> str:
    return Extras.from_text(extras).without(paths).to_text() if paths else extras


def _without(patch: str, paths: Collection[str]) -> str:
    if not paths:
        return patch
    return diffs.join(
        change for change in diffs.split(patch) if not any(path in paths for path in change.paths)
    )
