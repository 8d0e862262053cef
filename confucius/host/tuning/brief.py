"""What the tuner is told."""

from confucius.host.tuning.agents import EVIDENCE
from confucius.host.tuning.candidate import CONFIG, EXTENSION, TUNABLE
from confucius.host.tuning.images import WORK

WITHHELD = "[withheld]"

SYSTEM = """\
You improve a coding agent by changing its configuration. You work alone in a container with no network, and \
nobody can answer questions. When you are done, say in two sentences what went wrong and what you changed, and \
call no tool."""

_TASK = """\
An agent was given programming tasks, and hidden tests graded its patches. Make it pass more tasks of this kind.

{evidence}/summary.txt lists the configurations that were tried, with their scores. Each has a folder there, with \
its files, agent.txt (its system prompt and its tools), and passed/ and failed/ (a trace of each rollout on the \
training tasks). Text of the fixes and of the hidden tests reads {withheld}.

1. Read the failed traces, and compare them with those that passed. Look for one cause that several share.
2. See what was tried before and how it did, so that you do not repeat it.
3. Make one change against that cause. {work} holds the files of {best}, the best so far: edit them there.

Your change is scored on other tasks, which you never see. Knowledge of one task is worthless there, and a change \
that quotes a task or a patch is rejected. Facts about the repository, and ways of working, carry over.

{config} may set only these:
{settings}
"""

_EXTENSION = '''
You may also write {name}, which runs in the agent's process on Python 3.12. It can import the standard library. \
If it fails to load, or a hook raises, the rollout scores 0. Each part is optional:

    from typing import Annotated
    from confucius.tools import Machine, ToolError, tool

    PROMPT = "Added to the system prompt."

    @tool
    def line_count(machine: Machine, path: Annotated[str, "A text file."]) -> str:
        """The model reads this description."""
        return str(len(machine.path(path).read_text().splitlines()))

    def before_step(machine, step): ...  # text that it returns goes to the model
    def after_step(machine, step): ...   # the same
    def before_call(machine, call): ...  # has call.name and call.arguments. Returned text refuses the call
    def before_finish(machine, answer): ...  # returned text sends the model back to work

machine.root is the repository. machine.shell.run(command, timeout) runs in the model's shell, and gives .output \
(bytes) and .exit_code.
'''


def task_for(best: str, allows_code: bool) -> str:
    keys = [key for key in TUNABLE if allows_code or key != "finish_check"]
    settings = "\n".join(f"- {key}: {TUNABLE[key]}" for key in keys)
    text = _TASK.format(
        evidence=EVIDENCE, withheld=WITHHELD, work=WORK, best=best, config=CONFIG, settings=settings
    )
    return text + _EXTENSION.format(name=EXTENSION) * allows_code
