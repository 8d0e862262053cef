"""What Harbor is given and told. Faults come from the real model adapters, so their wording is tested too."""

import re

import pytest

from confucius.agent.run import ending
from confucius.errors import InfrastructureError, SetupError
from confucius.events.codec import dumps
from confucius.events.types import End, Message, Notice, Reply, Start, ToolCall
from confucius.host.gateway.provider_variables import provider_variables
from confucius.host.integrations.harbor.outcome import error_of, read_log
from confucius.host.integrations.harbor.settings import _WITHOUT_EFFECT, settings_for
from confucius.settings import Settings
from tests.support.conversation import Conversation
from tests.support.runs import CHECKOUT
from tests.support.servers import Fault, serve

START = Start("task", "vllm/m", "", [], None, {}, "0", time=0)
ACTED = Reply(calls=[ToolCall("c", "bash", {})], time=1)


def name(status, *events, said=""):
    return (error_of(status, said, events) or [None])[0]


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "openai", "vllm"])
def test_each_fault_of_a_provider_has_its_name(provider):
    expected = {
        "throttle": "ApiRateLimitError",
        "overloaded": "ApiOverloadedError",
        "error": "ApiInternalServerError",
        "half_drop": "ApiConnectionError",
        "bad_key": "AgentAuthenticationError",
        "spend_cap": "ApiUsageLimitError",
        "unknown_model": "ModelNotFoundError",
        "invalid": "UnsupportedModelParametersError",
    }
    found = {}
    with serve(provider) as server:
        for kind in expected:
            server.inject(Fault(kind))
            with pytest.raises((SetupError, InfrastructureError)) as caught:
                Conversation(server.connect(retries=0)).step()
            end = ending(caught.value)
            found[kind] = name(end.exit_code, START, end)
    assert found == expected


def test_limits_and_a_killed_agent_are_graded_and_our_own_faults_are_not():
    assert name(0, START, End("finished", "done")) is None
    assert name(0, START, End("limit", "max_steps")) is None
    assert name(0, START, End("failed", "infrastructure", "forged")) is None
    assert name(0, START, End("limit", "context")) == "ContextLengthExceededError"
    assert name(0, START, End("finished", "refusal")) == "AgentSafetyRefusalError"
    assert name(137, START, ACTED) == name(137) == "NonZeroAgentExitCodeError"
    assert name(137, START) == name(75, START, ending(KeyError("x"))) == "RuntimeRequestError"
    assert name(1, said='service "main" is not running') == "RuntimeRequestError"
    assert name(1, said="confucius: The bundle runs on x86-64.") == "UnsupportedModelParametersError"


def test_a_time_limit_that_an_outage_used_up_is_not_graded():
    end = End("limit", "timeout", time=100)
    assert name(0, START, ACTED, end) == "AgentTimeoutError"
    assert name(0, START, ACTED, Notice("", "retry", time=40), end) == "ApiResponseStalledError"
    assert name(0, START, Notice("", "retry", time=1), Reply(time=90, seconds=88), end) == "AgentTimeoutError"


def test_a_damaged_log_gives_what_comes_before_the_damage(tmp_path):
    events, log = [START, Message("Task.", "task")], tmp_path / "log"
    assert read_log(log) == []
    log.write_text("".join(dumps(event) + "\n" for event in events) + "damage\n")
    assert read_log(log) == events
    (tmp_path / "link").symlink_to(log)
    assert read_log(tmp_path / "link") == []


def test_only_the_keys_of_the_models_in_use_enter_the_container():
    names = ["AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION", "GOOGLE_API_KEY"]
    others = ["AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_OTHER", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "HOME"]
    others += ["AWS_CONTAINER_AUTHORIZATION_TOKEN", "AWS_CONTAINER_CREDENTIALS_FULL_URI"]
    environ = dict.fromkeys(names + others, "value")
    settings = settings_for(
        "amazon-bedrock/m", {"summary_model": "gemini/m", "reasoning_effort": "low"}, environ
    )
    assert (settings.model, settings.effort, settings.timeout) == ("bedrock/m", "low", 0)
    assert list(provider_variables([settings], environ)) == names


IGNORED = {
    "tokenizer": "Qwen/Qwen3-8B",
    "call_format": "hermes",
    "max_total_tokens": "9000",
    "out": "/tmp/logs",
    "notes": "true",
    "keep_jobs": "false",
    "roles": '{"coder": {}}',
    "coders": "2",
    "critic_rounds": "1",
    "max_iterations": "2",
    "turn_timeout": "9",
    "bus": "fluss://127.0.0.1:1",
    "remote_roles": "coder",
}


@pytest.mark.parametrize(("key", "value"), IGNORED.items())
def test_a_setting_that_would_do_nothing_in_a_trial_is_refused(key, value):
    for arguments, environ in (({key: value}, {}), ({}, {f"CONFUCIUS_{key.upper()}": value})):
        with pytest.raises(SetupError, match=f"{key} has no effect"):
            settings_for("vllm/m", arguments, environ)


def test_every_other_setting_is_read_in_the_container():
    folders = ("agent", "tools", "models")
    source = "".join(
        file.read_text() for each in folders for file in (CHECKOUT / "confucius" / each).rglob("*.py")
    )
    unread = {key for key in vars(Settings()) if not re.search(rf"settings\.{key}\b", source)}
    assert unread - _WITHOUT_EFFECT.keys() == {"bundle", "prompt_file"}  # which the host uses
    assert settings_for("vllm/m", {}, {}).keep_jobs
