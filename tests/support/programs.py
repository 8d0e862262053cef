"""The four built-in programs: how a scripted model drives each, and one rollout of it."""

import json
from dataclasses import dataclass

from tests.cli.batches import results
from tests.support import images
from tests.support.runs import confucius
from tests.support.servers import Call, Say
from tests.support.tasks import own_row, write_rows


@dataclass(frozen=True)
class Driver:
    tool: str
    argument: str
    # Scripted servers: one that speaks its own protocol, and one that does not.
    own: str
    other: str
    more: tuple = ()
    last_command: str = ""

    def runs(self, command, **how):
        return Say(calls=[Call(self.tool, {self.argument: command, **dict(self.more)})], **how)

    def ends(self):
        return self.runs(self.last_command) if self.last_command else Say("Done.")

    def script(self, *commands):
        return [*map(self.runs, commands), self.ends()]


DRIVERS = {
    "claude-code": Driver("Bash", "command", "anthropic", "chat"),
    "codex": Driver("exec_command", "cmd", "openai", "anthropic"),
    "mini-swe-agent": Driver(
        "bash", "command", "chat", "openai", last_command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
    ),
    "opencode": Driver("bash", "command", "chat", "anthropic", more=(("description", "A step"),)),
}


def image(system, user="0"):
    """As in real images, one of the project's tools is on the image's PATH, and another only on its profile's."""
    files = {
        "/opt/image/from-image": "#!/bin/sh\necho IMAGE-TOOL\n",
        "/opt/profile/from-profile": "#!/bin/sh\necho PROFILE-TOOL\n",
        "/etc/profile": f"PATH=/opt/profile:{images.PATH}\n",
    }
    base = images.buggy(images.debian() if system == "debian" else images.bare())
    environment = {"PATH": f"/opt/image:{images.PATH}"}
    return images.derive(base, files=files, run=f"chown -R {user} /testbed", user=user, env=environment)


def run(folder, agent, server, monkeypatch, *flags, **row):
    """The result of one rollout, whose folder is `folder`/run/rollouts/calc.0."""
    for name, value in server.environ.items():
        monkeypatch.setenv(name, value)
    tasks = write_rows(folder / "rows.jsonl", [own_row("calc", **{"image": image("busybox"), **row})])
    done = confucius("run", tasks, "--agent", agent, "--out", folder / "run", "--attempts=1", *flags)
    assert (folder / "run/results.jsonl").exists(), done.stdout + done.stderr
    return results(folder / "run")["calc.0"]


def story(folder):
    """For a failing assertion."""
    logs = (file for name in ("agent.log", "output.log") for file in folder.rglob(name))
    return "\n".join(file.read_text(errors="replace")[-3000:] for file in logs)


def written_call(say):
    """As the tests' tokenizer's model writes it."""
    calls = (json.dumps({"name": call.name, "arguments": call.arguments}) for call in say.calls)
    return say.text + "".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)
