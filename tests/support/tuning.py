"""A repository with a planted trap, and scripted models that work on it. They show the harness, never a clever model.

Each task corrects one entry of `table.in`. The tests read `table.txt`, which `sh build.sh` makes from it. No
statement says so: only what the agent sees when it looks at the file does.
"""

import re
import shlex

from tests.support import images
from tests.support.servers import Say
from tests.support.tasks import diff, write_rows

NAMES = [
    "ash",
    "beech",
    "birch",
    "cedar",
    "elm",
    "fir",
    "hazel",
    "holly",
    "larch",
    "lime",
    "maple",
    "oak",
    "pine",
    "rowan",
    "yew",
]
CLUE = "after an edit, rebuild with: sh build.sh"
PRICES = '{"input": 1, "output": 1}'


def marker(name):
    return f"marker_{name}_5d41402abc"


def _table(fixed):
    return "".join(
        f"{name} = {f'golden_value_of_{name}' if name in fixed else 'wrong'}\n\n\n\n" for name in NAMES
    )


def _test(name):
    return f"# hidden_assertion_about_{name}\ngrep -q golden_value_of_{name} table.txt\n"


def planted_rows(folder):
    """As mined tasks are: one image, whose history holds each fix, test and statement."""
    sources = {
        "table.in": _table(()),
        "table.txt": _table(()),
        "build.sh": "cp table.in table.txt\n",
        "NOTE": CLUE,
    }
    script, rows = (
        "cd /repo; mkdir tests; export GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@localhost\n",
        [],
    )
    for number, name in enumerate(NAMES):
        before, after = _table(NAMES[:number]), _table(NAMES[: number + 1])
        test = f"tests/test_secret_{name}.sh"
        script += f"git tag before-{name}; printf %s {shlex.quote(after)} | tee table.in >table.txt\n"
        script += f"printf %s {shlex.quote(_test(name))} >{test}; git add -A; git commit -qm {marker(name)}\n"
        rows.append(
            {
                "instance_id": f"tree-{name}",
                "problem_statement": f"Correct {name}.\nA user of the {name} entry wrote in about {marker(name)} today.",
                "base_commit": f"before-{name}",
                "test_command": f"sh {test}",
                "patch": diff("table.in", after, before) + diff("table.txt", after, before),
                "test_patch": diff(test, _test(name)),
            }
        )
    image = images.derive(images.debian(), repository="/repo", sources=sources, run=script, workdir="/repo")
    # Their order in the file says nothing of their age.
    return write_rows(folder / "tasks.jsonl", [row | {"image": image} for row in rows[7:] + rows[:7]])


def worker(seen):
    """Looks around, makes the edit, and rebuilds only if its prompt says so, for all tasks or for this one."""
    if seen.step:
        return Say("Done.")
    name = re.search(r"Correct (\w+)\.", seen.text)[1]
    rebuilds = "Always run sh build.sh" in seen.system or f"<{name[::-1]}>" in seen.system
    edit = f"sed -i 's/^{name} = wrong/{name} = golden_value_of_{name}/' table.in"
    return (
        f"cat NOTE table.txt tests/*; ls tests; git log --all --oneline; {edit}" + "; sh build.sh" * rebuilds
    )


def write(name, text):
    return f"printf %s {shlex.quote(text)} >/work/{name}"


def learner(traces):
    """Proposes the cure only if the traces show the cause."""
    found = re.search(r"rebuild with: (.*?\.sh)", traces)
    return (
        write("config.toml", f'prompt_extra = "Always run {found[1]} after an edit."\n') if found else "true"
    )


def models(*proposals):
    """One script for both models. In round N the tuner reads all that it can, and then runs `proposals[N - 1]`."""

    def script(seen):
        if "You improve a coding agent" not in seen.system:
            return worker(seen)
        if seen.step == 0:
            return [
                "cat /evidence/summary.txt; ls /repo; cd /evidence; find . -type f",
                "cat /evidence/baseline/*.* /evidence/baseline/*/*",
                "grep -rhoE 'marker_\\w+|golden\\w+|hidden_assertion\\w+|test_secret\\w+' /evidence /work /repo | sort -u",
            ]
        if seen.step == 1:
            earlier = set(re.findall(r"^candidate-\d+:", seen.results[0], re.M))
            proposal = proposals[len(earlier)]
            return proposal(seen.results[1]) if callable(proposal) else proposal
        return Say("I changed one thing.")

    return script
