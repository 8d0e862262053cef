"""The time that a trainer makes a rollout wait is never the policy's."""

import asyncio
import threading
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import confucius
from confucius.errors import InfrastructureError, SetupError
from confucius.events.types import Message, Reply
from confucius.host.agents.team.entries import Answered, Assigned, Held, Opened, Resumed
from confucius.host.agents.team.run import run_team
from confucius.host.agents.team.state import TeamState
from confucius.host.api.episode import EpisodeModel
from confucius.host.api.sampler import SamplerModel
from confucius.host.gateway.callers import ADDRESS, EPISODE
from confucius.host.gateway.clock import SharedClock
from confucius.host.gateway.gateway import Gateway
from confucius.host.rollout.spec import RolloutSpec
from confucius.host.threads import in_background
from confucius.models.base import Request
from confucius.settings import Settings
from tests.support.boxes import engine
from tests.support.team import Roles
from tests.support.tokens import Policy, tokenizer

REQUEST = Request("Be brief.", [], [Message("Fix it.", "task")])


@pytest.fixture
def now(monkeypatch):
    monkeypatch.setattr("confucius.host.gateway.gateway.awake", lambda: now[0])
    return (now := [0.0])


def session(tmp_path, generate, **how):
    sampler = confucius.Sampler(generate, tokenizer=tokenizer(), **how)
    gateway = Gateway(callers=partial(SamplerModel, sampler, None))
    return gateway, gateway.open(Settings(sampler.name, base_url=ADDRESS), tmp_path / "record")


def test_a_samplers_time_counts_on_neither_the_rollouts_clock_nor_its_teams(tmp_path, now):
    def generate(ids):
        now[0] += 500
        during.append((model.clock.used(), team.now(), other.now()))
        return Policy().generate(ids, 99)

    (gateway, model), during = session(tmp_path, generate), []
    team, other = (gateway.shared_clock(Settings(base_url=ADDRESS + name)) for name in ("", "other"))
    with model:
        now[0] += 3
        model.complete(REQUEST)
        now[0] += 4
    assert during == [(3, 3, 503)] and (model.clock.used(), team.now()) == (7, 7)


def test_an_episode_does_not_count_the_time_between_its_calls(tmp_path, now):
    trainer = EpisodeModel()
    with Gateway(callers=trainer.open).open(
        Settings(EPISODE, base_url=ADDRESS), tmp_path / "record"
    ) as model:
        asked = in_background(lambda: model.complete(REQUEST))
        _, answer = trainer.requests.get()
        now[0] += 500
        assert model.clock.used() == 0
        answer.set_result(Reply("Done."))
        assert asked.result().text == "Done." and model.clock.used() == 0


def test_a_teams_clock_leaves_out_waits_that_overlap_once(now):
    clock = SharedClock(lambda: now[0])
    with clock.held():
        now[0] += 5
        with clock.held():
            now[0] += 5
        now[0] += 5
    now[0] += 2
    assert clock.now() == 2


def test_a_team_whose_turn_waits_past_every_limit_goes_on(tmp_path, monkeypatch):
    skipped, gateway = [0.0], Gateway()
    late = SimpleNamespace(
        time=lambda: time.time() + skipped[0], monotonic=lambda: time.monotonic() + skipped[0]
    )
    monkeypatch.setattr("confucius.host.agents.team.run.time", late)
    monkeypatch.setattr("confucius.host.gateway.gateway.awake", late.monotonic)
    settings, roles = Settings("replay/roles", base_url=ADDRESS, coders=2, timeout=600), Roles()

    def perform(assigned, log, cancellation):
        if not skipped[0]:
            with gateway.shared_clock(settings).held():
                skipped[0] = 5000
        return roles(assigned, log, cancellation)

    spec = RolloutSpec(engine(), "image", "The issue.", settings, Path(), tmp_path)
    outcome = run_team(spec, gateway, perform=perform)
    assert (outcome.status, outcome.reason) == ("finished", "done") and "verified" in outcome.detail


def test_a_team_that_is_tried_again_gets_back_the_time_that_it_waited():
    opened = Opened(task_id="t", statement="", image="", settings={}, sandbox={}, sidecar={}, time=0)
    turn = [
        Assigned(turn="1", job="j", iteration=1, time=0),
        Answered(turn="1", status="finished", reason="done", time=510),
    ]
    assert TeamState([opened, *turn, Held(seconds=500, time=510), Resumed(time=900)]).elapsed(900) == 10


@pytest.fixture(params=["plain", "async", "plain, then awaited"])
def hanging(request):
    """A function that never answers, and an event that it sets once it is called."""
    called, over = threading.Event(), threading.Event()

    async def never(ids):
        called.set()
        await asyncio.Event().wait()

    plain = {"plain": lambda ids: called.set() or over.wait(), "plain, then awaited": lambda ids: never(ids)}
    yield plain.get(request.param, never), called
    over.set()


def test_a_call_past_the_samplers_timeout_is_a_fault(tmp_path, hanging):
    with session(tmp_path, hanging[0], timeout=0.05)[1] as model:
        with pytest.raises(InfrastructureError, match=r"within its timeout, 0\.05 s") as raised:
            model.complete(REQUEST)
        assert model.fault is raised.value


def test_a_cancel_does_not_wait_for_a_function_that_hangs(tmp_path, hanging):
    with session(tmp_path, hanging[0])[1] as model:
        asked = in_background(lambda: model.complete(REQUEST))
        assert hanging[1].wait(60)
    assert "cancelled" in str(asked.exception(60))


def test_a_functions_own_timeout_is_not_taken_for_ours(tmp_path):
    def generate(ids):
        raise TimeoutError("the engine")

    with (
        session(tmp_path, generate, timeout=0)[1] as model,
        pytest.raises(InfrastructureError, match="the engine"),
    ):
        model.complete(REQUEST)


@pytest.mark.parametrize("timeout", [-1, "60", None, True, float("nan")])
def test_a_timeout_must_be_a_number_of_seconds(timeout):
    with pytest.raises(SetupError, match="timeout cannot be"):
        confucius.Sampler(print, tokenizer=tokenizer(), timeout=timeout)
