"""A trainer's process, for a test that has started a Ray cluster. Its policy is a script."""

import json
import sys
import threading
from concurrent.futures import wait
from pathlib import Path

import confucius
from tests.support import images
from tests.support.images import FIX_COMMAND
from tests.support.ray_cluster import ADDRESS
from tests.support.records import trained
from tests.support.tasks import own_row
from tests.support.tokens import END, Policy, call

TWINS = """import json, os, threading, urllib.request as u
def talk(name):
    messages = []
    for _ in range(3):
        messages.append({"role": "user", "content": name})
        answer = u.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps({"messages": messages}).encode())
        messages.append(json.load(answer)["choices"][0]["message"])
for name in ("one", "other"):
    threading.Thread(target=talk, args=(name,)).start()
"""

folder, task_id, bundle = Path(sys.argv[1]), *sys.argv[2:]
task, asked = own_row(task_id, images.buggy(images.bare())), threading.Event()


def sleeps():
    asked.set()
    return call("sleep 600") + END


def pauses():
    pool.pause()
    asked.set()
    return [], [], "abort"


with confucius.Pool(folder / "run", ray=ADDRESS, workers=1, starts=1, settings={"bundle": bundle}) as pool:
    straggler = pool.submit(task, model=Policy(sleeps).sampler())
    assert asked.wait(300) and straggler.cancel() and wait([straggler], 120).done
    asked.clear()

    policy = Policy(call("ls", separators=(",", ":")) + END, pauses, call(FIX_COMMAND) + END)
    future = pool.submit(task, model=policy.sampler(), settings={"retries": 0})
    assert asked.wait(120) and not wait([future], 2).done and len(policy.asked) == 2
    pool.resume(weights_version="step-1")
    (row,) = future.result().rows()
    assert trained([{**vars(row), "calls": list(map(vars, row.calls))}]) == policy.calls
    assert [each.weights for each in row.calls] == [None, "step-1", "step-1"]

    with pool.episode(task) as episode:
        assert "calc.py" in episode.call("bash", command=f"{FIX_COMMAND}; ls")
        assert episode.grade().reward == 1

    # A model whose file no node has had yet.
    (folder / "script.json").write_text(json.dumps([FIX_COMMAND]))
    assert pool.submit(task, model=f"replay/{folder}/script.json").result().reward == 1

    # Another agent's program, whose conversations run side by side.
    (folder / "twins").mkdir()
    (folder / "twins/main.py").write_text(TWINS)
    (folder / "twins.toml").write_text(
        """command = 'launch_python "$AGENT_FILES/main.py"'\nfiles = 'twins'\n"""
    )
    rows = pool.submit(task, model=Policy().sampler(), agent=folder / "twins.toml").result().rows()
    assert [len(row.calls) for row in rows] == [3, 3]
