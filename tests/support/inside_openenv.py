"""Runs where OpenEnv is installed: its own client plays our server's episodes, and prints what it saw."""

import json
import socket
import sys
import threading
from pathlib import Path

import uvicorn
from openenv.core import GenericEnvClient

import confucius
from confucius.host.engines import choose
from confucius.host.schedule.worker import RUN_LABEL
from confucius.host.store.run import RunFolder

rows, out, fix = sys.argv[1:]
with confucius.Pool(out, workers=2) as pool, socket.create_server(("127.0.0.1", 0)) as listener:
    server = uvicorn.Server(
        uvicorn.Config(confucius.openenv_app(pool, confucius.load_tasks(rows)), log_level="error")
    )
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    url, seen = f"http://127.0.0.1:{listener.getsockname()[1]}", {}
    with GenericEnvClient(base_url=url, message_timeout_s=300).sync() as client:
        seen["first"] = client.reset(task_id="add")
        seen["call"] = client.step({"tool": "bash", "arguments": {"command": f"{fix}; echo fixed"}})
        seen["fixed"] = client.step({})
        client.reset(seed=1)
        seen["idle"] = client.step({})
        client.reset()
        (box,) = choose().find({RUN_LABEL: RunFolder(Path(out)).label})
        box.kill("SIGKILL")
        seen["lost"] = client.step({"tool": "bash", "arguments": {"command": "ls"}})
        client.reset()  # and leaves it
print(json.dumps({name: vars(result) for name, result in seen.items()}))
