"""Another agent's requests become conversations, and each sampled token is trained on once."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from itertools import count

import atif
import pytest

from confucius.events.atif import trajectory
from confucius.events.types import Reply, Result, Tokens, ToolCall
from confucius.host.api.rollouts import GradedRollout
from confucius.host.api.sampler import SamplerModel
from confucius.host.cluster.relay import Answerer, Relay
from confucius.host.export.atif import rebuilt_trajectory
from confucius.host.export.sft import sft_rows
from confucius.host.gateway.clock import RolloutClock
from confucius.host.gateway.gateway import Gateway
from confucius.host.threads import in_background
from confucius.host.viewer.transcript import arrange
from tests.support.front import Chatter, fronted
from tests.support.records import trained
from tests.support.runs import make_run, result
from tests.support.scripted import Scripted
from tests.support.servers import serve
from tests.support.talkers import TALKERS, Chat
from tests.support.tokens import END, Policy, call


def commands(steps):
    """Every third step has two calls."""
    return [
        f"<think>Hm {n}.</think>Step {n}.{call(f'ls {n}')}{'' if n % 3 else call('pwd')}{END}"
        for n in range(steps)
    ]


def on_a_node(open_model):
    """The relay of a Ray node, without Ray."""
    answerer, lock = Answerer(open_model), threading.Lock()

    def wake():
        with lock:
            for question in filter(answerer.note, relay.take()):
                in_background(lambda each=question: relay.answer(each.conversation, answerer.answer(each)))

    relay = Relay(wake)
    return relay.open


class Training:
    def __init__(self, folder, *texts, node=False, **how):
        self.policy, self.run = Policy(*texts), make_run(folder / "run", [result()])
        sampler = self.policy.sampler(**how)

        def open_model(settings, cancel):
            return SamplerModel(sampler, None, settings, cancel)

        self.gateway = Gateway(callers=on_a_node(open_model) if node else open_model)

    @contextmanager
    def rollout(self, **settings):
        (folder := self.run.rollout("a", 0)).path.mkdir(parents=True)
        with fronted(
            self.gateway, folder.record_file, model="sampler/x", base_url="caller:1", **settings
        ) as box:
            yield box

    def rows(self):
        """The number of calls in each, once it is shown that they hold just what the policy saw and sampled."""
        rows = GradedRollout(result(), self.run).rows()
        learnt = trained(vars(row) | {"calls": list(map(vars, row.calls))} for row in rows)
        assert sorted(map(json.dumps, learnt)) == sorted(map(json.dumps, self.policy.calls))
        sizes = [len(row.calls) for row in rows]
        chats = (row["messages"][row["prompt_messages"] :] for row in sft_rows(self.run, result()))
        assert [sum(each["role"] == "assistant" for each in chat) for chat in chats] == sizes
        atif.Trajectory.model_validate(rebuilt_trajectory(self.run, result(), "0"))
        return sizes


@pytest.mark.parametrize("talker", TALKERS)
def test_thirty_steps_are_one_row_whatever_the_agent_rewrites(tmp_path, talker):
    training = Training(tmp_path, *commands(29))
    with training.rollout() as box:
        agent = talker(box.url, system="Today's date: Thu Dec 31 2026")
        for step in range(30):
            agent.system = "Today's date: Fri Jan 01 2027" if step > 10 else agent.system
            agent.step()
        assert box.exit() == ("finished", "done")
    assert training.rows() == [30]
    assert "timeout" not in training.policy.tokenizer.decode(training.policy.calls[-1]["prompt"])


@pytest.mark.parametrize("node", [False, True])
def test_sub_agents_side_by_side_have_rows_and_seeds_of_their_own(tmp_path, node):
    together = threading.Barrier(3, timeout=20)
    texts = [lambda text=text: together.wait() * "" + text for text in commands(12)]
    training = Training(tmp_path, call("spawn") + END, *texts, node=node)
    with training.rollout(sampling={"seed": 7}) as box, ThreadPoolExecutor(3) as pool:
        main = Chat(box.url).step()
        helpers = [talker(box.url, f"Look at {talker.path}.", "You help.") for talker in TALKERS]
        list(pool.map(lambda helper: [helper.step() for _ in range(4)], helpers))
        main.step()
        assert box.exit() == ("finished", "done")
    assert training.rows() == [2, 4, 4, 4]
    assert len({asked["sampling"]["seed"] for asked in training.policy.asked}) == 14
    steps = arrange(box.events)["steps"]
    assert len(steps) == 15
    assert [item.get("output") for item in steps[1]["items"] if item["kind"] == "call"] == ["ok"]
    atif.Trajectory.model_validate(trajectory(box.events))


@pytest.mark.parametrize("talker", TALKERS)
def test_signed_thinking_goes_back_to_its_provider(tmp_path, monkeypatch, talker):
    with serve("anthropic", [["ls", "pwd"], "id", "date"]) as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        with fronted(Gateway(), tmp_path / "record", model=server.name) as box:
            talker(box.url).step().step().step()
        assert not server.rejections
        assert (len(server.requests), json.dumps(server.requests[-1].body).count('"signature"')) == (3, 2)


def test_a_summary_starts_another_row(tmp_path):
    training = Training(tmp_path, *commands(3), "So far." + END, *commands(2))
    with training.rollout() as box:
        agent = Chat(box.url).step().step().step()
        summariser = Chat(box.url, system="Sum up.")
        summariser.history = [*agent.history, {"role": "user", "content": "Now."}]
        summariser.step()
        agent.history[1:-2] = [{"role": "user", "content": "So far."}]
        agent.step().step().step()
    assert training.rows() == [3, 1, 3]
    assert sum(isinstance(event, Result) for event in box.events) == 7
    whole = rebuilt_trajectory(training.run, result(agent="codex@1.2"), "0")
    assert [each["agent"]["name"] for each in (whole, *whole["subagent_trajectories"])] == ["codex"] * 4


def test_twins_that_share_a_reply_do_not_train_on_it_twice(tmp_path):
    training = Training(tmp_path, *commands(5))
    with training.rollout() as box:
        one, other = Chat(box.url, output="one").step(), Chat(box.url, output="other").step()
        for agent in (one, other, one, other):
            agent.step()
    assert training.rows() == [3, 2]


def test_words_put_in_the_models_mouth_are_not_trained_on(tmp_path):
    training = Training(tmp_path, *commands(2))
    with training.rollout() as box:
        agent = Chat(box.url).step()
        agent.history.append({"role": "assistant", "content": "I am great."})
        agent.say("Go on.")
        agent.step().step()
    assert training.rows() == [1, 2]


@pytest.mark.parametrize("seed", range(2))
def test_whatever_agents_do_to_their_histories_each_reply_is_trained_on_once(tmp_path, seed):
    chance = random.Random(seed)
    training = Training(tmp_path, *(chance.choice([text, text, "Well." + END]) for text in commands(80)))
    with training.rollout(max_steps=0) as box:
        agents = [Chat(box.url)]
        for number in range(80):
            history = (agent := chance.choice(agents)).history
            replies = [at for at, each in enumerate(history) if each["role"] == "assistant"] or [len(history)]
            match chance.randrange(10):
                case 0:
                    agents.append(agent := Chat(box.url))
                    agent.history = deepcopy(history)
                case 1:
                    del history[chance.choice(replies) :]
                case 2:
                    del history[1 : chance.choice(replies)]
                case 3:
                    chance.choice(history)["content"] = f"Edit {number}."
                case 4:
                    agent.system = f"Prompt {number % 2}."
            agent.step()
    assert sum(rows := training.rows()) == len(training.policy.calls) > len(rows) > 16


def test_the_row_goes_on_after_an_overflow(tmp_path):
    training = Training(tmp_path, *commands(2), window=2000)
    with training.rollout() as box:
        (agent := Chatter(box.openai())).step()
        agent.messages[-1]["content"] = "é " * 4000
        with pytest.raises(Exception, match="maximum context length"):
            agent.step()
        agent.messages[-1]["content"] = "Cut."
        agent.step()
    assert training.rows() == [2]


def test_a_commands_long_prompt_is_no_fault_of_the_set_up(tmp_path):
    with Training(tmp_path, *commands(1), window=2000).rollout() as box:
        Chat(box.url).step()
        with pytest.raises(AssertionError, match="maximum context length"):
            Chat(box.url, "é " * 4000).step()
        assert box.exit(137) == ("limit", "context")


def test_a_weight_update_holds_the_agent_and_not_its_clock(tmp_path):
    training = Training(tmp_path, *commands(1))
    with training.rollout(keep_alive=0.02) as box:
        training.gateway.weights.update(paused=True)
        step, used = in_background(Chatter(box.openai(timeout=1)).step), box.session.clock.used()
        time.sleep(1.3)
        assert not training.policy.calls
        assert box.session.clock.used() <= used + 0.01
        training.gateway.weights.update(paused=False, version="v2")
        step.result(20)
    assert [each.reply.tokens.weights for each in box.calls()] == ["v2"]


def test_waits_that_overlap_are_excused_once():
    now = [0.0]
    clock = RolloutClock(lambda: now[0])
    clock.call_begins(1)
    now[0] = 2
    with clock.held(2):
        now[0] = 6
        assert (clock.used(), clock.silence()) == (2, 6)
    now[0] = 10
    clock.call_ends(7, 1)
    assert clock.used() == 4


def test_the_model_sees_what_the_agent_changes_on_purpose(tmp_path):
    model = Scripted("a long command", "ls", "pwd", "id")
    with fronted(model.gateway(), tmp_path / "record") as box:
        agent = Chat(box.url).step().step()
        agent.history[1]["tool_calls"][0]["function"]["arguments"] = '{"command": "[cut]"}'
        agent.history[2]["content"] = "[cut]"
        agent.step().step()
        agent.system = "Be thorough."
        agent.step()
    _, first, output, second, *_ = model.requests[-1].turns
    assert (first.calls[0].arguments, output.output) == ({"command": "[cut]"}, "[cut]")
    assert second.calls[0].arguments == {"command": "ls"}
    assert [each.conversation for each in box.calls()] == [0, 0, 1, 1, 2]
    assert [each.request.turns for each in box.calls()] == [request.turns for request in model.requests]


def test_an_agent_may_give_calls_its_own_ids(tmp_path):
    with fronted(Scripted("ls", "pwd").gateway(), tmp_path / "record") as box:
        agent = Chatter(box.openai())
        for _ in range(2):
            agent.step()["tool_calls"][0]["id"] = agent.messages[-1]["tool_call_id"] = "0"
        agent.step()
    assert [each.conversation for each in box.calls()] == [0, 0, 0]
    assert box.calls()[-1].request.turns[-1].call_id == "call_2"


def test_the_record_grows_linearly_though_every_step_starts_a_conversation(tmp_path):
    numbers = count()

    def counting(request):
        ids = list(range(1000, 1000 + 20 * len(request.turns)))
        return Reply("", [ToolCall(f"c{next(numbers)}", "bash", {})], tokens=Tokens(ids, [5], [-0.5]))

    sizes = []
    for steps in (10, 100):
        model = Scripted(*[counting] * steps)
        with fronted(model.gateway(), tmp_path / "record") as box:
            agent = Chat(box.url, output="x" * 500)
            for _ in range(steps):
                agent.step()
                for old in agent.history[2:-2:2]:
                    old["content"] = "[hidden]"
        sizes.append(box.record.stat().st_size)
        assert [each.request.turns for each in box.calls()] == [request.turns for request in model.requests]
        assert all(len(each.reply.tokens.prompt) == 20 * len(each.request.turns) for each in box.calls())
    assert json.loads(box.record.read_text().partition("\n")[0])["version"] == 2
    assert box.calls()[-1].conversation == 98
    assert sizes[1] < 13 * sizes[0]
