"""Rollout folders with a gateway record made by hand, and exports read back."""

import json

from pyarrow import parquet

from confucius.host.gateway.record import RecordWriter
from confucius.models.base import Request
from tests.support.conversation import SYSTEM, TOOLS
from tests.support.runs import confucius


class Recording:
    """Writes calls to a record. `turns` is the conversation, which a test may edit."""

    def __init__(self, path, turns, model="vllm/policy"):
        path.parent.mkdir(parents=True, exist_ok=True)
        self.turns, self.writer = list(turns), RecordWriter(path, model)

    def step(self, reply, *then):
        self.turns += [self.writer.append(Request(SYSTEM, TOOLS, list(self.turns)), reply), *then]

    def summary(self, question, reply):
        self.writer.append(Request(SYSTEM, TOOLS, [*self.turns, question], purpose="summary"), reply)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.writer.close()


def exported(run, form, out, *flags):
    """The rows that `confucius export` writes."""
    done = confucius("export", run, "--format", form, "--out", out, *flags)
    assert done.returncode == 0, done.stderr
    return read_rows(out)


def read_rows(path):
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_text().splitlines()]
    rows = parquet.read_table(path).to_pylist()
    rows = [row | {"reward_parts": json.loads(row["reward_parts"])} for row in rows]
    return [
        row | {key: list(map(json.loads, row[key])) for key in ("messages", "tools") if key in row}
        for row in rows
    ]


def trained(rows):
    """What rl rows train on: for each call, the ids before it, the ids it sampled and their logprobs."""
    calls = []
    for row in rows:
        ids, mask, logprobs = row["completion_ids"], row["loss_mask"], row["logprobs"]
        assert len(ids) == len(mask) == len(logprobs)
        spans = [range(call["start"], call["end"]) for call in row["calls"]]
        assert [index for index, on in enumerate(mask) if on] == [index for span in spans for index in span]
        calls += [
            {
                "prompt": row["prompt_ids"] + ids[: span.start],
                "sampled": ids[span.start : span.stop],
                "logprobs": logprobs[span.start : span.stop],
            }
            for span in spans
        ]
    return calls
