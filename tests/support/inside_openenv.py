"""Runs where OpenEnv is installed: its own client plays our server's episodes, and prints what it saw."""

import json
import socket
import sys
import threading
from http.client import HTTPConnection
from pathlib import Path

import pytest
import uvicorn
from openenv.core import GenericEnvClient
from starlette.testclient import TestClient

import confucius
from confucius.errors import SetupError
from confucius.host.engines import choose
from confucius.host.schedule.worker import RUN_LABEL
from confucius.host.store.run import RunFolder

rows, out, fix = sys.argv[1:]
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
UPGRADE["Sec-WebSocket-Key"] = "MDEyMzQ1Njc4OWFiY2RlZg=="


def status(url, method, path, headers):
    connection = HTTPConnection(url.removeprefix("http://"), timeout=60)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        connection.close()
        return response.status


def only_the_owner_is_admitted(app, url, owner):
    strangers = [{}, {"Authorization": "Bearer "}, {"Authorization": owner["Authorization"][:-1]}]
    strangers += [owner | {"Origin": each} for each in ("https://example.test", "null", "http://127.0.0.1:1")]
    strangers += [owner | {"Host": each} for each in ("example.test", "127.0.0.1.example.test", "node-7.x")]
    assert {"/ws", "/mcp", "/reset", "/docs"} <= {route.path for route in app.routes}
    for route in app.routes:
        methods = getattr(route, "methods", None)
        for headers in strangers:
            method, headers = (min(methods), headers) if methods else ("GET", headers | UPGRADE)
            assert status(url, method, route.path, headers) == 403, (route.path, headers)
    for more in ({}, {"Host": "Node-7:8000"}, {"Host": "[::1]:9"}, {"Origin": url}):
        assert status(url, "GET", "/health", owner | more) == 200
    assert status(url, "GET", "/mcp", owner | UPGRADE) == 101
    with pytest.raises(ConnectionError, match="403"), GenericEnvClient(base_url=url).sync() as client:
        client.reset()


with confucius.Pool(out, workers=2) as pool, socket.create_server(("127.0.0.1", 0)) as listener:
    tasks, file = confucius.load_tasks(rows), Path(out, "openenv.secret")
    for name, value in (("secret", ""), ("secret", "short"), ("hosts", "node-7"), ("hosts", ["node-7:80"])):
        with pytest.raises(SetupError, match=name):
            confucius.openenv_app(pool, tasks, **{name: value})
    given = TestClient(confucius.openenv_app(pool, tasks, secret="s" * 16), "http://localhost")
    assert [
        given.get("/health", headers={"Authorization": f"Bearer {c * 16}"}).status_code for c in "st"
    ] == [200, 403]
    assert not file.exists()
    app = confucius.openenv_app(pool, tasks, hosts=["node-7"])
    assert file.stat().st_mode & 0o777 == 0o600
    owner = {"Authorization": f"Bearer {file.read_text()}"}
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    url, seen = f"http://127.0.0.1:{listener.getsockname()[1]}", {}
    only_the_owner_is_admitted(app, url, owner)
    with GenericEnvClient(base_url=url, headers=owner, message_timeout_s=300).sync() as client:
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
