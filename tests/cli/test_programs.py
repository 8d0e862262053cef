"""The four real programs, in containers with no network. Their models are scripts, so this shows no skill."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import confucius
from confucius.events.log import read_events
from confucius.events.types import Changes, Reply
from confucius.host.agents.choice import agent_named
from tests.support import programs, records
from tests.support.images import FIX_COMMAND
from tests.support.programs import DRIVERS, story
from tests.support.servers import KEY, Call, Fault, serve
from tests.support.tasks import STATEMENT, own_row
from tests.support.tokens import END, Policy

pytestmark = pytest.mark.container
each_agent = pytest.mark.parametrize("agent", DRIVERS)

TASK = f"/clear --help $(touch /testbed/ran) `x` 'é' {{{{x}}}}\n{STATEMENT}"
LOOK = f"""from-image; from-profile; echo "user $(id -u), cache ${{XDG_CACHE_HOME-unmoved}}"
echo "keys $(cat /proc/[0-9]*/environ /.confucius/task/* "$AGENT_HOME"/*.* 2>/dev/null | grep -ac '{KEY[:8]}.{KEY[9:]}')"
touch "$AGENT_PACKAGE/x" 2>&1"""
CALL_THE_MODEL = r"""$SHELL -c 'exec 3<>/dev/tcp/127.0.0.1/${ANTHROPIC_BASE_URL##*:}
printf "POST /v1/messages HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}" >&3; read -r line <&3; echo $line'"""
# Each agent meets both systems, both kinds of user and both kinds of server.
CASES = [
    ("claude-code", "busybox", "1000", "other"),
    ("codex", "debian", "0", "own"),
    *(
        pytest.param(*case, marks=pytest.mark.release)
        for case in (
            ("claude-code", "debian", "0", "own"),
            ("codex", "busybox", "1000", "other"),
            ("mini-swe-agent", "debian", "1000", "own"),
            ("mini-swe-agent", "busybox", "0", "other"),
            ("opencode", "debian", "1000", "own"),
            ("opencode", "busybox", "0", "other"),
        )
    ),
]


@pytest.mark.parametrize(("agent", "system", "user", "protocol"), CASES)
def test_it_fixes_a_task_sealed(tmp_path, monkeypatch, agent, system, user, protocol):
    driver, rollout = DRIVERS[agent], tmp_path / "run/rollouts/calc.0"
    with serve(getattr(driver, protocol), driver.script(LOOK, CALL_THE_MODEL, FIX_COMMAND)) as server:
        row = {"image": programs.image(system, user), "problem_statement": TASK}
        result = programs.run(tmp_path, agent, server, monkeypatch, **row)
    assert (result["reason"], result["reward"], result["steps"]) == ("done", 1, 4), story(tmp_path)
    assert result["agent"] == agent_named(agent).identity
    assert len(server.requests) == 4 and not server.rejections
    assert TASK in server.requests[0].text
    looked, called, _ = server.requests[-1].results
    for words in ("IMAGE-TOOL", "PROFILE-TOOL", f"user {user}, cache unmoved", "keys 0", "Read-only"):
        assert words in looked
    assert "403 Forbidden" in called
    kinds = {tool.get("type", "custom") for seen in server.requests for tool in seen.body["tools"]}
    assert kinds <= {"function", "custom", "namespace"}
    patch = (rollout / "patch.diff").read_text()
    assert patch.count("diff --git") == 1 and "+    return a + b" in patch
    events = list(read_events(rollout / "events.jsonl"))
    assert sum(isinstance(event, Reply) for event in events) == 4
    assert [event.step for event in events if isinstance(event, Changes) and event.diff] == [3]
    assert (rollout / "output.log").stat().st_size


@pytest.mark.release
def test_claude_codes_searches_find_things_under_the_loader(tmp_path, monkeypatch):
    searches = [
        {"tool": "Grep", "arguments": {"pattern": "a - b"}},
        {"tool": "Glob", "arguments": {"pattern": "*.py"}},
    ]
    shell = DRIVERS["claude-code"].runs("grep -l 'a - b' *; find . -name 'calc.p?'")
    with serve("anthropic", [*searches, shell]) as server:
        programs.run(tmp_path, "claude-code", server, monkeypatch, "--no-grade")
    assert [text.count("calc.py") > 0 for text in server.requests[-1].results] == [True] * 3, story(tmp_path)


@pytest.mark.release
def test_codex_gives_its_vendors_model_its_own_tools_and_no_sub_agents(tmp_path, monkeypatch):
    code = f"text(await tools.exec_command({json.dumps({'cmd': FIX_COMMAND})}))"
    with serve("openai", [Call("functions.exec", {"input": code})]) as server:
        result = programs.run(tmp_path, "codex", server, monkeypatch)
    assert (result["reason"], result["reward"], server.rejections) == ("done", 1, []), story(tmp_path)
    assert "functions.exec" in (tools := server.requests[0].tools) and "spawn_agent" not in str(tools)


@pytest.mark.release
@each_agent
def test_thirty_steps_of_a_sampler_are_one_row(tmp_path, agent):
    # Claude Code drops such a `cd`, and all but Codex write the arguments anew.
    commands = [f"cd /testbed && echo 'step {number} é' " for number in range(28)]
    policy = Policy(
        *(programs.written_call(say) + END for say in DRIVERS[agent].script(*commands, FIX_COMMAND))
    )
    with confucius.Pool(tmp_path / "run", attempts=1) as pool:
        task = own_row(image=programs.image("busybox"))
        rollout = pool.submit(task, model=policy.sampler(), agent=agent).result()
    assert (rollout.reward, rollout.result.steps) == (1, 30), story(tmp_path)
    (row,) = rollout.rows()
    assert records.trained([{**vars(row), "calls": list(map(vars, row.calls))}]) == policy.calls


def _endless(driver):
    return lambda seen: driver.runs(f"{FIX_COMMAND}; echo {seen.step}")


def _then(fault):
    return lambda driver: (
        lambda seen: fault if "FIXED" in seen.text else driver.runs(f"{FIX_COMMAND}; echo FIXED")
    )


PRICES = json.dumps({"input": 0, "output": 1_000_000})
# A script, flags, and the status, reason and reward that they lead to.
ENDINGS = {
    "steps": (_endless, ["--max-steps=2"], ("limit", "max_steps", 1)),
    "cost": (_endless, ["--max-cost=1", f"--prices={PRICES}"], ("limit", "max_cost", 1)),
    "overflow": (_then(Fault("overflow")), [], ("limit", "context", 1)),
    "dead": (_then(Fault("error")), ["--retries=1"], ("failed", "infrastructure", None)),
}


@pytest.mark.release
@each_agent
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_ending(tmp_path, monkeypatch, agent, ending):
    script, flags, expected = ENDINGS[ending]
    with serve(DRIVERS[agent].own, script(DRIVERS[agent])) as server:
        result = programs.run(tmp_path, agent, server, monkeypatch, *flags)
    assert (result["status"], result["reason"], result["reward"]) == expected, story(tmp_path)
    # Claude Code keeps signed thinking across a summary. The gateway then asks again without it.
    assert all("`signature`" in rejection for rejection in server.rejections)


def _side_by_side(folder, monkeypatch, script, **settings):
    """Each agent's rollout, and its server."""
    task = own_row(image=programs.image("busybox"))

    def roll_out(agent):
        with serve("anthropic", script(DRIVERS[agent])) as server:
            monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
            return pool.submit(task, model=server.name, base_url=server.url, agent=agent).result(), server

    settings["for_training"] = False
    with (
        confucius.Pool(folder, workers=4, attempts=1, settings=settings) as pool,
        ThreadPoolExecutor(4) as threads,
    ):
        return list(threads.map(roll_out, DRIVERS))


@pytest.mark.release
def test_at_the_timeout_the_patch_is_graded(tmp_path, monkeypatch):
    def script(driver):
        return lambda seen: driver.runs(f"{FIX_COMMAND}; sleep 8; echo {seen.step}")

    for rollout, _ in _side_by_side(tmp_path, monkeypatch, script, timeout=100):
        assert (rollout.result.reason, rollout.reward) == ("timeout", 1), story(rollout.folder)


@pytest.mark.release
@pytest.mark.timeout(900)
def test_a_silence_of_six_minutes_is_waited_out_and_paid_once(tmp_path, monkeypatch):
    def script(driver):
        return [driver.runs(FIX_COMMAND, delay=365), driver.ends()]

    for rollout, server in _side_by_side(tmp_path, monkeypatch, script, stall_timeout=600):
        outcome = rollout.result.reason, rollout.reward, rollout.result.steps, len(server.requests)
        assert outcome == ("done", 1, 2, 2), story(rollout.folder)
