"""Scripted models and servers: these show that the history stays valid, not that a summary is good."""

import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from confucius.agent.compaction import Compactor, threshold
from confucius.errors import InfrastructureError, LimitReached
from confucius.events.history import History
from confucius.events.types import Compaction, Message, Notice, Reply, Result, Start, ToolCall
from confucius.models.base import ContextOverflow
from confucius.settings import Settings
from tests.support.fuzz import seeded
from tests.support.local import Scripted, solve
from tests.support.servers import PROVIDERS, serve

TRACEBACK = "printf 'Traceback (most recent call last):\\n  File \"a.py\"\\nKeyError: %s\\n' {}; seq 200"


def note(text):
    return {"tool": "note", "arguments": {"text": text}}


def noise(number):
    return f"printf 'line %s of run {number}: ok\\n' {{1..{20 + number % 7 * 15}}}"


def assert_valid(turns):
    assert turns[0].source == "task"
    unanswered = []
    for turn in turns:
        if isinstance(turn, Result):
            assert turn.call_id == unanswered.pop(0) and turn.output.strip()
        else:
            assert not unanswered
            unanswered = [call.id for call in turn.calls] if isinstance(turn, Reply) else []
    assert not unanswered


def test_the_threshold_follows_the_window_unless_it_is_set():
    assert [threshold(Settings(), window) for window in (32_000, None, 1_000_000)] == [
        24_000,
        96_000,
        200_000,
    ]
    assert threshold(Settings(context_limit=800_000), 1_000_000) == 800_000


@pytest.mark.slow
@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.release
def test_a_thousand_noisy_steps_stay_inside_the_window(tmp_path, provider):
    def script(seen):
        if seen.summary or seen.step > 1000:
            return None
        if seen.step == 1000:
            folder = re.search(r"(\S+)/step-<N>\.txt", seen.text)[1]
            return f"grep -rh KeyError: {folder} | grep -v printf"
        special = {
            2: TRACEBACK.format("planted-in-trace"),
            3: note("planted-in-note"),
            50: TRACEBACK.format("later"),
        }
        return special.get(seen.step) or (
            [noise(seen.step), "ls"] if seen.step % 10 == 0 else noise(seen.step)
        )

    mode = ("summarize", "mask")[PROVIDERS.index(provider) % 2]
    with serve(provider, script, window=100_000) as server:
        ran = solve(
            tmp_path, server.connect(), max_steps=0, max_cost=0, context_limit=75_000, compaction=mode
        )
    assert server.rejections == [] and ran.events[-1].reason == "done"
    assert len(ran.events_of(Reply)) > 1000 and 3 <= len(ran.events_of(Compaction)) <= 30
    assert max(reply.usage.prompt for reply in ran.events_of(Reply)) < 80_000
    assert "planted-in-note" in server.requests[-1].text and "KeyError: later" in server.requests[-1].text
    assert "KeyError: planted-in-trace" in ran.events_of(Result)[-1].output


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_an_overflow_compacts_parallel_calls_and_signed_thinking(tmp_path, provider):
    script = [[noise(step), noise(step + 100), noise(step + 200)] for step in range(24)]
    with serve(provider, script, window=12_000) as server:
        ran = solve(tmp_path, server.connect(), tools=["bash"])
    assert ran.events[-1].reason == "done" and len(ran.events_of(Result)) == 72
    assert len(ran.events_of(Compaction)) >= 2 and any(seen.summary for seen in server.requests)
    assert len(server.rejections) == 1, "only the first overflow: after it the window is known"


def test_masking_folds_repeats_and_keeps_the_latest_trace_and_the_edits(tmp_path):
    steps = [
        "seq 1500",
        TRACEBACK.format("old"),
        TRACEBACK.format("new"),
        "echo fix >>a.txt",
        *["seq 1500"] * 4,
    ]
    model = Scripted(*steps)
    ran = solve(tmp_path, model, compaction="mask", context_limit=10_000, tools=["bash"])
    shown = [turn.output for turn in model.requests[-1].turns if isinstance(turn, Result)]
    assert "ran the same again" in shown[0] and "Hidden" in shown[1] and "KeyError: new" in shown[2]
    assert ran.events_of(Reply)[3] in model.requests[-1].turns
    assert all(request.purpose == "step" for request in model.requests)
    assert ran.events_of(Result)[0].output.startswith("1\n2\n"), "the log keeps everything"


class Summarizing(Scripted):
    def __init__(self, summary, *script):
        super().__init__(*script)
        self.summary = summary

    def complete(self, request, on_text=None):
        assert_valid(request.turns)
        if request.purpose == "summary":
            self.script.insert(0, self.summary)
        return super().complete(request)


@pytest.mark.parametrize(
    "summary", [Reply("Goal: less.", cost=0.5), InfrastructureError("Down."), ContextOverflow()]
)
def test_a_summary_is_used_and_paid_for_or_done_without(tmp_path, summary):
    model = Summarizing(summary, "echo fix >>a.txt", *(f"seq {1500 + step}" for step in range(5)))
    ran = solve(tmp_path, model, context_limit=10_000, tools=["bash"])
    (compaction,) = ran.events_of(Compaction)
    written = model.requests[-1].turns[1].text
    assert "step 1: a.txt (+1 -0)" in written and ran.events[-1].reason == "done"
    if isinstance(summary, Reply):
        assert "Goal: less." in written and compaction.cost == 0.5
    else:
        assert "summary failed" in ran.events_of(Notice)[0].text


@pytest.mark.parametrize("mode", ["summarize", "mask", "off"])
def test_a_history_that_never_fits_ends_with_a_reason_and_a_patch(tmp_path, mode):
    model = Scripted("echo fix >>a.txt", "seq 3000", "seq 4000", *[ContextOverflow("too long")] * 100)
    ran = solve(tmp_path, model, compaction=mode)
    assert (ran.events[-1].status, ran.events[-1].reason) == ("limit", "context") and "+fix" in ran.patch
    assert len(model.requests) < 20


def test_an_earlier_summary_that_is_put_back_does_not_make_it_loop(tmp_path):
    full = ContextOverflow("too long")
    model = Scripted("echo fix >>a.txt", "seq 3000", "seq 4000", full, Reply("Goal. " * 500), *[full] * 100)
    ran = solve(tmp_path, model)
    assert "Goal." in ran.events_of(Compaction)[0].summary
    assert ran.events[-1].reason == "context" and len(model.requests) < 30


def test_a_task_larger_than_the_threshold_stays_and_is_not_compacted_at_every_step(tmp_path):
    model = Scripted(*["seq 50"] * 10)
    ran = solve(tmp_path, model, task="word " * 20_000, context_limit=10_000)
    assert not ran.events_of(Compaction) and len(model.requests[-1].turns[0].text) == 100_000


def test_hidden_output_can_be_read_after_a_resume(tmp_path):
    first = solve(
        tmp_path, Scripted(*(f"seq {1500 + step}" for step in range(5))), context_limit=9000, tools=["bash"]
    )
    reading = Scripted("cat /var/tmp/.confucius-*/history/step-1.txt | grep -c '^seq 1500$'")
    reading.requests = [None] * 100  # so that its call ids are new
    second = solve(tmp_path, reading, past=first.events[:-1])
    assert second.events_of(Result)[-1].exit_code == 0


_STEP = st.tuples(
    st.lists(st.sampled_from([0, 50, 3000, 30_000]), max_size=3), st.sampled_from([None, "user", "harness"])
)


@seeded(100)
@given(
    st.lists(_STEP, max_size=40),
    st.sampled_from(["mask", "summarize"]),
    st.sets(st.integers(0, 40), max_size=3),
)
def test_any_history_compacts_into_a_valid_one(steps, mode, overflows):
    history = History([Start("task", "model", "system", [], None, {}, "0"), Message("The task.", "task")])
    workbench, model = SimpleNamespace(stash=lambda files: None), Summarizing(Reply("Summary."))
    compactor = Compactor(
        history, Settings(compaction=mode, context_limit=8000), model, workbench, "/stash", history.add
    )
    said = []
    for number, (sizes, source) in enumerate(steps):
        calls = [
            ToolCall(f"{number}-{index}", "bash", {"command": f"run {size}"})
            for index, size in enumerate(sizes)
        ]
        history.add(Reply("Text.", calls))
        for call, size in zip(calls, sizes, strict=True):
            history.add(Result(call.id, "bash", "x" * size + "."))
        if source:
            history.add(Message(f"Message {number}.", source))
            said += [history.turns[-1]] * (source == "user")
        try:
            compactor.make_room(ContextOverflow()) if number in overflows else compactor.compact_if_full()
        except LimitReached:
            assert number in overflows  # only the provider's refusal may end a run
            break
        assert_valid(history.turns)
        assert history.turns[0].text == "The task."
        assert all(message in history.turns for message in said)
        assert sum(len(turn.output) for turn in history.turns if isinstance(turn, Result)) < 8000 * 3
    assert History(history.events).turns == history.turns
