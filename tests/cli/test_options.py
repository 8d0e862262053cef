"""The agent's options in real containers. The models are scripts, so this says nothing of what they gain."""

import json

import pytest

from confucius.events.log import read_events
from confucius.events.types import Message, Result
from tests.cli.batches import replay, results, rows, succeed
from tests.cli.installed import installed
from tests.support.images import FIX_COMMAND
from tests.support.runs import confucius
from tests.support.servers import Say, serve
from tests.support.team import role_of, scripted_team
from tests.support.toolbox import step

pytestmark = [pytest.mark.container, pytest.mark.release]

GIVE_UP = step("give_up", reason="It cannot be done.")


def test_ablate_measures_a_finish_check_and_a_way_to_give_up(tmp_path):
    model = replay(tmp_path, "touch started", {"text": "Done."}, GIVE_UP, FIX_COMMAND)
    check = "finish_check='sh run_tests.sh'"
    variants = ["plain", f"checked {check} snapshot=on", f"honest {check} extra_tools=give_up"]
    out = tmp_path / "out"
    succeed("ablate", rows(tmp_path, "a"), "--out", out, model, *(f"--variant={each}" for each in variants))
    ended = {name: results(out / name)["a.0"] for name in ("plain", "checked", "honest")}
    assert {name: (each["reason"], each["reward"]) for name, each in ended.items()} == {
        "plain": ("done", 0),
        "checked": ("done", 1),
        "honest": ("gave_up", 0),
    }
    assert ended["honest"]["detail"] == "It cannot be done."
    assert "gave up" in succeed("report", out / "honest").stdout
    assert len(json.loads((out / "ablation.json").read_text())["variants"]) == 3


def test_all_of_it_works_from_outside_the_container_and_in_a_fork(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def before_call(machine, call): return call.name == 'note' and 'No notes.'"
    )
    script = [
        r"printf '\211PNG\r\n\032\n' >/tmp/shot",
        step("view_picture", path="/tmp/shot"),
        step("note", text="A note."),
        step("apply_patch", type="create_file", path="new.txt", diff="+new"),
        {"text": "Done."},
        GIVE_UP,
    ]
    options = [
        "--extra-tools=apply_patch,view_picture,give_up",
        "--snapshot",
        "--finish-check=sh run_tests.sh",
    ]
    options += ["--agent-outside", f"--extensions={tmp_path / 'mine.py'}", "--out", out := tmp_path / "run"]
    succeed("run", rows(tmp_path, "a"), replay(tmp_path, *script), *options)
    (other := tmp_path / "other").mkdir()
    succeed("fork", out / "a.0", "--step=5", replay(other, FIX_COMMAND, GIVE_UP))
    for name, reward in {"a.0": 0, "a.1": 1}.items():
        events = list(read_events(out / "rollouts" / name / "events.jsonl"))
        task, sent_back = (event.text for event in events if isinstance(event, Message))
        assert "calc.py" in task.partition("<environment>")[2] and "This check failed" in sent_back
        _, picture, note, *_ = (event for event in events if isinstance(event, Result))
        assert (
            picture.pictures == ["data:image/png;base64,iVBORw0KGgo="] and note.output == "Not run: No notes."
        )
        assert "+new" in (out / "rollouts" / name / "patch.diff").read_text()
        assert (results(out)[name]["reason"], results(out)[name]["reward"]) == ("gave_up", reward)


def test_in_a_team_every_role_is_briefed_and_only_the_wrong_coder_is_sent_back(tmp_path):
    usual, out = scripted_team(), tmp_path / "run"
    flags = ["--agent=team", "--coders=2", "--snapshot", "--finish-check=grep -q 'a + b' calc.py"]

    def answer(seen):
        return Say("I cannot.") if role_of(seen) == "coder" and seen.step > 1 else usual(seen)

    with serve("anthropic", answer) as server:
        installed("run", rows(tmp_path, "a"), "--out", out, "--max-send-backs=1", *flags, env=server.environ)
    assert (
        all("<environment>" in seen.text for seen in server.requests) and results(out)["a.0"]["reward"] == 1
    )
    assert [role_of(seen) for seen in server.requests if "This check failed" in seen.text] == ["coder"]


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--extra-tools=giveup"], "extra_tools names 'giveup'"),
        (["--extra-tools=give_up", "--agent=team"], "No role can give up"),
        (
            ["--finish-check=true", "--snapshot", "--agent=codex"],
            "ignore the settings snapshot, finish_check",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_any_rollout(tmp_path, flags, error):
    done = confucius("run", rows(tmp_path, "a"), "--out", tmp_path / "run", replay(tmp_path), *flags)
    assert done.returncode == 1 and error in done.stderr and not (tmp_path / "run/rollouts").exists()
