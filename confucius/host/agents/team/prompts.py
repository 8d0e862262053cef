"""Everything that the team says to its roles.

The form of an answer is in the brief, not in the system prompt, so it holds when a user replaces the prompt.
"""

from collections.abc import Sequence

from confucius.host.agents.team.entries import Check
from confucius.host.agents.team.work import Candidate, Decision, Research
from confucius.host.store.extras import Extras

_COMMON = """\
You are the {name} in a team that resolves an issue from a repository's tracker. You have a container of \
your own. Your shell starts at the root of the repository, with the project's environment active, and the \
network may be off. Nobody can answer questions. Work from the code: do not look for the upstream solution. \
Put tool calls that do not depend on each other in one reply.

{duty}

A reply without a tool call ends your turn, and it is the only reply that the others see."""

_DUTIES = {
    "architect": """\
You lead. Break the problem down, name the modules involved, and decide the next phase. Read just enough \
code to do so: the Researcher digs, and the Coders write. Changes that you make to files are thrown away.""",
    "researcher": """\
Find the cause, and prove the problem. Navigate by definitions and references, and quote the definitions that \
matter with their paths and lines. Then find or write a reproduction: one command that fails now for the reason \
in the issue, and that any correct fix makes pass. Assert what the issue asks for, not one way of getting it. \
Run it and see it fail. Also find the existing tests nearest to the code, and how to run them. Do not fix anything.""",
    "coder": """\
Fix the cause, not the symptom, with the smallest change that is right in general, in the style of the code \
around it. Look for the same fault in related code. Where the issue gives names, signatures or messages, use \
them exactly. Run the reproduction and the nearby tests. Never weaken, skip or special-case a test. Whatever \
differs in the working tree when you stop is your patch, so keep scratch files outside the repository.""",
    "critic": """\
Audit one candidate patch. Does it fix the cause for every case that the issue describes? Look for regressions \
in its callers, side effects, weakened tests, stray files, and departures from the project's style. Run code to \
confirm a doubt. Send it back only for a fault that you can name. Changes that you make to files are thrown away.""",
    "verifier": """\
Choose the existing tests that a candidate patch could break: those of the code it changes, and of that code's \
callers. Make sure that your commands start, and keep each to a few minutes. They are then run with and without \
the patch in fresh containers, and their exit codes decide. Changes that you make to files are thrown away.""",
}
SYSTEM = {role: _COMMON.format(name=role.title(), duty=duty) for role, duty in _DUTIES.items()}

# Stands in for the Architect's plan when the team only chooses among patches.
PLAN_TO_CHOOSE = """\
Several patches for this issue have been written, and you will not see them. Your reproduction will tell the right \
ones from the wrong ones, so make it cover every case that the issue describes."""

_ANSWER = "End your last reply with one JSON object of this form:\n\n"
_DECIDE = """\
{{"next": "research" or "code" or "finish",
 "plan": "the problem broken down, and what this phase must achieve",
 "modules": ["paths that matter"],
 "approaches": ["for code: a different approach for each of the {coders} Coders"],
 "base": "for code: the id of a candidate to build on, or null to start afresh",
 "winner": "for finish: the id of the best candidate"}}

A candidate can be verified only against a reproduction, so research usually comes first. Order it again if the \
reproduction looks wrong. At a dead end, go back to an earlier candidate or start afresh. Finish once a verified \
candidate is good enough."""
_REPORT = f"""\
Files that you add to the repository go to the others with the reproduction, and stay out of the final patch. \
Edits to existing files, files that git ignores and files elsewhere are lost. Each command will run at the \
repository's root, in a fresh container with no network.

Give your findings as text. {_ANSWER}\
{{"reproduction": "a command that exits non-zero now, and 0 once the issue is fixed",
 "tests": ["up to 5 commands that run nearby tests, and exit 0 now"]}}"""
_REVIEW = """\
{"verdict": "approve" or "revise",
 "score": how good the patch is, from 0 to 10,
 "feedback": "each fault, and what to do about it"}"""
_SURVEY = '{"tests": ["up to 5 more commands to run at the repository\'s root, or none"]}'


def architect(
    issue: str,
    story: Sequence[str],
    research: Research,
    candidates: Sequence[Candidate],
    coders: int,
    left: str,
) -> str:
    return _sections(
        ("The issue", issue),
        ("So far", "\n\n".join(story) or "Nothing has been done yet."),
        ("Research", _research(research)),
        *((f"Candidate {each.id}", _candidate(each, 6_000)) for each in candidates),
        ("Your turn", f"Decide the next phase. {left} {_ANSWER}{_DECIDE.format(coders=coders)}"),
    )


def researcher(issue: str, decision: Decision, earlier: Research) -> str:
    return _sections(
        ("The issue", issue),
        ("The Architect's plan", _plan(decision)),
        ("Earlier research, whose files you do not have", _research(earlier)),
        ("Your turn", _REPORT),
    )


def coder(issue: str, decision: Decision, research: Research, base: Candidate | None, task: str) -> str:
    kept_out = "The reproduction's files are in place. They stay out of your patch, even if you edit them. "
    return _sections(
        ("The issue", issue),
        ("The Architect's plan", _plan(decision)),
        ("Research", _research(research)),
        ("Your starting point, which is already applied", _candidate(base) if base else ""),
        ("Your approach", task),
        ("Your turn", f"{kept_out if research.files else ''}Make the patch. End with a short account of it."),
    )


def revision(dead_end: Candidate | None) -> str:
    task = "The Critic sent this candidate back. Put right what it names."
    return f"{task} An earlier try at that was a dead end:\n\n{_candidate(dead_end)}" if dead_end else task


def critic(issue: str, research: Research, candidate: Candidate) -> str:
    return _sections(
        ("The issue", issue),
        ("Research", _research(research)),
        (f"Candidate {candidate.id}, which is already applied", _candidate(candidate)),
        ("Your turn", f"Audit it. {_ANSWER}{_REVIEW}"),
    )


def verifier(issue: str, research: Research, candidate: Candidate) -> str:
    return _sections(
        ("The issue", issue),
        (f"Candidate {candidate.id}, which is already applied", _candidate(candidate)),
        ("Commands that have been run", "\n".join(research.commands)),
        ("Your turn", f"Name the tests that are still missing. {_ANSWER}{_SURVEY}"),
    )


def ran(check: Check) -> str:
    ending = "was stopped" if check.exit_code is None else f"exited with {check.exit_code}"
    return f"`{check.command}` {ending}:\n{clip(check.output, 3_000)}"


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[... cut ...]\n{text[-limit // 2 :]}"


def _plan(decision: Decision) -> str:
    modules = f"\n\nModules: {', '.join(decision.modules)}" if decision.modules else ""
    return clip(decision.plan + modules, 10_000)


def _research(research: Research) -> str:
    parts = [clip(research.findings, 20_000)]
    if research.reproduction:
        parts.append(f"The reproduction, without a fix: {ran(research.reproduction)}")
    if research.files:
        parts.append(f"Its files:\n{clip(research.files, 8_000)}")
    if research.tests:
        parts.append("Tests that pass, and must go on passing:\n" + "\n".join(research.tests))
    return "\n\n".join(filter(None, parts))


def _candidate(candidate: Candidate, limit: int = 30_000) -> str:
    parts = [f"Verifier: {candidate.standing}. {candidate.detail}"]
    if review := candidate.review:
        verdict = "approved" if review.approved else "sent back"
        parts.append(f"Critic: {verdict}, {review.score:g} of 10. {clip(review.feedback, 6_000)}")
    if candidate.parent:
        parts.append(f"It builds on {candidate.parent}.")
    if candidate.extras:  # only their names, since a brief is shown and trained on
        names = ", ".join(Extras.from_text(candidate.extras).paths)
        parts.append(f"Beside its patch, it changes these or their modes: {clip(names, 2_000)}")
    return "\n\n".join([*parts, f"Coder: {clip(candidate.account, 2_000)}", clip(candidate.patch, limit)])


def _sections(*sections: tuple[str, str]) -> str:
    return "\n\n".join(f"# {title}\n\n{text.strip()}" for title, text in sections if text.strip())
