"""How Harbor itself runs a task: in one container, with its services, its network and all its history."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from confucius.errors import SetupError
from confucius.host.store.task import Task, TaskStart
from confucius.host.tasks.fields import checked_prompt
from confucius.host.tasks.formats.harbor.files import start_files
from confucius.host.tasks.rows import Row
from confucius.host.tasks.start import WORKDIR

# These mark a benchmark's text, so that it can be kept out of training data.
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*(?:\n|\Z))*(?:[ \t]*\n)*", re.I)
_WAIT = """grace=$(($(date +%s) + {start_period:.0f})) failures=0
until early=$(($(date +%s) < grace)); said=$(timeout {timeout:.0f} {shell} -c {command} 2>&1); do
    [ $early = 0 ] || {{ sleep {start_interval:g}; continue; }}
    [ $((failures += 1)) -lt {retries:.0f} ] || {{ echo "its health check never passed: $said"; exit 1; }}
    sleep {interval:g}
done
"""
# Harbor runs each script through bash, so one needs no #! line.
SHELL = '"$(command -v bash || echo sh)"'


def as_harbor_runs_it(task: Task, config: dict[str, Any], dockerfile: str, network: bool) -> Task:
    """`dockerfile` is empty unless it makes the task's image. `network` is the agent's."""
    folder, environment = Path(task.grading.folder), config.get("environment", {})
    _refuse(folder, config)
    workdir = environment.get("workdir") or ""
    health = Row(f"{folder}/task.toml, [environment.healthcheck]", environment.get("healthcheck", {}))
    return replace(
        task,
        prompt=statement(task.prompt, folder / "instruction.md"),
        repo_path=task.repo_path if workdir or _is_last_word(task.repo_path, dockerfile) else WORKDIR,
        network=network,
        start=TaskStart(
            history="all",
            services=True,
            ready=waiting(health, workdir),
            files=start_files(folder / "environment", workdir),
        ),
        grade_in="place",
    )


def statement(text: str, path: Path) -> str:
    return checked_prompt(_CANARY.sub("", text), str(path))


def _is_last_word(workdir: str, dockerfile: str) -> bool:
    """Whether no later line of the Dockerfile changes this working directory."""
    lines = re.findall(r"^\s*(?:WORKDIR|FROM)\s+(.*?)\s*$", dockerfile, re.I | re.M)
    return workdir != "/" and lines[-1:] == [workdir]


def waiting(health: Row, workdir: str) -> str:
    if not health.columns:
        return ""
    defaults = {"interval": 5, "timeout": 30, "start_period": 0, "start_interval": 5}
    seconds = {name: health.number(f"{name}_sec", default) for name, default in defaults.items()}
    command = shlex.quote(health.text("command", required=True))
    wait = _WAIT.format(command=command, shell=SHELL, retries=health.number("retries", 3), **seconds)
    return f"cd {shlex.quote(workdir or '.')}\n{wait}"


def _refuse(folder: Path, config: dict[str, Any]) -> None:
    environment = config.get("environment", {})
    own = environment.get("network_mode")
    modes = [config.get(phase, {}).get("network_mode", own) for phase in ("agent", "verifier")]
    needs = {
        "a list of allowed hosts": "allowlist" in modes,
        "Windows": str(environment.get("os", "linux")).lower() != "linux",
        "a TPU": environment.get("tpu"),
        "MCP servers": environment.get("mcp_servers"),
        "a folder of skills": environment.get("skills_dir"),
    }
    for need in filter(needs.get, needs):
        raise SetupError(f"{folder} needs {need}, which is not supported. Run that task with Harbor.")
