"""From Harbor's model name, agent arguments and variables to our settings."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from confucius.errors import SetupError
from confucius.host.agents.team.roles import TEAM_ONLY
from confucius.host.gateway.provider_variables import REGIONS
from confucius.models.providers import PROVIDERS, resolve_name
from confucius.settings import PREFIX, Settings, given_values, parse, refuse_file_name

# Harbor's own agents know these under other names.
_ARGUMENTS = {"api_base": "base_url", "reasoning_effort": "effort"}
_PROVIDERS = {"hosted_vllm": "vllm", "amazon-bedrock": "bedrock", "google": "gemini"}
_NOT_SETTINGS = (
    "collect_rollout_details",
    "config",
    "disable_web_search",
    "model_api_format",
    "model_api_key_name",
    "model_name",
    "prompt_template_path",
    "session_id",
    "skip_install",
    "skip_model_parsing",
    "version",
)
# Why each of these would do nothing in a trial.
_WITHOUT_EFFECT = {
    **dict.fromkeys(
        ("tokenizer", "call_format", "max_total_tokens", "for_training"),
        "the model is called without our gateway",
    ),
    **dict.fromkeys(TEAM_ONLY, "only the single agent runs"),
    "notes": "nothing passes from one trial to the next",
    "out": "Harbor chooses where the logs go",
}


def given_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The settings among Harbor's `--ak` arguments, checked."""
    given = {}
    for name, value in arguments.items():
        if name not in _NOT_SETTINGS and value is not None:
            key = _ARGUMENTS.get(name, name)
            # Harbor has read `weights_version=7` as a number.
            given[key] = parse(key, value if isinstance(value, str) else json.dumps(value), f"--ak {name}")
    return given


def settings_for(model: str | None, arguments: Mapping[str, Any], environ: Mapping[str, str]) -> Settings:
    # Harbor keeps each task's clock, which may allow more than our default.
    given = given_values(None, {"CONFUCIUS_TIMEOUT": "0", **environ}, given_settings(arguments))
    # Harbor's tests run in the agent's container, and may call a server that the model started.
    settings = Settings(**{"keep_jobs": True, **given})
    _refuse_ignored(settings)
    refuse_file_name(settings.prompt)
    provider, slash, name = (model or settings.model).partition("/")
    settings = replace(settings, model=_PROVIDERS.get(provider, provider) + slash + name)
    return replace(settings, model=resolve_name(settings, environ))


def _refuse_ignored(settings: Settings) -> None:
    ignored = {key: _WITHOUT_EFFECT[key] for key in settings.changed() if key in _WITHOUT_EFFECT}
    if not settings.keep_jobs:
        ignored["keep_jobs"] = "background jobs are always kept for the tests"
    for key, why in ignored.items():
        raise SetupError(
            f"The setting {key} has no effect under Harbor, where {why}. "
            f"Remove it from --ak and unset {PREFIX}{key.upper()}, or give the tasks to `confucius run`."
        )


def usual_server(provider: str, environ: Mapping[str, str]) -> str:
    """Where the calls go if no server is named. A task's firewall has to let that through."""
    if provider == "bedrock":
        region = next(filter(None, map(environ.get, REGIONS)), "us-east-1")
        return f"https://bedrock-runtime.{region}.amazonaws.com"
    return "https://api.anthropic.com" if provider == "anthropic" else PROVIDERS[provider].url
