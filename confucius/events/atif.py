"""The log as a trajectory in Harbor's Agent Trajectory Interchange Format."""

import time
from collections.abc import Iterable

from confucius.events.history import History
from confucius.events.types import Compaction, End, Event, Json, Message, Reply, Result, Start, Usage

SCHEMA_VERSION = "ATIF-v1.8"


def trajectory(events: Iterable[Event], extra: Json | None = None) -> Json:
    """`extra` joins the ending under the root's key of that name."""
    history = History(events)
    assert history.start, "a log begins with Start"
    steps: list[Json] = []
    ending: Json = {}
    callers: dict[str, Json] = {}
    for event in history.events:
        if isinstance(event, Result):
            result = {"source_call_id": event.call_id, "content": event.output}
            # Not always the last step: another agent's conversations may interleave.
            asked = callers.get(event.call_id) or next(
                step for step in reversed(steps) if step["source"] == "agent"
            )
            asked.setdefault("observation", {"results": []})["results"].append(result)
        elif isinstance(event, End):
            ending = {"status": event.status, "reason": event.reason, "detail": event.detail}
        elif step := _step(event):
            stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(event.time))
            steps.append(
                {"step_id": len(steps) + 1, "timestamp": f"{stamp}.{int(event.time % 1 * 1000):03}Z", **step}
            )
            callers |= {call["tool_call_id"]: steps[-1] for call in step.get("tool_calls", ())}
    totals = {f"total_{name}": value for name, value in _metrics(history.usage, history.cost).items()}
    return {
        "schema_version": SCHEMA_VERSION,
        "session_id": history.start.task_id,
        "agent": {
            "name": "confucius",
            "version": history.start.agent_version,
            "model_name": history.start.model,
            "tool_definitions": [
                {"type": "function", "function": vars(spec)} for spec in history.start.tools
            ],
        },
        "steps": steps,
        "final_metrics": {**totals, "total_steps": len(steps)},
        "extra": ending | (extra or {}),
    }


def _step(event: Event) -> Json | None:
    match event:
        case Start():
            return {"source": "system", "message": event.system}
        case Message():
            return {"source": "user", "message": event.text}
        case Compaction():
            facts = {"hidden_results": list(event.masked), "through_step": event.through_step}
            text = "\n\n".join(filter(None, (event.summary, event.digest))) or "Old outputs were hidden."
            return {"source": "system", "message": text, "extra": {"compaction": facts}}
        case Reply():
            metrics = _metrics(event.usage, event.cost)
            if event.tokens:
                metrics |= {
                    "completion_token_ids": event.tokens.sampled,
                    "logprobs": event.tokens.logprobs or None,
                }
                if not event.tokens.shared:
                    metrics["prompt_token_ids"] = event.tokens.prompt
            calls = [
                {"tool_call_id": call.id, "function_name": call.name, "arguments": call.arguments}
                for call in event.calls
            ]
            optional = {"model_name": event.model, "reasoning_content": event.reasoning, "tool_calls": calls}
            given = {key: value for key, value in optional.items() if value}
            return {"source": "agent", "message": event.text, **given, "metrics": metrics}
    return None


def _metrics(usage: Usage, cost: float | None) -> Json:
    counts = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output,
        "cached_tokens": usage.cache_read,
    }
    return counts if cost is None else {**counts, "cost_usd": cost}
