"""Refusals and remarks: which replies end a rollout, and whether it is graded."""

import pytest

from confucius.errors import InfrastructureError, SetupError
from confucius.events.mistakes import slip_of
from confucius.events.types import Result
from tests.support.conversation import Conversation, commands
from tests.support.local import solve
from tests.support.servers import Fault, Say, bash, serve

ANTHROPICS = "Output blocked by content filtering policy"


def error(status, message, /, **fields):
    return Fault("given", status=status, body={"error": {"message": message, **fields}})


def second_step(provider, fault):
    with serve(provider, ["ls", fault]) as server:
        return Conversation(server.connect(retries=0)).steps(2)[1]


def ends_with(provider, reason, say, **more):
    """The reply of a server that gives this reason for its end."""

    def change(event):
        if event.get("type") == "message_delta":
            event["delta"]["stop_reason"] = reason
            event.update(more)
        for choice in event.get("choices", ()):
            if choice["finish_reason"]:
                choice.update(more, finish_reason=reason)

    with serve(provider, [say]) as server:
        server.rewrite(change)
        return Conversation(server.connect(retries=0)).step()


@pytest.mark.parametrize(
    ("provider", "fault"),
    [
        ("anthropic", error(400, ANTHROPICS, type="invalid_request_error")),
        (
            "bedrock",
            Fault("given", body={"message": f"The model returned the following errors: {ANTHROPICS}"}),
        ),
        ("vertex", error(400, ANTHROPICS, status="FAILED_PRECONDITION")),
        ("openai", error(400, "Your request was rejected as a result of our safety system.")),
        ("openai", error(400, "This content was flagged for possible cybersecurity risk.")),
        ("azure", error(400, "No.", code="BadRequest", innererror={"code": "ResponsibleAIPolicyViolation"})),
        ("gemini", error(400, "The response was blocked.", status="INVALID_ARGUMENT")),
        ("deepseek", error(400, "Content Exists Risk", type="invalid_request_error")),
        (
            "openrouter",
            error(403, 'm requires moderation on OpenAI. Your input was flagged for "x".', code=403),
        ),
        (
            "openrouter",
            error(400, "Provider returned error", metadata={"raw": f'{{"message": "{ANTHROPICS}"}}'}),
        ),
        ("litellm_proxy", error(400, "litellm.ContentPolicyViolationError: no", code="400")),
        ("litellm_proxy", error(400, "{'error': 'Violated guardrail policy'}", code="400")),
        ("chat", error(400, "Input data is not allowed.", code="data_inspection_failed")),  # Alibaba
        ("chat", error(400, "系统检测到输入或生成内容可能包含不安全或敏感内容", code="1301")),  # Zhipu
        ("chat", error(400, "The request was rejected because it was considered high risk")),  # Moonshot
        ("chat", error(403, "Content violates usage guidelines. Failed check: SAFETY_CHECK_TYPE_BIO")),  # xAI
        ("chat", error(500, "output new_sensitive (1027)")),  # MiniMax
    ],
)
def test_a_content_filter_is_a_refusal(provider, fault):
    assert second_step(provider, fault).stop == "refusal"


@pytest.mark.parametrize(
    "fault",
    [
        error(
            403, "Your resource is blocked because we detected behavior that may violate our content policy."
        ),
        error(
            403, "Not authorized to perform bedrock:ApplyGuardrail: explicit deny in a service control policy"
        ),
        error(400, "The provided guardrail identifier is invalid."),
        error(404, "No endpoints available matching your guardrail restrictions: all were filtered."),
        error(500, "The content filter could not be reached, so the request was rejected."),
        error(400, "The contents are not filtered", code="content_filter_error"),
        error(400, "[{'msg': 'Field required', 'input': {'content': 'The content filter blocked my post'}}]"),
        Fault("given", body="<html>Blocked by the content filter of your network</html>"),
    ],
)
def test_talk_of_a_filter_is_not_a_refusal(fault):
    with pytest.raises((InfrastructureError, SetupError)):
        second_step("chat", fault)


def test_a_reply_that_is_filtered_midway_is_graded_and_paid_for(tmp_path):
    with serve("anthropic", ["echo fix >>a.txt", Fault("half_error", say=Say("Half."))]) as server:
        blocked = {"type": "error", "error": {"type": "invalid_request_error", "message": ANTHROPICS}}
        server.stream_error = lambda: server.frame(blocked)
        ran = solve(tmp_path, server.connect())
    *_, refusal = (event for event in ran.events if hasattr(event, "stop"))
    assert (ran.events[-1].status, ran.events[-1].reason) == ("finished", "refusal") and "+fix" in ran.patch
    assert refusal.usage.prompt == server.requests[-1].usage.prompt and refusal.cost > 0


@pytest.mark.parametrize(
    ("provider", "reason", "more"),
    [
        ("chat", "sensitive", {}),
        ("gemini", "PROHIBITED_CONTENT", {}),
        ("gemini", "RECITATION", {}),
        ("chat", "guardrail_intervened", {}),
        ("openrouter", "error", {"native_finish_reason": "SAFETY"}),
        ("openrouter", "error", {"error": {"code": 400, "message": ANTHROPICS}}),
        ("bedrock", "content_filtered", {}),
    ],
)
def test_a_filters_word_for_the_end_is_a_refusal(provider, reason, more):
    reply = ends_with(provider, reason, Say("Half", [bash("rm -r x")]), **more)
    assert (reply.stop, reply.calls) == ("refusal", [])


def test_a_guardrails_text_is_not_the_models_answer():
    struck = {"amazon-bedrock-guardrailAction": "INTERVENED"}
    assert ends_with("bedrock", "end_turn", Say("Sorry, I cannot."), **struck).stop == "refusal"
    assert commands(ends_with("bedrock", "tool_use", Say("For {EMAIL}.", [bash("ls")]), **struck)) == ["ls"]


@pytest.mark.parametrize("provider", ["openai", "azure"])
def test_commentary_does_not_end_a_rollout(tmp_path, provider):
    script = ["echo fix >>a.txt", Say("Now the tests.", phase="commentary"), "echo tested", Say("Done.")]
    with serve(provider, script) as server:
        ran = solve(tmp_path, server.connect())
    assert "tested" in ran.events_of(Result)[-1].output and ran.events[-1].reason == "done"
    assert len(server.requests) == 4 and not server.rejections


@pytest.mark.parametrize(
    ("provider", "reason", "more", "slip"),
    [
        ("anthropic", "pause_turn", {}, "remark"),
        ("anthropic", "tool_use", {}, "remark"),
        ("vllm", "tool_calls", {}, "remark"),
        ("chat", "a_new_word", {}, "remark"),
        ("chat", "MAX_TOKENS", {}, "cut_off"),
        ("chat", "model_context_window_exceeded", {}, "cut_off"),
        ("bedrock", "malformed_tool_use", {}, "garbled_call"),
        ("gemini", "UNEXPECTED_TOOL_CALL", {}, "garbled_call"),
        (
            "litellm_proxy",
            "stop",
            {"provider_specific_fields": {"native_finish_reason": "MALFORMED_FUNCTION_CALL"}},
            "garbled_call",
        ),
        ("anthropic", "stop_sequence", {}, None),
        ("chat", "eos_token", {}, None),
        ("openrouter", "stop", {"native_finish_reason": "completed"}, None),
    ],
)
def test_text_is_an_answer_only_if_the_turn_ended(provider, reason, more, slip):
    assert slip_of(ends_with(provider, reason, Say("Now the tests."), **more)) == slip


@pytest.mark.parametrize("reason", ["network_error", "ERROR", "cancelled"])
def test_a_reply_that_the_server_broke_off_is_a_fault(reason):
    with pytest.raises(InfrastructureError, match=reason):
        ends_with("chat", reason, Say("Now the"))
