"""vLLM and SGLang behind the gateway, in chats and over token ids. The policy is a script."""

import json
import threading
from dataclasses import replace
from functools import partial

import pytest

from confucius.errors import SetupError
from confucius.events.types import Message, Result
from confucius.host.export.rl import rl_rows
from confucius.host.gateway.gateway import Gateway
from confucius.host.gateway.sampling import NO_IDS
from confucius.host.gateway.tokens import experts
from confucius.host.store.results import RolloutResult
from confucius.host.store.run import RunFolder
from confucius.models import connect
from confucius.models.base import Request
from confucius.settings import Settings
from tests.support.conversation import SYSTEM, TOOLS
from tests.support.records import trained
from tests.support.servers import KEY, Say, bash
from tests.support.servers.token_servers import TOKEN_SERVERS, routing_of
from tests.support.tokens import END, Policy, call, tokenizer

pytestmark = pytest.mark.slow

NEUTRAL = {"temperature": 1, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
NEUTRAL |= {"presence_penalty": 0, "frequency_penalty": 0}
every_way = pytest.mark.parametrize("way", ["vllm chat", "vllm tokens", "sglang chat", "sglang tokens"])


@pytest.fixture(scope="module")
def saved_tokenizer(tmp_path_factory):
    tokenizer().save_pretrained(folder := tmp_path_factory.mktemp("tokenizer"))
    return str(folder)


@pytest.fixture
def rig(way, tmp_path, saved_tokenizer, monkeypatch):
    provider, mode = way.split()
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", KEY)
    with TOKEN_SERVERS[provider](["ls", "ls"], window=9000) as server:
        yield Rig(server, tmp_path, saved_tokenizer if mode == "tokens" else "")


class Rig:
    def __init__(self, server, folder, tokenizer):
        self.server, self.folder, self.gateway, self.tokens = server, folder, Gateway(), bool(tokenizer)
        self.settings = Settings(
            server.name, base_url=server.url, tokenizer=tokenizer, for_training=True, retries=1
        )

    def play(self, number=0, run="run", between=lambda turns: None, **settings):
        """The rows of a rollout that makes two calls and then answers."""
        compact = call("ls", separators=(",", ":")) + END
        self.server.policy = Policy("Look.\n" + compact, compact)
        self.server.requests.clear()
        (rollout := (folder := RunFolder(self.folder / run)).rollout("task", number)).begin()
        self.record = rollout.record_file
        with self.gateway.open(replace(self.settings, **settings), self.record) as model:
            turns = [Message("Fix it.", "task")]
            while (reply := model.complete(Request(SYSTEM, TOOLS, list(turns)))).calls:
                turns += [reply, Result(reply.calls[0].id, "bash", "a.txt")]
                between(turns)
        return list(rl_rows(folder, RolloutResult("task", number, "finished"), []))

    def sent(self, *names):
        """These fields of each request, as far as it had them."""
        bodies = [seen.body | seen.body.get("sampling_params", {}) for seen in self.server.requests]
        bodies = [
            body | ({"seed": body["sampling_seed"]} if "sampling_seed" in body else {}) for body in bodies
        ]
        return [{name: body[name] for name in names if name in body} for body in bodies]

    def salts(self):
        name = "cache_salt" if self.server.provider == "vllm" else "extra_key"
        return [each.get(name) for each in self.sent(name)]


def stated(row, *names):
    return [{name: getattr(span, name) for name in names} for span in row.calls]


@every_way
def test_a_row_has_the_servers_tokens_and_states_what_each_call_was_sent(rig):
    (row,) = rig.play(sampling={"temperature": 0.5, "logit_bias": {"7": -5}})
    served = rig.server.policy.calls or [seen.tokens for seen in rig.server.requests]
    assert trained([{**vars(row), "calls": list(map(vars, row.calls))}]) == served
    assert rig.sent(*NEUTRAL) == [NEUTRAL | {"temperature": 0.5}] * 3
    assert stated(row, *NEUTRAL, "seed") == rig.sent(*NEUTRAL, "seed")
    assert [(json.loads(each.other_sampling), each.server_defaults) for each in row.calls] == [
        ({"logit_bias": {"7": -5}}, False)
    ] * 3
    assert (
        len(
            {
                (seen.headers["x-session-id"], seen.headers["x-smg-routing-key"])
                for seen in rig.server.requests
            }
        )
        == 1
    )


@every_way
def test_no_two_calls_share_a_seed_and_a_given_seed_repeats_a_run(rig):
    def seeds(number, run, **sampling):
        rig.play(number, run, sampling=sampling)
        return [each["seed"] for each in rig.sent("seed")]

    given = seeds(0, "a", seed=7)
    assert len({*given, *seeds(1, "a", seed=7), *seeds(0, "b", seed=8), *seeds(0, "c"), *seeds(0, "d")}) == 15
    assert seeds(0, "e", seed=7) == given


@every_way
def test_a_value_of_none_is_left_to_the_server_and_the_row_says_so(rig):
    (row,) = rig.play(sampling={"top_k": None, "seed": None})
    assert not any(value for each in rig.sent("top_k", "seed") for value in each.values())
    assert (
        stated(row, "top_k", "seed", "server_defaults")
        == [{"top_k": None, "seed": None, "server_defaults": True}] * 3
    )


@every_way
def test_a_scoring_run_keeps_the_servers_defaults_unless_it_sends_ids(rig):
    (row,) = rig.play(for_training=False, sampling={"top_p": 0.9})
    assert rig.sent(*NEUTRAL) == [(NEUTRAL if rig.tokens else {}) | {"top_p": 0.9}] * 3
    assert {(each.top_p, each.server_defaults, each.seed is None) for each in row.calls} == {
        (0.9, not rig.tokens, not rig.tokens)
    }
    assert all(rig.salts()) if rig.tokens else not any(rig.salts())


@every_way
@pytest.mark.parametrize(
    ("spans", "weights"),
    [(["default"], "ours"), (["7"], "7"), (["41", "42"], "41,42"), (["default", "1"], "default,1")],
)
def test_a_call_has_every_version_that_the_server_names(rig, spans, weights):
    rig.server.weight_versions = spans
    assert {each.weights for each in rig.play(weights_version="ours")[0].calls} == {weights}


@every_way
@pytest.mark.parametrize("late", [False, True], ids=["resumed-in-the-call", "resumed-after-it"])
def test_an_update_during_a_call_gives_it_both_versions_and_the_next_a_new_cache(rig, late):
    resume = partial(rig.gateway.weights.update, paused=False, version="42")

    def update(answer):
        if len(rig.server.requests) == 2:
            rig.gateway.weights.update(paused=True)
            threading.Timer(0.3, resume).start() if late else resume()

    rig.server.change = update
    assert [each.weights for each in rig.play(weights_version="41")[0].calls] == ["41", "41,42", "42"]
    first, second, third = rig.salts()
    assert first == second != third


@every_way
def test_rollouts_share_a_prefix_cache_only_while_the_weights_may_be_the_same(rig):
    def salt(**settings):
        rig.play(len(seen), **settings)
        seen.append(rig.salts()[-1])
        return seen[-1] not in seen[:-1]

    seen, rig.server.weight_versions = [], ["1"]
    assert salt() and not salt() and len(set(rig.salts())) == 1
    rig.server.weight_versions = ["2"]  # the trainer told only the server
    assert salt() and not salt()
    rig.gateway.weights.update(paused=False)
    rig.server.weight_versions = ["3"]
    assert salt() and len(set(rig.salts())) == 1
    assert salt(weights_version="named")
    rig.gateway = Gateway()
    assert salt(sampling={"cache_salt": "mine"}) and rig.sent("cache_salt")[0]["cache_salt"].startswith(
        "mine"
    )


ROUTED = {"vllm": {}, "sglang": {"return_routed_experts": True}}


def check_routing(rows):
    for row in rows:
        expected = routing_of(row.prompt_ids + row.completion_ids).reshape(-1, 4)
        assert experts.decode(row.routed_experts).reshape(-1, 4).tolist() == expected.tolist()


@every_way
def test_each_tokens_routing_is_sent_once(rig):
    rig.server.moe = True
    check_routing(rows := rig.play(sampling=ROUTED[rig.server.provider]))
    assert [len(row.prompt_ids + row.completion_ids) - 1 for row in rows] == [rig.server.routed_rows]


@every_way
def test_routing_is_whole_after_the_history_is_rewritten(rig):
    def rewrite(turns):
        turns[0] = Message(f"Fix it {len(turns)}.", "task")

    rig.server.moe = True
    check_routing(rows := rig.play(between=rewrite, sampling=ROUTED[rig.server.provider]))
    assert len(rows) == len(rig.server.requests) == 3


@pytest.mark.parametrize("way", ["vllm chat", "sglang chat"])
@pytest.mark.parametrize(
    "thinking", ["Hm.", "A long thought. " * 50], ids=["longer prompt", "shorter prompt"]
)
def test_routing_is_whole_where_the_template_drops_earlier_thinking(rig, thinking):
    server, render = rig.server, rig.server._render
    server.moe, server._says = True, [Say("", [bash("ls")], thinking)] * 2
    server._render = lambda blocks: render(
        [each._replace(text="") if each.kind == "thinking" else each for each in blocks]
    )
    check_routing(rows := rig.play(sampling=ROUTED[server.provider]))
    assert (len(rows), len(server.requests)) == (3, 4)


def replacing(make):
    """Gives each answer the ids and logprobs that `make` makes of its own, in whichever form it has."""

    def change(answer):
        choice = answer.get("choices", [answer])[0]
        (key,) = choice.keys() & {"token_ids", "response_token_ids", "output_ids"}
        ids, logprob = make(choice[key])
        logprobs = [logprob] * len(ids or ())
        choice[key] = ids
        choice["logprobs"] = {"token_logprobs": logprobs, "content": [{"logprob": each} for each in logprobs]}
        choice.get("meta_info", {})["output_token_logprobs"] = [[logprob, each, None] for each in ids or ()]

    return change


@every_way
@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda ids: ([], -1), "no token"),
        (lambda ids: ([5] * 3000 + ids, -1), "`max_tokens` was"),
        (lambda ids: ([-1, *ids], -1), "outside the vocabulary"),
        (lambda ids: (["5", *ids], -1), "not integers"),
        (lambda ids: (ids, 3.5), "the logprob 3.5"),
        (lambda ids: (None, -1), NO_IDS),
    ],
)
def test_a_servers_answer_that_cannot_be_trained_on_is_a_fault(rig, make, said):
    rig.server.change = replacing(make)
    with pytest.raises(SetupError, match=said):
        rig.play()


@pytest.mark.parametrize("way", ["vllm chat"])
def test_a_scoring_run_does_without_ids(rig):
    rig.server.change = replacing(lambda ids: (None, -1))
    assert rig.play(for_training=False) == [] and len(rig.server.requests) == 3


@pytest.mark.parametrize("way", ["vllm tokens", "sglang tokens"])
def test_an_answer_to_a_truncated_prompt_is_a_fault(rig):
    def truncate(answer):
        answer.get("meta_info", {})["prompt_tokens"] = 5
        answer.get("choices", [{}])[0]["prompt_token_ids"] = [1, 2]

    rig.server.change = truncate
    with pytest.raises(SetupError, match="another prompt"):
        rig.play()


@pytest.mark.parametrize("way", ["vllm tokens", "sglang tokens"])
def test_a_reply_that_the_server_aborts_is_asked_for_again(rig):
    def abort_next(turns):
        rig.server.policy.texts.insert(0, ([], [], "abort"))

    (row,) = rig.play(between=abort_next)
    assert (len(row.calls), len(rig.server.requests)) == (3, 5)


@pytest.mark.parametrize("way", ["sglang tokens"])
def test_an_adapter_in_the_models_name_reaches_sglang(rig):
    rig.play(model=f"{rig.server.name}:tuned")
    assert rig.sent("model", "lora_path")[0] == {"model": rig.server.model, "lora_path": "tuned"}


@pytest.mark.parametrize("way", ["sglang tokens"])
def test_a_router_that_hides_the_window_needs_context_limit(rig):
    rig.server.listing = lambda: {"data": [{"id": rig.server.model, "owned_by": "local"}]}
    with pytest.raises(SetupError, match="Set `context_limit`"):
        rig.play()
    assert rig.play(context_limit=6000) and rig.sent("max_new_tokens")[0] == {"max_new_tokens": 2000}
    with pytest.raises(SetupError, match="routers drop `logit_bias`"):
        rig.play(context_limit=6000, sampling={"logit_bias": {"7": 1}})


def test_a_tokenizer_that_cannot_be_used_is_refused(tmp_path):
    at = {"base_url": "http://127.0.0.1:9", "tokenizer": str(tmp_path)}
    with pytest.raises(SetupError, match="Cannot load the tokenizer"):
        Gateway().check(Settings("vllm/policy", **at))
    with pytest.raises(SetupError, match="takes no token ids"):
        Gateway().check(Settings("chat/policy", **at))
    with pytest.raises(SetupError, match="needs the gateway"):
        connect(Settings("vllm/policy", **at))
