"""Names, credentials, servers and trust."""

import json
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import pytest

from confucius.errors import SetupError
from confucius.models import Backoff, clients, connect, resolve_name
from confucius.models.credentials import is_provider_variable, secrets
from confucius.models.providers import PROVIDERS
from confucius.settings import Settings
from tests.support.conversation import Conversation, commands
from tests.support.servers import KEY, serve

# Nothing listens here, and these tests fail before they would call it.
NOWHERE = "http://127.0.0.1:1"
REGIONS = count()


@pytest.fixture(autouse=True)
def no_aws_account(monkeypatch, tmp_path):
    for name in ("BEARER_TOKEN_BEDROCK", "ACCESS_KEY_ID", "PROFILE", "REGION", "DEFAULT_REGION"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    for name in (
        "CONTAINER_CREDENTIALS_FULL_URI",
        "CONTAINER_CREDENTIALS_RELATIVE_URI",
        "WEB_IDENTITY_TOKEN_FILE",
    ):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))


@pytest.mark.parametrize(
    ("model", "variables", "name"),
    [
        ("", "ANTHROPIC_API_KEY AWS_BEARER_TOKEN_BEDROCK", "bedrock/global.anthropic.claude-sonnet-5-5"),
        ("", "OPENAI_API_KEY ANTHROPIC_API_KEY AWS_REGION", "anthropic/claude-sonnet-5-5"),
        ("", "GEMINI_API_KEY", "gemini/gemini-4-neon"),
        ("deepseek-ai/DeepSeek-V4", "", "deepseek/deepseek-v4-pro"),
        ("vllm/deepseek-ai/DeepSeek-V4", "", "vllm/deepseek-ai/DeepSeek-V4"),
        ("bedrock/claude-opus-5-5", "", "bedrock/global.anthropic.claude-opus-5-5"),
        ("bedrock/eu.anthropic.claude-opus-5-5", "", "bedrock/eu.anthropic.claude-opus-5-5"),
        (" replay//data/run.json\r", "", "replay//data/run.json"),
    ],
)
def test_names(model, variables, name):
    assert resolve_name(Settings(model=model), dict.fromkeys(variables.split(), "set")) == name


@pytest.mark.parametrize(
    ("settings", "environ", "message"),
    [
        ({}, {"ANTHROPIC_API_KEY": " "}, "No model credentials.*AWS_BEARER_TOKEN_BEDROCK.*replay/"),
        ({"model": "claude-opus-5-5"}, {}, "no known provider.*anthropic"),
        ({"model": "openai/"}, {}, "has no name"),
        ({"model": "openai/gpt-6-luna"}, {"ANTHROPIC_API_KEY": KEY}, "No credentials.*OPENAI_API_KEY"),
        ({"model": "bedrock/claude-opus-5-5", "base_url": NOWHERE}, {}, "No credentials for Bedrock"),
        ({"base_url": NOWHERE}, {"AWS_PROFILE": "absent"}, "Cannot read the AWS profile.*absent"),
        ({"base_url": NOWHERE}, {"AWS_ACCESS_KEY_ID": KEY}, "without AWS_SECRET_ACCESS_KEY"),
        ({"base_url": NOWHERE}, {"ANTHROPIC_API_KEY": f"“{KEY}”"}, "ANTHROPIC_API_KEY holds a character"),
        ({"model": "azure/mine"}, {"AZURE_OPENAI_API_KEY": KEY}, "AZURE_OPENAI_ENDPOINT"),
        ({"model": "vllm/m"}, {}, "base_url.*VLLM_BASE_URL"),
        ({"model": "vllm/m", "base_url": "localhost:8000"}, {}, "is not a URL"),
        ({"model": "vllm/m", "base_url": "http://localhost:port"}, {}, "is not a URL"),
        ({"model": "vllm/m", "base_url": NOWHERE, "summary_model": "gemini/g"}, {}, "GEMINI_API_KEY"),
        ({"model": "vllm/m", "base_url": NOWHERE, "sampling": {"n": 4}}, {}, "sampling cannot set n"),
        ({"model": "vllm/m", "base_url": NOWHERE, "prices": {"in": 1}}, {}, "prices cannot be"),
        ({"model": "vllm/m", "base_url": "https://127.0.0.1:1", "ca_file": "absent"}, {}, "No such file"),
        ({"model": "vllm/m", "base_url": "https://127.0.0.1:1", "ca_file": __file__}, {}, "no certificate"),
    ],
)
def test_bad_set_up_gets_one_line(settings, environ, message):
    with pytest.raises(SetupError, match=message) as error:
        connect(Settings(**settings), environ)
    assert "\n" not in str(error.value) and KEY not in str(error.value)


def test_replay_and_the_gateway_load_no_sdk(tmp_path):
    (tmp_path / "script.json").write_text("[]")
    code = f"""
import sys
import confucius.models.credentials, confucius.models.gateway
from confucius.settings import Settings
confucius.models.connect(Settings(model="replay/{tmp_path}/script.json"))
print(sorted({{"anthropic", "openai", "botocore", "httpx2", "pydantic", "ssl"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("variables", "region"),
    [({}, "us-east-1"), ({"AWS_REGION": "eu-west-1", "AWS_SESSION_TOKEN": "session"}, "eu-west-1")],
)
def test_bedrock_signs_with_keys(variables, region):
    with serve("bedrock", ["ls"]) as server:
        keys = {"AWS_ACCESS_KEY_ID": server.ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": KEY, **variables}
        settings = Settings(base_url=server.url)
        assert commands(Conversation(connect(settings, keys)).step()) == ["ls"]
        with pytest.raises(SetupError, match=r"403.*AWS_ACCESS_KEY_ID"):
            Conversation(connect(settings, keys | {"AWS_SECRET_ACCESS_KEY": "wrong"})).step()
    headers = server.requests[0].headers
    assert f"/{region}/bedrock/" in headers["authorization"]
    assert headers.get("x-amz-security-token") == variables.get("AWS_SESSION_TOKEN")


def test_with_a_key_alone_the_servers_are_the_usual_ones(monkeypatch):
    for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_BEDROCK_BASE_URL"):
        monkeypatch.setenv(name, "")
    hosts = [
        clients.client_for(provider, "", "", {PROVIDERS[provider].keys[0]: KEY}).base_url.host
        for provider in ("bedrock", "anthropic")
    ]
    assert hosts == ["bedrock-runtime.us-east-1.amazonaws.com", "api.anthropic.com"]


@pytest.mark.parametrize("blank", ["AWS_BEARER_TOKEN_BEDROCK", "AWS_PROFILE"])
def test_a_blank_credential_counts_as_unset(monkeypatch, blank):
    with serve("bedrock", ["ls"]) as server:
        keys = {
            "AWS_ACCESS_KEY_ID": server.ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": KEY,
            "AWS_REGION": "eu-north-1",
        }
        for name, value in (keys | {blank: ""}).items():
            monkeypatch.setenv(name, value)
        assert commands(Conversation(connect(Settings(base_url=server.url), os.environ)).step()) == ["ls"]


def test_bedrock_reads_a_profile(tmp_path):
    with serve("bedrock", ["ls"]) as server:
        (tmp_path / "aws").write_text(
            "[profile work]\nregion = ap-south-1\n"
            f"aws_access_key_id = {server.ACCESS_KEY}\naws_secret_access_key = {KEY}\n"
        )
        Conversation(connect(Settings(base_url=server.url), {"AWS_PROFILE": "work"})).step()
    assert "/ap-south-1/bedrock/" in server.requests[0].headers["authorization"]


@pytest.fixture(params=["config", "credentials", "default", "process", "anthropic"])
def profile(request, tmp_path, monkeypatch):
    """A server, the variables of a profile for it, and a function that writes a key into that profile."""
    kind = request.param
    # The SDK remembers a profile for each region.
    region = {"AWS_REGION": f"test-{next(REGIONS)}"}
    variables = region if kind == "default" else region | {"AWS_PROFILE": "work"}

    def write(key):
        pair = f"aws_access_key_id = {server.ACCESS_KEY}\naws_secret_access_key = {key}\n" if key else ""
        output = {"Version": 1, "AccessKeyId": "SCRIPTEDACCESSKEYID", "SecretAccessKey": key} if key else {}
        files = {
            "config": {"aws": f"[profile work]\n{pair}"},
            "credentials": {"none": f"[work]\n{pair}"},
            "default": {"none": f"[default]\n{pair}"},
            "process": {
                "aws": f"[profile work]\ncredential_process = cat {tmp_path}/keys\n",
                "keys": json.dumps(output),
            },
            "anthropic": {
                "configs/work.json": json.dumps({"authentication": {"type": "user_oauth"}}),
                "credentials/work.json": json.dumps({"access_token": key, "expires_at": 2**32}),
            },
        }[kind]
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o600)

    with serve("anthropic" if kind == "anthropic" else "bedrock", lambda seen: "ls") as server:
        if kind == "anthropic":
            server.ACCESS_KEY, variables = "", {"ANTHROPIC_PROFILE": "work"}
            monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
        write(KEY)
        yield server, variables, write


def talk_to(server, variables, on_retry=None, **settings):
    settings = Settings(model=server.name, base_url=server.url, **settings)
    return Conversation(connect(settings, variables, on_retry=on_retry, backoff=Backoff(0.001, 0.01)))


def test_renewed_keys_are_read_by_each_rollout(profile):
    server, variables, write = profile
    first, second = (talk_to(server, variables, retries=0) for _ in range(2))
    first.step()
    for key, chat in (("second-key", first), ("third-key", second), ("fourth-key", first)):
        server.key = key
        write(key)
        assert commands(chat.step(), talk_to(server, variables).step()) == ["ls", "ls"]


def test_keys_that_expire_before_they_are_renewed_are_waited_for(profile):
    server, variables, write = profile
    contents = iter([KEY, "", "new-key"])
    chat = talk_to(server, variables, on_retry=lambda _: write(next(contents)))
    chat.step()
    server.key = "new-key"
    assert commands(chat.step()) == ["ls"] and next(contents, None) is None
    server.key = "never-written"
    with pytest.raises(SetupError, match=r"answered 40[13]") as error:
        talk_to(server, variables, retries=2).step()
    assert error.value.code == "credentials"


def test_keys_that_never_worked_are_not_waited_for(profile):
    server, variables, _ = profile
    server.key = "another"
    with pytest.raises(SetupError, match=r"answered 40[13]"):
        talk_to(server, variables, on_retry=pytest.fail).step()


@pytest.mark.parametrize(
    ("provider", "variables", "path"),
    [
        ("anthropic", {"ANTHROPIC_AUTH_TOKEN": f"{KEY}\r\n"}, "/v1/messages"),
        ("azure", {"AZURE_OPENAI_AD_TOKEN": KEY}, "/openai/v1/responses?api-version=v1"),
        (
            "azure",
            {"AZURE_OPENAI_API_KEY": KEY, "OPENAI_API_VERSION": "2025-04-01-preview"},
            "/openai/responses?api-version=2025-04-01-preview",
        ),
        ("vllm", {"VLLM_API_KEY": KEY}, "/v1/chat/completions"),
    ],
)
def test_other_ways_in(provider, variables, path):
    with serve(provider) as server:
        Conversation(connect(Settings(model=server.name, base_url=f"{server.url}/"), variables)).step()
    assert server.requests[0].path == path


def test_openais_credentials_go_to_no_other_server(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Proxy-Key: private\nAuthorization: Bearer private")
    with serve("vllm") as server, pytest.raises(SetupError, match="VLLM_API_KEY"):
        Conversation(connect(Settings(model=server.name, base_url=server.url))).step()
    assert "private" not in str(server.requests[0].headers)


def test_the_bundles_trust_store_is_used_beside_ca_file(tmp_path):
    with serve("chat", tls=True) as public, serve("chat", tls=True) as private:
        (tmp_path / "cacert.pem").write_bytes(public.ca_file.read_bytes())
        (tmp_path / "ours.pem").write_text(
            f"Café CA\n{private.ca_file.read_text()}", "utf-16", newline="\r\n"
        )
        folders = {"CONFUCIUS_RUNTIME": str(tmp_path), "CONFUCIUS_WORKSPACE": str(tmp_path)}
        for server in (public, private):
            assert (
                Conversation(connect(server.settings(ca_file="ours.pem"), server.environ | folders))
                .step()
                .text
            )


def test_a_summary_goes_to_the_summary_model():
    with serve("anthropic", ["ls", "pwd"]) as main, serve("deepseek") as cheap:
        settings = main.settings(
            summary_model=cheap.name, base_url=main.url, effort="max", prices={"input": 1e6, "output": 1e6}
        )
        chat = Conversation(connect(settings, cheap.environ | main.environ))
        step, summary = chat.step(), chat.summarize()
        chat.step()
    assert (summary.model, summary.text) == (cheap.name, "Scripted summary of 1 steps.")
    assert summary.cost < 0.01 and step.cost > 1
    assert "reasoning_effort" not in cheap.requests[0].body and cheap.requests[0].tools == ["bash"]
    assert len(main.requests[1].thinking) == 1 and main.rejections == cheap.rejections == []


def test_rollouts_spread_over_servers_stay_on_one_and_share_clients():
    def roll_out(number):
        chat = Conversation(servers[0].connect(base_url=", ".join(server.url for server in servers)))
        chat.system = f"Rollout {number}"
        return commands(*chat.steps(3))

    with ExitStack() as stack, ThreadPoolExecutor(30) as pool:
        servers = [stack.enter_context(serve("vllm", ["a", "b", "c"])) for _ in range(3)]
        before = len(clients._clients)
        assert list(pool.map(roll_out, range(30))) == [["a", "b", "c"]] * 30
    assert len(clients._clients) - before == 3
    for server in servers:
        assert list(Counter(seen.system for seen in server.requests).values()) == [3] * 10


def test_a_server_that_joins_late_gets_only_its_share():
    with serve("vllm") as one, serve("vllm") as two, serve("vllm") as late:
        for _ in range(20):
            one.connect(base_url=f"{one.url},{two.url}")
        for _ in range(6):
            model = one.connect(base_url=f"{one.url},{two.url},{late.url}", summary_model="vllm/small")
            Conversation(model).step()
    assert [len(server.requests) for server in (one, two, late)] == [2, 2, 2]


def test_every_providers_variables_are_hidden():
    for provider in PROVIDERS.values():
        assert all(map(is_provider_variable, [*provider.keys, provider.url_variable]))
    assert not any(map(is_provider_variable, ["AWS_REGION", "AWS_DEFAULT_REGION", "PATH", "VLLM_USE_V1"]))


def test_secrets():
    environ = {
        "ANTHROPIC_API_KEY": "sk-ant-key-1\n",
        "AWS_SECRET_ACCESS_KEY": "sk-ant-key-1-and-more",
        "ANTHROPIC_CUSTOM_HEADERS": "Content-Type: application/json\nProxy-Authorization: Bearer proxy-token",
        "VLLM_BASE_URL": "https://me:pass-word@host/v1",
        "VLLM_API_KEY": "EMPTY",
        "AWS_REGION": "us-east-1",
    }
    login = "bWU6cGFzcy13b3Jk"  # As HTTP sends it.
    assert secrets(environ) == ["sk-ant-key-1-and-more", login, "sk-ant-key-1", "proxy-token", "pass-word"]
