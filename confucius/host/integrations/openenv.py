"""A pool's episodes as an OpenEnv environment. `docs/trainers.md` shows it in use."""

import random
import re
import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from openenv.core.env_server.http_server import create_fastapi_app
from openenv.core.env_server.interfaces import Environment
from openenv.core.env_server.types import Action, Observation, State

from confucius.errors import SetupError
from confucius.host.api.episode import Episode
from confucius.host.api.pool import Pool
from confucius.host.integrations.admission import OwnerOnly
from confucius.host.store.task import Task


class ToolAction(Action):
    """Calls a tool. An action that names no tool ends the episode, and its observation has the reward."""

    tool: str | None = None
    arguments: dict[str, Any] = {}  # noqa: RUF012  (pydantic copies it)


class TextObservation(Observation):
    """`text` is the task, or a tool's output. The first observation also has the rest."""

    text: str = ""
    system: str = ""
    tools: list[dict[str, Any]] = []  # noqa: RUF012


class TaskEnvironment(Environment):
    """One client's episodes, one after another."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, pool: Pool, tasks: dict[str, Task]) -> None:
        super().__init__()
        self._pool, self._tasks = pool, tasks
        self._episode: Episode | None = None
        self._state = State()

    @property
    def state(self) -> State:
        return self._state

    def reset(
        self, seed: int | None = None, episode_id: str | None = None, task_id: str = "", **_: Any
    ) -> TextObservation:
        """Starts the task `task_id`, or else one that `seed` chooses."""
        task_id = task_id or random.Random(seed).choice(list(self._tasks))
        if task_id not in self._tasks:
            raise SetupError(f"There is no task {task_id!r}. Give the id of one that the server was given.")
        self.close()
        self._episode = episode = self._pool.episode(self._tasks[task_id])
        self._state = State(episode_id=episode_id, task_id=task_id)
        return TextObservation(text=episode.prompt, system=episode.system, tools=episode.tools)

    def step(self, action: ToolAction, timeout_s: float | None = None, **_: Any) -> TextObservation:
        if not (episode := self._episode):
            raise SetupError("No episode is under way. Call reset first, on the same WebSocket.")
        self._state.step_count += 1
        text = "" if action.tool is None else episode.call(action.tool, **action.arguments)
        if action.tool is not None and not episode.done:
            return TextObservation(text=text)
        result = (rollout := episode.grade()).result
        ending = {"status": result.status, "reason": result.reason, "verdict": result.verdict}
        # After a fault the reward is null, not 0. What the hidden tests said stays out of the text.
        return TextObservation(text=text, done=True, reward=rollout.reward, metadata=ending)

    def close(self) -> None:
        if self._episode:
            self._episode.close()
        self._episode = None


def openenv_app(
    pool: Pool, tasks: Sequence[Task], *, secret: str | None = None, hosts: Sequence[str] = ()
) -> Any:
    """The web application of an OpenEnv server. It takes as many clients as the pool has workers.

    secret: what clients must send. By default a new one, in the file `openenv.secret` of the pool's folder.
    hosts: the names or addresses at which clients reach it, besides loopback's.
    """
    if not (by_id := {task.id: task for task in tasks}):
        raise SetupError("The environment has no tasks. Get some from confucius.load_tasks.")
    if secret is not None and not (isinstance(secret, str) and re.fullmatch(r"[!-~]{16,}", secret)):
        raise SetupError("The secret must be 16 or more ASCII characters, without spaces. Or leave it out.")
    if isinstance(hosts, str) or not all(re.fullmatch(r"[\w.-]+|\[[\w:.]+\]", each) for each in hosts):
        raise SetupError(f"hosts cannot be {hosts!r}. Give a list of names or addresses, without ports.")
    app = create_fastapi_app(
        lambda: TaskEnvironment(pool, by_id),
        ToolAction,
        TextObservation,
        max_concurrent_envs=pool._options.concurrency,
    )
    app.add_middleware(OwnerOnly, secret=secret or _new_secret(pool._run.path), hosts=hosts)
    return app


def _new_secret(folder: Path) -> str:
    descriptor, draft = tempfile.mkstemp(dir=folder)  # which only its owner can read
    with open(descriptor, "w") as file:
        file.write(secret := secrets.token_urlsafe(32))
    Path(draft).replace(folder / "openenv.secret")
    return secret
