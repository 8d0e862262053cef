import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from confucius.cancellation import Cancellation
from confucius.errors import InfrastructureError, SetupError
from confucius.models import Backoff, Cancelled, connect
from confucius.models.base import ContextOverflow, Request
from confucius.models.failures import Refused, Rejected, StaleReasoning, classify
from confucius.models.retry import Transient
from tests.support.conversation import Conversation, commands
from tests.support.servers import Fault, Say, serve


def test_waits_double_up_to_a_cap_with_jitter():
    backoff = Backoff()
    for attempt, least in [(0, 0.5), (1, 1), (4, 8), (7, 60), (5000, 60)]:
        delays = {backoff.delay(attempt, Transient("")) for _ in range(20)}
        assert len(delays) > 1 and all(least <= delay <= least * 1.25 for delay in delays)
    assert 7 <= backoff.delay(0, Transient("", retry_after=7)) < 9
    assert 120 <= backoff.delay(0, Transient("", retry_after=86_400)) <= 150
    assert backoff.held() == 0


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "soon"}, 0),
        ({"retry-after": "nan"}, 0),
        ({"retry-after": "-3"}, 0),
    ],
)
def test_retry_after(headers, seconds):
    assert classify("m", "KEY", 429, {}, headers).retry_after == seconds


def test_the_server_may_ask_for_a_retry_of_any_status():
    assert type(classify("m", "KEY", 400, {}, {"x-should-retry": "true"})) is Transient


def test_retry_after_as_a_date():
    failure = classify("m", "KEY", 503, {}, {"retry-after": formatdate(time.time() + 600, usegmt=True)})
    assert 500 < failure.retry_after <= 600


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (502, "<html>Bad gateway</html>", Transient),
        (408, None, Transient),
        (200, {"code": "data_residency_mismatch", "message": "Wrong region."}, Rejected),
        (424, {"message": "The model stream failed"}, Transient),
        (200, {"error": {"type": "api_error"}}, Transient),
        (200, {"error": {"type": "validationException", "message": "Input is too long"}}, ContextOverflow),
        (200, {"code": "context_length_exceeded", "message": "Too much."}, ContextOverflow),
        (200, {"code": 400, "message": "No such template"}, Rejected),
        (413, {"error": {"type": "request_too_large"}}, ContextOverflow),
        (
            400,
            {"message": "Requested token count exceeds the model's maximum context length"},
            ContextOverflow,
        ),
        (400, {"error": {"message": "Your credit balance is too low to access the API."}}, SetupError),
        (400, {"error": {"code": "content_filter", "message": "Filtered."}}, Refused),
        (400, {"error": {"message": "Invalid `signature` in `thinking` block"}}, StaleReasoning),
        (422, {"detail": [{"msg": "field required"}]}, Rejected),
    ],
)
def test_errors_are_told_apart(status, body, kind):
    assert type(classify("m", "KEY", status, body, {})) is kind


def test_one_throttled_call_holds_the_others_back():
    backoff, throttled = Backoff(0.001), threading.Event()
    with (
        serve("anthropic", [Fault("throttle", retry_after=0.3), "ls"]) as server,
        ThreadPoolExecutor() as pool,
    ):
        first, second = (
            Conversation(
                connect(
                    server.settings(), server.environ, backoff=backoff, on_retry=lambda _: throttled.set()
                )
            )
            for _ in range(2)
        )
        waiting = pool.submit(first.step)
        assert throttled.wait(60)
        assert commands(second.step(), waiting.result()) == ["ls", "ls"]
    refusal, *later = server.requests
    assert min(seen.arrived for seen in later) - refusal.answered >= 0.29


@pytest.mark.parametrize(("others_pass", "refusals", "attempts"), [(True, 8, 0), (True, 9, 9), (False, 8, 3)])
def test_a_throttled_call_waits_longer_while_others_get_through(others_pass, refusals, attempts):
    backoff = Backoff(0, 0)
    with (
        serve("bedrock", [Fault("throttle", times=refusals, retry_after=0), "ls"]) as server,
        serve("bedrock", ["ls"]) as free,
    ):

        def meanwhile(_):
            if others_pass:
                Conversation(connect(free.settings(), free.environ, backoff=backoff)).step()

        chat = Conversation(
            connect(server.settings(retries=2), server.environ, backoff=backoff, on_retry=meanwhile)
        )
        if not attempts:
            assert commands(chat.step()) == ["ls"]
            return
        with pytest.raises(InfrastructureError, match=f"after {attempts} attempts.*limit on tokens"):
            chat.step()


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "openai", "deepseek"])
@pytest.mark.parametrize("kind", ["silence", "half_pings"])
def test_neither_silence_nor_keep_alives_hold_a_call_for_ever(provider, kind):
    with serve(provider, lambda _: Fault(kind)) as server, pytest.raises(InfrastructureError, match="stall"):
        Conversation(server.connect(stall_timeout=0.05, retries=0)).step()


def test_a_server_that_is_down_is_an_infrastructure_failure():
    with serve("vllm") as server:
        model = server.connect(retries=1)
    assert model.window is None
    with pytest.raises(InfrastructureError, match=r"127\.0\.0\.1.*refused.*2 attempts"):
        Conversation(model).step()


@pytest.mark.parametrize(
    "fault",
    [Fault("throttle", retry_after=3600), Fault("half_pings", say=Say("Some text."))],
    ids=["wait", "stream"],
)
def test_cancelling_ends_a_call(fault):
    cancel = Cancellation()
    with serve("anthropic", [fault]) as server:
        model = connect(server.settings(), server.environ, cancel=cancel, on_retry=lambda _: cancel.cancel())
        for _ in range(2):
            with pytest.raises(Cancelled):
                model.complete(Request("", [], Conversation(model).turns), lambda _: cancel.cancel())
    assert len(server.requests) == 1
