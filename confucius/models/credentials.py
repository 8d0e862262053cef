"""Which variables are a provider's: the model's commands never see them, and logs never hold their values."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import AnyStr

_SECRETS = frozenset(
    {
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_IDENTITY_TOKEN",
        "AWS_ACCESS_KEY_ID",
        "AWS_BEARER_TOKEN_BEDROCK",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SECURITY_TOKEN",
        "AWS_SESSION_TOKEN",
        "AZURE_OPENAI_AD_TOKEN",
        "AZURE_OPENAI_API_KEY",
        "CHAT_API_KEY",
        "CLOUDSDK_AUTH_ACCESS_TOKEN",
        "DEEPSEEK_API_KEY",
        "GEMINI_API_KEY",
        "GOOGLE_API_KEY",
        "LITELLM_PROXY_API_KEY",
        "OLLAMA_API_KEY",
        "OPENAI_ADMIN_KEY",
        "OPENAI_API_KEY",
        "OPENROUTER_API_KEY",
        "SGLANG_API_KEY",
        "VLLM_API_KEY",
    }
)
# Not secret themselves, but they lead to a credential or to the model's server.
_POINTERS = frozenset(
    {
        "AWS_CONFIG_FILE",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_PROFILE",
        "AWS_ROLE_ARN",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "CHAT_BASE_URL",
        "DEEPSEEK_BASE_URL",
        "GEMINI_BASE_URL",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "LITELLM_PROXY_API_BASE",
        "OLLAMA_BASE_URL",
        "OPENROUTER_BASE_URL",
        "SGLANG_BASE_URL",
        "VLLM_BASE_URL",
    }
)
_FAMILIES = ("ANTHROPIC_", "AZURE_OPENAI_", "OPENAI_")
# It names the variables that a task gives its commands, whatever they are called, and that no log may hold.
TASK_SECRETS = "CONFUCIUS_TASK_SECRETS"
# With a number, it holds a value from the host. That may be only a part of one of those, as in "Bearer ${TOKEN}".
SECRET_PART = "CONFUCIUS_SECRET_"
# Placeholders such as "EMPTY" or "testing" are ordinary words, and hiding those would garble output.
_SHORTEST_SECRET = 8


def is_provider_variable(name: str) -> bool:
    """Plain settings that an image may have for its own tests, such as AWS_REGION, are not."""
    return name in _SECRETS or name in _POINTERS or name.startswith(_FAMILIES)


def task_secrets(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in environ.get(TASK_SECRETS, "").split() if name in environ}


def secrets(environ: Mapping[str, str]) -> list[str]:
    """The values to redact."""
    found = set(task_secrets(environ).values())
    for name, value in environ.items():
        if name in _SECRETS or (name.startswith(_FAMILIES) and name.endswith(("_KEY", "_TOKEN", "_SECRET"))):
            found.add(value.strip())
        elif name.startswith(SECRET_PART):
            found.add(value)
        elif name.startswith(_FAMILIES) and name.endswith("_CUSTOM_HEADERS"):
            found.update(re.findall(r"(?im)^[^:\n]*(?:auth|key|token|secret)[^:\n]*:.*?(\S+)\s*$", value))
        elif name.endswith(("_BASE_URL", "_API_BASE")):
            for user, password in re.findall(r"://([^/:@]*):([^/@]+)@", value):
                found.update((password, _as_sent(user, password)))
    return maskable(found)


def maskable(values: Iterable[str]) -> list[str]:
    """Those that can be redacted, longest first so that one inside another leaves nothing behind."""
    return sorted({value for value in values if len(value) >= _SHORTEST_SECRET}, key=len, reverse=True)


def redacted(data: AnyStr, values: Iterable[str]) -> AnyStr:
    """Without these secrets, also where they stand in JSON."""
    for value in values:
        forms = json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], value
        for form in dict.fromkeys(forms):
            if isinstance(data, str):
                data = data.replace(form, "[redacted]")
            else:
                data = data.replace(form.encode(errors="replace"), b"[redacted]")
    return data


def _as_sent(user: str, password: str) -> str:
    """A login as HTTP carries it, which is what a server that echoes its request shows."""
    from base64 import b64encode
    from urllib.parse import unquote_to_bytes

    return b64encode(unquote_to_bytes(f"{user}:{password}")).decode()


def without_logins(urls: str) -> str:
    """A `base_url` that may be stored."""
    return re.sub(r"(?<=://)[^/]*@", "", urls)
