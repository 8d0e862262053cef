from dataclasses import astuple
from types import SimpleNamespace

import docker
import pytest

from confucius.errors import InfrastructureError
from confucius.events.types import End, Reply, ToolCall
from confucius.host.engines.docker.client import DOCKER
from confucius.host.rollout.ending import Exit, judge
from confucius.settings import Settings

INFRASTRUCTURE = ("failed", "infrastructure")
UNTIMED = Settings(timeout=0)
GIVING_UP = {
    "settings": Settings(extra_tools=["give_up"]),
    "last_step": Reply(calls=[ToolCall("id", "give_up", {"reason": "No."})]),
}


def silent(seconds):
    return SimpleNamespace(silence=lambda: seconds)


@pytest.mark.parametrize(
    ("ended", "seen", "claimed", "patch_problem", "expected"),
    [
        (Exit(0), {"last_step": Reply("Done.")}, End("failed", "infrastructure"), "", ("finished", "done")),
        (Exit(0), {"last_step": Reply(stop="refusal")}, None, "", ("finished", "refusal")),
        (Exit(0), {}, End("limit", "made up"), "", ("limit", "output")),
        (Exit(0), GIVING_UP, None, "", ("finished", "gave_up")),
        (Exit(0), GIVING_UP, End("finished", "done"), "", ("finished", "gave_up")),
        (Exit(0), GIVING_UP, End("limit", "max_steps"), "", ("limit", "max_steps")),
        (
            Exit(0),
            GIVING_UP | {"last_step": Reply("Done.")},
            End("finished", "gave_up"),
            "",
            ("finished", "done"),
        ),
        (Exit(0), {}, End("limit", "disk"), "", ("limit", "disk")),
        (Exit(0), {"clock": silent(5)}, End("limit", "timeout"), "", ("limit", "timeout")),
        (Exit(0), {"clock": silent(90)}, End("limit", "timeout"), "", INFRASTRUCTURE),
        (
            Exit(0),
            {"clock": silent(1), "settings": UNTIMED},
            End("limit", "timeout"),
            "",
            ("limit", "timeout"),
        ),
        (Exit(0), {"fault": InfrastructureError()}, End("finished", "done"), "", INFRASTRUCTURE),
        (Exit(0), {"acted": False, "last_step": Reply()}, None, "is missing", INFRASTRUCTURE),
        (Exit(75), {}, End("finished", "done"), "", INFRASTRUCTURE),
        (Exit(75), {}, None, "is missing", ("limit", "output")),
        (Exit(1), {}, End("failed", "setup"), "", INFRASTRUCTURE),
        (Exit(1, "No repository."), {"acted": False}, None, "is missing", ("failed", "setup")),
        (Exit(137), {}, None, "is missing", INFRASTRUCTURE),
        (Exit(75, "RuntimeError: can't start new thread"), {}, None, "", ("limit", "processes")),
        (Exit(75, "RuntimeError: can't start new thread"), {"acted": False}, None, "", INFRASTRUCTURE),
        (Exit(143), {}, None, "", INFRASTRUCTURE),  # by the host, or by an engine that has since restarted
        (Exit(143, oom_killed=True), {}, None, "", INFRASTRUCTURE),
        (Exit(255), {}, None, "", INFRASTRUCTURE),  # Docker lost it
        (Exit(143, stopped="timeout"), {}, None, "", ("limit", "timeout")),
        (Exit(139), {}, None, "", INFRASTRUCTURE),
        (Exit(137, oom_killed=True), {}, None, "", ("limit", "memory")),
        (Exit(137, oom_killed=True), {"acted": False}, None, "", ("failed", "setup")),
        (Exit(137, oom_killed=True, signalled=True), {}, None, "", INFRASTRUCTURE),
        (Exit(143, stopped="timeout"), {"acted": False}, None, "", INFRASTRUCTURE),
        (Exit(143, stopped="cancelled"), {}, None, "is missing", ("failed", "cancelled")),
    ],
)
def test_each_ending_has_an_owner(ended, seen, claimed, patch_problem, expected):
    usual = {"acted": True, "last_step": None, "fault": None, "refused": "", "clock": silent(0)}
    session = SimpleNamespace(
        **usual | {"settings": Settings(timeout=100)} | seen, limit_reached=lambda: None
    )
    assert astuple(judge(ended, session, claimed, patch_problem))[:2] == expected


def test_an_engine_that_is_gone_is_not_reported_as_a_missing_file(tmp_path):
    client = docker.APIClient(f"unix://{tmp_path}/gone.sock", version="1.41")
    with pytest.raises(InfrastructureError, match="the engine does not answer"), DOCKER.errors("answer"):
        client.ping()
