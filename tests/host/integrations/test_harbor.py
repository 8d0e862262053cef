"""The real Harbor runs local tasks through the adapter. The model is a script behind vLLM's protocol."""

import json
from types import SimpleNamespace

import pytest

from confucius.host.export import export
from confucius.host.integrations.harbor import outcome
from tests.cli.test_export_training import record, run_of, write_team
from tests.support import images
from tests.support.harbor import asked, harbor, write_task
from tests.support.runs import result
from tests.support.servers import KEY, Call, Fault, Say, serve

pytestmark = pytest.mark.container

AGENT = ("--agent", "confucius:HarborAgent")
BEAT = "while echo beat; do echo >>/tmp/{}; sleep 0.1; done"
GROWS = '{{ size=$(wc -c </tmp/{0}); sleep 1; [ "$(wc -c </tmp/{0})" -gt "$size" ]; }}'
SCRIPTS = {
    "fix": ["cat /proc/*/environ; env", Fault("error"), images.FIX_COMMAND],
    "plain": [
        f"{{ {BEAT.format('job')}; }} & id -un >/tmp/user; pwd >/tmp/place",
        Call("process", {"action": "start", "command": BEAT.format("program"), "until": "beat"}),
    ],
    "outage": ["true", Fault("overloaded"), Fault("overloaded"), Fault("overloaded")],
}


def sequence(name, seen):
    """The entry of a task's script that comes next, by how many requests the task has made."""
    made = sum(f"Task {name}." in each.text for each in seen)
    return SCRIPTS[name][made - 1] if made <= len(SCRIPTS[name]) else Say("Done.")


def run_job(home):
    image, tasks = images.buggy(), home / "tasks"
    plain = f"[ $(cat /tmp/user):$(cat /tmp/place) = nobody:/tmp ] && {GROWS.format('job')}"
    for name, test, how in [
        ("fix", "sh check.sh", {"workdir": "/testbed"}),
        (
            "plain",
            f"{plain} && {GROWS.format('program')}",
            {"workdir": "/tmp", "user": "nobody", "mounted": False},
        ),
        ("outage", "false", {"workdir": "/testbed"}),
    ]:
        write_task(tasks / name, f"Task {name}. Keep `this` and '$(that)', é.", test, image=image, **how)

    def script(seen):
        return sequence(next(name for name in SCRIPTS if f"Task {name}." in seen.text), server.requests)

    with serve("vllm", script) as server:
        arguments = [
            "retries=1",
            "weights_version=7",
            'sampling={"temperature":0.6}',
            f"api_base={server.url}",
        ]
        done = harbor(
            *("run", "-p", tasks, *AGENT, "-m", f"hosted_vllm/{server.model}", "-n", 4, "-o", home / "jobs"),
            *(part for argument in arguments for part in ("--ak", argument)),
            home=home,
            environ={"VLLM_API_KEY": KEY, "OPENAI_API_KEY": "another-providers-key"},
        )
    assert done.returncode == 0, done.stdout
    trials = {}
    for file in home.glob("jobs/*/*/result.json"):
        found = json.loads(file.read_text())
        seen = [each for each in server.requests if f"Task {found['task_name']}." in each.text]
        error = (found["exception_info"] or {}).get("exception_type")
        reward = found["verifier_result"] and found["verifier_result"]["rewards"]["reward"]
        trials[found["task_name"]] = SimpleNamespace(
            ending=(error, reward, found["reward_valid"]), result=found, seen=seen, logs=file.parent / "agent"
        )
    return trials


@pytest.mark.release
def test_harbor_runs_tasks_and_reads_their_rewards_trajectories_and_token_ids(tmp_path):
    trials = run_job(tmp_path)
    assert {name: trial.ending for name, trial in trials.items()} == {
        "fix": (None, 1, True),
        # With no repository, as another user, and with its background jobs alive for the tests.
        "plain": (None, 1, True),
        "outage": ("ApiOverloadedError", 0, False),
    }, [trial.result["exception_info"] for trial in trials.values()]

    fix = trials["fix"]
    answered = [seen for seen in fix.seen if not seen.fault]
    assert "Keep `this` and '$(that)', é." in answered[0].text and "issue" in answered[0].system
    assert "issue" not in trials["plain"].seen[0].system
    assert "PATH=" in answered[1].text and KEY not in answered[1].text
    assert "[redacted]" not in answered[1].text and "another-providers" not in answered[1].text
    context = fix.result["agent_result"]
    assert context["rollout_details"] == [
        {
            "prompt_token_ids": [seen.tokens["prompt"] for seen in answered],
            "completion_token_ids": [seen.tokens["sampled"] for seen in answered],
            "logprobs": [seen.tokens["logprobs"] for seen in answered],
            "extra": {"temperature": [0.6] * 3, "weights": ["7"] * 3},
        }
    ]
    assert context["n_input_tokens"] == sum(seen.usage.prompt for seen in answered)
    assert context["metadata"]["n_episodes"] == 3
    # Harbor itself made this sum, from the trajectory.
    assert context["model_usage"]["vllm/org/policy"]["n_output_tokens"] == context["n_output_tokens"] > 0
    steps = json.loads((fix.logs / "trajectory.json").read_text())["steps"]
    assert steps[-1]["metrics"]["prompt_token_ids"] == answered[-1].tokens["prompt"]
    assert "+    return a + b" in (fix.logs / "solutions/task.diff").read_text()

    files = [
        trial.logs / name for trial in trials.values() for name in ("trajectory.json", "logs/task.traj.json")
    ]
    for name, write in (("single", record), ("team", write_team)):
        export(run_of(tmp_path / name, result(), write=write), "atif", tmp_path / f"{name}.json")
        files.append(tmp_path / f"{name}.json")
    assert asked("problems", list(map(str, files)), tmp_path) == []


@pytest.mark.release
def test_at_harbors_time_limit_the_agent_stops_before_the_tests_run(tmp_path):
    test = f"sh check.sh && ! {GROWS.format('late')}"
    write_task(tmp_path / "task", "Be slow.", test, image=images.buggy(), workdir="/testbed")
    command = f"{images.FIX_COMMAND}; {BEAT.format('late')}"
    (tmp_path / "script.json").write_text(json.dumps([command]))
    found = asked("time_out", str(tmp_path), tmp_path)
    assert found["exception_info"]["exception_type"] == "AgentTimeoutError"
    assert (found["verifier_result"]["rewards"], found["reward_valid"]) == ({"reward": 1}, True)
    assert found["agent_result"]["metadata"]["n_episodes"] == 1
    assert "+    return a + b" in next(tmp_path.glob("*/agent/solutions/task.diff")).read_text()


@pytest.mark.release
def test_harbor_knows_each_error_finds_each_server_and_names_mistakes_before_any_trial(tmp_path):
    """No model is called."""
    aws = {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "eu-west-1"}
    cases = [
        ("anthropic/claude-sonnet-5-5", {"ANTHROPIC_API_KEY": KEY}, {}, "https://api.anthropic.com"),
        ("bedrock/claude-sonnet-5-5", aws, {}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        (None, aws, {}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("sglang/m", {"SGLANG_BASE_URL": "http://127.0.0.1:1/v1"}, {}, "http://127.0.0.1:1/v1"),
        ("vllm/m", {}, {"base_url": "http://127.0.0.1:2"}, "http://127.0.0.1:2"),
        ("azure/m", {"AZURE_API_KEY": KEY, "AZURE_API_BASE": "http://127.0.0.1:3"}, {}, "127.0.0.1:3"),
        ("deepseek/m", {"DEEPSEEK_API_KEY": ""}, {}, "Set DEEPSEEK_API_KEY"),
        ("nobody/m", {}, {}, "names no known provider"),
        ("vllm/m", {}, {"max_step": 3}, "Did you mean 'max_steps'"),
        ("vllm/m", {}, {"max_steps": "many"}, "Give a whole number"),
        ("vllm/m", {}, {"tokenizer": "Qwen/Qwen3-8B"}, "tokenizer has no effect"),
        ("vllm/m", {"CONFUCIUS_MAX_TOTAL_TOKENS": "9"}, {}, "max_total_tokens has no effect"),
        ("vllm/m", {}, {"version": "0.0.1"}, "confucius-agent==0.0.1"),
    ]
    counts, answers = asked("preflights", [case[:3] for case in cases], tmp_path)
    for case, answer in zip(cases, answers, strict=True):
        assert case[-1] in answer
    assert all(counts[name] for name in (outcome.KILLED, *outcome._GRADED.values()))
    assert not any(
        counts[name] for name in (outcome.CRASHED, outcome.MISCONFIGURED, *outcome._BY_CODE.values())
    )
