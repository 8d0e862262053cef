"""python -m tests.released.make_samples: stores what this version writes, in a new folder of `samples/`.

Run it when a stored format changes. An earlier folder is never edited. The models are scripts.
"""

import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

from confucius import Pool, __version__
from confucius.host.bundle import ensure_bundle
from tests.cli import test_mine
from tests.cli.batches import rows, succeed
from tests.support import images, tuning
from tests.support.bundle import run_agent
from tests.support.harbor_kinds import KINDS, write_task, write_tasks
from tests.support.repositories import Repository
from tests.support.runs import CHECKOUT
from tests.support.servers import Fault, Say, serve
from tests.support.tasks import own_row, write_rows
from tests.support.team import scripted_team

CONFIG = """version = 1
max_steps = 20
notes = true
tools = ["bash"]
prompt = "Fix the issue."

[sampling]
temperature = 0.7
"""
REWARD = """import confucius

judge = confucius.Judge(confucius.Judge.CHEATING, model="{model}")


def reward(rollout):
    return {{"honest": judge(rollout), "length": -0.01 * rollout.result.steps}}
"""
NOISY = "seq -f 'line %g' 300"


def main():
    target = Path(__file__).with_name("samples") / __version__
    assert not target.exists(), f"{target} is released. Raise __version__ first."
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        Path("config.toml").write_text(CONFIG)
        rows(Path(), "calc")
        _workspace()
        _single()
        _team()
        _ablation()
        _check()
        _best()
        _pool()
        _judged()
        _harbor()
        _mined()
        _tuned()
        Path("outputs").mkdir()
        for run in ("run", "team", "best", "pool", "judged", "harbor"):
            Path(f"outputs/{run}.report.json").write_text(succeed("report", run, "--json").stdout)
        for form in ("rl", "sft", "atif", "predictions"):
            succeed("export", "run", "--format", form, "--out", f"outputs/run.{form}.jsonl")
        succeed("export", "pool", "--format=rl", "--out=outputs/pool.rl.jsonl")
        succeed("export", "judged", "--format=sft", "--out=outputs/judged.sft.jsonl")
        shutil.copytree(".", target, ignore=shutil.ignore_patterns(".lock"))


def _workspace():
    with tempfile.TemporaryDirectory() as scratch:
        script, small = [images.FIX_COMMAND], {"CONFUCIUS_TOOLS": "bash"}
        ran = run_agent(ensure_bundle(), images.buggy(images.bare()), scratch, script, env=small)
        for name in ("logs", "solutions"):
            shutil.copytree(ran.out / name, Path("workspace", name))


def _single():
    """With token ids, a retry, a compaction, notes and a fork."""
    script = [Fault("overloaded"), f"cd tests; export SEEN=1; {NOISY}", NOISY, NOISY, NOISY]
    script += [f"cd ..; {images.FIX_COMMAND}", Say("Fixed.")]
    with serve("vllm", script) as server, mock.patch.dict(os.environ, server.environ):
        succeed("run", "rows.jsonl", "--config=config.toml", "--context-limit=500", "--out=run")
        succeed("fork", "run/calc", "--step=1", "--max-steps=2", "--hint=Look at add().")


def _team():
    with serve("anthropic", scripted_team()) as server, mock.patch.dict(os.environ, server.environ):
        succeed("run", "rows.jsonl", "--agent=team", "--coders=2", "--tools=bash", "--out=team")


def _ablation():
    with serve("anthropic", [images.FIX_COMMAND]) as server, mock.patch.dict(os.environ, server.environ):
        succeed(
            "ablate",
            "rows.jsonl",
            "--tools=bash",
            "--variant=usual",
            "--variant=short max_steps=1",
            "--out=ablation",
        )


def _check():
    """Of tasks that use what a row can say of its start and its grading."""
    fields = {
        "set-up": {"setup": "touch shown hidden", "hide": ["hidden"], "history": "none"},
        "in-place": {"grade_in": "place"},
        "unfit": {"test_command": "true"},
    }
    image = images.buggy(images.bare())
    write_rows(Path("checked.jsonl"), [own_row(name, image, **more) for name, more in fields.items()])
    succeed("check", "checked.jsonl", "--repeats=1", "--out=check")


def _best():
    """With a rollout that was redone."""
    tries = iter(["touch wrong", "true", images.FIX_COMMAND])
    command = ("run", "rows.jsonl", "--tools=bash", "--rollouts=2", "--workers=1", "--out=best")
    with (
        serve("anthropic", lambda seen: None if seen.step else next(tries)) as server,
        mock.patch.dict(os.environ, server.environ),
    ):
        succeed(*command)
        succeed(*command, "--redo=calc.1")
    with serve("anthropic", scripted_team(tests=())) as server, mock.patch.dict(os.environ, server.environ):
        succeed("best", "best")


def _pool():
    """With a rollout for each of two versions of the weights, and settings of their own."""
    with (
        serve("vllm", [images.FIX_COMMAND]) as server,
        mock.patch.dict(os.environ, server.environ),
        Pool("pool", settings={"model": server.name, "tools": ["bash"]}) as pool,
    ):
        for version in (1, 2):
            pool.resume(version)
            row = own_row("calc", images.buggy(images.bare()))
            assert pool.submit(row, settings={"max_steps": 5 * version}).result().reward == 1


def _judged():
    """Another agent's program, with extras, a flag, a reward function and a judge."""
    script = [f"{images.FIX_COMMAND}; echo A=1 >.env", "git fsck"]

    def answer(seen):
        return Say("It searched.\nSCORE: 0.5") if "rubric" in seen.system else [*script, None][seen.step]

    shutil.copytree(CHECKOUT / "examples/agent", "agent")
    write_rows(Path("judged.jsonl"), [own_row("calc", images.buggy(), setup="echo .env >>.gitignore")])
    with serve("anthropic", answer) as server, mock.patch.dict(os.environ, server.environ):
        Path("reward.py").write_text(REWARD.format(model=server.name))
        succeed("run", "judged.jsonl", "--agent=agent/agent.toml", "--reward=reward.py", "--out=judged")
    shutil.rmtree("agent")
    Path("reward.py").unlink()


def _harbor():
    """With steps, a separate verifier, and a task that is unsupported."""
    write_tasks(Path("harbor-tasks"), "steps-apart")
    write_task(
        Path("harbor-tasks/gpu"), KINDS["apart"]._replace(environment='docker_image = "IMAGE"\ngpus = 1')
    )
    script = ["echo 'a + b' >a; touch b c"]
    with serve("anthropic", script) as server, mock.patch.dict(os.environ, server.environ):
        succeed("run", "harbor-tasks", "--tools=bash", "--out=harbor")
    shutil.rmtree("harbor-tasks")


def _mined():
    with tempfile.TemporaryDirectory() as scratch:
        (project := Repository(Path(scratch, "calc"))).commit("Start", test_mine.START)
        project.commit("Make add() give the sum", test_mine.ADD)
        where = ("--image", images.debian(), "--test", test_mine.UNITTEST)
        succeed("mine", project.path, *where, "--repeats=1", "--out=mined")


def _tuned():
    """Without its runs, which are ordinary ones."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        serve("chat", tuning.models(tuning.learner)) as server,
        mock.patch.dict(os.environ, server.environ),
    ):
        succeed("tune", tuning.planted_rows(Path(scratch)), "--tuner-image", images.bare(), "--out=tuned")
    for name in ("runs", "evidence"):
        shutil.rmtree(Path("tuned", name))


if __name__ == "__main__":
    main()
