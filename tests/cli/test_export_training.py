"""The formats for training, from records made by hand."""

import json
import tracemalloc
from dataclasses import replace

import atif
import pytest

from confucius.events.types import Message, Reply, Result, Tokens, ToolCall, Usage
from confucius.host.agents.team.entries import Answered, Assigned
from confucius.host.agents.team.stored import TeamLog
from confucius.host.export import export
from confucius.host.export.rl import write_rl
from confucius.host.gateway.callers import EPISODE
from confucius.host.gateway.sampling import NEUTRAL
from confucius.host.store.rollout import RolloutFolder
from tests.support.conversation import SYSTEM, TOOLS
from tests.support.records import Recording, exported, read_rows
from tests.support.runs import confucius, make_run, result

TASK = Message("The task.", "task")


def reply(text, prompt, sampled, *calls, **fields):
    tokens = Tokens(prompt, sampled, [-0.1] * len(sampled), 0.7, "v3") if prompt else None
    facts = {"model": "vllm/policy", "usage": Usage(10, output=2), "cost": 0.25, **fields}
    return Reply(text, list(calls), tokens=tokens, **facts)


def record(path):
    """Two steps, a summary that takes the first one's place, and a last step."""
    with Recording(path, [TASK]) as calls:
        look, edit = ToolCall("c1", "bash", {"command": "ls"}), ToolCall("c2", "edit", {"range": [1, 2]})
        calls.step(reply("", [1, 2], [3], look, reasoning="Hm."), Result("c1", "bash", "é\u2028\udc80"))
        calls.step(reply("Next.", [1, 2, 3, 4], [5, 6], edit), Result("c2", "edit", "ok"))
        calls.summary(Message("Sum it up."), reply("So far.", [1, 2, 3, 4, 5, 6, 7], [8]))
        calls.turns[1:3] = [Message("So far.", "summary")]
        calls.step(reply("Done.", [1, 8, 5, 6], [9]))


def run_of(tmp_path, *results, write=record):
    run = make_run(tmp_path / "run", results or [result()])
    for each in run.results():
        write(run.rollout(*each.key).path / "gateway.jsonl")
    return run


def refusal(run, form, out, *flags):
    done = confucius("export", run.path, "--format", form, "--out", out, *flags)
    assert done.returncode == 1
    return " ".join(done.stderr.split())


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
def test_rl_rows_split_where_a_prompt_does_not_extend_the_last(tmp_path, name):
    first, second = exported(run_of(tmp_path).path, "rl", tmp_path / name)
    span = {"purpose": "step", "stop": "done", "temperature": 0.7, "weights": "v3", "server_defaults": True}
    span |= dict.fromkeys(
        ("top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty")
    )
    span |= {"seed": None, "other_sampling": None}
    assert first == {
        "task_id": "a",
        "rollout": 0,
        "group": "a",
        "role": "agent",
        "segment": 0,
        "model": "vllm/policy",
        "reward": 1.0,
        "base_reward": 1.0,
        "reward_parts": {},
        "flags": [],
        "resolved": True,
        "status": "finished",
        "stop_reason": "done",
        "prompt_ids": [1, 2],
        "completion_ids": [3, 4, 5, 6, 7, 8],
        "loss_mask": [1, 0, 1, 1, 0, 1],
        "logprobs": [-0.1, 0, -0.1, -0.1, 0, -0.1],
        "calls": [
            {**span, "start": 0, "end": 1},
            {**span, "start": 2, "end": 4},
            {**span, "start": 5, "end": 6, "purpose": "summary"},
        ],
        "routed_experts": None,
        "version": 1,
    }
    assert (second["segment"], second["prompt_ids"], second["completion_ids"]) == (1, [1, 8, 5, 6], [9])


def test_the_export_says_how_many_rows_were_left_to_the_servers_defaults(tmp_path, caplog):
    def write(path):
        with Recording(path, [TASK]) as calls:
            for prompt, sent in enumerate([NEUTRAL | {"seed": 2**31 - 1, "top_k": 20.0}, {"top_p": 0.9}]):
                made = reply("", [prompt], [3])
                calls.step(replace(made, tokens=replace(made.tokens, sampling=sent)), Message("Go on."))

    run = run_of(tmp_path, write=write)
    write_rl(run, run.results(), out := tmp_path / "rows.parquet")
    spans = [row["calls"][0] for row in read_rows(out)]
    assert [[each[key] for key in ("top_p", "top_k", "seed", "server_defaults")] for each in spans] == [
        [1, 20, 2**31 - 1, False],
        [0.9, None, None, True],
    ]
    assert "server's defaults, which they cannot state: 1." in caplog.text


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
def test_sft_rows_are_chats_whose_arguments_are_objects(tmp_path, name):
    first, second = exported(run_of(tmp_path).path, "sft", tmp_path / name)
    call = {"id": "c1", "type": "function", "function": {"name": "bash", "arguments": {"command": "ls"}}}
    assert first["messages"][:4] == [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": "The task."},
        {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "name": "bash", "tool_call_id": "c1", "content": "é\u2028\ufffd"},
    ]
    assert first["messages"][4]["tool_calls"][0]["function"]["arguments"] == {"range": [1, 2]}
    assert first["tools"] == [{"type": "function", "function": vars(TOOLS[0])}]
    texts = [message["content"] for message in second["messages"]]
    assert texts == [SYSTEM, "The task.\n\nSo far.", "Next.", "ok", "Done."]
    assert (first["prompt_messages"], second["prompt_messages"]) == (2, 4)


@pytest.mark.parametrize("form", ["rl", "sft"])
@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
def test_a_missing_reward_stays_null_and_a_fault_is_left_out(tmp_path, form, name):
    results = [result("a", resolved=False), result("b", resolved=None, verdict="grading_failed")]
    run = run_of(tmp_path, *results, result("c", resolved=None, status="failed"))
    rows = exported(run.path, form, tmp_path / name)
    assert {row["task_id"]: row["reward"] for row in rows} == {"a": 0.0, "b": None}


def test_filters(tmp_path):
    run = run_of(
        tmp_path,
        result("good"),
        result("gamed", reward=0),
        result("slow", status="limit", reason="max_steps"),
        result("helped", steered=True),
        result("good", 1, parent=0, fork_step=2),
    )

    def groups(*flags):
        return {row["group"] for row in exported(run.path, "rl", tmp_path / "rows.jsonl", *flags)}

    assert groups() == {"good", "gamed", "slow"}
    assert groups("--resolved") == {"good", "slow"}
    assert groups("--resolved", "--finished", "--forks") == {"good", "good@0.2"}
    assert groups("--steered", "--only", "helped", "--only", "slow") == {"helped+steered", "slow"}
    assert "--steered keeps them" in refusal(run, "sft", tmp_path / "x.jsonl", "--only", "helped")
    assert "has no task 'god'" in refusal(run, "sft", tmp_path / "x.jsonl", "--only", "god")


@pytest.mark.parametrize(
    ("model", "fix"), [("anthropic/claude", "vllm/ or sglang/ model"), ("vllm/old", "return_token_ids")]
)
def test_a_run_without_ids_is_refused_with_the_reason(tmp_path, model, fix):
    def write(path):
        with Recording(path, [TASK]) as calls:
            calls.step(reply("Done.", [], [], model=model))

    run = run_of(tmp_path, write=write)
    (out := tmp_path / "rows.parquet").write_text("earlier")
    said = refusal(run, "rl", out)
    assert "no recorded token ids" in said and model in said and fix in said
    assert out.read_text() == "earlier"
    assert len(exported(run.path, "sft", out)) == 1


def test_a_call_without_ids_is_context_and_is_reported(tmp_path):
    def write(path):
        with Recording(path, [TASK]) as calls:
            for each in (reply("a", [1], [2]), reply("b", [], []), reply("c", [1, 2, 3], [4])):
                calls.step(each, Message("Go on."))

    run = run_of(tmp_path, write=write)
    done = confucius("export", run.path, "--format", "rl", "--out", out := tmp_path / "rows.jsonl")
    assert "without token ids are not trained on: 1" in " ".join(done.stderr.split())
    assert [row["loss_mask"] for row in read_rows(out)] == [[1, 0, 1]]


def test_bad_names_and_damaged_records_are_named(tmp_path):
    run = run_of(tmp_path, result("a"), result("b"))
    calls = run.rollout("b", 0).path / "gateway.jsonl"
    assert ".parquet or .jsonl" in refusal(run, "rl", tmp_path / "rows.csv")
    assert "Name a folder" in refusal(run, "atif", tmp_path / "all.json")
    assert "part of a run" in refusal(run, "sft", calls)
    calls.write_text(calls.read_text() + "{\n")
    assert "line 6: the record is damaged" in refusal(run, "rl", tmp_path / "rows.parquet")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_atif_has_whole_prompts_the_compaction_and_the_reward(tmp_path):
    run = run_of(tmp_path, result(resolved=None))
    (whole,) = exported(run.path, "atif", tmp_path / "all.jsonl")
    atif.Trajectory.model_validate(whole)
    assert [step["source"] for step in whole["steps"]] == [
        "system",
        "user",
        "agent",
        "agent",
        "system",
        "agent",
    ]
    prompts = [step["metrics"]["prompt_token_ids"] for step in whole["steps"] if "metrics" in step]
    assert prompts == [[1, 2], [1, 2, 3, 4], [1, 8, 5, 6]]
    assert whole["steps"][3]["observation"]["results"] == [{"source_call_id": "c2", "content": "ok"}]
    assert whole["steps"][4]["extra"]["compaction"]["through_step"] == 1
    assert (whole["extra"]["reward"], whole["final_metrics"]["total_cost_usd"]) == (None, 1.0)
    for name, file in (("one.json", "one.json"), ("folder", "folder/a.0.json")):
        confucius("export", run.path, "--format", "atif", "--out", tmp_path / name)
        assert json.loads((tmp_path / file).read_text()) == whole


def test_atif_marks_what_a_fork_was_given_and_shows_masking(tmp_path):
    def write(path):
        shared = [TASK, reply("Old.", [], [], ToolCall("c1", "bash", {})), Result("c1", "bash", "long")]
        with Recording(path, shared) as calls:
            calls.step(reply("New.", [1, 2], [3]), Message("Go on."))
            calls.turns[2] = replace(shared[2], output="hidden")
            calls.step(reply("Done.", [1, 4], [5]))

    run = run_of(tmp_path, result("a", 1, parent=0, fork_step=1), write=write)
    (whole,) = exported(run.path, "atif", tmp_path / "all.jsonl", "--forks")
    atif.Trajectory.model_validate(whole)
    assert [step["message"] for step in whole["steps"] if step.get("is_copied_context")] == ["Old."]
    assert whole["steps"][-2]["extra"]["compaction"]["hidden_results"] == ["c1"]
    assert whole["final_metrics"]["total_cost_usd"] == 0.5


def write_team(path):
    team = TeamLog(RolloutFolder(path.parent))
    for turn, role, status in [
        ("1", "planner", "finished"),
        ("2", "coder", "failed"),
        ("3", "coder", "limit"),
    ]:
        team.append(
            Assigned(role=role, turn=turn, job=turn, iteration=1),
            Answered(role=role, turn=turn, status=status, reason="done"),
        )
        record(team.folder.turns_folder / turn / "gateway.jsonl")


def test_each_turn_of_a_team_has_its_own_rows_and_the_teams_reward(tmp_path):
    run = run_of(tmp_path, write=write_team)
    for form in ("rl", "sft"):
        rows = exported(run.path, form, tmp_path / "rows.jsonl")
        assert [(row["segment"], row["role"], row["reward"]) for row in rows] == [
            (number, role, 1) for number, role in enumerate(["planner", "planner", "coder", "coder"])
        ]
    (whole,) = exported(run.path, "atif", tmp_path / "all.jsonl")
    atif.Trajectory.model_validate(whole)
    pointers = [step["observation"]["results"][0]["subagent_trajectory_ref"][0] for step in whole["steps"]]
    assert pointers == [{"trajectory_id": each["trajectory_id"]} for each in whole["subagent_trajectories"]]
    assert (len(pointers), whole["final_metrics"]["total_cost_usd"]) == (2, 2.0)


@pytest.mark.parametrize("form", ["rl", "sft", "atif"])
def test_memory_does_not_grow_with_the_run(tmp_path, form):
    def write(path):
        with Recording(path, [Message("word " * 40_000)]) as calls:
            calls.step(reply("Done.", list(range(2000)), [1]))

    def peak(count):
        run = run_of(tmp_path / str(count), *(result("a", n) for n in range(count)), write=write)
        tracemalloc.start()
        try:
            export(run, form, tmp_path / "rows.jsonl")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(30) < 1.5 * peak(3)


def test_parquet_is_written_a_row_group_at_a_time(tmp_path, monkeypatch):
    from pyarrow import parquet

    monkeypatch.setattr("confucius.host.export.tables._ROW_GROUP_BYTES", 1)
    assert len(exported(run_of(tmp_path).path, "rl", out := tmp_path / "rows.parquet")) == 2
    assert parquet.ParquetFile(out).num_row_groups == 2


@pytest.mark.parametrize(
    ("form", "name"), [("sft", "a.jsonl"), ("sft", "a.parquet"), ("rl", "a.parquet"), ("atif", "a.jsonl")]
)
def test_rows_carry_flags_and_rewards_and_flagged_rollouts_can_be_left_out(tmp_path, caplog, form, name):
    honest = result("a", reward=0, base_reward=1, reward_parts={"tests": 1, "length": -1})
    gamed = result("gamed", reward=0.4, base_reward=0)
    run = run_of(tmp_path, honest, gamed, *(result("b", n, flags=["special_cased_tests"]) for n in range(12)))

    def facts(*flags):
        rows = [
            row.get("extra", row) for row in exported(run.path, form, tmp_path / name, "--resolved", *flags)
        ]
        return [
            (row["flags"], row["base_reward"], row["reward_parts"]) for row in rows if not row.get("segment")
        ]

    clean = [([], 1, {"tests": 1, "length": -1})]
    assert facts() == clean + [(["special_cased_tests"], 1, {})] * 12 and "with flags: 12" in caplog.text
    assert facts("--unflagged") == clean


def test_a_late_flag_or_part_is_written_early_for_readers_that_guess_types_from_the_start(tmp_path):
    late = result("y", flags=["flaky"]), result("z", reward_parts={"tests": 1})
    rows = exported(run_of(tmp_path, *map(result, "abc"), *late).path, "sft", tmp_path / "a.jsonl")
    assert "".join(row["task_id"] for row in rows if not row["segment"]) == "ayzbc"


def test_an_episodes_trajectory_claims_no_tokens_and_no_cost(tmp_path):
    def write(path):
        with Recording(path, [TASK], EPISODE) as calls:
            calls.step(Reply("Done.", cost=0.0))

    run = run_of(tmp_path, result(model=EPISODE, steps=1, cost=0.0), write=write)
    (row,) = exported(run.path, "atif", tmp_path / "a.jsonl")
    assert list(row["final_metrics"]) == ["total_steps"] and not row["steps"][-1]["metrics"]
    atif.Trajectory.model_validate(row)
