"""From a model's name to its provider, its server and its adapter."""

from collections.abc import Mapping
from importlib import import_module
from typing import NamedTuple

from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.models.base import Model
from confucius.settings import Settings


class Provider(NamedTuple):
    adapter: str  # module:class, imported when it is used
    keys: tuple[str, ...]  # any one of these variables is a credential
    url_variable: str
    url: str = ""
    default: str = ""
    needs_key: bool = True
    # For a server that users run themselves: what it needs in order to call tools.
    tool_flags: str = ""

    @property
    def self_hosted(self) -> bool:
        return bool(self.tool_flags)

    @property
    def sdk(self) -> str:
        return "anthropic" if self.adapter.startswith("messages:") else "openai"


# With no model set, the first provider whose credential is present serves its default.
PROVIDERS = {
    "bedrock": Provider(
        "messages:Bedrock",
        ("AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID", "AWS_PROFILE"),
        "ANTHROPIC_BEDROCK_BASE_URL",
        default="global.anthropic.claude-sonnet-5-5",
        needs_key=False,  # a role or ~/.aws may supply one
    ),
    "anthropic": Provider(
        "messages:Messages",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_PROFILE", "ANTHROPIC_FEDERATION_RULE_ID"),
        "ANTHROPIC_BASE_URL",
        default="claude-sonnet-5-5",
    ),
    "openai": Provider(
        "responses:Responses",
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        "https://api.openai.com/v1",
        "gpt-6.2-sol",
    ),
    "azure": Provider(
        "responses:Responses",
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        "AZURE_OPENAI_ENDPOINT",
        default="gpt-6.2-sol",
    ),
    "deepseek": Provider(
        "chat:DeepSeek",
        ("DEEPSEEK_API_KEY",),
        "DEEPSEEK_BASE_URL",
        "https://api.deepseek.com",
        "deepseek-v4-pro",
    ),
    "gemini": Provider(
        "chat:Gemini",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "gemini-4-neon",
    ),
    "vertex": Provider(
        "messages:Vertex",
        ("CLOUDSDK_AUTH_ACCESS_TOKEN", "GOOGLE_APPLICATION_CREDENTIALS"),
        "ANTHROPIC_VERTEX_BASE_URL",
        needs_key=False,  # gcloud's login or the machine's account may supply one
    ),
    "openrouter": Provider(
        "compatible:OpenRouter",
        ("OPENROUTER_API_KEY",),
        "OPENROUTER_BASE_URL",
        "https://openrouter.ai/api/v1",
    ),
    "litellm_proxy": Provider(
        "compatible:LiteLLM", ("LITELLM_PROXY_API_KEY",), "LITELLM_PROXY_API_BASE", needs_key=False
    ),
    "vllm": Provider(
        "self_hosted:SelfHosted",
        ("VLLM_API_KEY",),
        "VLLM_BASE_URL",
        needs_key=False,
        tool_flags="Start vLLM with --enable-auto-tool-choice and the --tool-call-parser of this model's family.",
    ),
    "sglang": Provider(
        "self_hosted:SelfHosted",
        ("SGLANG_API_KEY",),
        "SGLANG_BASE_URL",
        needs_key=False,
        tool_flags="Start SGLang with the --tool-call-parser of this model's family.",
    ),
    "ollama": Provider(
        "compatible:Ollama",
        ("OLLAMA_API_KEY",),
        "OLLAMA_BASE_URL",
        "http://127.0.0.1:11434",
        needs_key=False,
        tool_flags="Use a model for which `ollama show` lists tools, and set OLLAMA_CONTEXT_LENGTH to 32768 or more.",
    ),
    "chat": Provider(
        "compatible:Compatible",
        ("CHAT_API_KEY",),
        "CHAT_BASE_URL",
        needs_key=False,
        tool_flags="Start llama.cpp with --jinja and a --chat-template-file that knows tools, "
        "SGLang with --tool-call-parser, or vLLM with that and --enable-auto-tool-choice.",
    ),
}
_ALIASES = {
    "deepseek-ai/deepseek-v4": "deepseek/deepseek-v4-pro",
    "deepseek-ai/deepseek-v4-pro": "deepseek/deepseek-v4-pro",
    "deepseek-ai/deepseek-v4-flash": "deepseek/deepseek-flash",
}
# OpenAI's models from before reasoning.
CHAT_ERA = ("gpt-3", "gpt-4", "chatgpt-4", "ft:gpt-3", "ft:gpt-4")


def resolve_name(settings: Settings, environ: Mapping[str, str], *, summary: bool = False) -> str:
    """The `<provider>/<name>` that `connect` would use. It reads no file and loads no SDK."""
    given = ((summary and settings.summary_model) or settings.model).strip() or _default(environ)
    provider, _, model = _ALIASES.get(given.lower(), given).partition("/")
    if provider not in (*PROVIDERS, "replay"):
        raise SetupError(
            f"The model {given!r} names no known provider. "
            f"Write <provider>/<name>, with one of: {', '.join(PROVIDERS)}, replay. "
            "Any other server with Chat Completions is chat/<name>, with its address in `base_url` "
            "and its key in CHAT_API_KEY."
        )
    if not model:
        wanted = "file" if provider == "replay" else "name"
        raise SetupError(f"The model {given!r} has no {wanted}. Write {provider}/<{wanted}>.")
    if provider == "bedrock" and model.startswith(("claude-", "anthropic.")):
        # Bedrock serves current models only through an inference profile.
        model = "global.anthropic." + model.removeprefix("anthropic.")
    return f"{provider}/{model}"


def open_model(name: str, settings: Settings, environ: Mapping[str, str], cancel: Cancellation) -> Model:
    """The bare adapter, which makes one attempt at each call."""
    provider, _, model = name.partition("/")
    if provider == "replay":
        from confucius.models.replay import Replay

        return Replay(name, settings, environ)
    known = PROVIDERS[provider]
    if known.needs_key and not credential(known, environ)[0]:
        raise SetupError(f"No credentials for {name}. Set {' or '.join(known.keys[:2])}.", code="credentials")
    adapter = "chat:OpenAIChat" if provider == "openai" and model.startswith(CHAT_ERA) else known.adapter
    module, _, kind = adapter.partition(":")
    opened: Model = getattr(import_module(f"confucius.models.{module}"), kind)(
        name, settings, environ, cancel
    )
    return opened


def credential(provider: Provider, environ: Mapping[str, str]) -> tuple[str, str]:
    """The first of its credential variables that is set, and its value; else two empty strings."""
    for variable in provider.keys:
        if value := environ.get(variable, "").strip():
            return variable, value
    return "", ""


def _default(environ: Mapping[str, str]) -> str:
    for name, provider in PROVIDERS.items():
        if provider.default and credential(provider, environ)[0]:
            return f"{name}/{provider.default}"
    keys = ", ".join(provider.keys[0] for provider in PROVIDERS.values() if provider.default)
    raise SetupError(
        f"No model credentials were found. Set one of {keys}, "
        "or set CONFUCIUS_MODEL to a server of your own (vllm/<name>) or a recording (replay/<file>)."
    )
