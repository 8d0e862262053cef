"""A user's own row: an image, a statement, and a command that exits 0 once the task is done."""

import shlex
from dataclasses import replace

from confucius.host import diffs
from confucius.host.engines.box import is_root
from confucius.host.store.task import Grading, Task
from confucius.host.tasks import fields
from confucius.host.tasks.formats.base import TaskFormat
from confucius.host.tasks.rows import Row
from confucius.host.tasks.start_fields import with_start
from confucius.host.testrun import witness
from confucius.host.testrun.trial import FUZZY_APPLY, GIT_APPLY, Trial, TrialResult, last_line, shell_words
from confucius.tools.shell.startup import LOGIN

# The agent's shell is interactive, and most .bashrc files do nothing in any other.
_AGENTS_STATE = f"{{ {LOGIN}\n}} 3>&-; {{ export -p; shopt -p extglob; declare -f; }} >&3"
AGENTS_SHELL = f"""
if [ -n "$BASH_VERSION" ]; then
    set -- "$PWD"
    eval "$("$BASH" --noprofile --norc -ic {shlex.quote(_AGENTS_STATE)} 3>&1 >/dev/null 2>&1 </dev/null)" 2>/dev/null
    cd "$1" && shift
fi
"""
# Root applied the patches, and the tests may run as the repository's owner.
_HAND_OVER = """
owner=$(stat -c %u:%g .)
[ "$owner" = 0:0 ] && {as_root} || git config --system --add safe.directory '*'
[ "$owner" = 0:0 ] || for path in {paths}; do
    while [ "$path" != . ]; do chown -h "$owner" "$path"; path=${{path%/*}}; done
done
true"""


class Own(TaskFormat):
    kind = "command"
    columns = ("problem_statement", "test_command")
    typical = (*fields.IMAGE_FIELDS, "patch", "test_patch", "repo", "repo_path", "base_commit", "setup")
    by_exit_status = True
    grades_in_place = True

    def recognises(self, row: Row) -> bool:
        return bool(row.word("test_command"))

    def read(self, row: Row, gradable: bool) -> Task:
        prompt = row.text("problem_statement", required=True)
        if gradable and not self.recognises(row):
            fix = "Give a command that exits 0 once it is fixed."
            raise row.error("test_command", f"it is missing or empty. {fix}")
        grading = Grading(self.kind, fields.script(row, "test_command"))
        return with_start(fields.to_task(row, grading, prompt), row)

    def test(self, trial: Trial, patch: str) -> TrialResult:
        grading = trial.grading
        trial.apply(grading.test_patch, GIT_APPLY, FUZZY_APPLY, own="test_patch")
        hidden, changes = diffs.touched(grading.test_patch), diffs.split(patch)
        if any(hidden.intersection(change.paths) for change in changes):
            patch = diffs.join(change for change in changes if hidden.isdisjoint(change.paths))
        trial.apply(patch, GIT_APPLY, FUZZY_APPLY)
        paths = shell_words(sorted(f"./{path}" for path in hidden | diffs.touched(patch)))
        user = grading.user or trial.task.user or trial.engine.required(trial.task.image).user
        as_root = "true" if is_root(user) else "false"
        trial.set_up(_HAND_OVER.format(paths=paths, as_root=as_root), "hand the files over")
        trial.run_hook()
        trial.write("/eval.sh", f"{AGENTS_SHELL}{witness.GO_AND_JEST}\n{grading.script}\n")
        done = trial.run_tests('"$(command -v bash || echo sh)" /eval.sh', as_agent=True)
        detail = f"The test command exited {done.exit_code}. {last_line(done.output)}".strip()
        result = TrialResult("tests_failed", detail) if done.exit_code else TrialResult("resolved")
        return replace(result, restored=tuple(sorted(hidden)))
