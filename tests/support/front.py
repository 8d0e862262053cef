"""The gateway's front with no container: a loopback port in place of the relay, and an agent in few lines."""

import json
import queue
import socket
import threading
from contextlib import contextmanager, suppress
from itertools import count

import openai

from confucius.events.codec import decode
from confucius.events.types import End
from confucius.host.gateway.front import Front
from confucius.host.gateway.record import read_calls
from confucius.host.rollout.ending import Exit, judge
from confucius.host.threads import in_background
from confucius.models.channel import CONTROL, Channel
from confucius.settings import Settings

BASH = {"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}


class Container:
    """`url` leads to the gateway, and `events` is what the log would hold."""

    def __init__(self, session, front, record, near):
        self.session, self.front, self.record, self.events = session, front, record, []
        self.channel = Channel(near.makefile("rb"), near.makefile("wb"))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = "http://{}:{}".format(*self.listener.getsockname())
        self.clients, self._ends = {}, queue.Queue()
        in_background(self._accept)
        in_background(self._listen)

    def openai(self, **how):
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="x", **{"max_retries": 0, "timeout": 20} | how
        )

    def calls(self):
        return list(read_calls(self.record))

    def exit(self, status=0, said=""):
        self.channel.tell({"exited": status, "said": said})
        return self.stopped()

    def stopped(self):
        """The rollout's status and reason, once the gateway has sent its end."""
        end = self._ends.get(timeout=20)
        self.ending = judge(Exit(end.exit_code), self.session, end, decided=self.front.end)
        return self.ending.status, self.ending.reason

    def _accept(self):
        for number in count(1):
            self.clients[number] = client = self.listener.accept()[0]
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._carry, args=(number, client), daemon=True).start()

    def _carry(self, number, client):
        with client, suppress(OSError, ValueError):
            with suppress(ConnectionError):
                while data := client.recv(1 << 18):
                    self.channel.send(number, data)
            self.channel.send(number, b"")

    def _listen(self):
        for number, data in self.channel.frames():
            if number != CONTROL:
                with suppress(OSError):
                    self.clients[number].sendall(data) if data else self.clients[number].shutdown(2)
                continue
            for event in map(decode, json.loads(data).get("events", ())):
                self.events.append(event)
                if isinstance(event, End):
                    self._ends.put(event)


@contextmanager
def fronted(gateway, record, keep_alive=15.0, **settings):
    near, far = socket.socketpair()
    with near, far, gateway.open(Settings(**settings), record) as session:
        front = Front(session, keep_alive)
        with far.makefile("rb") as reader, far.makefile("wb", buffering=1 << 16) as writer:
            serving = in_background(lambda: front.serve(reader, writer))
            container = Container(session, front, record, near)
            try:
                yield container
            finally:
                near.shutdown(socket.SHUT_WR)
                serving.result(20)
                container.listener.shutdown(socket.SHUT_RDWR)
                container.listener.close()


class Chatter:
    """One conversation in Chat Completions. Each call's result is its id."""

    def __init__(self, client, task="Fix it.", system="Be brief.", tools=(BASH,)):
        self.client, self.tools = client, {"tools": list(tools)} if tools else {}
        self.messages = [{"role": "system", "content": system}, {"role": "user", "content": task}]

    def ask(self, **how):
        return self.client.chat.completions.create(model="any", messages=self.messages, **self.tools, **how)

    def step(self):
        message = self.ask().choices[0].message.to_dict()
        self.messages.append(message)
        for call in message.get("tool_calls", ()):
            self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": call["id"]})
        return message

    def say(self, text):
        self.messages.append({"role": "user", "content": text})
        return self
