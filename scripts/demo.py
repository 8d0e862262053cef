"""What `demo.sh` does once Confucius is installed: `confucius solve` on the example, with no registry."""

import logging
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from confucius.errors import InfrastructureError, SetupError
from confucius.host.bundle.cache import cache_root
from confucius.host.engines import Engine, choose
from confucius.host.gateway.gateway import Gateway
from confucius.host.store.run import RunFolder
from confucius.models.credentials import secrets
from confucius.settings import Settings
from scripts.demo_image import demo_image

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/durations"


def main(out: Path | None) -> int:
    heading("Getting an engine, and making an image")
    engine, image = working_engine(), demo_image()
    if not out:
        (cache_root() / "solve").mkdir(parents=True, exist_ok=True)
        out = Path(tempfile.mkdtemp(prefix="demo-", dir=cache_root() / "solve"))
    line = ["solve", str(EXAMPLE / "repo"), "--issue", f"@{EXAMPLE / 'statement.txt'}", "--image", image]
    line += ["--test", "python3 -m unittest", "--engine", engine.name, "--out", str(out)]
    if model := real_model():
        heading(f"A model credential is set, so {model} works on the task")
    else:
        heading("Replaying recorded commands. This shows that the harness works, not what a model can do")
        line += ["--model", f"replay/{EXAMPLE / 'commands.json'}"]
    print("$ confucius", shlex.join(line), flush=True)
    status = subprocess.run([Path(sys.executable).with_name("confucius"), *line]).returncode
    for result in RunFolder(out).results() if RunFolder(out).exists else ():
        reward = "no reward" if result.reward is None else f"reward {result.reward:g}"
        heading(f"A sealed rollout on {engine.title}: {reward}")
    return status


def working_engine() -> Engine:
    try:
        engine = choose()
    except SetupError:
        if os.environ.get("CONFUCIUS_ENGINE"):
            raise
        print("Neither Docker nor Podman answers, so the demo uses Apptainer.", flush=True)
        engine = choose("apptainer")
    engine.ping()
    return engine


def real_model() -> str:
    """The model that a credential in the environment leads to, if there is one."""
    with suppress(SetupError):
        if secrets(os.environ):
            return Gateway().check(Settings(model=os.environ.get("CONFUCIUS_MODEL", "")))
    return ""


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("confucius").setLevel(logging.INFO)
    try:
        sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else None))
    except (SetupError, InfrastructureError) as error:
        sys.exit(f"demo.sh: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
