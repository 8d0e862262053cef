"""Reading a Harbor task's verifiers, artifacts, networks and steps."""

import json
import pickle

import pytest

from confucius.errors import SetupError
from confucius.host.cluster import archives
from confucius.host.grading.steps import Steps
from confucius.host.store.task import Artifact, Grade, Task
from confucius.host.tasks.formats.harbor import read_task

SEPARATE = '[verifier]\nenvironment_mode = "separate"\n'
STEPS = '[[steps]]\nname = "a"\n[[steps]]\nname = "b"\n'
OFF, ON = 'network_mode = "no-network"\n', 'network_mode = "public"\n'


def read(folder, config, *files, environment=""):
    (folder / "task.toml").write_text(f'{config}\n[environment]\ndocker_image = "own"\n{environment}')
    for name in (
        "instruction.md",
        "tests/test.sh",
        "steps/a/instruction.md",
        "steps/b/instruction.md",
        *files,
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return read_task(folder)


def test_a_verifiers_image_is_the_nearest_that_is_named_or_can_be_built(tmp_path):
    named = '[verifier.environment]\ndocker_image = "named"\n'
    task = read(tmp_path, named + STEPS, "tests/Dockerfile", "steps/b/tests/Dockerfile")
    own, first, second = task.by_image()
    assert (own.image, first.image, first.build_context) == ("own", "named", "")
    assert second.build_context == f"{tmp_path}/steps/b/tests" and second.grading.tests == ()


def test_a_task_is_stored_and_sent_to_a_node_whole(tmp_path):
    (folder := tmp_path / "task").mkdir()
    config = f'artifacts = ["/a"]\n{SEPARATE}collect = [{{ command = "x" }}]\n{STEPS}min_reward = 1'
    task = read(folder, config, "tests/Dockerfile", "steps/b/workdir/data")
    stored = Task.from_json(json.loads(task.to_line()))
    assert stored == task == pickle.loads(pickle.dumps(task)) and stored.fingerprint == task.fingerprint
    assert read(folder, config.replace("= 1", "= 2")).fingerprint != task.fingerprint
    archives.unpack(archives.pack(archives.task_files(task)), node := tmp_path / "node")
    context = archives.moved_task(task, node).by_image()[1].build_context
    assert context == f"{node}{folder}/tests" and (node / context / "../steps/b/workdir/data").is_file()


def test_what_agents_publish_is_an_artifact_unless_the_task_names_it_itself(tmp_path):
    task = read(tmp_path, f'artifacts = ["app//a/"]\n{SEPARATE}')
    assert task.grading.artifacts == (
        Artifact("/logs/artifacts", "logs/artifacts"),
        Artifact("/app/a", "app/a"),
    )
    task = read(tmp_path, f'artifacts = [{{ source = "/logs/artifacts/", exclude = ["x"] }}]\n{SEPARATE}')
    assert task.grading.artifacts == (Artifact("/logs/artifacts", "logs/artifacts", ("x",)),)


@pytest.mark.parametrize(
    ("config", "environment", "phases"),
    [
        ("", OFF, (None, False, False)),
        (f"[verifier]\n{OFF}", "", (True, True, False)),
        (f"[agent]\n{OFF}", "", (True, False, True)),
        (f"[agent]\n{ON}", OFF, (False, True, False)),
        (f"{SEPARATE}{OFF}", "", (None, True, False)),
        ("[verifier.environment]\n", OFF, (None, False, True)),
        ("[verifier.environment]\nallow_internet = false", "", (None, True, False)),
    ],
)
def test_each_phase_has_its_network(tmp_path, config, environment, phases):
    task = read(tmp_path, config, environment=environment)
    assert (task.start.network, task.network, task.grading.network) == phases
    assert task.start.network_varies == (phases[0] is not None)


def test_a_step_inherits_what_it_does_not_set(tmp_path):
    config = f'[agent]\ntimeout_sec = 5\n[verifier]\nuser = "u"\ntimeout_sec = 7\nenv = {{ A = "1", B = "1" }}\n{STEPS}'
    config += f'[steps.agent]\ntimeout_sec = 6\n{OFF}[steps.verifier]\nenv = {{ B = "2" }}\n'
    first, second = read(tmp_path, config).at_steps()
    assert [(each.prompt, each.timeout, each.network) for each in (first, second)] == [
        ("steps/a/instruction.md", 5, True),
        ("steps/b/instruction.md", 6, False),
    ]
    assert (second.grading.user, second.grading.env) == ("u", {"A": "1", "B": "2"})
    assert second.grading.tests == ("tests", "steps/b/tests")
    assert second.grading.timeout == 600  # in Harbor, a step's own default wins over the task's value


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('[[steps]]\nname = "../x"', "the name of a folder in steps/"),
        ('[[steps]]\nname = "c"', "steps/c/instruction.md"),
        ('[[steps]]\nname = "a"\n[[steps]]\nname = "a"', "two have one name"),
        (f'{STEPS}min_reward = "high"', "min_reward: it must be a number"),
        (f'{STEPS}[steps.agent]\nuser = "dev"', "another user for the agent in each step"),
        (f'{STEPS}[steps.verifier]\nnetwork_mode = "allowlist"', "a list of allowed hosts"),
        (f'multi_step_reward_strategy = "sum"\n{STEPS}', "mean or final"),
        ('artifacts = ["/app/../tests"]', "without `..`"),
        ('artifacts = ["/"]', "must name a file or a folder"),
        ('artifacts = "/app"', "it must be a list"),
        ('[verifier]\nenvironment_mode = "apart"', "shared or separate"),
        ('[verifier]\nenvironment_mode = "shared"\n[verifier.environment]', "no environment of its own"),
        ("[[verifier.collect]]\nuser = 1", "command: it is missing"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(tmp_path, config, cause):
    with pytest.raises(SetupError, match=cause):
        read(tmp_path, config)


@pytest.mark.parametrize(
    ("rule", "numbers", "reward"),
    [
        ("mean", [{"reward": 1}, {"reward": 0.5}], 0.75),
        ("mean", [{"reward": 1}, {"other": 1}], 0.5),
        ("mean", [{"x": 1, "y": 0}, {"x": 0, "y": 1}], 0.5),
        ("final", [{"reward": 0}, {"reward": 1}], 1),
        ("final", [{"reward": 1}, {}], 0),
    ],
)
def test_the_whole_reward_is_made_name_by_name(tmp_path, rule, numbers, reward):
    steps = Steps(read(tmp_path, f'multi_step_reward_strategy = "{rule}"\n{STEPS}'), {}, None)
    for name, each in zip("ab", numbers, strict=True):
        own = each.get("reward", min(each.values(), default=0))
        steps.grades[name] = Grade(own >= 1, own, "resolved" if own >= 1 else "tests_failed", rewards=each)
    assert (steps.whole().reward, steps.whole().resolved) == (reward, reward == 1)
