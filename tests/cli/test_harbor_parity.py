"""The real Harbor and we give the same rewards, for each task's solution, for a partial answer and for nothing.

Our model is a script that types the answer, so this shows only that the harnesses agree.
"""

import json

import pytest

from confucius import Pool, load_tasks
from tests.support import harbor_kinds, harbor_services
from tests.support.harbor import harbor
from tests.support.harbor_kinds import ANSWERS, as_one_command

pytestmark = [
    pytest.mark.container,
    pytest.mark.release,
    pytest.mark.usefixtures("networks"),
    pytest.mark.timeout(1800),
]

# By name: what writes the task, and its kind.
TASKS = {
    f"{prefix}{name}": (module.write_task, kind)
    for prefix, module in (("", harbor_kinds), ("compose-", harbor_services))
    for name, kind in module.KINDS.items()
}


@pytest.fixture(autouse=True)
def _variable(monkeypatch):
    monkeypatch.setenv("PARITY_KEY", "passed")


def expected(answer):
    return {name: kind.rewards[ANSWERS.index(answer)] for name, (_, kind) in TASKS.items()}


@pytest.mark.parametrize("answer", ANSWERS)
def test_harbor_gives_these_rewards(tmp_path, answer):
    for name, (write, kind) in TASKS.items():
        write(tmp_path / "tasks" / name, kind, getattr(kind, answer, None))
    agent = "nop" if answer == "nothing" else "oracle"
    how = ("-a", agent, "-n", 6, "--no-delete", "--yes")
    done = harbor("run", "-p", tmp_path / "tasks", "-o", tmp_path / "jobs", *how, home=tmp_path)
    trials = [json.loads(file.read_text()) for file in tmp_path.glob("jobs/*/*/result.json")]
    parts = [part for trial in trials for part in (trial, *(trial["step_results"] or ()))]
    assert trials and not [part["exception_info"] for part in parts if part["exception_info"]], done.stdout
    found = {trial["task_name"]: trial["verifier_result"]["rewards"]["reward"] for trial in trials}
    assert found == expected(answer)


def test_we_give_the_same(tmp_path):
    for name, (write, kind) in TASKS.items():
        write(tmp_path / "tasks" / name, kind)
    rollouts = {}
    with Pool(tmp_path / "run", workers=3, attempts=1, pass_env=["PARITY_KEY"]) as pool:
        for answer in ANSWERS:
            for task in load_tasks(tmp_path / "tasks"):
                script = tmp_path / f"{task.id}-{answer}.json"
                script.write_text(json.dumps([as_one_command(getattr(TASKS[task.id][1], answer, "true"))]))
                rollouts[answer, task.id] = pool.submit(task, model=f"replay/{script}")
        results = {key: each.result().result for key, each in rollouts.items()}
    wanted = {(answer, name): reward for answer in ANSWERS for name, reward in expected(answer).items()}
    assert not {key: each for key, each in results.items() if each.reward != wanted[key]}
    assert {key for key, each in results.items() if each.resolved} == {("solution", name) for name in TASKS}
