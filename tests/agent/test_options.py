"""The settings that change how the agent works. The models are scripts, so this tests the harness alone."""

import os

import pytest

from confucius.agent import prompts
from confucius.errors import SetupError
from confucius.events.branch import cut
from confucius.events.types import Changes, Compaction, Message, Notice, Reply, Result, ToolCall
from confucius.host.agents.choice import agent_named
from confucius.settings import Settings, parse
from confucius.tools.catalog import load_tools
from tests.support.local import Scripted, make_repo, solve
from tests.support.servers import Call, serve

EDIT, DONE = "echo fix >>a.txt", Reply("Done.", cost=0.0)
PNG = b"\x89PNG\r\n\x1a\n" + bytes(92)


def calling(tool, /, **arguments):
    return Reply(calls=[ToolCall(os.urandom(8).hex(), tool, arguments)], cost=0.0)


def told(ran):
    return [message.text for message in ran.events_of(Message)[1:]]


def extension(folder, source):
    (folder / "mine.py").write_text(source)
    return {"extensions": [str(folder / "mine.py")]}


def test_a_failing_check_sends_the_model_back_until_it_passes(tmp_path):
    model = Scripted(f"{EDIT}; cd sub", DONE, "pwd; touch ../fixed")
    ran = solve(tmp_path, model, finish_check="echo ran >>checks; ls fixed || exit 3")
    (text,) = told(ran)
    assert "No such file" in text and "Exit code 3" in text
    assert ran.events_of(Result)[1].output.endswith("/sub\n") and ran.events[-1].reason == "done"
    # So that a fork finds what the check wrote.
    assert [each.step for each in ran.events_of(Changes) if "+ran" in each.diff] == [2, 4]


def test_sending_back_has_an_end_that_a_resume_does_not_move(tmp_path):
    settings = {"finish_check": "false", "finish_review": True, "max_send_backs": 2, "max_steps": 0}
    ran = solve(tmp_path / "first", Scripted(EDIT), **settings)
    assert [text == prompts.REVIEW for text in told(ran)] == [True, False, False]
    assert ran.events[-1].reason == "done" and "over an objection" in ran.events_of(Notice)[-1].text
    resumed = solve(tmp_path / "second", Scripted(), past=cut(ran.events, 3), **settings)
    assert told(resumed) == told(ran)


def test_hooks_refuse_calls_and_finishes_and_cannot_be_used_to_void_a_run(tmp_path):
    source = """
def before_call(machine, call):
    if "rm " in call.arguments["command"]:
        return "Remove nothing."

def before_finish(machine, answer):
    return None if "Tested" in answer else (machine.root / "REPORT").read_text()
"""
    model = Scripted("rm a.txt", calling("bash", restart=True), EDIT, DONE, Reply("Tested.", cost=0.0))
    ran = solve(tmp_path, model, **extension(tmp_path, source))
    refused, crashed, edited = ran.events_of(Result)
    assert (refused.is_error, refused.output) == (True, "Not run: Remove nothing.")
    assert "before_call failed: KeyError" in crashed.output and not edited.is_error
    assert len(told(ran)) == 1 and "before_finish failed: FileNotFoundError" in told(ran)[0]
    assert ran.events[-1].reason == "done" and " two\n+fix" in ran.patch


def test_a_hook_with_the_wrong_parameters_fails_before_the_first_step(tmp_path):
    end = solve(tmp_path, Scripted(), **extension(tmp_path, "def before_finish(machine): ...")).events[-1]
    assert end.reason == "setup" and "def before_finish(machine, answer)" in end.detail


def test_giving_up_ends_the_run_with_its_patch_and_no_check_stands_in_the_way(tmp_path):
    settings = {"extra_tools": ["give_up"], "finish_check": "false"}
    model = Scripted(EDIT, calling("give_up", reason=" "), calling("give_up", reason="The test\nis wrong."))
    ran = solve(tmp_path / "first", model, **settings)
    end = ran.events[-1]
    assert (end.status, end.reason, end.detail, end.exit_code) == (
        "finished",
        "gave_up",
        "The test is wrong.",
        0,
    )
    assert len(model.requests) == 3 and "+fix" in ran.patch and "TASK SUCCESS" not in ran.log
    resumed = solve(tmp_path / "second", Scripted(), past=cut(ran.events), extra_tools=["give_up"])
    assert told(resumed) == [prompts.GO_ON_OR_GIVE_UP] and resumed.events[-1].reason == "done"
    assert (
        solve(tmp_path / "off", Scripted(EDIT, calling("give_up", reason="No."))).events[-1].reason == "done"
    )


def test_the_prompt_takes_added_text_agents_md_descriptions_and_a_snapshot_only_when_asked(tmp_path):
    files = {"a.txt": "", "src/b": "", "AGENTS.md": "Use {tabs}, caf\xe9.\r\nNo more.".encode("utf-16")}
    make_repo(tmp_path / "repo", files)
    plain = solve(tmp_path, Scripted(EDIT)).events
    assert "tabs" not in plain[0].system and plain[1].text == "Fix it." and len(plain[0].tools) == 7
    asked = {"prompt_extra": "Be {brief}.", "agents_md": True, "tool_descriptions": {"bash": "Runs it."}}
    start, task, *_ = solve(tmp_path, Scripted(EDIT), snapshot=True, **asked).events
    assert start.system.startswith(f"{plain[0].system}\n\nBe {{brief}}.")
    assert start.system.endswith("Use {tabs}, caf\xe9.\nNo more.")
    assert start.tools[0].description == "Runs it." and start.tools[1:] == plain[0].tools[1:]
    assert task.text.startswith("Fix it.\n\n<environment>") and ": AGENTS.md, a.txt, src/\n" in task.text
    assert "python" in task.text and ": Python 3." in task.text


@pytest.mark.parametrize(
    ("make", "is_read"),
    [
        ("echo words >CLAUDE.md; ln -s CLAUDE.md AGENTS.md", True),
        ("echo words >../private; ln -s ../private AGENTS.md", False),
        ("ln -s AGENTS.md AGENTS.md", False),
        ("mkdir AGENTS.md", False),
        (r"printf 'words \342\200\235 \377' >AGENTS.md", True),
        (r"printf 'words \0\201' >AGENTS.md", False),
        ("yes words | head -100000 >AGENTS.md", True),
    ],
)
def test_agents_md_is_read_only_from_inside_the_repository_and_within_a_size(tmp_path, make, is_read):
    make_repo(tmp_path / "repo", then=make)
    ran = solve(tmp_path, Scripted(), agents_md=True)
    assert ran.exit_code == 0 and ("words" in ran.events[0].system) == is_read
    assert len(ran.events[0].system) < 35_000


@pytest.mark.parametrize(
    "given",
    [
        {"extra_tools": ["give_up"]},
        {"tool_descriptions": {"bash": "Runs it."}},
        {"prompt_extra": "Be brief."},
        {"agents_md": True},
        {"snapshot": True},
        {"finish_check": "make"},
        {"finish_review": True},
        {"max_send_backs": 1},
        {"extensions": ["mine.py"]},
    ],
)
def test_another_agents_program_refuses_what_it_would_ignore(given):
    with pytest.raises(SetupError, match=f"would ignore the setting {next(iter(given))}"):
        agent_named("codex").refuse_unfit(Settings(**given), outside=False)


def test_a_wrong_tool_name_or_description_is_refused():
    for key, value in {"extra_tools": ["giveup"], "tool_descriptions": {"giveup": "Stop."}}.items():
        with pytest.raises(SetupError, match=f"{key} names 'giveup'.*give_up"):
            load_tools(Settings(**{key: value}), [])
    with pytest.raises(SetupError, match="Give a text for each tool"):
        parse("tool_descriptions", '{"bash": 1}', "here")


@pytest.mark.parametrize(
    ("model", "more", "is_native"),
    [
        ("gpt-6.2-sol", {}, True),
        ("gpt-5", {}, False),
        ("gpt-6.2-sol", {"tool_descriptions": {"apply_patch": "Edits."}}, False),
    ],
)
def test_gpt_gets_apply_patch_as_the_tool_that_openai_defines(tmp_path, model, more, is_native):
    edit = {"type": "update_file", "path": "a.txt", "diff": "@@\n one\n-two\n+2\n"}
    settings = {"extra_tools": ["apply_patch"], **more}
    with serve("openai", [Call("apply_patch", edit)] * 2, model=model) as server:
        ran = solve(tmp_path, server.connect(**settings), **settings)
    assert "-two\n+2\n" in ran.patch and not server.rejections
    body = server.requests[-1].body
    assert ({"type": "apply_patch"} in body["tools"]) == is_native
    answers = [item["status"] for item in body["input"] if item.get("type") == "apply_patch_call_output"]
    assert answers == ["completed", "failed"] * is_native


@pytest.mark.parametrize(
    ("provider", "sees"),
    [
        *((name, True) for name in ("anthropic", "openai", "gemini")),
        *((name, False) for name in ("chat", "vllm")),
        *(
            pytest.param(name, name != "deepseek", marks=pytest.mark.release)
            for name in ("bedrock", "vertex", "azure", "gpt-4o", "openrouter", "litellm_proxy", "deepseek")
        ),
    ],
)
def test_a_model_sees_a_picture_or_is_told_that_it_cannot(tmp_path, provider, sees):
    make_repo(tmp_path / "repo", {"a.txt": "text", "shot.png": PNG})
    script = [Call("view_picture", {"path": name}) for name in ("shot.png", "a.txt")]
    with serve(provider, [*script, EDIT]) as server:
        ran = solve(tmp_path, server.connect(extra_tools=["view_picture"]), extra_tools=["view_picture"])
    sent = " ".join(block.text for block in server.requests[-1].blocks)
    assert ran.events[-1].reason == "done" and "is not a PNG" in sent
    assert ("<picture of 100 bytes>" in sent, "the model cannot take it" in sent) == (sees, not sees)
    # Only a server of which nothing is known has to be tried, and only once.
    assert len(server.rejections) == (provider == "chat")


def test_pictures_are_bounded_and_old_ones_are_compacted_away(tmp_path):
    make_repo(tmp_path / "repo", {"small": PNG}, then="(cat small; head -c 4M /dev/zero) >large")
    model = Scripted(*(calling("view_picture", path=name) for name in ["large", *["small"] * 8]))
    settings = {"context_limit": 10_000, "compaction": "mask", "loop_warnings": False}
    ran = solve(tmp_path, model, extra_tools=["view_picture"], **settings)
    assert "too large" in ran.events_of(Result)[0].output and ran.events_of(Compaction)
    assert 0 < sum(len(getattr(turn, "pictures", ())) for turn in model.requests[-1].turns) < 6
