"""The real loop, gateway and export around a scripted policy over token ids. The tools are stand-ins."""

import base64
import io
import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

import confucius
from confucius.agent.outputs import Outputs, Paths
from confucius.agent.run import Run
from confucius.events.types import Changes, Compaction, Result, ToolSpec
from confucius.host.api.sampler import SamplerModel
from confucius.host.export.rl import rl_rows
from confucius.host.gateway.callers import ADDRESS
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.sampling import NEUTRAL
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.settings import Settings
from confucius.tools.workbench import Site
from tests.support.records import trained
from tests.support.tokens import END, Policy, call, tokenizer

pytestmark = pytest.mark.slow


class Echo:
    """A workbench whose one tool prints its command, ten times if that is `long`."""

    def open(self):
        return Site("/repo", [ToolSpec("bash", "Runs it.", {"type": "object"})], [], [], "", "/stash")

    def call(self, call):
        said = str(call.arguments.get("command")) or "(nothing)"
        return Result(call.id, call.name, "a long line of output\n" * 20 if said == "long" else said)

    def record(self, step, final=False):
        return Changes(step)

    stash = halt = close = lambda self, *_: None


class Played:
    def __init__(self, sampler, workbench=Echo, **given):
        chosen = Settings(**{"model": sampler.name, "base_url": ADDRESS, **given})
        with tempfile.TemporaryDirectory() as scratch:
            folder = RunFolder(Path(scratch))
            (rollout := folder.rollout("task", 0)).begin()
            run = Run("task", chosen, workbench(), Outputs(Paths(Path(scratch), "task")))
            with Gateway(callers=partial(SamplerModel, sampler, None)).open(
                chosen, rollout.record_file
            ) as model:
                self.end = run.solve("Fix it.", model)
            rows = rl_rows(folder, RolloutResult("task", 0, self.end.status), [])
            self.rows = [{**vars(row), "calls": list(map(vars, row.calls))} for row in rows]
            self.record_size = rollout.record_file.stat().st_size
        self.events = run.history.events
        self.outputs = [event.output for event in self.events if isinstance(event, Result)]
        self.compactions = sum(isinstance(event, Compaction) for event in self.events)

    def text(self, row=0):
        return tokenizer().decode(self.rows[row]["prompt_ids"] + self.rows[row]["completion_ids"])


@pytest.mark.parametrize(
    "reply",
    [call("ls"), "I will look.\n" + call("ls"), call("ls", separators=(",", ":"))],
    ids=["bare calls", "text before the call", "JSON without spaces"],
)
def test_the_replies_that_split_a_text_endpoints_rows_give_one(reply):
    policy = Policy(*[reply + END] * 3)
    played = Played(policy.sampler(), prompt="Be brief.")
    assert (len(played.rows), played.outputs, played.end.reason) == (1, ["ls"] * 3, "done")
    assert trained(played.rows) == policy.calls
    step = (
        f"{reply}{END}\n<|im_start|>user\n<tool_response>\nls\n</tool_response>{END}\n<|im_start|>assistant\n"
    )
    assert played.text().endswith(f"Fix it.{END}\n<|im_start|>assistant\n{step * 3}Done.{END}")


WORDS = some.text(max_size=12) | some.sampled_from(["\n", "  ", "<think>", "</think>", "<|im_start|>user\n"])
COMMANDS = some.sampled_from(["ls", "long", "long", END, "</tool_call>", "é\u2028"])
SPACINGS = some.sampled_from([{}, {"separators": (",", ":")}, {"indent": 2}, {"ensure_ascii": False}])
CALLS = some.builds(
    lambda command, how: call(command, **how).replace(END, "<|im\\u005fend|>"), COMMANDS, SPACINGS
)
SLIPS = some.sampled_from(
    [
        "",
        "<think>Hm.</think>",
        "<tool_call>{not json}</tool_call>",
        '<tool_call>{"name": "bash", "arguments": {"command": "ls"',
        '<tool_call>{"name": 3, "arguments": {"a": NaN}}</tool_call>',
        '<tool_call>{"name": "other", "arguments": {"a": "\\ud800"}}</tool_call>',
        "<function=bash><parameter=command>ls</parameter></function>",
    ]
)
BODIES = some.lists(CALLS | WORDS, max_size=2).map("".join)
REPLIES = some.builds(
    str.__add__,
    some.builds(str.__add__, BODIES, CALLS) | SLIPS | BODIES,
    some.sampled_from([END, END, END, ""]),
).filter(bool)


@settings(max_examples=120, deadline=None)
@given(
    some.lists(
        REPLIES | some.just(([5], [-1.0], "abort")) | some.just(call("long") + END), min_size=3, max_size=25
    ),
    some.sampled_from(["summarize", "mask", "off"]),
    some.sampled_from([8, 250]),
)
def test_any_replies_give_a_row_a_compaction_and_each_sampled_token_once(replies, compaction, max_steps):
    policy = Policy(*replies)
    how = {"context_limit": 1800, "max_slips": 0, "retries": 30, "max_steps": max_steps}
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("confucius.models.retry._jittered", lambda seconds: 0.0)
        played = Played(policy.sampler(), compaction=compaction, **how)
    assert played.end.status != "failed", played.end.detail
    assert len(played.rows) == played.compactions + 1
    assert trained(played.rows) == policy.calls


def test_a_summary_ends_its_row_and_the_next_starts_from_the_shortened_history():
    policy = Policy(*[call("long") + END] * 12)
    played = Played(policy.sampler(), prompt="Be brief.", context_limit=1500)
    assert played.compactions > 1 and len(played.rows) == played.compactions + 1
    assert [row["calls"][-1]["purpose"] for row in played.rows] == ["summary"] * played.compactions + ["step"]


def test_a_picture_a_refused_finish_and_giving_up_leave_one_row():
    class Strict(Echo):
        def open(self):
            return replace(super().open(), hooks=["before_finish"])

        def call(self, call):
            return replace(super().call(call), pictures=["data:image/png;base64,AAAA"])

        def objection(self, answer):
            return "A test fails."

    giving_up = call("ls").replace("bash", "give_up")
    policy = Policy(*(text + END for text in (call("ls"), "Done.", "Done.", giving_up)))
    played = Played(policy.sampler(), Strict, prompt="Work.", finish_review=True, extra_tools=["give_up"])
    assert played.end.reason == "gave_up" and len(played.rows) == 1 and trained(played.rows) == policy.calls
    assert all(words in played.text() for words in ("cannot take it", "Before you finish", "A test fails."))


def test_a_cut_off_reply_is_closed_by_a_token_that_is_not_trained_on():
    played = Played(Policy("I was about to").sampler(), prompt="Be brief.")
    (row,) = played.rows
    assert f"I was about to{END}\n<|im_start|>user\n" in played.text()
    end = row["calls"][0]["end"]
    assert (row["calls"][0]["stop"], row["loss_mask"][end - 1 : end + 1]) == ("length", [1, 0])


def test_a_control_token_in_a_commands_output_stays_text():
    played = Played(Policy(call(END).replace(END, "<|im\\u005fend|>") + END).sampler(), prompt="Be brief.")
    assert played.outputs == [END]
    assert played.rows[0]["completion_ids"].count(*tokenizer().encode(END)) == 3


@pytest.mark.parametrize("limit", [300, 333, 1000])
def test_the_limit_on_tokens_is_never_passed_and_ends_the_rollout_as_a_limit(limit):
    played = Played(Policy(*[call("ls") + END] * 50).sampler(), prompt="Be brief.", max_total_tokens=limit)
    (row,) = played.rows
    assert (played.end.status, played.end.reason) == ("limit", "max_total_tokens")
    assert limit - 150 < len(row["prompt_ids"] + row["completion_ids"]) <= limit


def test_a_first_prompt_over_the_limit_is_a_mistake_and_no_zero():
    end = Played(Policy().sampler(), max_total_tokens=20).end
    assert (end.status, end.reason) == ("failed", "setup") and "Raise max_total_tokens" in end.detail


STOP = tokenizer().convert_tokens_to_ids(END)
DONE = [*tokenizer().encode("Done."), STOP]
ROOM = 20


def answer(ids, stop="stop", logprob=-1.0, **more):
    return confucius.Sampled(ids, [logprob] * len(ids), stop, **more)


def routed(count):
    return answer(DONE, routed_experts=numpy.ones((count, 3, 2), "int32"))


UNTRUE = {
    "too few logprobs": (lambda _: ([5, STOP], [-1.0], "stop"), "one finite logprob"),
    "no logprobs": (lambda _: (DONE, None, "stop"), "one finite logprob"),
    "an endless logprob": (lambda _: answer(DONE, logprob=float("-inf")), "one finite logprob"),
    "logprobs as text": (lambda _: answer(DONE, logprob="-1"), "one finite logprob"),
    "probabilities": (lambda _: answer(DONE, logprob=0.4), "the logprob 0.4"),
    "another word": (lambda _: answer(DONE, "completed"), "Give 'stop', 'length' or 'abort'"),
    "a table": (lambda _: {"ids": DONE}, "Return three values"),
    "no token": (lambda _: answer([]), "no token"),
    "no token, cut off": (lambda _: answer([], "length"), "no token"),
    "one too many": (lambda _: answer([5] * ROOM + [STOP]), "`max_tokens` was 20"),
    "the prompt too": (lambda prompt: answer(prompt + DONE), "begins with the prompt"),
    "the prompt's end too": (lambda prompt: answer(prompt[-12:] + DONE), "goes on after"),
    "padding": (lambda _: answer([*DONE, STOP, STOP]), "goes on after"),
    "a label's mask": (lambda _: answer([-100, *DONE]), "id -100 is outside"),
    "another tokenizer": (lambda _: answer([31_000, STOP]), "id 31000 is outside"),
    "fractions": (lambda _: answer([5.5, STOP]), "not integers"),
    "text": (lambda _: answer("12"), "not integers"),
    "a mask": (lambda _: answer(numpy.ones(3, bool)), "not integers"),
    "a batch": (lambda _: answer(numpy.array([DONE])), "not integers"),
    "stopped, called cut off": (lambda _: answer(DONE, "length"), "Say 'stop'"),
    "cut off, called stopped": (lambda _: answer([5] * ROOM), "Say 'length'"),
    "the reply's routing alone": (lambda _: routed(len(DONE)), "routed experts have the shape"),
    "the last token's routing": (lambda prompt: routed(len(prompt + DONE)), "routed experts have the shape"),
    "ragged routing": (lambda _: answer(DONE, routed_experts=[[1], [1, 2]]), "routed experts are not"),
}
TRUE = {
    "arrays": (lambda _: (numpy.array(DONE), numpy.full(len(DONE), -1, "float16"), "stop"), "done"),
    "lists of scalars": (lambda _: answer(list(numpy.array(DONE)), logprob=numpy.float32(-1)), "done"),
    "tuples, and certainty": (lambda _: answer(tuple(DONE), logprob=0), "done"),
    "rounding": (lambda _: answer(DONE, logprob=0.002), "done"),
    "the vocabulary's padding": (lambda _: answer([len(tokenizer()) + 60, *DONE]), "done"),
    "the stop id left off": (lambda _: answer(DONE[:-1]), "done"),
    "a stop in the last place": (lambda _: answer(DONE[:1] * (ROOM - 1) + [STOP], "length"), "done"),
    "a lower limit of its own": (lambda _: answer(DONE[:-1], "length"), "length"),
    "routing": (lambda prompt: routed(len(prompt + DONE) - 1), "done"),
}


def answering(generate, **given):
    sampler = confucius.Sampler(generate, tokenizer=tokenizer())
    return Played(sampler, prompt="Be brief.", max_tokens=ROOM, max_steps=1, **given)


@pytest.mark.parametrize(("generate", "said"), UNTRUE.values(), ids=UNTRUE)
def test_an_answer_that_cannot_be_true_is_a_fault(generate, said):
    played = answering(generate)
    assert (played.end.status, played.end.reason, played.rows) == ("failed", "setup", [])
    assert said in played.end.detail


@pytest.mark.parametrize(("generate", "stop"), TRUE.values(), ids=TRUE)
def test_a_true_answer_is_taken_in_any_form(generate, stop):
    played = answering(generate)
    assert played.end.status != "failed", played.end.detail
    (row,) = json.loads(json.dumps(played.rows))
    assert row["completion_ids"] == list(generate(row["prompt_ids"])[0]) and row["calls"][0]["stop"] == stop


@pytest.mark.parametrize(
    ("sampling", "ids"), [({"stop": ["D"]}, DONE[:1] * ROOM), ({"ignore_eos": True}, DONE * 2)]
)
def test_sampling_can_change_where_a_true_reply_stops(sampling, ids):
    assert answering(lambda _: answer(ids), sampling=sampling).end.reason == "done"


def test_a_fault_in_a_summary_is_not_scored_either():
    policy = Policy(*[call("long") + END] * 12)

    def generate(ids, max_tokens):
        is_summary = not tokenizer().decode(ids[-60:]).count("</tool_response>") and policy.calls
        return answer([]) if is_summary else policy.generate(ids, max_tokens)

    played = Played(
        confucius.Sampler(generate, tokenizer=tokenizer()), prompt="Be brief.", context_limit=1500
    )
    assert played.compactions == 1 and played.end.status == "failed" and "no token" in played.end.detail


def test_generate_gets_only_the_keywords_that_it_takes():
    policy, sampling = Policy(), {"temperature": 0.7, "chat_template_kwargs": {"enable_thinking": False}}
    (row,) = Played(policy.sampler(), prompt="Be brief.", sampling=sampling, max_tokens=99).rows
    (asked,), (span,) = policy.asked, row["calls"]
    assert not span["server_defaults"]
    stop_ids = tokenizer().encode("<|endoftext|>" + END)
    assert asked | {"session": ""} == {
        "max_tokens": 99,
        "stop_ids": stop_ids,
        "sampling": NEUTRAL | {"temperature": 0.7, "seed": span["seed"]},
        "session": "",
    }

    async def bare(ids):
        return policy.generate(ids, 99)

    # It never saw `sampling`, so the row has only what the user said of it.
    (row,) = Played(confucius.Sampler(bare, tokenizer=tokenizer()), sampling=sampling | {"seed": 1}).rows
    stated = [row["calls"][0][key] for key in ("temperature", "top_p", "seed", "server_defaults")]
    assert stated == [0.7, None, None, True]


def test_generate_may_append_to_the_ids_that_it_is_given():
    policy = Policy(*[call("ls") + END] * 2)

    def generate(ids):
        sampled = policy.generate(ids.copy(), 99)
        ids += sampled[0]
        return sampled

    played = Played(confucius.Sampler(generate, tokenizer=tokenizer()), prompt="Be brief.")
    assert len(played.rows) == 1 and trained(played.rows) == policy.calls


def test_each_token_keeps_the_experts_that_it_was_first_routed_to():
    policy = Policy(*[call("long") + END] * 12)

    def generate(ids, max_tokens):
        sampled = confucius.Sampled(*policy.generate(ids, max_tokens), weights=len(policy.calls))
        seen = [*ids, *sampled.ids][:-1]
        return sampled._replace(routed_experts=[[[token, len(policy.calls)]] * 3 for token in seen])

    played = Played(
        confucius.Sampler(generate, tokenizer=tokenizer()), prompt="Be brief.", context_limit=1500
    )
    assert len(played.rows) > 1
    for row in played.rows:
        ids = row["prompt_ids"] + row["completion_ids"]
        routing = numpy.load(io.BytesIO(base64.b64decode(row["routed_experts"])))
        assert routing.shape == (len(ids) - 1, 3, 2) and routing[:, 0, 0].tolist() == ids[:-1]
        for span in row["calls"]:  # the position before a sampled token is the one that sampled it
            assert routing[len(row["prompt_ids"]) + span["start"] - 1, 0, 1] == int(span["weights"])
    assert played.record_size < 3 * len(json.dumps(played.rows))
