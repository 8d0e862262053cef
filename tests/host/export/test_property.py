"""For any mix of turns, retries, compactions and resumes, each sampled token is trained on exactly once.

The calls go through the real retry loop, gateway, record and export. The server samples ids that occur
nowhere else, so each can be counted.
"""

import itertools
import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from confucius.cancellation import Cancellation
from confucius.events.codec import dumps
from confucius.events.history import History
from confucius.events.types import Compaction, Message, Reply, Result, Tokens, ToolCall
from confucius.host.export import Selection, export
from confucius.host.gateway.gateway import Gateway
from confucius.models.base import Request
from confucius.models.retry import Backoff, Retrying, Transient
from confucius.settings import Settings
from tests.support.records import read_rows, trained
from tests.support.runs import make_run, result

OPEN, CLOSE = 1, 2
MOVES = [
    "step",
    "retry",
    "drift",
    "mask",
    "summarize",
    "summarize_elsewhere",
    "resume",
    "resume_midway",
    "fork",
]


class Server:
    window = None

    def __init__(self, name, ids):
        self.name, self.ids, self.failures, self.drift = name, ids, 0, False
        self.answered = []

    def complete(self, request, on_text=None):
        sampled = [next(self.ids) for _ in range(1 + len(self.answered) % 3)]
        if self.failures:
            self.failures -= 1
            raise Transient("Sampled, and lost on the way.")
        prompt = [token for turn in request.turns for token in self.render(turn)] + [OPEN]
        logprobs = [-token / 1024 for token in sampled]
        self.answered.append({"prompt": prompt, "sampled": sampled, "logprobs": logprobs})
        text, calls = " ".join(map(str, sampled)), [ToolCall(f"call_{sampled[0]}", "bash", {})]
        return Reply(text, calls, model=self.name, tokens=Tokens(prompt, sampled, logprobs))

    def render(self, turn):
        ids = list(map(int, (turn.output if isinstance(turn, Result) else turn.text).split()))
        # Some templates drop earlier thinking, and text need not tokenize as it was sampled.
        return [OPEN, *ids[self.drift :], CLOSE] if isinstance(turn, Reply) else ids


class Agent:
    """Makes moves in one rollout. `expected` holds the calls that its reward rests on."""

    def __init__(self, run, number, ids, events):
        self.rollout, self.history = run.rollout("a", number), History(events)
        self.policy, self.other = Server("vllm/policy", ids), Server("vllm/other", ids)
        self.model = Retrying(self.policy, self.policy, 100, Backoff(0, 0), Cancellation(), None)
        self.expected, self.attempts = [], itertools.count(1)
        self.rollout.begin()
        self.open()

    def open(self):
        gateway = Gateway(lambda _: self.model)
        self.session = gateway.open(Settings(max_steps=0), self.rollout.path / "gateway.jsonl")

    def ask(self, *more, purpose="step"):
        return self.session.complete(Request("", [], [*self.history.turns, *more], purpose=purpose))

    def step(self):
        self.history.add(reply := self.ask())
        self.expected.append(self.policy.answered[-1])
        # The tool prints what the model sampled, which must not be trained on again.
        self.history.add(Result(reply.calls[0].id, "bash", f"7 {reply.text}"))

    def retry(self):
        self.policy.failures += 1

    def drift(self):
        self.policy.drift = not self.policy.drift

    def mask(self):
        results = [turn for turn in self.history.turns if isinstance(turn, Result)]
        self.history.add(Compaction({each.call_id: "8" for each in results[:-1]}))

    def summarize(self, server=None):
        self.model.summarizer = server or self.policy
        reply = self.ask(Message("9"), purpose="summary")
        self.expected += [] if server else self.policy.answered[-1:]
        self.history.add(Compaction(through_step=max(self.history.steps - 1, 0), summary=reply.text))

    def summarize_elsewhere(self):
        self.summarize(self.other)

    def resume(self):
        self.session.__exit__()
        self.rollout.history_file.write_text("".join(dumps(event) + "\n" for event in self.history.events))
        (self.rollout.path / "gateway.jsonl").rename(
            self.rollout.path / f"gateway.{next(self.attempts)}.jsonl"
        )
        self.open()

    def resume_midway(self):
        self.ask()  # its command never finished, so the step is taken again
        self.resume()

    def finish(self):
        self.step()
        self.ask(Message("10"), purpose="summary")  # notes, which come too late to earn the reward
        self.session.__exit__()


@settings(max_examples=100, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(MOVES) | st.just("step"), max_size=25), st.sampled_from([".jsonl", ".parquet"])
)
@example(["step", "resume"] * 11, ".jsonl")
@example(["step", "step", "summarize", "resume_midway", "step", "fork", "step", "resume"], ".parquet")
def test_each_sampled_token_is_trained_on_exactly_once_and_no_other_is(moves, suffix):
    with tempfile.TemporaryDirectory() as folder:
        run, ids = make_run(Path(folder, "run")), itertools.count(1000)
        agents = [Agent(run, 0, ids, [Message("5 6", "task")])]
        run.add_result(result())
        for move in moves:
            if move == "fork":
                shared = list(agents[-1].history.events)
                agents[-1].finish()
                run.add_result(result("a", len(agents), parent=len(agents) - 1, fork_step=0))
                agents.append(Agent(run, len(agents), ids, shared))
            else:
                getattr(agents[-1], move)()
        agents[-1].finish()
        export(run, "rl", out := Path(folder, f"rows{suffix}"), Selection(forks=True))
        rows = read_rows(out)
        export(run, "sft", out, Selection(forks=True))
        chats = read_rows(out)

    expected = [call for agent in agents for call in agent.expected]
    on = (itertools.compress(row["completion_ids"], row["loss_mask"]) for row in rows)
    assert Counter(itertools.chain(*on)) == {token: 1 for call in expected for token in call["sampled"]}
    # Each in the context that it was sampled in, and with its own logprob.
    assert trained(rows) == expected
    for row, following in itertools.pairwise(rows):
        whole = row["prompt_ids"] + row["completion_ids"]
        assert following["segment"] == 0 or following["prompt_ids"][: len(whole)] != whole
    said = [message for chat in chats for message in chat["messages"][chat["prompt_messages"] :]]
    assert [message["content"] for message in said if message["role"] == "assistant"] == [
        " ".join(map(str, call["sampled"])) for call in expected
    ]
