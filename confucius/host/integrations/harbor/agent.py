"""`harbor run --agent confucius:HarborAgent`. `docs/harbor.md` is its manual."""

import asyncio
import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from confucius.agent.prompts import DO_A_TASK
from confucius.errors import SetupError
from confucius.events.atif import trajectory
from confucius.events.types import Event
from confucius.host.bundle import ensure_bundle
from confucius.host.engines.mounts import BUNDLE_FILES
from confucius.host.gateway.provider_variables import provider_variables
from confucius.host.integrations.harbor.outcome import CRASHED, MISCONFIGURED, context_of, error_of, read_log
from confucius.host.integrations.harbor.settings import given_settings, settings_for, usual_server
from confucius.host.store.files import write_whole
from confucius.models.providers import PROVIDERS, credential
from confucius.settings import Settings
from confucius.text import well_formed
from confucius.versions import __version__

try:
    from harbor.agents.agent_auth_resolution import (
        MissingModelCredentialError,
        ModelConnectionSpec,
        ResolvedModelConnection,
    )
    from harbor.agents.capabilities import AgentCapabilities
    from harbor.agents.installed import base
    from harbor.agents.options import InstalledAgentOptions
    from harbor.environments.base import BaseEnvironment
    from harbor.models.agent.context import AgentContext
    from pydantic import ConfigDict, Field, model_validator
except ModuleNotFoundError as error:
    raise ImportError(
        f"HarborAgent needs Harbor 0.26 or later ({error}). "
        "With Python 3.12 or later, run: pip install 'confucius-agent[harbor]'"
    ) from None

BUNDLE, INPUTS = "/installed-agent/confucius", "/installed-agent/inputs"
_TASK_ID = "task"
# An agent that finds its pid file taken does not start. One that runs takes seconds over its last patch.
_STOP = """(set -C; : >{file}) && exit
pid=$(cat {file}) && kill -TERM "$pid" || exit
for _ in {{1..200}}; do kill -0 "$pid" || exit 0; sleep 0.1; done
kill -KILL "$pid"
"""


class HarborAgentOptions(InstalledAgentOptions):
    """These, and the settings of Confucius."""

    model_config = ConfigDict(extra="allow")

    api_base: str | None = Field(default=None, description="Another name for base_url.")
    collect_rollout_details: bool = Field(default=True, description="Put token ids in the trial's result.")
    session_id: str | None = Field(default=None, description="The trajectory's session_id.")

    @model_validator(mode="after")
    def _are_settings(self) -> Self:
        try:
            given_settings(self.model_extra or {})
        except SetupError as error:
            raise ValueError(str(error)) from None
        if self.version not in (None, __version__):
            raise ValueError(f"This is version {__version__}. Install confucius-agent=={self.version}.")
        return self


class HarborAgent(base.BaseInstalledAgent):
    capabilities = AgentCapabilities(
        atif=True, base_url=True, reasoning_effort=True, skills=True, mcp_servers=True
    )
    options_model = HarborAgentOptions
    MODEL_CONNECTION = ModelConnectionSpec()

    options: HarborAgentOptions
    _events: tuple[Event, ...] = ()

    @staticmethod
    def name() -> str:
        return "confucius"

    def version(self) -> str:
        return __version__

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None, env: Mapping[str, str] | None = None) -> None:
        super().preflight(kwargs, env)
        given = kwargs or {}
        # Here, the first build does not count against a trial's time for setting up.
        if not (given.get("skip_install") or given.get("bundle") or _variables(env).get("CONFUCIUS_BUNDLE")):
            ensure_bundle()

    @classmethod
    def resolve_model_connection_config(
        cls, model_name: str | None, resolve_env: Callable[..., tuple[str, str] | None], **how: Any
    ) -> ResolvedModelConnection:
        """Harbor lets this server through a task's firewall."""
        environ = _variables(how.get("explicit_env"))
        arguments = {**(how.get("kwargs") or {}), "base_url": how.get("base_url")}
        try:
            settings = settings_for(model_name, arguments, environ)
        except SetupError as error:
            raise ValueError(str(error)) from None
        found = super().resolve_model_connection_config(model_name or settings.model, resolve_env, **how)
        if (provider := settings.model.partition("/")[0]) not in PROVIDERS:
            return found
        named = settings.base_url or environ.get(PROVIDERS[provider].url_variable)
        if url := named or found.user_supplied_base_url:
            return replace(found, user_supplied_base_url=url, candidate_base_url=url)
        return replace(found, inferred_base_url=usual_server(provider, environ) or None)

    @classmethod
    def check_model_credentials(
        cls,
        connection: ResolvedModelConnection,
        *,
        kwargs: dict[str, Any],
        env: Mapping[str, str],
        explicit_env: Mapping[str, str] | None = None,
    ) -> None:
        settings = settings_for(kwargs.get("model_name"), kwargs, env)
        known = PROVIDERS.get(settings.model.partition("/")[0])
        if not known or not known.needs_key or connection.api_key:
            return
        if not credential(known, provider_variables([settings], env))[0]:
            raise MissingModelCredentialError(f"No credentials for {settings.model}. Set {known.keys[0]}.")

    async def install(self, environment: BaseEnvironment) -> None:
        if (await environment.exec(f"test -e {BUNDLE}/run_sbp.sh")).return_code == 0:
            return  # it is mounted, or part of the image
        named = self._settings().bundle
        workspace = Path(named) if named else await asyncio.to_thread(ensure_bundle)
        await _upload(environment, BUNDLE, {name: workspace / name for name in BUNDLE_FILES})
        # Unpacks it, as root, so that the task's user finds it ready.
        await self.exec_as_root(environment, f"{BUNDLE}/run_sbp.sh --version")

    @base.with_prompt_template
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        try:
            failure = await self._solve(instruction, environment)
        except SetupError as error:
            failure = MISCONFIGURED, str(error)
        except Exception as error:
            # Under its own name, which Harbor does not know, a fault of the sandbox would be scored.
            raise _error(CRASHED, f"{type(error).__name__}: {error}") from error
        if failure:
            raise _error(*failure)

    def populate_context_post_run(self, context: AgentContext) -> None:
        events, self._events = self._events, ()
        if not events:
            return
        for key, value in context_of(events, with_ids=self.options.collect_rollout_details).items():
            setattr(context, key, value)
        whole = trajectory(events) | {"session_id": self.options.session_id or self.session_id}
        write_whole(self.logs_dir / "trajectory.json", well_formed(json.dumps(whole, ensure_ascii=False)))

    async def _solve(self, instruction: str, environment: BaseEnvironment) -> tuple[str, str] | None:
        settings, files = _with_files_inside(await self._for_the_task(self._settings(), environment))
        await _upload(environment, INPUTS, {"statement": self._statement(instruction), **files})
        out = self.environment_logs_dir
        log = out / f"logs/{_TASK_ID}.events.jsonl"
        pid = shlex.quote(str(out / f".{os.urandom(4).hex()}.pid"))
        # Set in the command, where Harbor's `--ae` cannot undo them. An address may hold a password.
        inside = replace(settings, out=str(out), bundle="", base_url="").as_environment()
        inside |= {"TASK_ID": _TASK_ID, "CONFUCIUS_STATEMENT": f"{INPUTS}/statement"}
        # By `exec`, no shell stays behind whose environment shows the keys.
        command = (
            f"export {shlex.join(map('='.join, inside.items()))}; rm -f {shlex.quote(str(log))}; "
            f"set -C; echo $$ >{pid} && exec {BUNDLE}/run_sbp.sh >/dev/null"
        )
        try:
            ran = await environment.exec(command, env=self._model_variables(settings))
        except asyncio.CancelledError:
            # Harbor only stops waiting. The agent would go on changing files while the tests run.
            with suppress(Exception):
                await environment.exec(_STOP.format(file=pid), timeout_sec=60)
            raise
        finally:
            self._events = await _download(environment, str(log))
        return error_of(ran.return_code, (ran.stdout or "") + (ran.stderr or ""), self._events)

    def _settings(self) -> Settings:
        return settings_for(self.model_name, self.options.model_dump(), _variables(self._extra_env))

    async def _for_the_task(self, settings: Settings, environment: BaseEnvironment) -> Settings:
        if settings.repo:
            return settings
        if (found := await environment.exec("test -e .git && pwd")).return_code:
            return replace(settings, repo="none")
        repo = (found.stdout or "").strip().rpartition("\n")[2]
        # Elsewhere than in SWE-bench's place, a task in a repository need not be an issue to fix.
        return replace(
            settings, repo=repo, prompt=settings.prompt or ("" if repo == "/testbed" else DO_A_TASK)
        )

    def _model_variables(self, settings: Settings) -> dict[str, str]:
        variables = provider_variables([settings], _variables(self._extra_env))
        connection, known = self.model_connection, PROVIDERS.get(settings.model.partition("/")[0])
        if known and connection.api_key and connection.api_key_source_name not in known.keys:
            variables[known.keys[0]] = connection.api_key
        if connection.user_supplied_base_url:
            variables["CONFUCIUS_BASE_URL"] = connection.user_supplied_base_url
        return variables

    def _statement(self, instruction: str) -> str:
        parts = [instruction]
        if self.skills_dir:
            parts.append(f"Each folder of {self.skills_dir} is a skill. Read the SKILL.md of those that fit.")
        for server in self.mcp_servers:
            where = shlex.join([server.command, *server.args]) if server.command else server.url
            parts.append(
                f"From the shell you can use the MCP server {server.name} ({server.transport}): {where}"
            )
        return "\n\n".join(parts)


def _variables(given: Mapping[str, str] | None) -> dict[str, str]:
    return {**os.environ, **(given or {})}


def _error(name: str, message: str) -> Exception:
    """Harbor's class of that name. It keeps some with other agents, and reads only the name."""
    kind: type[Exception] = getattr(base, name, None) or type(name, (base.NonZeroAgentExitCodeError,), {})
    return kind(message)


def _with_files_inside(settings: Settings) -> tuple[Settings, dict[str, Path]]:
    """The settings as the container needs them, and the host's files that they name."""
    files: dict[str, Path] = {}

    def moved(path: Path) -> str:
        files[name := f"{len(files)}/{path.name}"] = path
        return f"{INPUTS}/{name}"

    provider, _, script = settings.model.partition("/")
    return replace(
        settings,
        model=f"replay/{moved(Path(script))}" if provider == "replay" else settings.model,
        ca_file=settings.ca_file and moved(Path(settings.ca_file)),
        extensions=[moved(Path(settings.bundle, name)) for name in settings.extensions],
    ), files


async def _upload(environment: BaseEnvironment, target: str, files: Mapping[str, Path | str]) -> None:
    """Files or texts, so that any user can read and run them."""

    def stage(folder: Path) -> None:
        for name, source in files.items():
            (copy := folder / name).parent.mkdir(exist_ok=True)
            if isinstance(source, str):
                copy.write_text(source, encoding="utf-8", errors="replace")
            elif source.expanduser().is_file():
                shutil.copyfile(source.expanduser(), copy)
            else:
                raise SetupError(f"There is no file {source}. Correct its setting.")
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o755)

    with tempfile.TemporaryDirectory() as folder:
        await asyncio.to_thread(stage, Path(folder))
        await environment.upload_dir(folder, target)


async def _download(environment: BaseEnvironment, log: str) -> tuple[Event, ...]:
    with tempfile.TemporaryDirectory() as folder:
        with suppress(Exception):  # there is none, or the container is gone
            await environment.download_file(log, Path(folder, "log"))
        return tuple(await asyncio.to_thread(read_log, Path(folder, "log")))
