"""Dead servers, wrong servers and proxies. Every address here is one that the test made."""

import json
import os
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.models import servers, transport
from confucius.models.base import ContextOverflow
from confucius.models.preflight import preflight
from confucius.models.proxies import proxy_for
from tests.support.conversation import Conversation, commands
from tests.support.servers import Fault, serve
from tests.support.toolbox import eventually


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def dead():
    """An address of ours at which nothing listens."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{taken.getsockname()[1]}"


def web_page(status):
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response_only(status)
            self.send_header("content-type", "text/html")
            self.end_headers()

        do_POST = do_GET

    return listening(Page)


@contextmanager
def listening(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def check(server, budget=False, **settings):
    try:
        return preflight(server.settings(**settings), server.environ, budget=budget)
    finally:
        assert not server.requests


def test_a_wrong_server_is_named_with_what_it_has():
    with serve("vllm") as server, web_page(200) as page:
        with pytest.raises(SetupError, match=f"{server.url}/v1 has org/policy, and not other"):
            check(server, model="vllm/other")
        with pytest.raises(SetupError, match=f"{page}/v1 serves a web page"):
            check(server, base_url=page)


@pytest.mark.parametrize("provider", ["sglang", "chat"])
def test_another_name_is_only_a_warning_where_the_server_may_take_it(provider):
    with serve(provider) as server:
        (warning,) = check(server, model=f"{provider}/other")
    assert f"has {server.model}, and not other" in warning


@pytest.mark.parametrize("status", [401, 404, 405, 501])
def test_a_server_with_no_list_of_models_is_not_dead(status):
    with serve("vllm") as server, web_page(status) as other:
        assert check(server, base_url=other) == []


def test_a_silent_server_is_given_up_on(monkeypatch):
    monkeypatch.setattr(transport, "_LISTING_TIMEOUT", 0.05)
    with serve("vllm") as server, socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://me:pass-word@127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(SetupError, match="no answer in") as error:
            check(server, base_url=url)
    assert url.partition("@")[2] in str(error.value) and "pass-word" not in str(error.value)


def test_a_budget_needs_a_price():
    with serve("vllm") as own, serve("openrouter") as router:
        with pytest.raises(SetupError, match="price of vllm/org/policy is unknown"):
            check(own, budget=True)
        assert check(own, budget=True, prices={"input": 1, "output": 1}) == check(router, budget=True) == []


def test_of_several_servers_one_that_answers_is_enough(dead):
    with serve("vllm", ["ls"]) as server, web_page(503) as loading:
        with pytest.raises(SetupError, match=f"{dead}.*{loading}.*503"):
            check(server, base_url=f"{dead},{loading}")
        (warning,) = check(server, base_url=(both := f"{dead},{server.url}"))
        assert dead in warning
        for _ in range(4):
            assert commands(Conversation(server.connect(base_url=both, retries=0)).step()) == ["ls"]


def test_a_server_that_dies_loses_its_rollouts_and_gets_new_ones_once_it_answers(monkeypatch):
    monkeypatch.setattr(servers, "RECHECK", 0)
    with serve("vllm", list("abc")) as stays, serve("vllm", list("abc")) as dies:

        def start():
            chat = Conversation(stays.connect(base_url=f"{stays.url},{dies.url}", retries=1))
            return chat, chat.step().server

        chats = [start()[0] for _ in range(4)]
        assert len(stays.requests) == len(dies.requests) == 2
        dies.close()
        assert [commands(*chat.steps(2)) for chat in chats] == [["b", "c"]] * 4
        assert {start()[1] for _ in range(4)} == {f"{stays.url}/v1"}
        with serve("vllm", list("abc"), port=int(dies.url.rpartition(":")[2])):
            eventually(lambda: start()[1] == f"{dies.url}/v1")


def test_a_server_that_only_fails_its_calls_loses_the_rollout_too():
    with serve("vllm", ["ls"]) as sound, serve("vllm", lambda seen: Fault("error")) as broken:
        for _ in range(2):
            chat = Conversation(sound.connect(base_url=f"{sound.url},{broken.url}", retries=1))
            assert commands(chat.step()) == ["ls"]


@pytest.mark.parametrize("provider", ["vllm", "anthropic"])
def test_a_proxy_that_the_server_does_not_use_is_left_alone(monkeypatch, dead, provider):
    monkeypatch.setenv("all_proxy", dead.replace("http", "socks5"))
    monkeypatch.setenv("no_proxy", "localhost, 127.0.0.1")
    with serve(provider, ["ls"]) as server:
        assert check(server) == [] and commands(Conversation(server.connect()).step()) == ["ls"]


def test_a_proxy_in_the_way_is_named_without_its_password(monkeypatch, dead):
    with serve("vllm") as server, web_page(403) as forbids, web_page(502) as cannot_reach:
        for proxy in (dead, forbids, cannot_reach, dead.replace("http", "socks")):
            monkeypatch.setenv("HTTP_PROXY", proxy.replace("//", "//me:pass-word@"))
            named = f"proxy {proxy}, which HTTP_PROXY names.*add 127.0.0.1 to no_proxy"
            with pytest.raises(SetupError, match=named):
                check(server)
            with pytest.raises((InfrastructureError, SetupError), match=named):
                Conversation(server.connect(retries=0)).step()


@pytest.mark.parametrize("provider", ["vllm", "anthropic", "openai"])
@pytest.mark.parametrize(
    ("status", "kind", "body"),
    [
        (502, "text/html", "<h1>Bad Gateway</h1>"),
        (502, "application/json", '{"error": "upstream connect error"}'),
        (403, "application/json", '{"message": "Blocked by the content filter of your network."}'),
        (407, "application/json", "{}"),
        (404, "text/plain", "no route"),
        (400, "text/html", "Invalid URL"),
        (413, "text/html", "Request Entity Too Large"),
        (429, "text/plain", "Slow down"),
        (200, "text/html", "<form>Log in</form>"),
    ],
)
def test_a_proxy_that_passes_the_check_and_then_fails_is_named(monkeypatch, provider, status, kind, body):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, "application/json", json.dumps(server.listing()))

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.answer(status, kind, body)

        def answer(self, status, kind, body):
            self.send_response_only(status)
            self.send_header("content-type", kind)
            self.end_headers()
            self.wfile.write(body.encode())

    with serve(provider) as server, listening(Proxy) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        assert check(server) == []
        with pytest.raises((InfrastructureError, SetupError, ContextOverflow)) as error:
            Conversation(server.connect(retries=0)).step()
    assert str(error.value).count(f"the proxy {proxy}, which http_proxy names") == 1


@pytest.mark.parametrize(
    ("no_proxy", "url", "direct"),
    [
        ("*", "http://a.invalid", True),
        (".Invalid", "https://a.b.invalid/v1", True),
        ("*.b.invalid", "https://ab.invalid", False),
        ("a.invalid:8000", "http://a.invalid:8000", True),
        ("a.invalid:8000", "http://a.invalid:8001", False),
        ("http://a.invalid", "http://a.invalid", True),
        ("x, 192.0.2.0/24", "http://192.0.2.7:8000", True),
        ("::1", "http://[::1]:8000", True),
        (",", "http://a.invalid", False),
    ],
)
def test_no_proxy_in_its_usual_forms(monkeypatch, no_proxy, url, direct):
    monkeypatch.setenv("ALL_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (proxy_for(url) is None) == direct
